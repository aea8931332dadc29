// Two rows at distance 2 are both neighbours of exactly two rows. So if s of a row's neighbours
// differ from it and e agree, the sums of s and of s * e over all rows count each differing pair
// twice, at distances 1 and 2. A block's tallies are built first, and then summed while in cache.
#include "cpu/hamming.hpp"

#include <algorithm>
#include <utility>

#include "common/hamming.hpp"
#include "cpu/simd.hpp"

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

// A block of one table, and its rows' neighbours across `Bits` bits. Across the spare bits, which
// the table does not have, they meet the block `spare`.
template <class Word, int Bits>
struct Neighbours {
    const uint64_t* own;
    const uint64_t* spare;
    const uint64_t* beyond[Bits];
    int inputs;

    Neighbours(const uint64_t* table, int inputs, int64_t first, const uint64_t* spare)
        : own(table + first), spare(spare), inputs(inputs) {
        for (int bit = block_bits<Word>; bit < Bits; ++bit)
            beyond[bit] = bit < inputs ? table + (first ^ block_step<Word>(bit)) : spare;
    }

    PYLANN_INLINE Word centre(int index) const { return load<Word>(own, index); }

    template <int Bit>
    PYLANN_INLINE Word at(Index<Bit>, int index) const {
        if constexpr (Bit >= block_bits<Word>) return neighbour<Word, Bit>(beyond[Bit], index);
        // A table gets vectors only if it fills one, and over 15 bits only if it has them.
        constexpr bool present = Bits > 15 || (lanes<Word> > 1 && Bit < inner_bits<Word>);
        return present || Bit < inputs ? neighbour<Word, Bit>(own, index) : load<Word>(spare, index);
    }
};

// Compilers vectorise this where the processor counts ones in vectors.
PYLANN_INLINE int64_t ones(uint64_t word) { return __builtin_popcountll(word); }

template <class Word>
PYLANN_INLINE const uint64_t* scalars(const Word* words) {
    return reinterpret_cast<const uint64_t*>(words);
}

// The ones in the Words that `combine` makes of those of `a` and `b`.
template <class Word, class Combine>
PYLANN_INLINE int64_t count_ones(int size, const Word* a, const Word* b, Combine combine) {
    int64_t total = 0;
    for (int i = 0; i < size * lanes<Word>; ++i) total += ones(combine(scalars(a)[i], scalars(b)[i]));
    return total;
}

// The same for a whole block, by adding words, which costs less than counting the ones in each.
template <class Combine>
__attribute__((noinline)) int64_t count_block(const Wide* a, const Wide* b, Combine combine) {
    auto sum = tally<Wide, 6>([&](auto i) PYLANN_LAMBDA { return combine(a[i.value], b[i.value]); });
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

    // The sum over rows of our number times the other's.
    template <int Others>
    PYLANN_INLINE int64_t dot(int size, const Tallies<Word, Others>& other) const {
        int64_t sum = 0;
        for (int j = 0; j < Planes; ++j)
            for (int k = 0; k < Others; ++k)
                sum += count(size, plane[j], other.plane[k], both) << (j + k);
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

template <class Word, int Bits>
PYLANN_INLINE void count_full_block(const uint64_t* table, int inputs, int64_t first, int size,
                                    int64_t* counts) {
    // Across the spare bits a row meets itself, and so does not differ.
    const Neighbours<Word, Bits> values(table, inputs, first, table + first);
    // Where `Bits` is all ones, it is cheaper to count neighbours that are 1, then complement.
    constexpr bool late = Bits != 32;
    Tallies<Word, planes_for(Bits)> differing;
    tally_block<Word, Bits>(
        size,
        [&](auto bit, int i) PYLANN_LAMBDA {
            return late ? values.at(bit, i) : values.at(bit, i) ^ values.centre(i);
        },
        [&](int i, auto sum) PYLANN_LAMBDA {
            differing.set(i, late ? complement(sum, values.centre(i)) : sum);
        });
    const auto [sum, squares] = differing.moments(size);
    const int64_t rows = rows_in<Word>(size, inputs);
    counts[0] += sum;
    counts[1] += inputs * sum - squares;
    counts[2] += rows * inputs;
    counts[3] += rows * inputs * (inputs - 1) / 2;
}

// With a neighbours known to be 1 and b known to be 0, a * b = ((a + b)^2 - (a - b)^2) / 4.
template <class Word, int Bits>
void count_partial_block(const uint64_t* table, const uint64_t* care_table, int inputs,
                         int64_t first, int size, int64_t* counts) {
    const Neighbours<Word, Bits> care(care_table, inputs, first, unknown);
    Neighbours<Word, Bits> values(table, inputs, first, unknown);
    Word known_ones[block];
    Tallies<Word, 1> known_rows, known_zeros;
    for (int i = 0; i < size; ++i) {
        known_rows.set(i, {{care.centre(i)}});
        known_zeros.set(i, {{care.centre(i) & ~values.centre(i)}});
        known_ones[i] = care.centre(i) & values.centre(i);
    }
    values.own = scalars(known_ones);

    Tallies<Word, planes_for(Bits)> known, set, margins;
    tally_block<Word, Bits>(
        size, [&](auto bit, int i) PYLANN_LAMBDA { return care.at(bit, i); },
        [&](int i, auto sum) PYLANN_LAMBDA { known.set(i, sum); });
    tally_block<Word, Bits>(
        size,
        [&](auto bit, int i) PYLANN_LAMBDA {
            if constexpr (bit.value < block_bits<Word>) return values.at(bit, i);
            else return values.at(bit, i) & care.at(bit, i);
        },
        [&](int i, auto sum) PYLANN_LAMBDA { set.set(i, sum); });
    for (int i = 0; i < size; ++i) margins.set(i, margin(set.get(i), known.get(i)));

    const auto [sum, squares] = known.moments(size);
    counts[0] += 2 * set.dot(size, known_zeros);
    counts[1] += (squares - margins.moments(size).second) / 4;
    counts[2] += known.dot(size, known_rows);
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

template <class Word, int Bits>
void count_pairs_in(const Tables& tables, int64_t start, int64_t stop, int64_t* counts) {
    for_blocks<Word>(tables, start, stop, [&](int64_t function, auto values, auto care,
                                              int64_t first, int size) {
        int64_t* out = counts + 4 * function;
        if (care)
            count_partial_block<Word, Bits>(values, care, tables.inputs, first, size, out);
        else
            count_full_block<Word, Bits>(values, tables.inputs, first, size, out);
    });
}

// Counts the pairs across one bit whose lower row is in the block.
template <class Word, int Bit>
PYLANN_INLINE void count_flips_across(const uint64_t* table, const uint64_t* care_table, int inputs,
                                      int64_t first, int size, int64_t* counts) {
    if (Bit >= inputs || (first & block_step<Word>(Bit))) return;
    int64_t& differing = counts[inputs - 1 - Bit];
    int64_t& known = counts[2 * inputs - 1 - Bit];
    constexpr int met_twice = Bit < block_bits<Word>;
    const int64_t beyond = first ^ block_step<Word>(Bit);
    Word unlike[block], cared[block];
    for (int i = 0; i < size; ++i)
        unlike[i] = load<Word>(table + first, i) ^ neighbour<Word, Bit>(table + beyond, i);
    if (!care_table) {
        differing += count(size, unlike, unlike, first_only) >> met_twice;
        known += rows_in<Word>(size, inputs) >> met_twice;
        return;
    }
    for (int i = 0; i < size; ++i)
        cared[i] = load<Word>(care_table + first, i) & neighbour<Word, Bit>(care_table + beyond, i);
    differing += count(size, unlike, cared, both) >> met_twice;
    known += count(size, cared, cared, first_only) >> met_twice;
}

template <class Word, int... Bit>
void count_flips_in(const Tables& tables, int64_t start, int64_t stop, int64_t* counts,
                    std::integer_sequence<int, Bit...>) {
    for_blocks<Word>(tables, start, stop, [&](int64_t function, auto values, auto care,
                                              int64_t first, int size) {
        int64_t* out = counts + 2 * tables.inputs * function;
        (count_flips_across<Word, Bit>(values, care, tables.inputs, first, size, out), ...);
    });
}

}  // namespace

void count_pairs(const Tables& tables, int64_t start, int64_t stop, int64_t* counts) {
    std::fill_n(counts, tables.functions * 4, 0);
    const auto count = tables.inputs > 31            ? count_pairs_in<Wide, 32>
                       : tables.inputs > 15          ? count_pairs_in<Wide, 31>
                       : tables.words >= lanes<Wide> ? count_pairs_in<Wide, 15>
                       : tables.inputs > 7           ? count_pairs_in<uint64_t, 15>
                                                     : count_pairs_in<uint64_t, 7>;
    count(tables, start, stop, counts);
}

void count_flips(const Tables& tables, int64_t start, int64_t stop, int64_t* counts) {
    std::fill_n(counts, tables.functions * 2 * tables.inputs, 0);
    constexpr auto all_bits = std::make_integer_sequence<int, max_inputs>{};
    constexpr auto few_bits = std::make_integer_sequence<int, inner_bits<Wide>>{};
    if (tables.words >= lanes<Wide>)
        count_flips_in<Wide>(tables, start, stop, counts, all_bits);
    else
        count_flips_in<uint64_t>(tables, start, stop, counts, few_bits);
}

}  // namespace pylann::hamming
