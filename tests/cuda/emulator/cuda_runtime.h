// Just enough of CUDA to run pylann's .cu files on the CPU. It stands in for the toolkit's header.
//
// Blocks run one after another. Their threads are fibers, each of which runs until it ends,
// shuffles or meets a barrier. The order of threads and of blocks reverses from time to time, so
// that a missing barrier gives a wrong result. Nothing here says how fast a GPU is.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define CUDART_VERSION 0
#define __CUDA_ARCH_LIST__ 750

struct dim3 {
    dim3(unsigned x = 1) : x(x) {}
    unsigned x;
};

inline dim3 threadIdx, blockIdx, blockDim;

using cudaStream_t = void*;
enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidConfiguration,
    cudaErrorLaunchFailure,
    cudaErrorInsufficientDriver,
    cudaErrorNoDevice,
};
enum {
    cudaMemcpyHostToDevice,
    cudaMemcpyDeviceToHost,
    cudaDevAttrMaxSharedMemoryPerBlockOptin,
    cudaFuncAttributeMaxDynamicSharedMemorySize,
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    std::size_t dynamicSmemBytes;
    cudaStream_t stream;
};

// The work that launches may still do, in loads. The tests set it, and skip what is too large.
extern "C" __attribute__((visibility("default"))) std::int64_t emulator_budget;

namespace emulator {

// The least of any GPU that pylann is compiled for.
constexpr int shared_limit = 64 * 1024;

inline void* shared_memory;

void allow_shared(const void* kernel, std::size_t bytes);
cudaError_t run(const cudaLaunchConfig_t& config, const void* kernel,
                const std::function<void()>& thread);
std::uint64_t shuffle(std::uint64_t bits, unsigned lane);

}  // namespace emulator

void __syncthreads();
inline void* dynamic_shared() { return emulator::shared_memory; }

template <class T>
T __shfl_sync(unsigned, T value, unsigned lane) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    bits = emulator::shuffle(bits, lane % 32);
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, unsigned mask) {
    return __shfl_sync(lanes, value, threadIdx.x ^ mask);
}

template <class T>
T __ldg(const T* from) {
    return --emulator_budget, *from;
}
template <class T>
void atomicAdd(T* to, T value) {
    *to += value;
}
template <class T>
void atomicMax(T* to, T value) {
    *to = std::max(*to, value);
}
inline int __popcll(unsigned long long word) { return __builtin_popcountll(word); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
#define __expf std::exp  // The C library has this name for itself.

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
    return emulator::run(*config, reinterpret_cast<const void*>(kernel),
                         [&] { kernel(arguments...); });
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, int, int bytes) {
    emulator::allow_shared(reinterpret_cast<const void*>(kernel), bytes);
    return bytes <= emulator::shared_limit ? cudaSuccess : cudaErrorInvalidConfiguration;
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, int,
                                   cudaStream_t) {
    return std::memcpy(to, from, bytes), cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t) {
    return std::memset(to, byte, bytes), cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, int, int) {
    return *value = emulator::shared_limit, cudaSuccess;
}
inline cudaError_t cudaDriverGetVersion(int* version) { return *version = 1, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

inline const char* cudaGetErrorString(cudaError_t status) {
    return status == cudaErrorLaunchFailure ? "threads diverged at a barrier or shuffle"
                                            : "invalid launch";
}
