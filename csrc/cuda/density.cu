// Kernel density estimation. Histograms hold integers, so the order of atomic additions is
// harmless.
#include <algorithm>

#include "cuda/lann.hpp"
#include "cuda/launch.cuh"

namespace pylann::cuda {

namespace {

// A block bins this many samples of a column or neuron: few enough for 32-bit sums of offsets.
constexpr int slab = 4096;

// Columns that a block bins side by side. They fill a 32-byte sector of memory.
constexpr int tile = 8;

// A block's additions to `rows` rows of a histogram, from row `first` on and wrapping round. They
// gather in shared memory if it has room, as two 32-bit halves, for which it has fast atomics.
class BlockHistogram {
public:
    static PYLANN_SHARED std::size_t shared_bytes(Size rows, Size bins) {
        const std::size_t bytes = 2 * sizeof(unsigned) * rows * bins;
        return bytes <= plain_shared_limit ? bytes : 0;
    }

    __device__ BlockHistogram(Matrix<std::uint64_t> total, Size first, int rows)
        : total(total),
          first(first),
          bins(static_cast<int>(total.columns)),
          size(shared_bytes(rows, bins) ? rows * bins : 0),
          counts(static_cast<unsigned*>(dynamic_shared())) {
        for (int i = threadIdx.x; i < 2 * size; i += block_size) counts[i] = 0;
        __syncthreads();
    }

    __device__ void add(int row, density::Place<std::int32_t> place) const {
        if (size == 0)
            return add_atomically(entries(row) + place.bin, density::entry(place.offset));
        atomicAdd(counts + row * bins + place.bin, 1u);
        atomicAdd(counts + size + row * bins + place.bin, static_cast<unsigned>(place.offset));
    }

    __device__ void flush() const {
        __syncthreads();
        for (int i = threadIdx.x; i < size; i += block_size)
            if (const std::uint64_t count = counts[i])
                add_atomically(entries(i / bins) + i % bins,
                               (count << density::count_shift) + counts[size + i]);
    }

private:
    __device__ std::uint64_t* entries(int row) const { return total[(first + row) % total.rows]; }

    const Matrix<std::uint64_t> total;
    const Size first;
    const int bins, size;
    unsigned* const counts;
};

// Thread (part, j) takes column j of every `parts`-th row. `partial` is (4, columns * parts).
template <class T>
__global__ void summarize_parts(Matrix<const T> samples, Size first, Size columns, Size parts,
                                Matrix<double> partial) {
    const Size part = thread_in_grid() / columns, j = thread_in_grid() % columns;
    if (part >= parts) return;
    const T origin = samples[0][first + j];
    T least = origin, greatest = origin;
    double sum = 0, squares = 0;
#pragma unroll 4
    for (Size i = part; i < samples.rows; i += parts) {
        const T x = samples[i][first + j];
        const double offset = static_cast<double>(x) - origin;
        least = Least{}(least, x);
        greatest = Greatest{}(greatest, x);
        sum += offset;
        squares += offset * offset;
    }
    partial[0][j * parts + part] = least;
    partial[1][j * parts + part] = greatest;
    partial[2][j * parts + part] = sum;
    partial[3][j * parts + part] = squares;
}

template <class Combine>
__device__ double reduce_run(const double* values, Size count, double start, Combine combine) {
    for (Size i = threadIdx.x; i < count; i += warp_size) start = combine(start, values[i]);
    return reduce_lanes(start, combine);
}

// A warp for each entry of the summary.
__global__ void join_parts(const double* partial, Size parts, Matrix<double> summary) {
    const double* values = partial + blockIdx.x * parts;
    const Size statistic = blockIdx.x / summary.columns;
    const double result = statistic == 0   ? reduce_run(values, parts, values[0], Least{})
                          : statistic == 1 ? reduce_run(values, parts, values[0], Greatest{})
                                           : reduce_run(values, parts, 0.0, Sum{});
    if (threadIdx.x == 0) summary.data[blockIdx.x] = result;
}

template <class T>
__global__ void bin_tiles(Matrix<const T> samples, Size first, Size columns, const double* low,
                          const double* scale, Matrix<std::uint64_t> histogram) {
    const Size tiles = groups_of(tile, columns), left = blockIdx.x % tiles * tile;
    const Size top = blockIdx.x / tiles * slab, end = Least{}(top + slab, samples.rows);
    const BlockHistogram block(histogram, left, tile);
    const int lane = threadIdx.x % tile, bins = static_cast<int>(histogram.columns);
    if (const Size j = left + lane; j < columns) {
        const double from = low[j], by = scale[j];
#pragma unroll 4
        for (Size i = top + threadIdx.x / tile; i < end; i += block_size / tile)
            block.add(lane, density::column_place(__ldg(samples[i] + first + j), from, by, bins));
    }
    block.flush();
}

__device__ Size count_below(const double* sorted, Size size, double limit) {
    Size below = 0;
    while (below < size) {
        const Size middle = (below + size) / 2;
        if (sorted[middle] < limit)
            below = middle + 1;
        else
            size = middle;
    }
    return below;
}

// A block for each sum.
__global__ void add_bells(Matrix<const double> centres, Matrix<const double> weights,
                          Matrix<const double> points, double reach, double* sums) {
    const Size j = blockIdx.x / points.columns;
    const double point = points.data[blockIdx.x], *centre = centres[j];
    double total = 0;
    for (Size b = count_below(centre, centres.columns, point - reach) + threadIdx.x;
         b < centres.columns && centre[b] <= point + reach; b += blockDim.x)
        total += weights[j][b] * density::bell(point - centre[b]);
    total = reduce_block(total, Sum{});
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

template <class T>
__global__ void bin_slabs(Matrix<const T> z, Matrix<const T> outputs, density::NeuronBins bins,
                          Matrix<std::uint64_t> histogram, float* largest) {
    const Size slabs = groups_of(slab, z.columns), j = blockIdx.x / slabs;
    const Size start = blockIdx.x % slabs * slab;
    const int length = static_cast<int>(Least{}(Size{slab}, z.columns - start));
    const T *in = z[j] + start, *out = outputs[j] + start;
    const BlockHistogram block(histogram, j, 1);
    std::int32_t bits = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < length; i += block_size) {
        const auto value = static_cast<float>(__ldg(in + i));
        block.add(0, bins.place<std::int32_t>(value, static_cast<float>(__ldg(out + i))));
        bits = Greatest{}(bits, density::magnitude_bits<std::int32_t>(value));
    }
    block.flush();
    record_largest(largest, bit_cast<float>(bits));
}

// A thread for each edge. A warp's edges are mostly one neuron's, so they read each bin together.
__global__ void cross_edges(Matrix<const double> centres, Matrix<const double> counts,
                            const double* bandwidths, Matrix<float> flow) {
    const Size j = thread_in_grid() / flow.columns, e = thread_in_grid() % flow.columns;
    if (j >= flow.rows) return;
    float total = 0;
    if (bandwidths[j] > 0) {
        const double edge = e + 1.0, reach = density::spill_reach * bandwidths[j];
        const auto inverse = static_cast<float>(1 / bandwidths[j]);
        for (Size b = 0; b < centres.columns; ++b)
            if (const double distance = edge - centres[j][b]; std::fabs(distance) < reach)
                total += static_cast<float>(counts[j][b]) *
                         density::crossing_share(static_cast<float>(distance) * inverse);
    }
    flow[j][e] = total;
}

}  // namespace

template <class T>
void summarize_columns(const Queue& queue, Matrix<const T> samples, Size first,
                       Matrix<double> summary) {
    // Enough threads to fill a large GPU, each with enough rows to pay for its partial result.
    const Size columns = summary.columns;
    if (columns == 0) return;
    const Size parts = std::min(groups_of(columns, 1 << 18), groups_of(64, samples.rows));
    const Matrix<double> partial{queue.scratch<double>(4 * columns * parts), 4, columns * parts};
    launch(queue, summarize_parts<T>, {groups_of(block_size, columns * parts)}, samples, first,
           columns, parts, partial);
    launch(queue, join_parts, {4 * columns, warp_size}, partial.data, parts, summary);
}

template <class T>
void bin_columns(const Queue& queue, Matrix<const T> samples, Size first, Size columns,
                 const double* low, const double* scale, Matrix<std::uint64_t> histogram) {
    const Shape shape{groups_of(tile, columns) * groups_of(slab, samples.rows), block_size,
                      BlockHistogram::shared_bytes(tile, histogram.columns)};
    launch(queue, bin_tiles<T>, shape, samples, first, columns, low, scale, histogram);
}

void gaussian_sums(const Queue& queue, Matrix<const double> centres, Matrix<const double> weights,
                   Matrix<const double> points, double reach, Matrix<double> sums) {
    const Shape shape{sums.rows * sums.columns, centres.columns > slab ? block_size : warp_size};
    launch(queue, add_bells, shape, centres, weights, points, reach, sums.data);
}

template <class T>
void bin_neurons(const Queue& queue, Matrix<const T> z, Matrix<const T> outputs,
                 density::NeuronBins bins, Matrix<std::uint64_t> histogram, float* largest) {
    queue.zero(largest, sizeof *largest);
    const Shape shape{z.rows * groups_of(slab, z.columns), block_size,
                      BlockHistogram::shared_bytes(1, histogram.columns)};
    launch(queue, bin_slabs<T>, shape, z, outputs, bins, histogram, largest);
}

void spill(const Queue& queue, Matrix<const double> centres, Matrix<const double> counts,
           const double* bandwidths, Matrix<float> flow) {
    launch(queue, cross_edges, {groups_of(block_size, flow.rows * flow.columns)}, centres, counts,
           bandwidths, flow);
}

#define INSTANTIATE(T)                                                                             \
    template void summarize_columns(const Queue&, Matrix<const T>, Size, Matrix<double>);          \
    template void bin_columns(const Queue&, Matrix<const T>, Size, Size, const double*,            \
                              const double*, Matrix<std::uint64_t>);                               \
    template void bin_neurons(const Queue&, Matrix<const T>, Matrix<const T>, density::NeuronBins, \
                              Matrix<std::uint64_t>, float*);
INSTANTIATE(float)
INSTANTIATE(double)

}  // namespace pylann::cuda
