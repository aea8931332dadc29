// One piecewise-linear function (Eq. 3) on many values, with lanes across them.
#pragma once

#include "common/piecewise.hpp"
#include "cpu/simd.hpp"

namespace pylann::cpu {

// Each piece in turn overwrites the lanes that lie past its breakpoint.
template <int Vectors, class T>
PYLANN_INLINE void select_pieces(Piecewise<T> f, const T* in, T* out) {
    simd::Vector<T> z[Vectors], y[Vectors];
    for (int v = 0; v < Vectors; ++v) {
        z[v] = simd::load(in + v * simd::lanes<T>);
        y[v] = f.slope(0) * z[v] + f.intercept(0);
    }
    for (int piece = 1; piece < f.pieces; ++piece)
        for (int v = 0; v < Vectors; ++v)
            y[v] = z[v] > f.breakpoint(piece) ? f.slope(piece) * z[v] + f.intercept(piece) : y[v];
    for (int v = 0; v < Vectors; ++v) simd::store(out + v * simd::lanes<T>, y[v]);
}

// The values go through the pieces so many vectors at a time.
template <int Vectors, class T>
PYLANN_INLINE void evaluate(Piecewise<T> f, const T* in, T* out, Size count) {
    constexpr Size lanes = simd::lanes<T>, run = Vectors * lanes;
    Size i = 0;
    // With more pieces than this, bisecting for each value beats visiting them all.
    if (f.pieces <= 16 * lanes) {
        for (; i + run <= count; i += run) select_pieces<Vectors>(f, in + i, out + i);
        for (; i + lanes <= count; i += lanes) select_pieces<1>(f, in + i, out + i);
    }
    for (; i < count; ++i) out[i] = f(in[i]);
}

}  // namespace pylann::cpu
