// Bindings of the LANN kernels.
#include "cpu/lann.hpp"

#include <algorithm>

#include "bindings/bindings.hpp"

namespace pylann::bindings {

namespace {

// Indices inside the kernels are 32-bit, and bin numbers pass through float32.
constexpr Size most_bins = 1 << 24;

template <class T>
Matrix<const T> input(const Array<T>& array, Size rows, Size columns, const char* name) {
    require_shape(array, {rows, columns}, name);
    return {array.data(), array.shape(0), array.shape(1)};
}

template <class T>
Matrix<T> output(Array<T>& array, Size rows, Size columns, const char* name) {
    require_shape(array, {rows, columns}, name);
    return {array.mutable_data(), array.shape(0), array.shape(1)};
}

template <class T>
const T* vector(const Array<T>& array, Size size, const char* name) {
    require_shape(array, {size}, name);
    return array.data();
}

template <class T>
Matrix<const T> columns_of(const Array<T>& samples, Size first, Size count) {
    const auto x = input(samples, any_size, any_size, "samples");
    require(x.rows > 0 && first >= 0 && first <= x.columns - count, "no such columns");
    return x;
}

template <class T>
void summarize_columns(Array<T> samples, Size first, Array<double> summary) {
    const auto out = output(summary, 4, any_size, "summary");
    const auto x = columns_of(samples, first, out.columns);
    py::gil_scoped_release unlocked;
    cpu::summarize_columns(x, first, out);
}

template <class T>
void bin_columns(Array<T> samples, Size first, Array<double> low, Array<double> scale,
                 Array<std::uint64_t> histogram) {
    const auto out = output(histogram, any_size, any_size, "histogram");
    require(out.rows > 0 && out.columns > 0 && out.columns <= most_bins,
            "too few or too many bins");
    const Size columns = low.size();
    const auto x = columns_of(samples, first, columns);
    const double *lows = vector(low, columns, "low"), *scales = vector(scale, columns, "scale");
    py::gil_scoped_release unlocked;
    cpu::bin_columns(x, first, columns, lows, scales, out);
}

void gaussian_sums(Array<double> centres, Array<double> weights, Array<double> points, double reach,
                   Array<double> sums) {
    const auto c = input(centres, any_size, any_size, "centres");
    const auto w = input(weights, c.rows, c.columns, "weights");
    const auto p = input(points, c.rows, any_size, "points");
    const auto out = output(sums, p.rows, p.columns, "sums");
    py::gil_scoped_release unlocked;
    cpu::gaussian_sums(c, w, p, reach, out);
}

template <class T>
float bin_neurons(Array<T> z, Array<T> outputs, float low, float scale, int bins, int end_bins,
                  float tail_edge, Array<std::uint64_t> histogram) {
    const auto in = input(z, any_size, any_size, "z");
    const auto values = input(outputs, in.rows, in.columns, "outputs");
    const auto out = output(histogram, in.rows, any_size, "histogram");
    require(end_bins > 0 && end_bins <= 256 && bins > 2 * end_bins && bins <= out.columns - 2 &&
                out.columns <= most_bins,
            "the bins do not fit the histogram");
    const auto tails = static_cast<std::int32_t>((out.columns - bins) / 2);
    py::gil_scoped_release unlocked;
    return cpu::bin_neurons(in, values, {low, scale, 1 / tail_edge, bins, end_bins, tails}, out);
}

void spill(Array<double> centres, Array<double> counts, Array<double> bandwidths,
           Array<float> flow) {
    const auto c = input(centres, any_size, any_size, "centres");
    const auto n = input(counts, c.rows, c.columns, "counts");
    const double* h = vector(bandwidths, c.rows, "bandwidths");
    const auto out = output(flow, c.rows, any_size, "flow");
    require(out.columns <= most_bins, "too many edges");
    py::gil_scoped_release unlocked;
    cpu::spill(c, n, h, out);
}

void next_tangents(Array<double> curve, int lower_bend, int upper_bend, Array<double> weights,
                   Array<std::int32_t> joined, std::int32_t first_round, Array<double> gains) {
    const auto c = input(curve, 4, any_size, "curve");
    const auto w = input(weights, any_size, c.columns, "weights");
    const auto state = output(joined, w.rows, w.columns, "joined");
    const auto out = output(gains, w.rows, any_size, "gains");
    require(c.columns > 0 && c.columns <= most_bins, "too few or too many points");
    require(std::max(lower_bend, upper_bend) < c.columns, "no such inflection");
    require(first_round >= 0 && first_round + out.columns < tangent::absent, "too many rounds");
    for (Size j = 0; j < state.rows; ++j)
        require(*std::min_element(state[j], state[j + 1]) != tangent::absent,
                "a neuron has no tangent");
    py::gil_scoped_release unlocked;
    cpu::next_tangents(
        {c[0], c[1], c[2], c[3], static_cast<int>(c.columns), lower_bend, upper_bend}, w, state,
        first_round, out);
}

template <class T>
void piecewise(Array<T> z, Array<std::int64_t> starts, Array<T> lines, Array<std::int32_t> which,
               Array<T> out) {
    const auto in = input(z, any_size, any_size, "z");
    const auto table = input(lines, any_size, 3, "lines");
    const auto chosen = input(which, in.rows, any_size, "which");
    const auto to = output(out, in.rows, any_size, "out");
    const std::int64_t* first = vector(starts, any_size, "starts");
    require(chosen.columns > 0 && to.columns % chosen.columns == 0 &&
                (in.columns == to.columns || in.columns == to.columns / chosen.columns),
            "z, which and out disagree");
    const Size functions = starts.size() - 1;
    py::gil_scoped_release unlocked;
    std::for_each(chosen[0], chosen[chosen.rows], [&](std::int32_t v) {
        require(v >= 0 && v < functions && first[v] >= 0 && first[v] < first[v + 1] &&
                    first[v + 1] <= table.rows && first[v + 1] - first[v] <= most_bins,
                "no such function");
    });
    cpu::piecewise(in, first, table.data, chosen, to);
}

template <class T>
T row_errors(Array<T> outputs, Array<T> targets, Array<T> scale, Array<T> errors) {
    const auto out = output(errors, any_size, any_size, "errors");
    const auto g = input(outputs, any_size, out.rows * out.columns, "outputs");
    const auto f = input(targets, g.rows, out.columns, "targets");
    const T* weights = vector(scale, g.rows, "scale");
    py::gil_scoped_release unlocked;
    return cpu::row_errors(g, f, weights, out);
}

py::arg exact(const char* name) { return py::arg(name).noconvert(); }

template <class T>
void bind_real(py::module_& module) {
    using py::arg;
    module.def("summarize_columns", &summarize_columns<T>, exact("samples"), arg("first"),
               exact("summary"));
    module.def("bin_columns", &bin_columns<T>, exact("samples"), arg("first"), exact("low"),
               exact("scale"), exact("histogram"));
    module.def("bin_neurons", &bin_neurons<T>, exact("z"), exact("outputs"), arg("low"),
               arg("scale"), arg("bins"), arg("end_bins"), arg("tail_edge"), exact("histogram"));
    module.def("piecewise", &piecewise<T>, exact("z"), exact("starts"), exact("lines"),
               exact("which"), exact("out"));
    module.def("row_errors", &row_errors<T>, exact("outputs"), exact("targets"), exact("scale"),
               exact("errors"));
}

}  // namespace

void bind_lann(py::module_& module) {
    using py::arg;
    bind_real<float>(module);
    bind_real<double>(module);
    module.def("gaussian_sums", &gaussian_sums, exact("centres"), exact("weights"), exact("points"),
               arg("reach"), exact("sums"));
    module.def("spill", &spill, exact("centres"), exact("counts"), exact("bandwidths"),
               exact("flow"));
    module.def("next_tangents", &next_tangents, exact("curve"), arg("lower_bend"),
               arg("upper_bend"), exact("weights"), exact("joined"), arg("first_round"),
               exact("gains"));
}

}  // namespace pylann::bindings
