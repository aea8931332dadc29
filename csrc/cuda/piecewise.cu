// Piecewise-linear evaluation (Eq. 3) and its error (Eq. 8), with threads across rows.
#include <cmath>

#include "common/piecewise.hpp"
#include "cuda/lann.hpp"
#include "cuda/launch.cuh"

namespace pylann::cuda {

namespace {

// Loads that a thread has in flight at once.
constexpr int depth = 4;

template <class T>
PYLANN_SHARED T evaluate(PieceTable<T> table, std::int32_t function, T z) {
    if (function < 0 || function >= table.functions) return NAN;
    const std::int64_t first = table.starts[function], end = table.starts[function + 1];
    if (first < 0 || first >= end || end > table.lines.rows) return NAN;
    return Piecewise<T>{table.lines[first], static_cast<int>(end - first)}(z);
}

// A block takes a run of one neuron's values, so its few lines stay in the nearest cache.
template <class T>
__global__ void evaluate_runs(Matrix<const T> z, PieceTable<T> table,
                              Matrix<const std::int32_t> which, unsigned rows, unsigned runs,
                              Matrix<T> out) {
    const unsigned j = blockIdx.x / runs, columns = static_cast<unsigned>(out.columns);
    const unsigned first = blockIdx.x % runs * depth * block_size + threadIdx.x;
    const bool shared = z.columns != out.columns;
    T values[depth];
#pragma unroll
    for (int k = 0; k < depth; ++k) {
        const unsigned i = first + k * block_size;
        values[k] = i < columns ? z[j][shared ? i % rows : i] : 0;
    }
#pragma unroll
    for (int k = 0; k < depth; ++k)
        if (const unsigned i = first + k * block_size; i < columns)
            out[j][i] = evaluate(table, which[j][i < rows ? 0 : i / rows], values[k]);
}

template <class T>
__global__ void add_errors(Matrix<const T> outputs, Matrix<const T> targets, const T* scale,
                           T* errors, T* largest) {
    T total = 0, worst = 0;
    if (const Size i = thread_in_grid(); i < outputs.columns) {
        const Size row = i % targets.columns;
#pragma unroll 4
        for (Size c = 0; c < outputs.rows; ++c) {
            const T term = scale[c] * std::fabs(outputs[c][i] - targets[c][row]);
            total += term;
            worst = Greatest{}(worst, term);
        }
        errors[i] = total;
    }
    record_largest(largest, worst);
}

}  // namespace

template <class T>
void piecewise(const Queue& queue, Matrix<const T> z, PieceTable<T> table,
               Matrix<const std::int32_t> which, Matrix<T> out) {
    const Size rows = out.columns / which.columns,
               runs = groups_of(depth * block_size, out.columns);
    launch(queue, evaluate_runs<T>, {out.rows * runs}, z, table, which, static_cast<unsigned>(rows),
           static_cast<unsigned>(runs), out);
}

template <class T>
void row_errors(const Queue& queue, Matrix<const T> outputs, Matrix<const T> targets,
                const T* scale, Matrix<T> errors, T* largest) {
    queue.zero(largest, sizeof *largest);
    launch(queue, add_errors<T>, {groups_of(block_size, outputs.columns)}, outputs, targets, scale,
           errors.data, largest);
}

#define INSTANTIATE(T)                                                                            \
    template void piecewise(const Queue&, Matrix<const T>, PieceTable<T>,                         \
                            Matrix<const std::int32_t>, Matrix<T>);                               \
    template void row_errors(const Queue&, Matrix<const T>, Matrix<const T>, const T*, Matrix<T>, \
                             T*);
INSTANTIATE(float)
INSTANTIATE(double)

}  // namespace pylann::cuda
