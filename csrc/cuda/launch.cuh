// Launching kernels, and reducing across their threads. Grids and blocks have one dimension.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>

#include "common/matrix.hpp"
#include "cuda/queue.hpp"

namespace pylann::cuda {

constexpr int warp_size = 32;
constexpr int block_size = 256;
constexpr unsigned all_lanes = 0xffffffff;

// The shared memory that a block gets on any GPU without asking, less room for `reduce_block`.
constexpr std::size_t plain_shared_limit = 47 * 1024;

inline void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline cudaStream_t stream_of(const Queue& queue) {
    return static_cast<cudaStream_t>(queue.stream);
}

PYLANN_SHARED Size groups_of(Size size, Size count) { return (count + size - 1) / size; }

struct Shape {
    Size blocks;
    int threads = block_size;
    std::size_t shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), Shape shape,
            Arguments... arguments) {
    if (shape.blocks == 0) return;
    if (shape.blocks > INT32_MAX)
        throw std::length_error("the arrays are too large for one launch");
    if (shape.shared_bytes > plain_shared_limit)
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   static_cast<int>(shape.shared_bytes)));
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(shape.blocks));
    config.blockDim = dim3(shape.threads);
    config.dynamicSmemBytes = shape.shared_bytes;
    config.stream = stream_of(queue);
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

#ifdef __CUDACC__
// The block's `shared_bytes`. The tests' emulator has its own.
__device__ inline void* dynamic_shared() {
    extern __shared__ std::uint64_t memory[];
    return memory;
}
#endif

__device__ inline Size thread_in_grid() { return Size{blockIdx.x} * blockDim.x + threadIdx.x; }

struct Sum {
    template <class T>
    PYLANN_SHARED T operator()(T a, T b) const {
        return a + b;
    }
};

struct Least {
    template <class T>
    PYLANN_SHARED T operator()(T a, T b) const {
        return b < a ? b : a;
    }
};

struct Greatest {
    template <class T>
    PYLANN_SHARED T operator()(T a, T b) const {
        return b > a ? b : a;
    }
};

// Reductions have a fixed order, so results repeat, and every thread that takes part gets the same.
// The whole warp calls this one; each run of `lanes`, a power of two, is reduced by itself.
template <class T, class Combine>
__device__ __forceinline__ T reduce_lanes(T value, Combine combine, int lanes = warp_size) {
    for (int step = lanes / 2; step > 0; step /= 2)
        value = combine(value, __shfl_xor_sync(all_lanes, value, step));
    return value;
}

template <class T, class Combine>
__device__ __forceinline__ T reduce_block(T value, Combine combine) {
    __shared__ T of_warp[block_size / warp_size];
    value = reduce_lanes(value, combine);
    if (threadIdx.x % warp_size == 0) of_warp[threadIdx.x / warp_size] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / warp_size; ++warp)
        value = combine(value, of_warp[warp]);
    __syncthreads();
    return value;
}

__device__ inline void add_atomically(std::uint64_t* total, std::uint64_t amount) {
    atomicAdd(reinterpret_cast<unsigned long long*>(total),
              static_cast<unsigned long long>(amount));
}

// Raises `*largest` to the greatest of the block's magnitudes, whose bits are ordered as they are.
template <class T>
__device__ __forceinline__ void record_largest(T* largest, T magnitude) {
    using Bits = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
    const Bits bits = reduce_block(bit_cast<Bits>(magnitude), Greatest{});
    if (threadIdx.x == 0) atomicMax(reinterpret_cast<Bits*>(largest), bits);
}

}  // namespace pylann::cuda
