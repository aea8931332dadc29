// Fitted pieces. pylann/kernels/protocol/knots.py gives the method and the shapes.
#pragma once

#include <cstdint>

#include "common/matrix.hpp"

namespace pylann::knots {

// Where a neuron's fit with so many pieces begins among its knots and values.
constexpr Size first_knot(Size pieces) { return pieces * (pieces + 1) / 2 - 1; }

// What is known so far, with a row for each neuron.
struct Fits {
    Matrix<std::int32_t> knots;
    Matrix<double> values, errors;
    Matrix<std::int32_t> pieces;
    Matrix<double> gains;

    // The number of pieces in the neuron's last fit.
    int made(Size neuron) const;
};

}  // namespace pylann::knots

namespace pylann::cpu {

void add_fits(Matrix<const double> edges, Matrix<const double> moments, int most_pieces,
              Matrix<const double> weights, const double* least_gains, knots::Fits fits);

}  // namespace pylann::cpu
