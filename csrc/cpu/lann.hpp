// The LANN kernels. pylann/kernels/protocol/lann.py gives each one's shapes and equation.
#pragma once

#include <cstdint>

#include "common/density.hpp"
#include "common/matrix.hpp"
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

template <class T>
void piecewise(Matrix<const T> z, const std::int64_t* starts, const T* lines,
               Matrix<const std::int32_t> which, Matrix<T> out);

template <class T>
T row_errors(Matrix<const T> outputs, Matrix<const T> targets, const T* scale, Matrix<T> errors);

}  // namespace pylann::cpu
