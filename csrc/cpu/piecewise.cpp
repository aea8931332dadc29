// Piecewise-linear evaluation (Eq. 3) and its error (Eq. 8), with lanes across rows.
#include "cpu/piecewise.hpp"

#include <algorithm>

#include "cpu/lann.hpp"

namespace pylann::cpu {

template <class T>
void piecewise(Matrix<const T> z, const std::int64_t* starts, const T* lines,
               Matrix<const std::int32_t> which, Matrix<T> out) {
    const Size versions = which.columns, rows = out.columns / versions;
    const bool shared = z.columns != out.columns;
    for (Size j = 0; j < out.rows; ++j) {
        // Most versions leave a neuron as it was, so it is evaluated for a run of them at once.
        for (Size first = 0, end = 1; first < versions; first = end++) {
            const std::int32_t v = which[j][first];
            while (end < versions && which[j][end] == v) ++end;
            const Piecewise<T> f{lines + 3 * starts[v],
                                 static_cast<int>(starts[v + 1] - starts[v])};
            T* to = out[j] + first * rows;
            if (shared) {
                evaluate<4>(f, z[j], to, rows);
                for (Size s = 1; s < end - first; ++s) std::copy_n(to, rows, to + s * rows);
            } else {
                evaluate<4>(f, z[j] + first * rows, to, (end - first) * rows);
            }
        }
    }
}

template <class T>
T row_errors(Matrix<const T> outputs, Matrix<const T> targets, const T* scale, Matrix<T> errors) {
    constexpr Size lanes = simd::lanes<T>;
    const Size rows = errors.columns;
    std::fill_n(errors.data, errors.rows * rows, T{0});
    simd::Vector<T> largest = {};
    T largest_of_rest = 0;
    for (Size c = 0; c < outputs.rows; ++c) {
        const T *f = targets[c], weight = scale[c];
        for (Size s = 0; s < errors.rows; ++s) {
            const T* g = outputs[c] + s * rows;
            T* total = errors[s];
            Size i = 0;
            for (; i + lanes <= rows; i += lanes) {
                const auto term = weight * simd::abs(simd::load(g + i) - simd::load(f + i));
                simd::store(total + i, simd::load(total + i) + term);
                largest = simd::max(term, largest);
            }
            for (; i < rows; ++i) {
                const T term = weight * std::fabs(g[i] - f[i]);
                total[i] += term;
                largest_of_rest = simd::max(term, largest_of_rest);
            }
        }
    }
    for (Size lane = 0; lane < lanes; ++lane)
        largest_of_rest = std::max(largest_of_rest, +largest[lane]);
    return largest_of_rest;
}

#define INSTANTIATE(T)                                                      \
    template void piecewise(Matrix<const T>, const std::int64_t*, const T*, \
                            Matrix<const std::int32_t>, Matrix<T>);         \
    template T row_errors(Matrix<const T>, Matrix<const T>, const T*, Matrix<T>);
INSTANTIATE(float)
INSTANTIATE(double)

}  // namespace pylann::cpu
