// Pairs of neighbouring rows in packed truth tables. pylann/kernels/protocol/hamming.py says what
// each kernel counts.
#pragma once

#include <cstdint>

namespace pylann::hamming {

// `start` and `stop` are multiples of this, or else span the table.
constexpr std::int64_t range_words = 512;

struct Tables {
    const std::uint64_t* values;  // (functions, words)
    const std::uint64_t* care;    // The same shape, or null where every row is known.
    std::int64_t functions;
    std::int64_t words;  // 2^inputs / 64, and at least 1.
    int inputs;
};

// counts: (functions, 2, 2).
void count_pairs(const Tables& tables, std::int64_t start, std::int64_t stop, std::int64_t* counts);

// counts: (functions, 2, inputs).
void count_flips(const Tables& tables, std::int64_t start, std::int64_t stop, std::int64_t* counts);

}  // namespace pylann::hamming
