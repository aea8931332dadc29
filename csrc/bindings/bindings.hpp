// What the CPU's binding files share. No array from Python may crash the process, so checks.hpp
// checks every shape that a kernel trusts, and these files every index.
#pragma once

#include "bindings/checks.hpp"

namespace pylann::bindings {

// A function for Python, which calls `check` and then, without the GIL, `kernel` on its result.
template <class Kernel, class Checked, class... Parameters>
auto checked(Kernel kernel, Checked (*check)(Parameters...)) {
    return [=](typename Passed<Array, Parameters>::type... passed) {
        const Checked arguments = check(passed...);
        const py::gil_scoped_release released;
        return std::apply(kernel, arguments);
    };
}

inline py::arg exact(const char* name) { return py::arg(name).noconvert(); }

void bind_lann(py::module_& module);
void bind_knots(py::module_& module);
void bind_hamming(py::module_& module);
void bind_circuit(py::module_& module);
void bind_backprop(py::module_& module);

}  // namespace pylann::bindings
