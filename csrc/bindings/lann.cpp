#include "bindings/bindings.hpp"

void pylann::bindings::bind_lann(py::module_&) {}
