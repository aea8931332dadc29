#include "cpu/circuit.hpp"

#include "bindings/bindings.hpp"

namespace pylann::bindings {
namespace {

using std::int32_t;
using std::uint64_t;

// Literals, and a node's count of readers, are 32-bit.
constexpr Size most_nodes = 1 << 28;

bool all_within(const int32_t* values, Size count, Size least, Size end) {
    return std::all_of(values, values + count, [=](int32_t x) { return least <= x && x < end; });
}

auto check_mapping(View<const int32_t> gates, View<int32_t> lookups) {
    const auto in = gates.matrix("gates", any_size, 2);
    const auto out = lookups.matrix("lookups", any_size, 4);
    require(in.rows < out.rows && out.rows <= most_nodes, "too few or too many nodes");
    for (Size gate = 0; gate < in.rows; ++gate)
        require(all_within(in[gate], 2, 0, 2 * (out.rows - in.rows + gate)),
                "a gate reads a node that is not before it");
    return std::tuple{in, out};
}

circuit::Cone cone_of(View<const int32_t> lookups, View<const int32_t> outputs,
                      View<const int32_t> inputs) {
    const circuit::Cone cone{lookups.matrix("lookups", any_size, 4),
                             outputs.data("outputs", {any_size}), inputs.data("inputs", {any_size}),
                             outputs.length("outputs"), inputs.length("inputs")};
    const Size nodes = cone.lookups.rows;
    require(std::max({nodes, cone.output_count, cone.input_count}) <= most_nodes, "too many nodes");
    require(all_within(cone.outputs, cone.output_count, 0, 2 * nodes), "no such output");
    require(all_within(cone.inputs, cone.input_count, 1, nodes), "no such input");
    return cone;
}

auto check_fan_outs(View<const int32_t> lookups, View<const int32_t> outputs,
                    View<const int32_t> inputs, View<std::int64_t> counts) {
    const auto cone = cone_of(lookups, outputs, inputs);
    require(cone.input_count <= 64, "too many inputs");
    return std::tuple{cone, counts.data("counts", {cone.input_count})};
}

auto check_simulation(View<const int32_t> lookups, View<const int32_t> outputs,
                      View<const int32_t> inputs, View<const uint64_t> rows, Size first,
                      View<const uint64_t> flips, Size start, Size stop, View<uint64_t> values) {
    const auto cone = cone_of(lookups, outputs, inputs);
    const auto given = rows.matrix("rows", cone.input_count);
    const Size count = flips.length("flips");
    const circuit::Runs runs{flips.data("flips", {count}), count, first, start, stop};
    require(0 <= start && start <= stop && stop <= count, "no such runs");
    require(0 <= first && first <= given.rows, "no such input to flip");
    for (Size run = start; run < stop && given.rows - first < 64; ++run)
        require(!(runs.flips[run] >> (given.rows - first)), "no such input to flip");
    return std::tuple{cone, given, runs,
                      values.data("values", {cone.output_count, count, given.columns})};
}

}  // namespace

void bind_circuit(py::module_& module) {
    module.def("map_gates", checked(circuit::map_gates, check_mapping), exact("gates"),
               exact("lookups"));
    module.def("count_fan_outs", checked(circuit::count_fan_outs, check_fan_outs), exact("lookups"),
               exact("outputs"), exact("inputs"), exact("counts"));
    module.def("simulate", checked(circuit::simulate, check_simulation), exact("lookups"),
               exact("outputs"), exact("inputs"), exact("rows"), py::arg("first"), exact("flips"),
               py::arg("start"), py::arg("stop"), exact("values"));
}

}  // namespace pylann::bindings
