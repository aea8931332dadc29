// Simulates a circuit on a block of rows at a time. A value lives in a slot, which passes to
// another once its last reader has run, so that even a large circuit works within the cache.
#include "cpu/circuit.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

#include "cpu/simd.hpp"

namespace pylann::circuit {
namespace {

using std::int32_t;
using std::uint64_t;
using Wide = simd::Vector<uint64_t>;

// A slot's words. Fewer stay in a faster cache, but lose more than that in finding each step's
// code. So slots are shorter only for few rows, or if they would take over 32 MiB.
constexpr Size line_words = 8, most_words = 256, most_words_in_all = 1 << 22;

struct Slots {
    uint64_t* data;
    Size words;

    uint64_t* operator[](int32_t slot) const { return data + slot * words; }
};

struct Step {
    int32_t reads[3], result, table;
};

struct Value {
    Step step;  // It reads values, where a program's step reads slots.
    int32_t readers;
    uint64_t flips;  // The bits of a flip that reach it.
};

// The constant 0, the inputs, and then the lookups that the outputs need. These come depth first,
// so that a value is made shortly before it is read. `outputs` gets the outputs' values.
std::vector<Value> values_of(const Cone& cone, Size first, std::vector<int32_t>& outputs) {
    std::vector<Value> values(1 + cone.input_count);
    values.reserve(cone.lookups.rows);
    std::vector<int32_t> value_of(cone.lookups.rows), path;
    for (Size input = 0; input < cone.input_count; ++input) {
        value_of[cone.inputs[input]] = static_cast<int32_t>(1 + input);
        if (first <= input && input < first + 64) values[1 + input].flips = 1ull << (input - first);
    }
    const auto is_missing = [&](int32_t node) { return node && !value_of[node]; };
    for (Size output = 0; output < cone.output_count; ++output) {
        if (is_missing(cone.outputs[output] >> 1)) path.push_back(cone.outputs[output] >> 1);
        while (!path.empty()) {
            const int32_t node = path.back(), *reads = cone.lookups[node];
            if (std::any_of(reads, reads + 3, [&](int32_t x) { return x < 0 || x >= node; }))
                throw std::invalid_argument("a lookup reads a node that is not before it");
            if (const auto* next = std::find_if(reads, reads + 3, is_missing); next < reads + 3) {
                path.push_back(*next);
                continue;
            }
            Value value{{{}, 0, reads[3]}, 0, 0};
            for (int i = 0; i < 3; ++i) {
                Value& read = values[value.step.reads[i] = value_of[reads[i]]];
                ++read.readers;
                value.flips |= read.flips;
            }
            value_of[node] = static_cast<int32_t>(values.size());
            values.push_back(value);
            path.pop_back();
        }
        outputs.push_back(value_of[cone.outputs[output] >> 1]);
        ++values[outputs.back()].readers;
    }
    return values;
}

// The steps come in stages. No flip reaches stage 0, and bit 64 - s is the lowest to reach stage s.
// So a run can start at the stage of the highest bit that has changed since the run before.
struct Program {
    std::vector<Step> steps;
    std::array<Size, 66> stage_starts{};
    std::vector<int32_t> inputs, outputs;  // Their slots.
    int32_t slots = 1;                     // Slot 0 holds zeros, and stands for an unread input.
};

Program compile(const Cone& cone, Size first, uint64_t changing) {
    Program program;
    std::vector<Value> values = values_of(cone, first, program.outputs);
    const auto stage = [&](const Value& value) {
        return value.flips & changing ? 64 - __builtin_ctzll(value.flips & changing) : 0;
    };
    const auto made = values.begin() + 1 + cone.input_count;
    for (auto input = values.begin() + 1; input < made; ++input)
        program.inputs.push_back(input->step.result = input->readers ? program.slots++ : 0);

    auto& starts = program.stage_starts;
    for (auto value = made; value < values.end(); ++value) ++starts[stage(*value) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<Value*> order(starts.back());
    auto places = starts;
    for (auto value = made; value < values.end(); ++value) order[places[stage(*value)]++] = &*value;

    std::vector<int32_t> unused;
    program.steps.reserve(order.size());
    for (Value* value : order) {
        Step step = value->step;
        for (int32_t& operand : step.reads) {
            Value& read = values[operand];
            // The inputs, and what a later stage reads, must last through every run.
            if (operand > cone.input_count && stage(read) == stage(*value) && !--read.readers)
                unused.push_back(read.step.result);
            operand = read.step.result;
        }
        if (unused.empty()) unused.push_back(program.slots++);
        step.result = value->step.result = unused.back();
        unused.pop_back();
        program.steps.push_back(step);
    }
    for (int32_t& output : program.outputs) output = values[output].step.result;
    return program;
}

// Bit a + 2b + 4c of the table, by Shannon's expansion in the cheapest form that fits.
template <int Table, int Inputs = 3>
PYLANN_INLINE Wide look_up(const Wide* x) {
    if constexpr (Inputs == 0) {
        return Table ? ~Wide{} : Wide{};
    } else {
        constexpr int half = 1 << (Inputs - 1), all = (1 << half) - 1;
        constexpr int low = Table & all, high = Table >> half;
        const Wide top = x[Inputs - 1], if_0 = look_up<low, Inputs - 1>(x);
        if constexpr (low == 0) return top & look_up<high, Inputs - 1>(x);
        if constexpr (high == 0) return ~top & if_0;
        if constexpr (high == all) return top | if_0;
        if constexpr (low == all) return ~top | look_up<high, Inputs - 1>(x);
        return if_0 ^ (top & look_up<low ^ high, Inputs - 1>(x));
    }
}

// Inlined or unrolled, the 256 of these would take minutes to compile with a sanitizer.
template <int Table>
__attribute__((noinline)) void apply(const uint64_t* a, const uint64_t* b, const uint64_t* c,
                                     uint64_t* result, Size words) {
#ifndef __SANITIZE_ADDRESS__
#pragma GCC unroll 4
#endif
    for (Size word = 0; word < words; word += simd::lanes<uint64_t>) {
        const Wide x[] = {simd::load(a + word), simd::load(b + word), simd::load(c + word)};
        simd::store(result + word, look_up<Table>(x));
    }
}

// Finds the table among 2^Bits from `Table` on, a bit at a time. Processors learn these branches,
// where they may mispredict every jump through a table of cases.
template <int Table = 0, int Bits = 8, class... Arguments>
PYLANN_INLINE void apply_table(int table, Arguments... arguments) {
    if constexpr (Bits == 0) {
        apply<Table>(arguments...);
    } else if (table >> (Bits - 1) & 1) {
        apply_table<Table | 1 << (Bits - 1), Bits - 1>(table, arguments...);
    } else {
        apply_table<Table, Bits - 1>(table, arguments...);
    }
}

template <int... Tables>
constexpr auto each_apply(std::integer_sequence<int, Tables...>) {
    return std::array{&apply<Tables>...};
}

// Past so many steps no processor learns the branches, and one wrong jump costs less than several.
constexpr Size most_learnt_steps = 1 << 14;

void execute_from(int stage, const Program& program, Slots slots) {
    static constexpr auto applies = each_apply(std::make_integer_sequence<int, 256>{});
    const Step *step = program.steps.data(), *end = step + program.steps.size();
    const bool learnt = end - step <= most_learnt_steps;
    for (step += program.stage_starts[stage]; step < end; ++step) {
        const auto [a, b, c] = step->reads;
        uint64_t* result = slots[step->result];
        if (learnt)
            apply_table(step->table, slots[a], slots[b], slots[c], result, slots.words);
        else
            applies[step->table & 255](slots[a], slots[b], slots[c], result, slots.words);
    }
}

// Copies words, and negates them if the lowest bit of `negate` is set.
PYLANN_INLINE void copy(const uint64_t* from, Size words, uint64_t negate, uint64_t* to) {
    const uint64_t mask = -(negate & 1);
    Size word = 0;
    for (; word + simd::lanes<uint64_t> <= words; word += simd::lanes<uint64_t>)
        simd::store(to + word, simd::load(from + word) ^ mask);
    for (; word < words; ++word) to[word] = from[word] ^ mask;
}

}  // namespace

Size count_fan_outs(const Cone& cone, std::int64_t* counts) {
    std::vector<int32_t> outputs;
    const std::vector<Value> values = values_of(cone, 0, outputs);
    std::fill_n(counts, cone.input_count, 0);
    for (auto value = values.begin() + 1 + cone.input_count; value < values.end(); ++value)
        for (Size input = 0; input < cone.input_count; ++input)
            counts[input] += value->flips >> input & 1;
    return static_cast<Size>(values.size()) - 1 - cone.input_count;
}

void simulate(const Cone& cone, Matrix<const uint64_t> rows, const Runs& runs, uint64_t* values) {
    uint64_t changing = 0;
    for (Size run = runs.start; run < runs.stop; ++run)
        changing |= runs.flips[run] ^ runs.flips[runs.start];
    const Program program = compile(cone, runs.first, changing);
    const Size fit = std::min(rows.columns + line_words - 1, most_words_in_all / program.slots);
    const Size block_words = std::clamp(fit / line_words * line_words, line_words, most_words);
    std::vector<uint64_t> memory(program.slots * block_words + line_words);
    const auto offset = -reinterpret_cast<std::uintptr_t>(memory.data()) / 8 % line_words;
    const Slots slots{memory.data() + offset, block_words};  // They start on a cache line.
    for (Size word = 0; word < rows.columns; word += block_words) {
        const Size words = std::min(block_words, rows.columns - word);
        for (Size input = 0; input < rows.rows; ++input) {
            if (const int32_t slot = program.inputs[input])
                copy(rows[input] + word, words, 0, slots[slot]);
        }
        for (Size run = runs.start; run < runs.stop; ++run) {
            const uint64_t changed = runs.flips[run] ^ (run > runs.start ? runs.flips[run - 1] : 0);
            for (uint64_t left = changed; left; left &= left - 1) {
                if (const int32_t slot = program.inputs[runs.first + __builtin_ctzll(left)])
                    copy(slots[slot], block_words, 1, slots[slot]);
            }
            const int stage = run > runs.start ? 1 + __builtin_clzll(changed | 1) : 0;
            execute_from(stage, program, slots);
            for (Size output = 0; output < cone.output_count; ++output) {
                uint64_t* to = values + (output * runs.count + run) * rows.columns + word;
                copy(slots[program.outputs[output]], words, cone.outputs[output], to);
            }
        }
    }
}

}  // namespace pylann::circuit
