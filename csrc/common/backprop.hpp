// A batch of networks to train, as pylann/kernels/protocol/backprop.py describes it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/portable.hpp"

namespace pylann::backprop {

constexpr int max_inputs = 20;

struct Batch {
    const std::int32_t* widths;  // (layers + 1)
    int layers;
    std::size_t networks, parameters, training_rows, validation_rows;
    float* weights;                  // (networks, parameters)
    const std::uint8_t* tables;      // (networks, 2^inputs)
    const std::int32_t* training;    // (networks, training_rows)
    const std::int32_t* validation;  // (networks, validation_rows)
    int epochs;
    float rate, momentum;
    bool bipolar;
    std::int32_t* best_epoch;  // (networks)
    float* train_error;        // (networks)
    float* outputs;            // (networks, 2^inputs)
    const volatile std::uint8_t* stop;

    PYLANN_SHARED int inputs() const { return widths[0]; }
    PYLANN_SHARED std::size_t table_rows() const { return std::size_t{1} << inputs(); }

    // What is fed to input `index` for a row of the truth table.
    PYLANN_SHARED float input(std::int32_t row, int index) const {
        return (row >> (inputs() - 1 - index)) & 1 ? 1.0f : bipolar ? -1.0f : 0.0f;
    }
};

}  // namespace pylann::backprop
