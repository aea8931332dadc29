// A network as the trainer lays it out in memory, and its outputs on many rows at once.
#pragma once

#include <algorithm>
#include <vector>

#include "common/backprop.hpp"
#include "cpu/backprop_math.hpp"

namespace pylann::backprop {

constexpr int vectors_for(int count) { return (count + lanes - 1) / lanes; }

// Where a layer's numbers lie. Lanes run across the first layer's units, and across the inputs of
// each later layer, so a hidden unit's output stays in one lane on its way in and out.
struct Layer {
    int inputs, units;
    int vectors;                      // that hold one number for each unit
    std::size_t weights, biases;      // in vectors, among the parameters
    std::size_t per_unit, per_input;  // floats from one weight to the next
    std::size_t signals;              // in vectors, among the outputs and among the deltas

    std::size_t weight(int unit, int input) const {
        return weights * lanes + unit * per_unit + input * per_input;
    }
    std::size_t bias(int unit) const { return biases * lanes + unit; }
};

struct Layout {
    std::vector<Layer> layers;
    std::size_t parameters = 0, signals = 0;  // in vectors

    Layout(const std::int32_t* widths, int count) {
        for (int index = 0; index < count; ++index) {
            const int inputs = widths[index], units = widths[index + 1];
            const std::size_t vectors = vectors_for(units), below = vectors_for(inputs);
            const std::size_t biases = parameters + (index ? units * below : inputs * vectors);
            layers.push_back({inputs, units, static_cast<int>(vectors), parameters, biases,
                              index ? below * lanes : 1, index ? 1 : vectors * lanes, signals});
            parameters = biases + vectors;
            signals += vectors;
        }
    }

    // Calls visit(index among our floats) for each parameter, in the order of Batch::weights.
    template <class Visit>
    void for_parameters(Visit visit) const {
        for (const Layer& layer : layers) {
            for (int unit = 0; unit < layer.units; ++unit) {
                for (int input = 0; input < layer.inputs; ++input) visit(layer.weight(unit, input));
                visit(layer.bias(unit));
            }
        }
    }
};

inline float* floats(Floats* vectors) { return reinterpret_cast<float*>(vectors); }

// Runs a network whose weights stand still. Here lanes run across rows.
class Evaluator {
    static constexpr int depth = 4, block = depth * lanes;
    const Batch& batch;
    const Layout& layout;
    std::vector<Floats> below, above;  // (units, depth)

    const float* run_block(const float* parameters, const std::int32_t* rows) {
        const Floats on = simd::splat(1.0f), off = simd::splat(batch.input(0, 0));
        for (int input = 0; input < batch.inputs(); ++input) {
            const int bit = 1 << (batch.inputs() - 1 - input);
            for (int i = 0; i < depth; ++i)
                below[input * depth + i] = (simd::load(rows + i * lanes) & bit) != 0 ? on : off;
        }
        for (const Layer& layer : layout.layers) {
            const Floats* in = below.data();
            Floats* out = above.data();
            for_tiles<3>(layer.units, [&](auto size, int first) {
                Floats z[size][depth];
                for (int u = 0; u < size; ++u)
                    for (Floats& sum : z[u]) sum = simd::splat(parameters[layer.bias(first + u)]);
                for (int input = 0; input < layer.inputs; ++input) {
                    for (int u = 0; u < size; ++u) {
                        const float weight = parameters[layer.weight(first + u, input)];
                        for (int i = 0; i < depth; ++i) z[u][i] += weight * in[input * depth + i];
                    }
                }
                for (int u = 0; u < size; ++u)
                    for (int i = 0; i < depth; ++i) out[(first + u) * depth + i] = z[u][i];
            });
            for (int unit = 0; unit < layer.units; ++unit) logistic<depth>(out + unit * depth);
            below.swap(above);
        }
        return floats(below.data());
    }

public:
    Evaluator(const Batch& batch, const Layout& layout)
        : batch(batch),
          layout(layout),
          below(std::size_t{depth} * *std::max_element(batch.widths, batch.widths + batch.layers)),
          above(below.size()) {}

    // Calls take(row, output) for each row_at(i) with i below `count`.
    template <class RowAt, class Take>
    void run(const float* parameters, std::size_t count, RowAt row_at, Take take) {
        for (std::size_t first = 0; first < count && !*batch.stop; first += block) {
            const int size = static_cast<int>(std::min<std::size_t>(block, count - first));
            std::int32_t rows[block] = {};
            for (int i = 0; i < size; ++i) rows[i] = row_at(first + i);
            const float* outputs = run_block(parameters, rows);
            for (int i = 0; i < size; ++i) take(rows[i], outputs[i]);
        }
    }

    double mean_squared_error(const float* parameters, const std::uint8_t* table,
                              const std::int32_t* rows, std::size_t count) {
        double total = 0;
        run(
            parameters, count, [&](std::size_t i) { return rows[i]; },
            [&](std::int32_t row, double output) {
                total += (output - table[row]) * (output - table[row]);
            });
        return total / count;
    }
};

}  // namespace pylann::backprop
