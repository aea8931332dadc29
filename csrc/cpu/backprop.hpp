// The sweep's trainer.
#pragma once

#include "common/backprop.hpp"

namespace pylann::backprop {

inline std::size_t count_parameters(const std::int32_t* widths, int layers) {
    std::size_t count = 0;
    for (int i = 0; i < layers; ++i) count += (widths[i] + std::size_t{1}) * widths[i + 1];
    return count;
}

// How many networks of these widths `train` runs side by side.
std::size_t group_size(const std::int32_t* widths, int layers);

// Needs a hidden layer, one output, and training and validation rows that are in the tables.
void train(const Batch& batch);

// The two ways to train, between which `train` chooses.
namespace narrow {
void train(const Batch& batch);
}

namespace wide {
std::size_t group_size(const std::int32_t* widths, int layers);
void train(const Batch& batch);
}  // namespace wide

}  // namespace pylann::backprop
