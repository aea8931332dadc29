// Algorithm 1, with a block for each neuron and a thread for each candidate. A new tangent changes
// ℓ only between its two neighbours, so each round recomputes the gains of one gap.
#include <cmath>

#include "cuda/lann.hpp"
#include "cuda/launch.cuh"

namespace pylann::cuda {

namespace {

using Tangent = tangent::Tangent<double>;

// Between two tangents; -1 and curve.size stand for none.
struct Gap {
    int left, right;
};

struct Neuron {
    tangent::Curve curve;
    const double* weights;
    std::int32_t* joined;

    PYLANN_SHARED Gap gap_around(int point) const {
        Gap gap{point - 1, point + 1};
        while (gap.left >= 0 && joined[gap.left] == tangent::absent) --gap.left;
        while (gap.right < curve.size && joined[gap.right] == tangent::absent) ++gap.right;
        return gap;
    }

    // The inflection that a candidate brings along, or -1.
    PYLANN_SHARED int bend_before(int candidate, Gap gap) const {
        const int lower = curve.lower_bend, upper = curve.upper_bend;
        if (gap.left < 0) return candidate < lower && lower < gap.right ? lower : -1;
        return gap.right == curve.size && gap.left < upper && upper < candidate ? upper : -1;
    }

    PYLANN_SHARED double gain(int candidate) const {
        if (joined[candidate] != tangent::absent) return 0;
        const Gap gap = gap_around(candidate);
        if (gap.left < 0 && gap.right == curve.size) return 0;
        const int bend = bend_before(candidate, gap);
        if (bend < 0) return drop(candidate, gap);
        const Gap beyond = candidate < bend ? Gap{gap.left, bend} : Gap{bend, gap.right};
        return (drop(bend, gap) + drop(candidate, beyond)) / 2;
    }

    // How much one tangent lowers the weighted error in a gap (Eq. 21).
    PYLANN_SHARED double drop(int candidate, Gap gap) const {
        const bool has_left = gap.left >= 0, has_right = gap.right < curve.size;
        const Tangent a = at(has_left ? gap.left : gap.right),
                      b = at(has_right ? gap.right : gap.left);
        const Tangent added = at(candidate);
        const double old_joint = !has_left    ? -INFINITY
                                 : !has_right ? INFINITY
                                              : tangent::joint(a, b);
        const double from = has_left ? tangent::joint(a, added) : -INFINITY;
        const double to = has_right ? tangent::joint(added, b) : INFINITY;
        double total = 0;
        for (int p = gap.left + 1; p < gap.right; ++p) {
            const double z = curve.points[p];
            const double before = z <= old_joint ? miss(a, p) : miss(b, p);
            const double after = z <= from ? miss(a, p) : z <= to ? miss(added, p) : miss(b, p);
            total += weights[p] * (before - after);
        }
        return total;
    }

    PYLANN_SHARED Tangent at(int p) const {
        return {curve.points[p], curve.slopes[p], curve.intercepts[p]};
    }

    PYLANN_SHARED double miss(const Tangent& line, int p) const {
        return std::fabs(line.slope * curve.points[p] + line.intercept - curve.values[p]);
    }
};

// A thread keeps the same candidates throughout, so no other reads its part of `scores`.
__global__ void __launch_bounds__(block_size)
    search(tangent::Curve curve, Matrix<const double> weights, Matrix<std::int32_t> joined,
           std::int32_t first_round, Matrix<double> scores, Matrix<double> gains) {
    const Neuron neuron{curve, weights[blockIdx.x], joined[blockIdx.x]};
    double* score = scores[blockIdx.x];
    Gap changed{-1, curve.size};
    for (std::int32_t round = 0; round < gains.columns; ++round) {
        double own_gain = 0;
        int own_best = curve.size;
        for (int c = threadIdx.x; c < curve.size; c += block_size) {
            if (changed.left < c && c < changed.right) score[c] = neuron.gain(c);
            if (score[c] > own_gain) own_gain = score[c], own_best = c;
        }
        const double won = reduce_block(own_gain, Greatest{});
        const bool gained = won > tangent::least_gain;
        if (threadIdx.x == 0) gains[blockIdx.x][round] = gained ? won : 0;
        changed = {};
        if (!gained) continue;
        const int best = reduce_block(own_gain == won ? own_best : curve.size, Least{});
        changed = neuron.gap_around(best);
        __syncthreads();
        if (threadIdx.x == 0) {
            const int bend = neuron.bend_before(best, changed);
            neuron.joined[best] = first_round + round;
            if (bend >= 0) neuron.joined[bend] = first_round + round;
        }
        __syncthreads();
    }
}

}  // namespace

void next_tangents(const Queue& queue, tangent::Curve curve, Matrix<const double> weights,
                   Matrix<std::int32_t> joined, std::int32_t first_round, Matrix<double> gains) {
    const Matrix<double> scores{queue.scratch<double>(weights.rows * curve.size), weights.rows,
                                curve.size};
    launch(queue, search, {weights.rows}, curve, weights, joined, first_round, scores, gains);
}

}  // namespace pylann::cuda
