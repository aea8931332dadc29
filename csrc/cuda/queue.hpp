// Where work goes: one stream of one GPU. This header needs no CUDA toolkit.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace pylann::cuda {

// What stands in the way of running kernels on this machine, or "" if nothing does.
std::string obstacle();

// The kernels run on GPUs from this one on: 75 for compute capability 7.5.
int oldest_architecture();

// Everything is queued in order and returns at once, apart from `fetch`. A CUDA call that fails
// throws std::runtime_error.
class Queue {
public:
    // `allocate` gives device memory that lasts for all the work of this queue.
    Queue(int device, void* stream, std::function<void*(std::size_t)> allocate);

    void send(void* to, const void* from, std::size_t bytes) const;
    void fetch(void* to, const void* from, std::size_t bytes) const;
    void zero(void* memory, std::size_t bytes) const;

    // The most shared memory that a block can ask for.
    std::size_t shared_limit() const;

    template <class T>
    T* scratch(std::size_t count) const {
        return static_cast<T*>(allocate(count * sizeof(T)));
    }

    const int device;
    void* const stream;

private:
    const std::function<void*(std::size_t)> allocate;
};

}  // namespace pylann::cuda
