// The sweep's trainer.
#pragma once

#include "common/backprop.hpp"

namespace pylann::backprop {

// How many networks of these widths `train` runs side by side.
std::size_t group_size(const std::int32_t* widths, int layers);

// Needs a hidden layer, one output, and training and validation rows that are in the tables.
void train(const Batch& batch);

}  // namespace pylann::backprop
