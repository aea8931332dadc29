// A view of a C-contiguous matrix.
#pragma once

#include <cstddef>

#include "common/portable.hpp"

namespace pylann {

using Size = std::ptrdiff_t;

template <class T>
struct Matrix {
    T* data;
    Size rows, columns;

    PYLANN_SHARED T* operator[](Size row) const { return data + row * columns; }
};

}  // namespace pylann
