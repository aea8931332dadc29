// Bindings of the kernel for fitted pieces.
#include "cpu/knots.hpp"

#include "bindings/bindings.hpp"

namespace pylann::bindings {
namespace {

auto check_fits(View<const double> edges, View<const double> moments, int most_pieces,
                View<const double> weights, View<const double> least_gains,
                View<std::int32_t> knots, View<double> values, View<double> errors,
                View<std::int32_t> pieces, View<double> gains) {
    const auto w = weights.matrix("weights");
    const Size neurons = w.rows, cells = w.columns, room = errors.matrix("errors", neurons).columns;
    require(cells > 0 && cells <= check::most_bins, "too few or too many cells");
    require(room > 0 && room <= most_pieces && most_pieces <= check::most_bins,
            "too few or too many pieces");
    const Size all_knots = knots::first_knot(room + 1);
    const knots::Fits fits{knots.matrix("knots", neurons, all_knots),
                           values.matrix("values", neurons, all_knots), errors.matrix("errors"),
                           pieces.matrix("pieces", neurons, room),
                           gains.matrix("gains", neurons, room)};
    const auto are_within = [](const std::int32_t* first, Size count, Size low, Size high) {
        return std::all_of(first, first + count,
                           [=](Size each) { return low <= each && each <= high; });
    };
    require(are_within(fits.pieces.data, neurons * room, 1, room), "no such fit");
    for (Size j = 0; j < neurons; ++j)
        if (const int made = fits.made(j))
            require(are_within(fits.knots[j] + knots::first_knot(made), made + 1, 0, cells),
                    "no such edge");
    return std::tuple{edges.matrix("edges", 2, cells + 1),
                      moments.matrix("moments", 6, cells),
                      most_pieces,
                      w,
                      least_gains.data("least_gains", {neurons}),
                      fits};
}

}  // namespace

void bind_knots(py::module_& module) {
    module.def("add_fits", checked(cpu::add_fits, check_fits), exact("edges"), exact("moments"),
               py::arg("most_pieces"), exact("weights"), exact("least_gains"), exact("knots"),
               exact("values"), exact("errors"), exact("pieces"), exact("gains"));
}

}  // namespace pylann::bindings
