#include <algorithm>
#include <utility>

#include "cuda/launch.cuh"

namespace pylann::cuda {

std::string obstacle() {
    int version = 0, devices = 0;
    if (cudaDriverGetVersion(&version) == cudaSuccess && version == 0)
        return "no NVIDIA driver was found";
    const cudaError_t status = cudaGetDeviceCount(&devices);
    if (status == cudaErrorInsufficientDriver)
        return "the NVIDIA driver is too old for CUDA " + std::to_string(CUDART_VERSION / 1000) +
               ", which pylann was built with";
    if (status == cudaErrorNoDevice) return "the NVIDIA driver finds no GPU";
    if (status == cudaSuccess) return "";
    return std::string("the NVIDIA driver does not start: ") + cudaGetErrorString(status);
}

int oldest_architecture() { return std::min({__CUDA_ARCH_LIST__}) / 10; }

Queue::Queue(int device, void* stream, std::function<void*(std::size_t)> allocate)
    : device(device), stream(stream), allocate(std::move(allocate)) {
    check(cudaSetDevice(device));
}

// The driver has read pageable memory by the time that this returns, so `from` may then be freed.
void Queue::send(void* to, const void* from, std::size_t bytes) const {
    if (bytes) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_of(*this)));
}

void Queue::fetch(void* to, const void* from, std::size_t bytes) const {
    if (bytes) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_of(*this)));
    check(cudaStreamSynchronize(stream_of(*this)));
}

void Queue::zero(void* memory, std::size_t bytes) const {
    if (bytes) check(cudaMemsetAsync(memory, 0, bytes, stream_of(*this)));
}

std::size_t Queue::shared_limit() const {
    int bytes = 0;
    check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    return bytes;
}

}  // namespace pylann::cuda
