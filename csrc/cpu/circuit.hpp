// Circuits of AND gates. pylann/kernels/protocol/circuit.py explains the arguments.
#pragma once

#include <cstdint>

#include "common/matrix.hpp"

namespace pylann::circuit {

void map_gates(Matrix<const std::int32_t> gates, Matrix<std::int32_t> lookups);

// Some outputs, and all that they read. The kernels throw std::invalid_argument at a lookup that is
// out of range: checking them all first would take longer than a small cone of a large circuit.
struct Cone {
    Matrix<const std::int32_t> lookups;
    const std::int32_t *outputs, *inputs;
    Size output_count, input_count;
};

struct Runs {
    const std::uint64_t* flips;
    Size count, first, start, stop;
};

Size count_fan_outs(const Cone& cone, std::int64_t* counts);

void simulate(const Cone& cone, Matrix<const std::uint64_t> rows, const Runs& runs,
              std::uint64_t* values);

}  // namespace pylann::circuit
