// When each input's weights are read and written during an epoch.
//
// The weights from an input that is 0 are not read and get no gradient: their velocity only
// decays, and they coast. As the order of the rows is fixed, the update at one row can carry them
// all the way to the next row that needs them, so a row costs only its nonzero inputs.
#pragma once

#include <utility>
#include <vector>

#include "common/backprop.hpp"

namespace pylann::backprop::wide {

// One nonzero input of one row: v = decay * v + delta, and then w += reach * v. The velocity is
// kept multiplied by the input's latest value, so the signs of ±1 inputs are in the two factors.
struct Touch {
    std::uint32_t offset;  // of the input's weights, in bytes
    float decay, reach;
};

// A row's touches: its inputs of 1, the bias first, and from `negative` on those of -1.
struct Example {
    std::uint32_t first, negative;
    float target;
};

struct Schedule {
    std::vector<Touch> touches;
    std::vector<Example> examples;  // One more than the rows, to end the last row's touches.
    // An epoch leaves all weights as of its end. Adding lead[input] * v takes them on to the
    // first row of the next epoch that needs them.
    std::vector<float> lead;

    // The bias is input number `batch.inputs()`. `stride` is the bytes from one input to the next.
    Schedule(const Batch& batch, std::size_t network, std::size_t stride) {
        const int inputs = batch.inputs(), count = static_cast<int>(batch.training_rows);
        const std::int32_t* rows = batch.training + network * count;
        const std::uint8_t* table = batch.tables + network * batch.table_rows();

        // After k rows, a velocity is left[k] of what it was and has been added travel[k] times.
        std::vector<double> left(count + 1, 1.0), travel(count + 1, 0.0);
        for (int k = 1; k <= count; ++k) {
            left[k] = left[k - 1] * batch.momentum;
            travel[k] = travel[k - 1] + left[k - 1];
        }

        struct Use {
            int row = -1;
            std::size_t touch = 0;
            float value = 0;
        };
        std::vector<Use> first(inputs + 1), last(inputs + 1);
        const auto touch = [&](int input, int row, float value) {
            const Use use{row, touches.size(), value}, before = std::exchange(last[input], use);
            touches.push_back({static_cast<std::uint32_t>(input * stride), 0, 0});
            if (before.row < 0) {
                first[input] = use;
            } else {
                touches[use.touch].decay = value * before.value * left[row - before.row];
                touches[before.touch].reach = before.value * travel[row - before.row];
            }
        };
        const auto touched = [&] { return static_cast<std::uint32_t>(touches.size()); };
        for (int row = 0; row < count; ++row) {
            const auto touch_all = [&](float value) {
                for (int input = 0; input < inputs; ++input)
                    if (batch.input(rows[row], input) == value) touch(input, row, value);
            };
            const std::uint32_t start = touched();
            touch(inputs, row, 1);
            touch_all(1);
            examples.push_back({start, touched(), static_cast<float>(table[rows[row]])});
            if (batch.bipolar) touch_all(-1);
        }
        examples.push_back({touched(), touched(), 0});

        lead.resize(inputs + 1);
        for (int input = 0; input <= inputs; ++input) {
            const Use &opening = first[input], &closing = last[input];
            if (closing.row < 0) continue;
            const int to_end = count - closing.row;
            touches[closing.touch].reach = closing.value * travel[to_end];
            lead[input] = closing.value * left[to_end] * travel[opening.row];
            touches[opening.touch].decay =
                opening.value * closing.value * left[to_end + opening.row];
        }
    }
};

}  // namespace pylann::backprop::wide
