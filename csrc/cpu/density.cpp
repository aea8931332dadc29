// Kernel density estimation: bin the samples once, then smooth the bins.
#include <algorithm>

#include "cpu/lann.hpp"
#include "cpu/simd.hpp"

namespace pylann::cpu {

namespace {

// Columns are walked in tiles, with lanes across the tile.
constexpr Size tile = 32;

// A tile's rows are far apart in memory, where the processor does not prefetch by itself.
template <class T>
PYLANN_INLINE void prefetch_ahead(Matrix<const T> samples, Size row, Size first, Size width) {
    const T* ahead = samples[std::min(row + 32, samples.rows - 1)] + first;
    for (Size j = 0; j < width; j += 64 / sizeof(T)) __builtin_prefetch(ahead + j);
    __builtin_prefetch(ahead + width - 1);
}

}  // namespace

template <class T>
void summarize_columns(Matrix<const T> samples, Size first, Matrix<double> summary) {
    for (Size start = 0; start < summary.columns; start += tile) {
        const Size width = std::min(tile, summary.columns - start);
        T least[tile], greatest[tile];
        double origin[tile], sum[tile] = {}, squares[tile] = {};
        for (Size j = 0; j < width; ++j)
            origin[j] = least[j] = greatest[j] = samples[0][first + start + j];
        const auto add_rows = [&](Size count) __attribute__((always_inline)) {
            for (Size i = 0; i < samples.rows; ++i) {
                prefetch_ahead(samples, i, first + start, count);
                const T* row = samples[i] + first + start;
                for (Size j = 0; j < count; ++j) {
                    least[j] = simd::min(row[j], least[j]);
                    greatest[j] = simd::max(row[j], greatest[j]);
                    const double offset = row[j] - origin[j];
                    sum[j] += offset;
                    squares[j] += offset * offset;
                }
            }
        };
        // With a known width, all sums stay in registers.
        width == tile ? add_rows(tile) : add_rows(width);
        std::copy_n(least, width, summary[0] + start);
        std::copy_n(greatest, width, summary[1] + start);
        std::copy_n(sum, width, summary[2] + start);
        std::copy_n(squares, width, summary[3] + start);
    }
}

template <class T>
void bin_columns(Matrix<const T> samples, Size first, Size columns, const double* low,
                 const double* scale, Matrix<std::uint64_t> histogram) {
    const auto bins = static_cast<std::int32_t>(histogram.columns);
    constexpr int lanes = simd::lanes<double>;
    using D = simd::Vector<double>;
    using I = simd::Vector<std::int32_t, lanes>;
    // Places are found for a run of rows, and counted a column at a time, whose bins stay in cache.
    constexpr Size run = 8;
    for (Size start = 0; start < columns; start += tile) {
        const Size width = std::min(tile, columns - start);
        std::uint64_t* entries[tile];
        for (Size j = 0; j < width; ++j) entries[j] = histogram[(start + j) % histogram.rows];
        const double *lows = low + start, *scales = scale + start;
        for (Size top = 0; top < samples.rows; top += run) {
            const Size height = std::min(run, samples.rows - top);
            std::int32_t positions[run][tile];
            for (Size i = 0; i < height; ++i) {
                prefetch_ahead(samples, top + i, first + start, width);
                const T* row = samples[top + i] + first + start;
                Size j = 0;
                for (; j + lanes <= width; j += lanes) {
                    const D x = convert<D>(simd::load<T, lanes>(row + j));
                    simd::store(positions[i] + j,
                                density::column_position<I>(x, simd::load(lows + j),
                                                            simd::load(scales + j), bins));
                }
                for (; j < width; ++j)
                    positions[i][j] = density::column_position<std::int32_t>(
                        double{row[j]}, lows[j], scales[j], bins);
            }
            for (Size j = 0; j < width; ++j) {
                std::uint64_t* own = entries[j];
#pragma GCC unroll 8
                for (Size i = 0; i < height; ++i) {
                    const auto place = density::place_of(positions[i][j]);
                    own[place.bin] += density::entry(place.offset);
                }
            }
        }
    }
}

void gaussian_sums(Matrix<const double> centres, Matrix<const double> weights,
                   Matrix<const double> points, double reach, Matrix<double> sums) {
    constexpr Size lanes = simd::lanes<double>;
    // `bell` is one long chain of multiplications, so several run side by side.
    constexpr Size chains = 4;
    for (Size j = 0; j < sums.rows; ++j) {
        const double *centre = centres[j], *weight = weights[j];
        for (Size p = 0; p < sums.columns; ++p) {
            const double point = points[j][p];
            Size b = std::lower_bound(centre, centre + centres.columns, point - reach) - centre;
            const Size end =
                std::upper_bound(centre + b, centre + centres.columns, point + reach) - centre;
            using Wide = simd::Vector<double, chains * lanes>;
            Wide totals = {};
            for (; b + chains * lanes <= end; b += chains * lanes)
                totals +=
                    simd::load<double, chains * lanes>(weight + b) *
                    density::bell<Wide>(point - simd::load<double, chains * lanes>(centre + b));
            simd::Vector<double> rest = {};
            for (; b + lanes <= end; b += lanes)
                rest += simd::load(weight + b) * density::bell(point - simd::load(centre + b));
            double total = simd::sum(totals) + simd::sum(rest);
            for (; b < end; ++b) total += weight[b] * density::bell(point - centre[b]);
            sums[j][p] = total;
        }
    }
}

template <class T>
float bin_neurons(Matrix<const T> z, Matrix<const T> outputs, density::NeuronBins bins,
                  Matrix<std::uint64_t> histogram) {
    using F = simd::Vector<float>;
    using I = simd::Vector<std::int32_t>;
    constexpr int lanes = simd::lanes<float>;
    // Places are found for a run of samples, then counted one by one.
    constexpr Size run = 256;
    I largest = {};
    for (Size j = 0; j < z.rows; ++j) {
        std::uint64_t* entries = histogram[j];
        // A wide layer's histograms do not stay in cache from one batch to the next.
        const std::uint64_t* next = histogram[std::min(j + 1, z.rows - 1)];
        for (Size b = 0; b < std::min<Size>(bins.bins + 16, histogram.columns); b += 8)
            __builtin_prefetch(next + b, 1);
        for (Size start = 0; start < z.columns; start += run) {
            const Size length = std::min(run, z.columns - start);
            std::int32_t bin[run], offset[run];
            const auto find_places = [&](Size i, const T* in,
                                         const T* out) __attribute__((always_inline)) {
                const F value = convert<F>(simd::load<T, lanes>(in));
                const auto place = bins.place<I>(value, convert<F>(simd::load<T, lanes>(out)));
                simd::store(bin + i, place.bin);
                simd::store(offset + i, place.offset);
                largest = simd::max(largest, density::magnitude_bits<I>(value));
            };
            const T *in = z[j] + start, *out = outputs[j] + start;
            Size i = 0;
            for (; i + lanes <= length; i += lanes) find_places(i, in + i, out + i);
            if (i < length) {
                T last_in[lanes] = {}, last_out[lanes] = {};
                std::copy(in + i, in + length, last_in);
                std::copy(out + i, out + length, last_out);
                find_places(i, last_in, last_out);
            }
#pragma GCC unroll 4
            for (i = 0; i < length; ++i) entries[bin[i]] += density::entry(offset[i]);
        }
    }
    std::int32_t bits = 0;
    for (int lane = 0; lane < lanes; ++lane) bits = std::max(bits, +largest[lane]);
    return bit_cast<float>(bits);
}

#define INSTANTIATE(T)                                                                   \
    template void summarize_columns(Matrix<const T>, Size, Matrix<double>);              \
    template void bin_columns(Matrix<const T>, Size, Size, const double*, const double*, \
                              Matrix<std::uint64_t>);                                    \
    template float bin_neurons(Matrix<const T>, Matrix<const T>, density::NeuronBins,    \
                               Matrix<std::uint64_t>);
INSTANTIATE(float)
INSTANTIATE(double)

}  // namespace pylann::cpu
