// The LANN kernels. pylann/kernels/protocol/lann.py gives each one's shapes and equation.
#pragma once

#include <cstdint>

#include "common/density.hpp"
#include "common/matrix.hpp"
#include "common/piecewise.hpp"
#include "common/tangent.hpp"

namespace pylann::cpu {

template <class T>
void summarize_columns(Matrix<const T> samples, Size first, Matrix<double> summary);

template <class T>
void bin_columns(Matrix<const T> samples, Size first, Size columns, const double* low,
                 const double* scale, Matrix<std::uint64_t> histogram);

void gaussian_sums(Matrix<const double> centres, Matrix<const double> weights,
                   Matrix<const double> points, double reach, Matrix<double> sums);

template <class T>
float bin_neurons(Matrix<const T> z, Matrix<const T> outputs, density::NeuronBins bins,
                  Matrix<std::uint64_t> histogram);

void spill(Matrix<const double> centres, Matrix<const double> counts, const double* bandwidths,
           Matrix<float> flow);

void next_tangents(tangent::Curve curve, Matrix<const double> weights, Matrix<std::int32_t> joined,
                   std::int32_t first_round, Matrix<double> gains);

Size take_greatest(Matrix<const double> gains, std::int32_t* rounds, Matrix<std::int32_t> taken);

template <class T>
void piecewise(Matrix<const T> z, const std::int64_t* starts, const T* lines,
               Matrix<const std::int32_t> which, Matrix<T> out);

template <class T>
T row_errors(Matrix<const T> outputs, Matrix<const T> targets, const T* scale, Matrix<T> errors);

// A layer's weights come in panels of so many neurons, each (inputs + 1, panel) with its biases.
constexpr Size panel = 8;

constexpr Size in_panels(Size neurons) { return (neurons + panel - 1) / panel * panel; }

// The layers of a dense chain that follow its first product, and versions of their functions.
template <class T>
struct Chain {
    const std::int64_t* widths;  // (sites + 1,)
    Size sites;
    const T* panels;
    PieceTable<T> table;
    Matrix<const std::int32_t> which;  // (versions, hidden neurons)
};

template <class T>
T chain_errors(Chain<T> chain, Matrix<const T> z, Matrix<const T> targets, const T* scale,
               Matrix<T> errors);

}  // namespace pylann::cpu
