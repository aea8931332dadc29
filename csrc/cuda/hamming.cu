// The sums of csrc/cpu/hamming.cpp, with a word of 64 rows in each thread. A warp reads adjacent
// words, and their neighbours across any input are adjacent too, so every load is coalesced.
#include <algorithm>

#include "cuda/hamming.hpp"
#include "cuda/launch.cuh"

namespace pylann::cuda {

namespace {

using namespace hamming;
using Word = std::uint64_t;

// A team of lanes takes a run of one table's words: a whole warp, unless the table is smaller.
struct Teams {
    Tables tables;
    int start, runs, run_words, lanes;

    Teams(Tables tables, std::int64_t start, std::int64_t stop)
        : tables(tables), start(static_cast<int>(start)) {
        run_words = static_cast<int>(std::min(tables.words, range_words));
        runs = static_cast<int>((stop - start) / run_words);
        lanes = std::min(run_words, int{warp_size});
    }

    Shape shape() const { return {groups_of(block_size, tables.functions * runs * lanes)}; }
};

// A thread's words are first, first + lanes, ... below `end`. Spare threads have none.
struct Share {
    Size function;
    const Word *values, *care;
    int first, end, lanes;

    __device__ explicit Share(const Teams& teams) : lanes(teams.lanes) {
        const Size team = thread_in_grid() / lanes;
        const bool spare = team >= teams.tables.functions * teams.runs;
        function = spare ? 0 : team / teams.runs;
        values = teams.tables.values + function * teams.tables.words;
        care = teams.tables.care ? teams.tables.care + function * teams.tables.words : nullptr;
        const int run_start = teams.start + static_cast<int>(team % teams.runs) * teams.run_words;
        first = run_start + threadIdx.x % lanes;
        end = spare ? 0 : run_start + teams.run_words;
    }

    // A run's counts fit in 32 bits.
    __device__ void add(Word* total, int count) const {
        count = reduce_lanes(count, Sum{}, lanes);
        if (first % lanes == 0 && count != 0) add_atomically(total, count);
    }
};

// For each row of the word `centre`, which is at `index`, how many of its neighbours have a 1 in
// mark(word(...)). `Bits` is 15 or 32, and no less than `inputs`.
template <int Bits, class Load, class Mark>
__device__ __forceinline__ auto count_neighbours(int inputs, int index, Word centre, Load word,
                                                 Mark mark) {
    const int last_word = (1 << Greatest{}(inputs - word_inputs, 0)) - 1;
    const auto term = [&](auto which) -> Word {
        constexpr int bit = decltype(which)::value;
        // With no branch around them, the loads can all be in flight at once.
        Word neighbours;
        if constexpr (bit < word_inputs)
            neighbours = across<bit>(centre);
        else
            neighbours = word(index ^ ((1 << (bit - word_inputs)) & last_word));
        return bit < inputs ? mark(neighbours) : 0;
    };
    if constexpr (Bits == 15)
        return tally<Word, 4>(term);
    else
        return add(tally<Word, 5>(term), {}, term(Index<31>{}));
}

// The sum over rows of one number times the other.
template <int A, int B>
__device__ __forceinline__ int dot(const Tally<Word, A>& a, const Tally<Word, B>& b) {
    int total = 0;
    for (int j = 0; j < A; ++j)
        for (int k = 0; k < B; ++k) total += __popcll(a.plane[j] & b.plane[k]) << (j + k);
    return total;
}

template <int Planes>
__device__ __forceinline__ int sum_in(const Tally<Word, Planes>& a, Word rows) {
    return dot(a, Tally<Word, 1>{{rows}});
}

template <int Bits, bool Partial>
__global__ void __launch_bounds__(block_size) add_pairs(Teams teams, Word* counts) {
    const Share share(teams);
    const int inputs = teams.tables.inputs, rows = 1 << Least{}(inputs, int{word_inputs});
    const auto value = [&](int index) { return __ldg(share.values + index); };
    int differing1 = 0, differing2 = 0, known1 = 0, known2 = 0;
    for (int i = share.first; i < share.end; i += share.lanes) {
        const Word centre = value(i);
        if constexpr (Partial) {
            const auto care = [&](int index) { return __ldg(share.care + index); };
            const auto one = [&](int index) { return value(index) & care(index); };
            const auto as_is = [](Word word) { return word; };
            const Word cared = care(i);
            const auto known = count_neighbours<Bits>(inputs, i, cared, care, as_is);
            const auto ones = count_neighbours<Bits>(inputs, i, centre & cared, one, as_is);
            const auto margins = margin(ones, known);
            const int squares = dot(known, known);
            differing1 += 2 * sum_in(ones, cared & ~centre);
            differing2 += (squares - dot(margins, margins)) / 4;
            known1 += sum_in(known, cared);
            known2 += (squares - sum_in(known, ~Word{0})) / 2;
        } else {
            const auto unlike = [&](Word word) { return word ^ centre; };
            const auto differing = count_neighbours<Bits>(inputs, i, centre, value, unlike);
            const int sum = sum_in(differing, ~Word{0});
            differing1 += sum;
            differing2 += inputs * sum - dot(differing, differing);
            known1 += rows * inputs;
            known2 += rows * inputs * (inputs - 1) / 2;
        }
    }
    Word* totals = counts + 4 * share.function;
    share.add(totals, differing1);
    share.add(totals + 1, differing2);
    share.add(totals + 2, known1);
    share.add(totals + 3, known2);
}

__global__ void add_flips(Teams teams, Word* counts) {
    const Share share(teams);
    const int inputs = teams.tables.inputs;
    const Word all_rows = ~Word{0} >> (64 - (1 << Least{}(inputs, int{word_inputs})));
    Word* totals = counts + 2 * inputs * share.function;
    // Within a word, the rows in which the bit is 0.
    Word lower = 0xffffffff;
    for (int bit = Greatest{}(inputs, int{word_inputs}) - 1; bit >= 0; --bit) {
        const bool within = bit < word_inputs;
        const int shift = within ? 1 << bit : 0, stride = within ? 0 : 1 << (bit - word_inputs);
        const Word counted = within ? lower & all_rows : all_rows;
        lower ^= within ? lower << shift / 2 : 0;
        if (bit >= inputs) continue;
        int differing = 0, known = 0;
#pragma unroll 4
        for (int i = share.first; i < share.end; i += share.lanes) {
            if (i & stride) continue;
            const Word pairs =
                counted & (share.care ? share.care[i] & share.care[i + stride] >> shift : all_rows);
            differing += __popcll(pairs & (share.values[i] ^ share.values[i + stride] >> shift));
            known += __popcll(pairs);
        }
        share.add(totals + inputs - 1 - bit, differing);
        share.add(totals + 2 * inputs - 1 - bit, known);
    }
}

constexpr int pack_depth = 8;

__global__ void pack_octets(const Word* __restrict__ octets, Size count,
                            std::uint8_t* __restrict__ packed) {
    const Size first = Size{blockIdx.x} * pack_depth * block_size + threadIdx.x;
#pragma unroll
    for (int k = 0; k < pack_depth; ++k)
        // The product moves byte b's lowest bit to bit 56 + b.
        if (const Size i = first + k * block_size; i < count)
            packed[i] = octets[i] * 0x0102040810204080 >> 56;
}

}  // namespace

void count_pairs(const Queue& queue, Tables tables, std::int64_t start, std::int64_t stop,
                 Word* counts) {
    queue.zero(counts, tables.functions * 4 * sizeof *counts);
    const Teams teams(tables, start, stop);
    const auto small = tables.care ? add_pairs<15, true> : add_pairs<15, false>;
    const auto large = tables.care ? add_pairs<32, true> : add_pairs<32, false>;
    launch(queue, tables.inputs <= 15 ? small : large, teams.shape(), teams, counts);
}

void count_flips(const Queue& queue, Tables tables, std::int64_t start, std::int64_t stop,
                 Word* counts) {
    queue.zero(counts, tables.functions * 2 * tables.inputs * sizeof *counts);
    const Teams teams(tables, start, stop);
    launch(queue, add_flips, teams.shape(), teams, counts);
}

void pack_bits(const Queue& queue, const Word* octets, std::int64_t count, std::uint8_t* packed) {
    launch(queue, pack_octets, {groups_of(pack_depth * block_size, count)}, octets, count, packed);
}

}  // namespace pylann::cuda
