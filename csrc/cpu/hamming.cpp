// Two rows at distance 2 are both neighbours of exactly two rows. So if s of a row's neighbours
// differ from it and e agree, the sums of s and of s * e over all rows count each differing pair
// twice, at distances 1 and 2. A block's tallies are built first, and then summed while in cache.
#include "cpu/hamming.hpp"

#include "cpu/hamming_blocks.hpp"

namespace pylann::hamming {
namespace {

static_assert(range_words % (block * lanes<Wide>) == 0);

alignas(64) constexpr uint64_t unknown[range_words] = {};

template <class Word, int Bits>
PYLANN_INLINE void count_full_block(const uint64_t* table, int inputs, int64_t first, int size,
                                    int64_t* counts) {
    Word own[block];  // It is read many times, and unlike the table it is aligned.
    for (int i = 0; i < size; ++i) own[i] = load<Word>(table + first, i);
    // Across the spare bits a row meets itself, and so does not differ.
    const Neighbours<Word, Bits> values(table, inputs, first, scalars(own), scalars(own));
    // Where `Bits` is all ones, it is cheaper to count neighbours that are 1, then complement.
    constexpr bool late = Bits != 32;
    Tallies<Word, planes_for(Bits)> differing;
    tally_block<Word, Bits>(
        size,
        [&](auto bit, int i)
            PYLANN_LAMBDA { return late ? values.at(bit, i) : values.at(bit, i) ^ own[i]; },
        [&](int i, auto sum) PYLANN_LAMBDA {
            if (Bits > 15) __builtin_prefetch(table + first + (block + i) * lanes<Word>);
            differing.set(i, late ? complement(sum, own[i]) : sum);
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
    Word known_rows[block], known_zeros[block], known_ones[block];
    for (int i = 0; i < size; ++i) {
        known_rows[i] = load<Word>(care_table + first, i);
        known_ones[i] = known_rows[i] & load<Word>(table + first, i);
        known_zeros[i] = known_rows[i] ^ known_ones[i];
    }
    const Neighbours<Word, Bits> care(care_table, inputs, first, scalars(known_rows), unknown);
    const Neighbours<Word, Bits> values(table, inputs, first, scalars(known_ones), unknown);

    Tallies<Word, planes_for(Bits)> known, positive, margins;
    tally_block<Word, Bits>(
        size, [&](auto bit, int i) PYLANN_LAMBDA { return care.at(bit, i); },
        [&](int i, auto sum) PYLANN_LAMBDA { known.set(i, sum); });
    tally_block<Word, Bits>(
        size,
        [&](auto bit, int i) PYLANN_LAMBDA {
            const bool masked = decltype(bit)::value < block_bits<Word>;
            return masked ? values.at(bit, i) : values.at(bit, i) & care.at(bit, i);
        },
        [&](int i, auto sum) PYLANN_LAMBDA { positive.set(i, sum); });
    for (int i = 0; i < size; ++i) margins.set(i, margin(positive.get(i), known.get(i)));

    const auto [sum, squares] = known.moments(size);
    counts[0] += 2 * positive.sum_over(size, known_zeros);
    counts[1] += (squares - margins.moments(size).second) / 4;
    counts[2] += known.sum_over(size, known_rows);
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
    for_blocks<Word>(tables, start, stop,
                     [&](int64_t function, auto values, auto care, int64_t first, int size) {
                         int64_t* out = counts + 4 * function;
                         if (care)
                             count_partial_block<Word, Bits>(values, care, tables.inputs, first,
                                                             size, out);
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
    for_blocks<Word>(
        tables, start, stop,
        [&](int64_t function, auto values, auto care, int64_t first, int size) {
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
