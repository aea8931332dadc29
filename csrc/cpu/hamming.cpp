// Two rows at distance 2 are both neighbours of exactly two rows. So if s of a row's neighbours
// differ from it and e agree, the sums of s and of s * e over all rows count each differing pair
// twice, at distances 1 and 2. A block's tallies are built first, and then summed while in cache.
#include "cpu/hamming.hpp"

#include <algorithm>
#include <utility>

#include "common/hamming.hpp"
#include "cpu/simd.hpp"

#ifdef __AVX512VPOPCNTDQ__
#include <immintrin.h>
#endif

#define PYLANN_LAMBDA __attribute__((always_inline))

namespace pylann::hamming {
namespace {

using std::int64_t;
using std::uint64_t;
using Wide = simd::Vector<uint64_t>;

template <class Word>
constexpr int lanes = sizeof(Word) / sizeof(uint64_t);

// The bits of a row's number that pick its place within a Word.
template <class Word>
constexpr int inner_bits = word_inputs + __builtin_ctz(lanes<Word>);

// Words in a block.
constexpr int block = 64;
static_assert(range_words % (block * lanes<Wide>) == 0);

alignas(64) constexpr uint64_t unknown[range_words] = {};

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

// A block of one table, and the blocks that hold its rows' neighbours.
template <class Word, int Bits>
struct Neighbours {
    const uint64_t* own;
    const uint64_t* beyond[Bits];
    int inputs;

    // Across a bit that the table does not have, rows meet the block `missing`.
    Neighbours(const uint64_t* table, int inputs, int64_t first, const uint64_t* missing)
        : own(table + first), inputs(inputs) {
        for (int bit = 0; bit < Bits; ++bit) {
            const int64_t step = (int64_t{1} << bit) >> word_inputs;
            const bool inside = step < block * lanes<Word>;
            beyond[bit] = bit >= inputs ? missing : inside ? own : table + (first ^ step);
        }
    }

    PYLANN_INLINE Word centre(int index) const { return load<Word>(own, index); }

    template <int Bit>
    PYLANN_INLINE Word at(Index<Bit>, int index) const {
        if constexpr (Bit < inner_bits<Word>) {
            if (lanes<Word> > 1 || Bit < inputs) return across_inner<Bit>(centre(index));
        } else if constexpr ((int64_t{1} << (Bit - inner_bits<Word>)) < block) {
            if (Bits > 15 || Bit < inputs) return centre(index ^ (1 << (Bit - inner_bits<Word>)));
        }
        return load<Word>(beyond[Bit], index);
    }
};

PYLANN_INLINE int64_t ones(uint64_t word) { return __builtin_popcountll(word); }

PYLANN_INLINE int64_t ones(Wide word) {
    int64_t total = 0;
    for (int lane = 0; lane < lanes<Wide>; ++lane) total += ones(word[lane]);
    return total;
}

// The ones in `word(0)`, ..., `word(size - 1)`.
template <class Word, class Source>
PYLANN_INLINE int64_t count_ones(int size, const Source& word) {
    int64_t total = 0;
    if (lanes<Word> == 1 || size < block) {
        for (int index = 0; index < size; ++index) total += ones(word(index));
        return total;
    }
    // Adding two words costs less than counting the ones in one.
    const auto sum = tally<Word, 6>([&](auto index) PYLANN_LAMBDA { return word(index.value); });
    for (int k = 0; k < 6; ++k) total += ones(sum.plane[k]) << k;
    return total + ones(word(block - 1));
}

template <class Word>
int64_t count_ones(int size, const Word* a) {
    return count_ones<Word>(size, [&](int index) PYLANN_LAMBDA { return a[index]; });
}

template <class Word>
int64_t count_common(int size, const Word* a, const Word* b) {
    return count_ones<Word>(size, [&](int index) PYLANN_LAMBDA { return a[index] & b[index]; });
}

// A Tally for each Word of a block.
template <class Word, int Planes>
struct Tallies {
    Word plane[Planes][block];

    PYLANN_INLINE void set(int index, Tally<Word, Planes> tally) {
        for (int k = 0; k < Planes; ++k) plane[k][index] = tally.plane[k];
    }

    // The sums over rows of the numbers and of their squares.
    PYLANN_INLINE std::pair<int64_t, int64_t> moments(int size) const {
        int64_t sum = 0, squares = 0;
        for (int j = 0; j < Planes; ++j) {
            const int64_t set = count_ones(size, plane[j]);
            sum += set << j;
            squares += set << 2 * j;
            for (int k = 0; k < j; ++k)
                squares += count_common(size, plane[j], plane[k]) << (j + k + 1);
        }
        return {sum, squares};
    }

    // The sum over rows of our number times the other's.
    template <int Others>
    PYLANN_INLINE int64_t dot(int size, const Tallies<Word, Others>& other) const {
        int64_t sum = 0;
        for (int j = 0; j < Planes; ++j)
            for (int k = 0; k < Others; ++k)
                sum += count_common(size, plane[j], other.plane[k]) << (j + k);
        return sum;
    }
};

// Tallies take 2^Planes - 1 terms, so tables get spare bits, which add nothing.
template <class Word, int Planes>
using Around = Neighbours<Word, (1 << Planes) - 1>;

template <class Word, int Planes>
void count_full_block(const uint64_t* table, int inputs, int64_t first, int size, int64_t* counts) {
    const Around<Word, Planes> values(table, inputs, first, table + first);
    Tallies<Word, Planes> differing;
    for (int index = 0; index < size; ++index) {
        const auto set =
            tally<Word, Planes>([&](auto bit) PYLANN_LAMBDA { return values.at(bit, index); });
        differing.set(index, complement(set, values.centre(index)));
    }
    const auto [sum, squares] = differing.moments(size);
    const int64_t rows = std::min(int64_t{size} << inner_bits<Word>, int64_t{1} << inputs);
    counts[0] += sum;
    counts[1] += inputs * sum - squares;
    counts[2] += rows * inputs;
    counts[3] += rows * inputs * (inputs - 1) / 2;
}

template <class Word, int Planes>
void count_partial_block(const uint64_t* table, const uint64_t* care_table, int inputs,
                         int64_t first, int size, int64_t* counts) {
    const Around<Word, Planes> values(table, inputs, first, table + first);
    const Around<Word, Planes> care(care_table, inputs, first, unknown);
    Tallies<Word, Planes> known, differing, agreeing;
    Tallies<Word, 1> centres;
    for (int index = 0; index < size; ++index) {
        const Word centre = values.centre(index);
        const auto all =
            tally<Word, Planes>([&](auto bit) PYLANN_LAMBDA { return care.at(bit, index); });
        const auto unlike = tally<Word, Planes>([&](auto bit) PYLANN_LAMBDA {
            return (values.at(bit, index) ^ centre) & care.at(bit, index);
        });
        known.set(index, all);
        differing.set(index, unlike);
        agreeing.set(index, subtract(all, unlike));
        centres.set(index, {{care.centre(index)}});
    }
    const auto [sum, squares] = known.moments(size);
    counts[0] += differing.dot(size, centres);
    counts[1] += differing.dot(size, agreeing);
    counts[2] += known.dot(size, centres);
    counts[3] += (squares - sum) / 2;
}

// Calls visit(function, values, care, first, size) for each block of the range.
template <class Word, class Visit>
PYLANN_INLINE void for_blocks(const Tables& tables, int64_t start, int64_t stop, Visit visit) {
    const int size = std::min<int64_t>(block, tables.words / lanes<Word>);
    for (int64_t function = 0; function < tables.functions; ++function) {
        const uint64_t* values = tables.values + function * tables.words;
        const uint64_t* care = tables.care ? tables.care + function * tables.words : nullptr;
        for (int64_t first = start; first < stop; first += size * lanes<Word>)
            visit(function, values, care, first, size);
    }
}

template <class Word, int Planes>
void count_pairs_in(const Tables& tables, int64_t start, int64_t stop, int64_t* counts) {
    for_blocks<Word>(tables, start, stop, [&](int64_t function, auto values, auto care,
                                              int64_t first, int size) {
        int64_t* out = counts + 4 * function;
        if (care)
            count_partial_block<Word, Planes>(values, care, tables.inputs, first, size, out);
        else
            count_full_block<Word, Planes>(values, tables.inputs, first, size, out);
    });
}

template <class Word, int... Bit>
void count_flips_in(const Tables& tables, int64_t start, int64_t stop, int64_t* counts,
                    std::integer_sequence<int, Bit...>) {
    const int inputs = tables.inputs;
    for_blocks<Word>(tables, start, stop, [&](int64_t function, auto table, auto care_table,
                                              int64_t first, int size) {
        const Neighbours<Word, max_inputs> values(table, inputs, first, unknown);
        const Neighbours<Word, max_inputs> care(care_table ? care_table : table, inputs, first,
                                                unknown);
        const int64_t rows = std::min(int64_t{size} << inner_bits<Word>, int64_t{1} << inputs);
        int64_t* differing = counts + 2 * inputs * function;
        int64_t* known = differing + inputs;
        Word unlike[block], both[block];
        const auto count = [&](auto bit) {
            const int input = inputs - 1 - bit.value;
            // Within a block a pair is met twice; across blocks, only the lower block counts it.
            if (input < 0 || values.beyond[bit.value] < values.own) return;
            const int twice = values.beyond[bit.value] == values.own;
            for (int index = 0; index < size; ++index)
                unlike[index] = values.centre(index) ^ values.at(bit, index);
            if (!care_table) {
                differing[input] += count_ones(size, unlike) >> twice;
                known[input] += rows >> twice;
                return;
            }
            for (int index = 0; index < size; ++index)
                both[index] = care.centre(index) & care.at(bit, index);
            differing[input] += count_common(size, unlike, both) >> twice;
            known[input] += count_ones(size, both) >> twice;
        };
        (count(Index<Bit>{}), ...);
    });
}

}  // namespace

void count_pairs(const Tables& tables, int64_t start, int64_t stop, int64_t* counts) {
    std::fill_n(counts, tables.functions * 4, 0);
    const auto count = tables.inputs > 31            ? count_pairs_in<Wide, 6>
                       : tables.inputs > 15          ? count_pairs_in<Wide, 5>
                       : tables.words >= lanes<Wide> ? count_pairs_in<Wide, 4>
                       : tables.inputs > 7           ? count_pairs_in<uint64_t, 4>
                                                     : count_pairs_in<uint64_t, 3>;
    count(tables, start, stop, counts);
}

void count_flips(const Tables& tables, int64_t start, int64_t stop, int64_t* counts) {
    std::fill_n(counts, tables.functions * 2 * tables.inputs, 0);
    constexpr auto bits = std::make_integer_sequence<int, max_inputs>{};
    if (tables.words >= lanes<Wide>)
        count_flips_in<Wide>(tables, start, stop, counts, bits);
    else
        count_flips_in<uint64_t>(tables, start, stop, counts, bits);
}

}  // namespace pylann::hamming
