// The trainer's vector arithmetic.
#pragma once

#include <type_traits>
#include <utility>

#include "common/backprop.hpp"
#include "cpu/simd.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace pylann::backprop {

using Floats = simd::Vector<float>;
using Ints = simd::Vector<std::int32_t>;
using Bits = simd::Vector<std::uint32_t>;
constexpr int lanes = simd::lanes<float>;

// A neuron with this bias has the output 0 exactly, so it neither learns nor is learnt from.
constexpr float silent_bias = -100.0f;

// Clamps z to ±limit. Floats of one sign are ordered as their bits are, and minima of integers
// leave the multipliers free.
PYLANN_INLINE Floats clamp(Floats z, float limit) {
    const Ints top = simd::min(simd::bit_cast<Ints>(z), simd::bit_cast<Ints>(simd::splat(limit)));
    const Bits bottom = simd::bit_cast<Bits>(simd::splat(-limit));
    return simd::bit_cast<Floats>(simd::min(simd::bit_cast<Bits>(top), bottom));
}

// z = 1 / (1 + exp(-z)), within 2e-7, on several vectors whose chains of operations overlap.
// With exp(-z) = 2^(n + r), n whole and |r| <= 1/2, 2^r is taken as (r² + br + c) / (r² - br + c),
// whose division merges with the logistic's own. No product is shared by two sums: Clang would fuse
// those for one `Size` and not for another, and results would depend on the batch.
template <int Size>
PYLANN_INLINE void logistic(Floats* z) {
    constexpr float minus_log2_e = -1.44269504f, b = 8.677846f, c = 25.039127f;
    // Adding this rounds to a whole number, and leaves the exponent field of 2^n in the low bits.
    constexpr float rounder = 0x1.8p23f + 127;
    Floats r[Size], n[Size];
    for (int i = 0; i < Size; ++i) r[i] = clamp(z[i] * minus_log2_e, 126);
    for (int i = 0; i < Size; ++i) n[i] = r[i] + rounder;
    for (int i = 0; i < Size; ++i) r[i] -= n[i] - rounder;
    for (int i = 0; i < Size; ++i) {
        const auto power = simd::bit_cast<Bits>(n[i]) << 23;
        const Floats below = (r[i] - b) * r[i] + c, above = (r[i] + b) * r[i] + c;
        z[i] = below / (simd::bit_cast<Floats>(power) * above + below);
    }
}

// Writes the inputs of each lane's row of the truth table to to[0], to[stride], and so on.
PYLANN_INLINE void spell(const Batch& batch, Ints rows, Floats* to, int stride) {
    const Floats on = simd::splat(1.0f), off = simd::splat(batch.input(0, 0));
    for (int bit = 1 << (batch.inputs() - 1); bit; bit >>= 1, to += stride)
        *to = (rows & bit) != 0 ? on : off;
}

// Lane i takes the value of lane i ^ Distance.
template <int Distance>
PYLANN_INLINE Floats swap_lanes(Floats values) {
    Floats swapped = {};
    for (int lane = 0; lane < lanes; ++lane) swapped[lane] = values[lane ^ Distance];
    return swapped;
}

// In each block of `Block` lanes, the even (or odd) runs of `Run` lanes of a, then those of b.
template <int Block, int Run, int Odd, int... Lane>
PYLANN_INLINE Floats alternate(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
    constexpr int half = Block / 2;
#define SOURCE(lane)                                                                            \
    (lane % Block / half * lanes + lane / Block * Block + (lane % half / Run * 2 + Odd) * Run + \
     lane % Run)
#ifdef __clang__
    return __builtin_shufflevector(a, b, SOURCE(Lane)...);
#else
    return __builtin_shuffle(a, b, Ints{SOURCE(Lane)...});
#endif
#undef SOURCE
}

// Lane i is the sum of the lanes of parts[i]; lanes from `Count` on hold other sums. The order of
// the additions is the same for each i and each `Count`.
template <int Count, int Level = lanes>
PYLANN_INLINE Floats sum_each(const Floats* parts) {
    if constexpr (Level == 1) {
        return parts[0];
    } else {
        constexpr int half = Level / 2;
        const Floats a = sum_each<(Count < half ? Count : half), half>(parts);
        Floats b = a;
        if constexpr (Count > half) b = sum_each<Count - half, half>(parts + half);
        // Shuffles are cheapest within 16 bytes, so the first two levels stay there.
        constexpr int block = Level <= 4 ? 4 : lanes, run = Level <= 4 ? 1 : 4;
        constexpr auto each = std::make_integer_sequence<int, lanes>{};
        return alternate<block, run, 0>(a, b, each) + alternate<block, run, 1>(a, b, each);
    }
}

// Calls body(size, first) on tiles that cover [0, count), where size is a compile-time constant:
// `Most` for all tiles but the last.
template <int Most, class Body>
PYLANN_INLINE void for_tiles(int count, Body body, int first = 0) {
    for (; count - first >= Most; first += Most) body(std::integral_constant<int, Most>{}, first);
    if constexpr (Most > 1) {
        if (first < count) for_tiles<Most - 1>(count, body, first);
    }
}

// Velocities decay into subnormal numbers, which many processors handle a hundred times slower.
class FlushSubnormals {
#if defined(__x86_64__)
    static constexpr unsigned flush = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero
    static unsigned flags() { return _mm_getcsr(); }
    static void set(unsigned value) { _mm_setcsr(value); }
#elif defined(__aarch64__)
    static constexpr std::uint64_t flush = 1 << 24;  // FPCR.FZ
    static std::uint64_t flags() {
        std::uint64_t value;
        asm volatile("mrs %0, fpcr" : "=r"(value));
        return value;
    }
    static void set(std::uint64_t value) { asm volatile("msr fpcr, %0" : : "r"(value)); }
#else
    static constexpr unsigned flush = 0;
    static unsigned flags() { return 0; }
    static void set(unsigned) {}
#endif
    const decltype(flush) saved = flags();

public:
    FlushSubnormals() { set(saved | flush); }
    ~FlushSubnormals() { set(saved); }
};

}  // namespace pylann::backprop
