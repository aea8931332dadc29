// Vectors as wide as the instruction set that this file is compiled for.
//
// Defining PYLANN_VECTOR_BYTES overrides the width, so that the 64-byte code can be tested on a
// processor without AVX-512.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/portable.hpp"

#ifndef PYLANN_VECTOR_BYTES
#if defined(__AVX512F__)
#define PYLANN_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define PYLANN_VECTOR_BYTES 32
#else
#define PYLANN_VECTOR_BYTES 16
#endif
#endif

#define PYLANN_INLINE inline __attribute__((always_inline))

namespace pylann::simd {

template <class T>
constexpr int lanes = PYLANN_VECTOR_BYTES / sizeof(T);

template <class T, int N>
struct VectorOf {
    typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = lanes<T>>
using Vector = typename VectorOf<T, N>::type;

// Loads and stores need no alignment.
template <class T, int N = lanes<T>>
PYLANN_INLINE Vector<T, N> load(const T* from) {
    Vector<T, N> value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T, class V>
PYLANN_INLINE void store(T* to, V value) {
    static_assert(sizeof value[0] == sizeof(T));
    std::memcpy(to, &value, sizeof value);
}

// Subtracting zero, unlike adding it, changes no value, so it compiles to a bare broadcast.
template <class T, int N = lanes<T>>
PYLANN_INLINE Vector<T, N> splat(T value) {
    return value - Vector<T, N>{};
}

using pylann::bit_cast;

// Where `a` is NaN, both return `b`.
template <class V>
PYLANN_INLINE V min(V a, V b) {
    return a < b ? a : b;
}

template <class V>
PYLANN_INLINE V max(V a, V b) {
    return a > b ? a : b;
}

// For vectors of floating-point numbers.
template <class V>
PYLANN_INLINE V abs(V value) {
    using Bits = decltype(value < value);
    return bit_cast<V>(bit_cast<Bits>(value) & ~bit_cast<Bits>(-V{}));
}

template <class V>
PYLANN_INLINE auto sum(V value) {
    auto total = value[0];
    for (std::size_t lane = 1; lane < sizeof value / sizeof total; ++lane) total += value[lane];
    return total;
}

}  // namespace pylann::simd
