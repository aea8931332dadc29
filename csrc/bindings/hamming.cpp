#include "cpu/hamming.hpp"

#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "bindings/bindings.hpp"
#include "common/hamming.hpp"

namespace pylann::bindings {
namespace {

using Words = Array<std::uint64_t>;

// `Terms` is the length of the counts' last axis; 0 stands for the number of inputs.
template <auto Kernel, int Terms>
void count(const Words& values, const std::optional<Words>& care, int inputs, std::int64_t start,
           std::int64_t stop, Array<std::int64_t> counts) {
    require(0 <= inputs && inputs <= hamming::max_inputs, "inputs is out of range");
    const py::ssize_t words = py::ssize_t{1} << std::max(inputs - hamming::word_inputs, 0);
    require_shape(values, {any_size, words}, "values");
    const py::ssize_t functions = values.shape(0);
    if (care) require_shape(*care, {functions, words}, "care");
    require_shape(counts, {functions, 2, Terms ? Terms : inputs}, "counts");
    const auto unit = std::min<std::int64_t>(words, hamming::range_words);
    require(0 <= start && start <= stop && stop <= words && start % unit == 0 && stop % unit == 0,
            "start and stop are not a range of whole blocks");
    const hamming::Tables tables{values.data(), care ? care->data() : nullptr, functions, words,
                                 inputs};
    std::int64_t* out = counts.mutable_data();
    py::gil_scoped_release released;
    Kernel(tables, start, stop, out);
}

template <class Function>
void bind(py::module_& module, const char* name, Function function) {
    module.def(name, function, py::arg("values").noconvert(), py::arg("care").noconvert(),
               py::arg("inputs"), py::arg("start"), py::arg("stop"), py::arg("counts").noconvert());
}

}  // namespace

void bind_hamming(py::module_& module) {
    bind(module, "count_pairs", &count<hamming::count_pairs, 2>);
    bind(module, "count_flips", &count<hamming::count_flips, 0>);
}

}  // namespace pylann::bindings
