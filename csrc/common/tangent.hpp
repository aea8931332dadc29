// The geometry of Algorithm 1. V is double, or a vector with one candidate in each lane.
#pragma once

#include <cstdint>

#include "common/portable.hpp"

namespace pylann::tangent {

constexpr std::int32_t absent = INT32_MAX;

// Gains up to this are rounding, not gain.
constexpr double least_gain = 1e-14;

// Ascending points, with φ and its tangent at each.
struct Curve {
    const double *points, *values, *slopes, *intercepts;
    int size, lower_bend, upper_bend;
};

template <class V>
struct Tangent {
    V point, slope, intercept;
};

// Neighbours join where they cross, clamped between their points, or midway if they are parallel.
template <class V>
PYLANN_SHARED V joint(const Tangent<V>& left, const Tangent<V>& right) {
    V at = (right.intercept - left.intercept) / (left.slope - right.slope);
    at = at > left.point ? at : left.point;
    at = at < right.point ? at : right.point;
    return left.slope == right.slope ? (left.point + right.point) * 0.5 : at;
}

}  // namespace pylann::tangent
