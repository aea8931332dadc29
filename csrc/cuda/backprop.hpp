// The sweep's trainer, on device memory. pylann/kernels/protocol/backprop.py gives the protocol.
#pragma once

#include <vector>

#include "common/backprop.hpp"
#include "cuda/queue.hpp"

namespace pylann::cuda {

// What a batch keeps between launches, so that the host can stop it. The batch's own weights are
// those of the best epoch so far.
struct Training {
    float *weights, *velocities;  // (networks, parameters)
    double* least_error;          // (networks)
    int first_epoch, last_epoch;  // Those of this launch, counting from 1.
};

// `widths` is a host copy of the batch's. The launch that reaches its last epoch fills in the rest
// of its results.
void train_epochs(const Queue& queue, const std::vector<std::int32_t>& widths,
                  backprop::Batch batch, Training training);

}  // namespace pylann::cuda
