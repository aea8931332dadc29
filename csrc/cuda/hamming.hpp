// Pairs of neighbouring rows in packed truth tables, on device memory.
// pylann/kernels/protocol/hamming.py says what each kernel counts.
#pragma once

#include <cstdint>

#include "common/hamming.hpp"
#include "cuda/queue.hpp"

namespace pylann::cuda {

void count_pairs(const Queue& queue, hamming::Tables tables, std::int64_t start, std::int64_t stop,
                 std::uint64_t* counts);

void count_flips(const Queue& queue, hamming::Tables tables, std::int64_t start, std::int64_t stop,
                 std::uint64_t* counts);

// Each word of `octets` is eight bytes that are 0 or 1. They become a byte of `packed`, lowest
// first.
void pack_bits(const Queue& queue, const std::uint64_t* octets, std::int64_t count,
               std::uint8_t* packed);

}  // namespace pylann::cuda
