// Pairs of neighbouring rows in packed truth tables. pylann/kernels/protocol/hamming.py says what
// each kernel counts.
#pragma once

#include <cstdint>

#include "common/hamming.hpp"

namespace pylann::hamming {

// counts: (functions, 2, 2).
void count_pairs(const Tables& tables, std::int64_t start, std::int64_t stop, std::int64_t* counts);

// counts: (functions, 2, inputs).
void count_flips(const Tables& tables, std::int64_t start, std::int64_t stop, std::int64_t* counts);

}  // namespace pylann::hamming
