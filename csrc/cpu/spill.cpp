// Gaussian smoothing of a neuron's histogram, as the mass that crosses each edge between cells.
#include <algorithm>
#include <vector>

#include "cpu/lann.hpp"
#include "cpu/simd.hpp"

namespace pylann::cpu {

namespace {

struct Bins {
    const double *centres, *counts;
    Size size;
};

void spill_each_bin(Bins bins, double bandwidth, float* across, double edges) {
    const double reach = density::spill_reach * bandwidth;
    const auto inverse = static_cast<float>(1 / bandwidth);
    for (Size b = 0; b < bins.size; ++b) {
        const auto count = static_cast<float>(bins.counts[b]);
        if (count == 0) continue;
        const double centre = bins.centres[b];
        const auto begin = static_cast<int>(density::clamp(centre - reach, 0.0, edges));
        const auto end = static_cast<int>(density::clamp(centre + reach, 0.0, edges));
        // Whole cells and the fraction stay apart, so float32 keeps the side of a near edge.
        const auto cell = static_cast<int>(density::clamp(centre, 0.0, edges));
        const auto fraction = static_cast<float>(centre - cell);
        for (int e = begin; e < end; ++e) {
            const float distance = static_cast<float>(e + 1 - cell) - fraction;
            across[e] += count * density::crossing_share(distance * inverse);
        }
    }
}

// Quadratic interpolation moves each bin to its cell's ends and middle. There all cells share one
// table of shares, so smoothing is a convolution.
class HalfCells {
    static constexpr int lanes = simd::lanes<float>, abreast = 2, run = abreast * lanes;

public:
    explicit HalfCells(int edges)
        : edges(edges), masses(2 * edges + 4), shares(2 * (2 * edges + 2 + run)) {}

    void spill(Bins bins, double bandwidth, float* across) {
        std::fill(masses.begin(), masses.end(), 0.0f);
        for (Size b = 0; b < bins.size; ++b) {
            const double centre = density::clamp(bins.centres[b], 0.0, edges + 1.0);
            const int cell = std::min(static_cast<int>(centre), edges);
            const auto t = static_cast<float>(centre - cell);
            const auto count = static_cast<float>(bins.counts[b]);
            const float low = count * (1 - t) * (1 - 2 * t), high = count * t * (2 * t - 1);
            masses[2 * cell] += low;
            masses[2 * cell + 1] += count * 4 * t * (1 - t);
            masses[2 * cell + 2] += high;
            // Half of what lies on an edge crosses it, away from the cell that it came from.
            if (cell > 0) across[cell - 1] -= low / 2;
            if (cell < edges) across[cell] += high / 2;
        }
        // Indexed by how many cells an edge lies above a cell's lower end.
        const int length = static_cast<int>(shares.size()) / 2;
        float *from_end = &shares[edges], *from_middle = from_end + length;
        const auto inverse = static_cast<float>(1 / bandwidth);
        for (int d = -edges; d < length - edges; ++d) {
            from_end[d] = density::crossing_share(static_cast<float>(d) * inverse);
            from_middle[d] = density::crossing_share((static_cast<float>(d) - 0.5f) * inverse);
        }
        from_end[0] = 0;
        const int reach = static_cast<int>(std::min(density::spill_reach * bandwidth, 1.0 * edges));
        for (int first = 0; first < edges; first += run) {
            simd::Vector<float> ends[abreast] = {}, middles[abreast] = {};
            const int last = std::min(first + run + reach, edges + 1);
            for (int cell = std::max(first - reach, 0); cell <= last; ++cell)
                for (int v = 0, d = first + 1 - cell; v < abreast; ++v, d += lanes) {
                    ends[v] += masses[2 * cell] * simd::load(from_end + d);
                    middles[v] += masses[2 * cell + 1] * simd::load(from_middle + d);
                }
            float sums[run];
            for (int v = 0; v < abreast; ++v) simd::store(sums + v * lanes, ends[v] + middles[v]);
            for (int e = 0; e < std::min(run, edges - first); ++e) across[first + e] += sums[e];
        }
    }

private:
    const int edges;
    std::vector<float> masses, shares;
};

}  // namespace

void spill(Matrix<const double> centres, Matrix<const double> counts, const double* bandwidths,
           Matrix<float> flow) {
    HalfCells half_cells(static_cast<int>(flow.columns));
    for (Size j = 0; j < flow.rows; ++j) {
        std::fill_n(flow[j], flow.columns, 0.0f);
        const Bins bins{centres[j], counts[j], centres.columns};
        if (bandwidths[j] >= density::wide_bandwidth)
            half_cells.spill(bins, bandwidths[j], flow[j]);
        else if (bandwidths[j] > 0)
            spill_each_bin(bins, bandwidths[j], flow[j], static_cast<double>(flow.columns));
    }
}

}  // namespace pylann::cpu
