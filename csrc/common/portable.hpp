// Marks arithmetic that both the CPU and the CUDA kernels compile.
#pragma once

#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define PYLANN_SHARED __host__ __device__ __forceinline__
#else
#define PYLANN_SHARED inline __attribute__((always_inline))
#endif

namespace pylann {

template <class To, class From>
PYLANN_SHARED To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

// static_cast, for a number or for each lane of a vector.
template <class To, class From>
PYLANN_SHARED To convert(From from) {
#ifndef __CUDACC__
    if constexpr (!std::is_arithmetic_v<From>)
        return __builtin_convertvector(from, To);
    else
#endif
        return static_cast<To>(from);
}

}  // namespace pylann
