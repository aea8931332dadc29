// Marks arithmetic that both the CPU and the CUDA kernels compile.
#pragma once

#ifdef __CUDACC__
#define PYLANN_SHARED __host__ __device__ __forceinline__
#else
#define PYLANN_SHARED inline __attribute__((always_inline))
#endif
