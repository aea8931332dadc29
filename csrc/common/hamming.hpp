// Bit-sliced counting on packed truth tables. A `Word` is a 64-bit integer or a vector of them,
// and each of its bits stands for one row.
#pragma once

#include <cstdint>

#include "common/portable.hpp"

namespace pylann::hamming {

constexpr int max_inputs = 32;

// The low bits of a row's number that pick its bit within 64.
constexpr int word_inputs = 6;

// A kernel's `start` and `stop` are multiples of this, or else span the table.
constexpr std::int64_t range_words = 512;

struct Tables {
    const std::uint64_t* values;  // (functions, words)
    const std::uint64_t* care;    // The same shape, or null where every row is known.
    std::int64_t functions;
    std::int64_t words;  // 2^inputs / 64, and at least 1.
    int inputs;
};

// Every row's neighbour across bit `Bit` of the row's number, for a bit below `word_inputs`.
template <int Bit, class Word>
PYLANN_SHARED Word across(Word rows) {
    constexpr int step = 1 << Bit;
    constexpr std::uint64_t lower = ~std::uint64_t{0} / ((std::uint64_t{1} << step) + 1);
    return ((rows >> step) & lower) | ((rows & lower) << step);
}

// A small number for each row: `plane[k]` holds bit k of all of them.
template <class Word, int Planes>
struct Tally {
    Word plane[Planes];
};

// The two bits of a + b + c. A processor with three-input logic may specialise this.
template <class Word>
struct FullAdder {
    static PYLANN_SHARED Word sum(Word a, Word b, Word c) { return (a ^ b) ^ c; }
    static PYLANN_SHARED Word carry(Word a, Word b, Word c) { return (a & b) | ((a ^ b) & c); }
};

// a + b + carry, for each row.
template <class Word, int Planes>
PYLANN_SHARED Tally<Word, Planes + 1> add(Tally<Word, Planes> a, Tally<Word, Planes> b,
                                          Word carry) {
    Tally<Word, Planes + 1> sum;
    for (int k = 0; k < Planes; ++k) {
        sum.plane[k] = FullAdder<Word>::sum(a.plane[k], b.plane[k], carry);
        carry = FullAdder<Word>::carry(a.plane[k], b.plane[k], carry);
    }
    sum.plane[Planes] = carry;
    return sum;
}

// The largest number that the planes hold, less `a`, in the rows of `where`; elsewhere `a`.
template <class Word, int Planes>
PYLANN_SHARED Tally<Word, Planes> complement(Tally<Word, Planes> a, Word where) {
    for (int k = 0; k < Planes; ++k) a.plane[k] ^= where;
    return a;
}

// |part - (whole - part)|, for each row, where part is at most whole.
template <class Word, int Planes>
PYLANN_SHARED Tally<Word, Planes> margin(Tally<Word, Planes> part, Tally<Word, Planes> whole) {
    // The planes of whole - 2 * part, in two's complement, and its sign.
    Word borrow{};
    for (int k = 1; k < Planes; ++k) {
        const Word odd = whole.plane[k] ^ part.plane[k - 1];
        whole.plane[k] = odd ^ borrow;
        borrow = (odd & part.plane[k - 1]) | (~odd & borrow);
    }
    const Word negative = borrow | part.plane[Planes - 1];
    // Negating a number flips the bits above its lowest 1.
    Word below = whole.plane[0];
    for (int k = 1; k < Planes; ++k) {
        const Word bit = whole.plane[k];
        whole.plane[k] ^= below & negative;
        below |= bit;
    }
    return whole;
}

template <int Value>
struct Index {
    static constexpr int value = Value;
};

// For each row, how many of the 2^Planes - 1 words `term(Index<First>)`, ... have a 1 there.
template <class Word, int Planes, int First = 0, class Term>
PYLANN_SHARED Tally<Word, Planes> tally(const Term& term) {
    if constexpr (Planes == 1) {
        return {{term(Index<First>{})}};
    } else {
        constexpr int half = (1 << (Planes - 1)) - 1;
        const auto low = tally<Word, Planes - 1, First>(term);
        const auto high = tally<Word, Planes - 1, First + half>(term);
        return add(low, high, term(Index<First + 2 * half>{}));
    }
}

}  // namespace pylann::hamming
