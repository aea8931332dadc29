// Backpropagation with momentum and an update after each row.
//
// A row's update is one long chain of dependent operations, so networks are trained in groups that
// take each stage together. A "delta" here is -rate * dE/dz, for a neuron's input z.
#include "cpu/backprop.hpp"

#include "cpu/backprop_math.hpp"

namespace pylann::backprop {
namespace {

// The two ways round differently, so nothing but the architecture may choose between them.
// A vector for each weight and velocity should about fit in the level 1 cache. Deep networks are
// allowed more, as they gain the most.
bool is_narrow(const std::int32_t* widths, int layers) {
    return count_parameters(widths, layers) <= (layers == 2 ? 360 : 560);
}

}  // namespace

std::size_t group_size(const std::int32_t* widths, int layers) {
    return is_narrow(widths, layers) ? lanes : wide::group_size(widths, layers);
}

void train(const Batch& batch) {
    const FlushSubnormals flushing;
    (is_narrow(batch.widths, batch.layers) ? narrow::train : wide::train)(batch);
}

}  // namespace pylann::backprop
