// The arithmetic of one logistic neuron and of one weight.
#pragma once

#include <cmath>

#include "cuda/backprop.hpp"
#include "cuda/launch.cuh"

namespace pylann::cuda {

__device__ __forceinline__ float logistic(float z) { return __fdividef(1.0f, 1.0f + __expf(-z)); }

PYLANN_SHARED float slope(float output) { return output - output * output; }

struct Weight {
    float value, velocity;

    // `push` is the gradient times minus the rate.
    PYLANN_SHARED void step(float momentum, float push) {
        velocity = momentum * velocity + push;
        value += velocity;
    }
};

}  // namespace pylann::cuda
