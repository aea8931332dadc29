#include "bindings/bindings.hpp"

void pylann::bindings::bind_backprop(py::module_&) {}
