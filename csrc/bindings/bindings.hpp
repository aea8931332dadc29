// What the binding files share. A binding checks every shape and index that its kernel trusts,
// so that no array from Python can crash the process, and then releases the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <initializer_list>
#include <string>

namespace pylann::bindings {

namespace py = pybind11;

// Bind with py::arg(...).noconvert(): a converted copy would swallow what a kernel writes.
template <class T>
using Array = py::array_t<T, py::array::c_style>;

inline void require(bool holds, const char* message) {
    if (!holds) throw py::value_error(message);
}

constexpr py::ssize_t any_size = -1;

template <class T, int Flags>
void require_shape(const py::array_t<T, Flags>& array, std::initializer_list<py::ssize_t> shape,
                   const char* name) {
    bool fits = array.ndim() == static_cast<py::ssize_t>(shape.size());
    py::ssize_t axis = 0;
    for (py::ssize_t size : shape) {
        fits = fits && (size == any_size || array.shape(axis) == size);
        ++axis;
    }
    if (!fits) throw py::value_error(std::string(name) + " has the wrong shape");
    const void* first = static_cast<const py::array&>(array).data();
    if (reinterpret_cast<std::uintptr_t>(first) % alignof(T) != 0)
        throw py::value_error(std::string(name) + " is not aligned");
}

void bind_lann(py::module_& module);
void bind_hamming(py::module_& module);
void bind_backprop(py::module_& module);

}  // namespace pylann::bindings
