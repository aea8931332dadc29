// Binning and smoothing. F is float and I is int32, or both are vectors of them.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/portable.hpp"

namespace pylann::density {

// pylann/kernels/protocol/lann.py explains these.
constexpr int count_shift = 42;
constexpr int offset_steps = 4096;
constexpr float tails_per_octave = 3.10628372f;  // 1 / log2(1.25)
constexpr float spill_reach = 6.0f;
constexpr double wide_bandwidth = 4.0;

template <class I>
struct Place {
    I bin, offset;
};

PYLANN_SHARED std::uint64_t entry(std::int32_t offset) {
    return (std::uint64_t{1} << count_shift) + static_cast<std::uint32_t>(offset);
}

// NaN gives `low`, so that no value can index out of bounds.
template <class T, class Low, class High>
PYLANN_SHARED T clamp(T value, Low low, High high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

// Ordered as the magnitudes are, with NaN above infinity.
template <class I, class F>
PYLANN_SHARED I magnitude_bits(F value) {
    return bit_cast<I>(value) & 0x7fffffff;
}

// log2 of a magnitude, within 3e-6: the exponent, plus a least-squares fit over the mantissa.
template <class F, class I>
PYLANN_SHARED F rough_log2(I bits) {
    const F m = convert<F>(bits & 0x7fffff) * 0x1p-23f;
    const F high = -0.277337223f + m * (0.121468526f + m * -0.025790712f);
    const F fit = m * (1.44253476f + m * (-0.718033203f + m * (0.457156131f + m * high)));
    return convert<F>((bits >> 23) - 127) + fit;
}

struct NeuronBins {
    float low, scale, inverse_tail_edge;
    std::int32_t bins, end_bins, tails;

    template <class I, class F>
    PYLANN_SHARED Place<I> place(F z, F output) const {
        const auto first = static_cast<float>(end_bins), last = static_cast<float>(bins - end_bins);
        const F position = (output - low) * scale;
        const I inner = convert<I>(clamp(position, first, last - 1));
        const I ratio = magnitude_bits<I>(z * inverse_tail_edge);
        const F depth = rough_log2<F>(ratio) * tails_per_octave;
        const I tail = bins + 2 * convert<I>(clamp(depth, 0.0f, static_cast<float>(tails - 1)));
        const auto in_tail = bit_cast<F>(ratio) > 1.0f;
        const F start = in_tail ? (z > 0.0f ? last : F{}) : convert<F>(inner);
        const F most = in_tail ? F{} + (first * offset_steps - 1) : F{} + (offset_steps - 1.0f);
        return {in_tail ? (z > 0.0f ? tail + 1 : tail) : inner,
                convert<I>(clamp((position - start) * float{offset_steps}, 0.0f, most))};
    }
};

// A bin and an offset in one number, for up to 2¹⁹ bins. D is double, or a vector of them.
template <class I, class D>
PYLANN_SHARED I column_position(D x, D low, D scale, std::int32_t bins) {
    const double end = double{offset_steps} * bins - 0.5;
    return convert<I>(clamp((x - low) * (scale * double{offset_steps}), 0.0, end));
}

PYLANN_SHARED Place<std::int32_t> place_of(std::uint32_t position) {
    return {static_cast<std::int32_t>(position / offset_steps),
            static_cast<std::int32_t>(position % offset_steps)};
}

PYLANN_SHARED Place<std::int32_t> column_place(double x, double low, double scale,
                                               std::int32_t bins) {
    return place_of(column_position<std::int32_t>(x, low, scale, bins));
}

// The share of a Gaussian that crosses an edge `distance` bandwidths above its centre, negative if
// it crosses downward. The tail is the 16th power of a least-squares fit, good to 2e-5 of itself.
PYLANN_SHARED float crossing_share(float distance) {
    const float u = std::fabs(distance);
    const float high =
        -8.08621735e-06f + u * (-7.96010681e-06f + u * (7.69856456e-07f + u * -2.34268978e-08f));
    const float middle = -0.0178464632f + u * (-0.00127790426f + u * (0.000601191714f + u * high));
    float tail = 0.957603335f + u * (-0.0477557071f + u * middle);
    for (int i = 0; i < 4; ++i) tail *= tail;
    return u < spill_reach ? std::copysign(tail, distance) : 0.0f;
}

// exp(-u² / 2) for |u| <= 37, as the 1024th power of a Taylor series. V is double or a vector.
template <class V>
PYLANN_SHARED V bell(V u) {
    const V x = u * u * (-0.5 / 1024);
    V value = x * (1.0 / 40320) + 1.0 / 5040;
    value = ((value * x + 1.0 / 720) * x + 1.0 / 120) * x + 1.0 / 24;
    value = (((value * x + 1.0 / 6) * x + 0.5) * x + 1.0) * x + 1.0;
    for (int i = 0; i < 10; ++i) value *= value;
    return value;
}

}  // namespace pylann::density
