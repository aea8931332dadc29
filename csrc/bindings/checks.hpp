// The shape checks of the CPU and the CUDA kernels. Each takes what Python passes, and returns its
// kernel's arguments. None reads an array, which may be on a GPU.
#pragma once

#include <tuple>
#include <vector>

#include "bindings/view.hpp"
#include "common/backprop.hpp"
#include "common/density.hpp"
#include "common/hamming.hpp"
#include "common/piecewise.hpp"
#include "common/tangent.hpp"

namespace pylann::bindings::check {

// Indices inside the kernels are 32-bit, and bin numbers pass through float32.
constexpr Size most_bins = 1 << 24;

template <class T>
Matrix<const T> columns_of(View<const T> samples, Size first, Size count) {
    const auto x = samples.matrix("samples");
    require(x.rows > 0 && first >= 0 && first <= x.columns - count, "no such columns");
    return x;
}

template <class T>
auto summarize_columns(View<const T> samples, Size first, View<double> summary) {
    const auto out = summary.matrix("summary", 4);
    return std::tuple{columns_of(samples, first, out.columns), first, out};
}

template <class T>
auto bin_columns(View<const T> samples, Size first, View<const double> low,
                 View<const double> scale, View<std::uint64_t> histogram) {
    const auto out = histogram.matrix("histogram");
    require(out.rows > 0 && out.columns > 0 && out.columns <= 1 << 19, "too few or too many bins");
    const Size columns = low.length("low");
    const double *lows = low.data("low", {columns}), *scales = scale.data("scale", {columns});
    return std::tuple{columns_of(samples, first, columns), first, columns, lows, scales, out};
}

inline auto gaussian_sums(View<const double> centres, View<const double> weights,
                          View<const double> points, double reach, View<double> sums) {
    const auto c = centres.matrix("centres"), w = weights.matrix("weights", c.rows, c.columns);
    const auto p = points.matrix("points", c.rows);
    return std::tuple{c, w, p, reach, sums.matrix("sums", p.rows, p.columns)};
}

template <class T>
auto bin_neurons(View<const T> z, View<const T> outputs, float low, float scale, int bins,
                 int end_bins, float tail_edge, View<std::uint64_t> histogram) {
    const auto in = z.matrix("z"), values = outputs.matrix("outputs", in.rows, in.columns);
    const auto out = histogram.matrix("histogram", in.rows);
    require(end_bins > 0 && end_bins <= 256 && bins > 2 * end_bins && bins <= out.columns - 2 &&
                out.columns <= most_bins,
            "the bins do not fit the histogram");
    const auto tails = static_cast<std::int32_t>((out.columns - bins) / 2);
    const density::NeuronBins layout{low, scale, 1 / tail_edge, bins, end_bins, tails};
    return std::tuple{in, values, layout, out};
}

inline auto spill(View<const double> centres, View<const double> counts,
                  View<const double> bandwidths, View<float> flow) {
    const auto c = centres.matrix("centres"), n = counts.matrix("counts", c.rows, c.columns);
    const auto out = flow.matrix("flow", c.rows);
    require(out.columns <= most_bins, "too many edges");
    return std::tuple{c, n, bandwidths.data("bandwidths", {c.rows}), out};
}

inline auto next_tangents(View<const double> curve, int lower_bend, int upper_bend,
                          View<const double> weights, View<std::int32_t> joined,
                          std::int32_t first_round, View<double> gains) {
    const auto c = curve.matrix("curve", 4), w = weights.matrix("weights", any_size, c.columns);
    const auto out = gains.matrix("gains", w.rows);
    require(c.columns > 0 && c.columns <= most_bins, "too few or too many points");
    require(std::max(lower_bend, upper_bend) < c.columns, "no such inflection");
    require(first_round >= 0 && first_round + out.columns < tangent::absent, "too many rounds");
    const auto points = static_cast<int>(c.columns);
    const tangent::Curve tangents{c[0], c[1], c[2], c[3], points, lower_bend, upper_bend};
    return std::tuple{tangents, w, joined.matrix("joined", w.rows, w.columns), first_round, out};
}

template <class T>
auto piecewise(View<const T> z, View<const std::int64_t> starts, View<const T> lines,
               View<const std::int32_t> which, View<T> out) {
    const auto in = z.matrix("z");
    const PieceTable<T> table{starts.data("starts", {any_size}), starts.length("starts") - 1,
                              lines.matrix("lines", any_size, 3)};
    const auto chosen = which.matrix("which", in.rows);
    const auto to = out.matrix("out", in.rows);
    require(chosen.columns > 0 && to.columns % chosen.columns == 0 &&
                (in.columns == to.columns || in.columns == to.columns / chosen.columns),
            "z, which and out disagree");
    return std::tuple{in, table, chosen, to};
}

template <class T>
auto row_errors(View<const T> outputs, View<const T> targets, View<const T> scale, View<T> errors) {
    const auto out = errors.matrix("errors");
    const auto g = outputs.matrix("outputs", any_size, out.rows * out.columns);
    const auto f = targets.matrix("targets", g.rows, out.columns);
    return std::tuple{g, f, scale.data("scale", {g.rows}), out};
}

// `Terms` is the length of the counts' last axis; 0 stands for the number of inputs.
template <class Count, int Terms>
auto count(View<const std::uint64_t> values, std::optional<View<const std::uint64_t>> care,
           int inputs, std::int64_t start, std::int64_t stop, View<Count> counts) {
    require(0 <= inputs && inputs <= hamming::max_inputs, "inputs is out of range");
    const Size words = Size{1} << std::max(inputs - hamming::word_inputs, 0);
    const auto tables = values.matrix("values", any_size, words);
    const auto* known = care ? care->data("care", {tables.rows, words}) : nullptr;
    const auto unit = std::min<std::int64_t>(words, hamming::range_words);
    require(0 <= start && start <= stop && stop <= words && start % unit == 0 && stop % unit == 0,
            "start and stop are not a range of whole blocks");
    return std::tuple{hamming::Tables{tables.data, known, tables.rows, words, inputs}, start, stop,
                      counts.data("counts", {tables.rows, 2, Terms ? Terms : inputs})};
}

// The number of parameters, if the widths are those of a network that can be trained.
inline Size count_parameters(const std::vector<std::int32_t>& widths) {
    require(widths.size() >= 3 && widths.back() == 1,
            "widths must give the inputs, the hidden layers and one output");
    require(widths[0] <= backprop::max_inputs, "there are too many inputs");
    Size parameters = 0;
    for (std::size_t layer = 1; layer < widths.size(); ++layer) {
        require(widths[layer - 1] >= 1 && widths[layer] >= 1, "a width is out of range");
        parameters += (Size{widths[layer - 1]} + 1) * widths[layer];
        require(parameters <= Size{1} << 61, "the network is too large");  // Before it overflows.
    }
    return parameters;
}

// The batch points into `widths`, and has no `stop`.
inline backprop::Batch batch(const std::vector<std::int32_t>& widths, View<float> weights,
                             View<const std::uint8_t> tables, View<const std::int32_t> training,
                             View<const std::int32_t> validation, int epochs, float rate,
                             float momentum, bool bipolar, View<std::int32_t> best_epoch,
                             View<float> train_error, View<float> outputs) {
    const auto best = weights.matrix("weights", any_size, count_parameters(widths));
    const Size networks = best.rows, table_rows = Size{1} << widths[0];
    const auto train = training.matrix("training", networks);
    const auto validate = validation.matrix("validation", networks);
    require(train.columns > 0 && validate.columns > 0, "too few rows");
    require(epochs >= 1, "epochs must be at least 1");
    const auto size = [](Size count) { return static_cast<std::size_t>(count); };
    return {widths.data(),
            static_cast<int>(widths.size() - 1),
            size(networks),
            size(best.columns),
            size(train.columns),
            size(validate.columns),
            best.data,
            tables.data("tables", {networks, table_rows}),
            train.data,
            validate.data,
            epochs,
            rate,
            momentum,
            bipolar,
            best_epoch.data("best_epoch", {networks}),
            train_error.data("train_error", {networks}),
            outputs.data("outputs", {networks, table_rows}),
            nullptr};
}

}  // namespace pylann::bindings::check
