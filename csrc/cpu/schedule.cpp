// The greedy order of Algorithm 2, by a heap of each neuron's next gain.
#include <algorithm>
#include <queue>
#include <utility>
#include <vector>

#include "cpu/lann.hpp"

namespace pylann::cpu {

Size take_greatest(Matrix<const double> gains, std::int32_t* rounds, Matrix<std::int32_t> taken) {
    // With neurons negated, the first of equal gains is the greatest.
    std::priority_queue<std::pair<double, std::int32_t>> heap;
    bool is_known = true;
    const auto offer = [&](std::int32_t neuron) {
        const std::int32_t round = rounds[neuron];
        const double gain = 0 <= round && round < gains.columns ? gains[neuron][round] : 0;
        if (gain > 0) heap.emplace(gain, -neuron);
        is_known &= !std::isnan(gain);
    };
    for (std::int32_t neuron = 0; neuron < gains.rows; ++neuron) offer(neuron);
    Size step = 0;
    for (; step < taken.rows && is_known && !heap.empty(); ++step) {
        const Size count = std::min<Size>(taken.columns, heap.size());
        std::fill_n(taken[step], taken.columns, -1);
        for (Size i = 0; i < count; ++i, heap.pop()) ++rounds[taken[step][i] = -heap.top().second];
        std::for_each(taken[step], taken[step] + count, offer);
    }
    return step;
}

}  // namespace pylann::cpu
