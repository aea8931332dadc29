// A truth table is worked through in blocks of vectors that stay in cache. This finds the
// neighbours of a block's rows, tallies them, and sums the tallies.
#pragma once

#include <algorithm>
#include <utility>

#include "common/hamming.hpp"
#include "cpu/simd.hpp"

#ifdef __AVX512F__
#include <immintrin.h>
#endif

#define PYLANN_LAMBDA __attribute__((always_inline))

namespace pylann::hamming {

using std::int64_t;
using std::uint64_t;
using Wide = simd::Vector<uint64_t>;

#if defined(__AVX512F__) && PYLANN_VECTOR_BYTES == 64
// Two instructions, where GCC would use five or more.
template <>
struct FullAdder<Wide> {
    template <int Table>
    static PYLANN_INLINE Wide logic(Wide a, Wide b, Wide c) {
        return Wide(_mm512_ternarylogic_epi64(__m512i(a), __m512i(b), __m512i(c), Table));
    }
    static PYLANN_INLINE Wide sum(Wide a, Wide b, Wide c) { return logic<0b10010110>(a, b, c); }
    static PYLANN_INLINE Wide carry(Wide a, Wide b, Wide c) { return logic<0b11101000>(a, b, c); }
};
#endif

template <class Word>
constexpr int lanes = sizeof(Word) / sizeof(uint64_t);

// The bits of a row's number that pick its place within a Word.
template <class Word>
constexpr int inner_bits = word_inputs + __builtin_ctz(lanes<Word>);

template <class Word>
PYLANN_INLINE int64_t rows_in(int size, int inputs) {
    return std::min(int64_t{size} << inner_bits<Word>, int64_t{1} << inputs);
}

#ifdef __AVX512VPOPCNTDQ__
constexpr bool counts_vectors = true;
#else
constexpr bool counts_vectors = false;
#endif

// Words in a block.
constexpr int block = 64;

template <class Word>
constexpr int block_bits = inner_bits<Word> + __builtin_ctz(block);

template <class Word>
PYLANN_INLINE Word load(const uint64_t* from, int index) {
    Word word;
    std::memcpy(&word, from + index * lanes<Word>, sizeof word);
    return word;
}

template <class Unit, int Step, std::size_t... Lane>
PYLANN_INLINE Wide exchange(Wide rows, std::index_sequence<Lane...>) {
    using Units = simd::Vector<Unit>;
    const auto units = simd::bit_cast<Units>(rows);
    return simd::bit_cast<Wide>(Units{units[Lane ^ Step]...});
}

// `across`, by one shuffle where whole units of a vector change places.
template <int Bit, class Word>
PYLANN_INLINE Word across_inner(Word rows) {
#if defined(__x86_64__) && !defined(__SSSE3__)
    using Unit = std::uint16_t;
#else
    using Unit = std::uint8_t;
#endif
    constexpr int step = (1 << Bit) / (8 * sizeof(Unit));
    if constexpr (lanes<Word> == 1 || step == 0)
        return across<Bit>(rows);
    else
        return exchange<Unit, step>(rows, std::make_index_sequence<simd::lanes<Unit>>{});
}

// How many words away the block across a bit lies.
template <class Word>
constexpr int64_t block_step(int bit) {
    return bit < block_bits<Word> ? 0 : int64_t{1} << (bit - word_inputs);
}

// The neighbours across a bit of the rows of Word `index`, from the block that holds them.
template <class Word, int Bit>
PYLANN_INLINE Word neighbour(const uint64_t* holder, int index) {
    if constexpr (Bit < inner_bits<Word>)
        return across_inner<Bit>(load<Word>(holder, index));
    else if constexpr (Bit < block_bits<Word>)
        return load<Word>(holder, index ^ (1 << (Bit - inner_bits<Word>)));
    else
        return load<Word>(holder, index);
}

// The block `own`, which stands at word `first` of a table, and its rows' neighbours across `Bits`
// bits. Across the spare bits, which the table does not have, they meet the block `spare`.
template <class Word, int Bits>
struct Neighbours {
    const uint64_t* own;
    const uint64_t* spare;
    const uint64_t* beyond[Bits];
    int inputs;

    Neighbours(const uint64_t* table, int inputs, int64_t first, const uint64_t* own,
               const uint64_t* spare)
        : own(own), spare(spare), inputs(inputs) {
        for (int bit = block_bits<Word>; bit < Bits; ++bit)
            beyond[bit] = bit < inputs ? table + (first ^ block_step<Word>(bit)) : spare;
    }

    template <int Bit>
    PYLANN_INLINE Word at(Index<Bit>, int index) const {
        // A table gets vectors only if it fills one, and over 15 bits only if it has them.
        constexpr bool present = Bits > 15 || (lanes<Word> > 1 && Bit < inner_bits<Word>);
        if constexpr (Bit >= block_bits<Word>) return neighbour<Word, Bit>(beyond[Bit], index);
        if (present || Bit < inputs) return neighbour<Word, Bit>(own, index);
        return load<Word>(spare, index);
    }
};

template <class Word>
PYLANN_INLINE const uint64_t* scalars(const Word* words) {
    return reinterpret_cast<const uint64_t*>(words);
}

// The ones in the Words that `combine` makes of those of `a` and `b`.
template <class Word, class Combine>
PYLANN_INLINE int64_t count_ones(int size, const Word* a, const Word* b, Combine combine) {
    int64_t total = 0;
    // Compilers vectorise this where the processor counts ones in vectors.
    for (int i = 0; i < size * lanes<Word>; ++i)
        total += __builtin_popcountll(combine(scalars(a)[i], scalars(b)[i]));
    return total;
}

// The same for a whole block, by adding words, which costs less than counting the ones in each.
template <class Combine>
__attribute__((noinline)) int64_t count_block(const Wide* a, const Wide* b, Combine combine) {
    const auto word = [&](auto i) PYLANN_LAMBDA { return combine(a[i.value], b[i.value]); };
    auto sum = tally<Wide, 6>(word);
    asm("" : "+m"(sum));  // Loading the lanes from memory is faster than extracting them.
    int64_t total = count_ones(1, a + block - 1, b + block - 1, combine);
    for (int k = 0; k < 6; ++k) total += count_ones(1, sum.plane + k, sum.plane + k, combine) << k;
    return total;
}

template <class Word, class Combine>
PYLANN_INLINE int64_t count(int size, const Word* a, const Word* b, Combine combine) {
    if constexpr (lanes<Word> > 1 && !counts_vectors)
        if (size == block) return count_block(a, b, combine);
    return count_ones(size, a, b, combine);
}

constexpr auto first_only = [](auto a, auto) PYLANN_LAMBDA { return a; };
constexpr auto both = [](auto a, auto b) PYLANN_LAMBDA { return a & b; };

// A Tally for each Word of a block.
template <class Word, int Planes>
struct Tallies {
    Word plane[Planes][block];

    PYLANN_INLINE Tally<Word, Planes> get(int index) const {
        Tally<Word, Planes> tally;
        for (int k = 0; k < Planes; ++k) tally.plane[k] = plane[k][index];
        return tally;
    }

    PYLANN_INLINE void set(int index, Tally<Word, Planes> tally) {
        for (int k = 0; k < Planes; ++k) plane[k][index] = tally.plane[k];
    }

    // The sums over rows of the numbers and of their squares.
    PYLANN_INLINE std::pair<int64_t, int64_t> moments(int size) const {
        int64_t sum = 0, squares = 0;
        for (int j = 0; j < Planes; ++j) {
            const int64_t set = count(size, plane[j], plane[j], first_only);
            sum += set << j;
            squares += set << 2 * j;
            for (int k = 0; k < j; ++k)
                squares += count(size, plane[j], plane[k], both) << (j + k + 1);
        }
        return {sum, squares};
    }

    PYLANN_INLINE int64_t sum_over(int size, const Word* rows) const {
        int64_t sum = 0;
        for (int k = 0; k < Planes; ++k) sum += count(size, plane[k], rows, both) << k;
        return sum;
    }
};

constexpr int planes_for(int bits) { return 32 - __builtin_clz(bits); }

// Calls take(index, tally) for each Word of a block, with the tally of term(bit, index) over `Bits`
// bits: 7, 15, 31 or 32.
template <class Word, int Bits, class Term, class Take>
PYLANN_INLINE void tally_block(int size, Term term, Take take) {
    const auto at = [&](int index) PYLANN_LAMBDA {
        return [&, index](auto bit) PYLANN_LAMBDA { return term(bit, index); };
    };
    if constexpr (Bits <= 15) {
        for (int i = 0; i < size; ++i) take(i, tally<Word, planes_for(Bits)>(at(i)));
    } else {
        // Distant blocks lie powers of two apart, and so compete for the same few places in the
        // cache. Reading no more than seven at a time halves the time for a large table.
        Tallies<Word, 3> far, farther;
        for (int i = 0; i < size; ++i) farther.set(i, tally<Word, 3, 22>(at(i)));
        for (int i = 0; i < size; ++i) far.set(i, tally<Word, 3, 15>(at(i)));
        for (int i = 0; i < size; ++i) {
            const auto near = tally<Word, 4>(at(i));
            const auto beyond = add(far.get(i), farther.get(i), term(Index<29>{}, i));
            const auto sum = add(near, beyond, term(Index<30>{}, i));
            if constexpr (Bits == 31)
                take(i, sum);
            else
                take(i, add(sum, {}, term(Index<31>{}, i)));
        }
    }
}

}  // namespace pylann::hamming
