// Bindings of the LANN kernels.
#include "cpu/lann.hpp"

#include "bindings/bindings.hpp"

namespace pylann::bindings {
namespace {

using py::arg;

void next_tangents(tangent::Curve curve, Matrix<const double> weights, Matrix<std::int32_t> joined,
                   std::int32_t first_round, Matrix<double> gains) {
    for (Size j = 0; j < joined.rows; ++j)
        require(*std::min_element(joined[j], joined[j + 1]) != tangent::absent,
                "a neuron has no tangent");
    cpu::next_tangents(curve, weights, joined, first_round, gains);
}

auto check_schedule(View<const double> gains, View<std::int32_t> rounds, View<std::int32_t> taken) {
    const auto all = gains.matrix("gains");
    require(std::max(all.rows, all.columns) < INT32_MAX, "too many gains");
    return std::tuple{all, rounds.data("rounds", {all.rows}), taken.matrix("taken")};
}

template <class T>
void require_functions(PieceTable<T> table, Matrix<const std::int32_t> which) {
    const std::int64_t* first = table.starts;
    for (Size i = 0, size = which.rows * which.columns; i < size; ++i) {
        const std::int32_t v = which.data[i];
        if (!(v >= 0 && v < table.functions && first[v] >= 0 && first[v] < first[v + 1] &&
              first[v + 1] <= table.lines.rows && first[v + 1] - first[v] <= check::most_bins))
            require(false, "no such function");
    }
}

template <class T>
void piecewise(Matrix<const T> z, PieceTable<T> table, Matrix<const std::int32_t> which,
               Matrix<T> out) {
    require_functions(table, which);
    cpu::piecewise(z, table.starts, table.lines.data, which, out);
}

template <class T>
auto check_chain(View<const std::int64_t> widths, View<const T> panels,
                 View<const std::int64_t> starts, View<const T> lines,
                 View<const std::int32_t> which, View<const T> z, View<const T> targets,
                 View<const T> scale, View<T> errors) {
    const Size sites = widths.length("widths") - 1, given = panels.length("panels");
    const std::int64_t* width = widths.data("widths", {any_size});
    const auto is_width = [](std::int64_t size) { return 0 < size && size < Size{1} << 30; };
    require(sites >= 0 && std::all_of(width, width + sites + 1, is_width), "no such widths");
    Size hidden = 0, weights = 0;
    for (Size site = 0; site < sites && weights <= given; ++site) {
        hidden += width[site];
        weights += (width[site] + 1) * cpu::in_panels(width[site + 1]);
    }
    const T* packed = panels.data("panels", {weights});

    const PieceTable<T> table{starts.data("starts", {any_size}), starts.length("starts") - 1,
                              lines.matrix("lines", any_size, 3)};
    const auto out = errors.matrix("errors");
    const auto chosen = which.matrix("which", out.rows, hidden);
    require_functions(table, chosen);
    return std::tuple{cpu::Chain<T>{width, sites, packed, table, chosen},
                      z.matrix("z", width[0], out.columns),
                      targets.matrix("targets", width[sites], out.columns),
                      scale.data("scale", {width[sites]}), out};
}

template <class T>
void bind_real(py::module_& module) {
    module.def("summarize_columns", checked(cpu::summarize_columns<T>, check::summarize_columns<T>),
               exact("samples"), arg("first"), exact("summary"));
    module.def("bin_columns", checked(cpu::bin_columns<T>, check::bin_columns<T>), exact("samples"),
               arg("first"), exact("low"), exact("scale"), exact("histogram"));
    module.def("bin_neurons", checked(cpu::bin_neurons<T>, check::bin_neurons<T>), exact("z"),
               exact("outputs"), arg("low"), arg("scale"), arg("bins"), arg("end_bins"),
               arg("tail_edge"), exact("histogram"));
    module.def("piecewise", checked(piecewise<T>, check::piecewise<T>), exact("z"), exact("starts"),
               exact("lines"), exact("which"), exact("out"));
    module.def("row_errors", checked(cpu::row_errors<T>, check::row_errors<T>), exact("outputs"),
               exact("targets"), exact("scale"), exact("errors"));
    module.def("chain_errors", checked(cpu::chain_errors<T>, check_chain<T>), exact("widths"),
               exact("panels"), exact("starts"), exact("lines"), exact("which"), exact("z"),
               exact("targets"), exact("scale"), exact("errors"));
}

}  // namespace

void bind_lann(py::module_& module) {
    bind_real<float>(module);
    bind_real<double>(module);
    module.def("gaussian_sums", checked(cpu::gaussian_sums, check::gaussian_sums), exact("centres"),
               exact("weights"), exact("points"), arg("reach"), exact("sums"));
    module.def("spill", checked(cpu::spill, check::spill), exact("centres"), exact("counts"),
               exact("bandwidths"), exact("flow"));
    module.def("next_tangents", checked(next_tangents, check::next_tangents), exact("curve"),
               arg("lower_bend"), arg("upper_bend"), exact("weights"), exact("joined"),
               arg("first_round"), exact("gains"));
    module.def("take_greatest", checked(cpu::take_greatest, check_schedule), exact("gains"),
               exact("rounds"), exact("taken"));
}

}  // namespace pylann::bindings
