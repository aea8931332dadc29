#include "bindings/bindings.hpp"

void pylann::bindings::bind_hamming(py::module_&) {}
