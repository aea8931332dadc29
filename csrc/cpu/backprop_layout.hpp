// A wide network as the trainer lays it out in memory, and its outputs on many rows at once.
#pragma once

#include <algorithm>
#include <vector>

#include "common/backprop.hpp"
#include "cpu/backprop_math.hpp"

namespace pylann::backprop::wide {

constexpr int vectors_for(int count) { return (count + lanes - 1) / lanes; }

// Where a layer's numbers lie. Lanes run across the first layer's neurons, and across the inputs of
// each later layer, so a hidden neuron's output stays in one lane on its way in and out.
struct Layer {
    int inputs, neurons;
    int vectors;                        // that hold one number for each neuron
    std::size_t weights, biases;        // in vectors, among the parameters
    std::size_t per_neuron, per_input;  // floats from one weight to the next
    std::size_t signals;                // in vectors, among the outputs and among the deltas

    std::size_t weight(int neuron, int input) const {
        return weights * lanes + neuron * per_neuron + input * per_input;
    }
    std::size_t bias(int neuron) const { return biases * lanes + neuron; }
};

struct Layout {
    std::vector<Layer> layers;
    std::size_t parameters = 0, signals = 0;  // in vectors

    Layout(const std::int32_t* widths, int count) {
        for (int index = 0; index < count; ++index) {
            const int inputs = widths[index], neurons = widths[index + 1];
            const std::size_t vectors = vectors_for(neurons), below = vectors_for(inputs);
            const std::size_t biases = parameters + (index ? neurons * below : inputs * vectors);
            layers.push_back({inputs, neurons, static_cast<int>(vectors), parameters, biases,
                              index ? below * lanes : 1, index ? 1 : vectors * lanes, signals});
            parameters = biases + vectors;
            signals += vectors;
        }
    }

    // Calls visit(index among our floats) for each parameter, in the order of Batch::weights.
    template <class Visit>
    void for_parameters(Visit visit) const {
        for (const Layer& layer : layers) {
            for (int neuron = 0; neuron < layer.neurons; ++neuron) {
                for (int input = 0; input < layer.inputs; ++input)
                    visit(layer.weight(neuron, input));
                visit(layer.bias(neuron));
            }
        }
    }
};

inline float* floats(Floats* vectors) { return reinterpret_cast<float*>(vectors); }

// Runs a network whose weights stand still. Here lanes run across rows.
class Evaluator {
    static constexpr int max_depth = 4, block = max_depth * lanes;
    const Batch& batch;
    const Layout& layout;
    std::vector<Floats> below, above;  // (neurons, depth)

    // Calls take(neuron, its outputs) for each neuron of a layer whose inputs are in `below`.
    template <int Depth, class Take>
    PYLANN_INLINE void feed(const float* parameters, const Layer& layer, Take take) const {
        for_tiles<Depth == 1 ? 4 : 3>(layer.neurons, [&](auto size, int first) {
            Floats z[size * Depth];
            for (int i = 0; i < size * Depth; ++i)
                z[i] = simd::splat(parameters[layer.bias(first + i / Depth)]);
            const float* w = parameters + layer.weight(first, 0);
            const Floats *in = below.data(), *end = in + layer.inputs * Depth;
            do {
                for (int i = 0; i < size * Depth; ++i)
                    z[i] += w[i / Depth * layer.per_neuron] * in[i % Depth];
                w += layer.per_input;
            } while ((in += Depth) != end);
            logistic<size * Depth>(z);
            for (int i = 0; i < size * Depth; ++i) take(first + i / Depth, i % Depth, z[i]);
        });
    }

    template <int Depth>
    void run_block(const float* parameters, const std::int32_t* rows, float* outputs) {
        for (int i = 0; i < Depth; ++i)
            spell(batch, simd::load(rows + i * lanes), &below[i], Depth);
        const Layer *layer = layout.layers.data(), &output = layout.layers.back();
        for (; layer + 1 != &output; ++layer, below.swap(above)) {
            feed<Depth>(parameters, *layer, [out = above.data()](int neuron, int i, Floats h) {
                out[neuron * Depth + i] = h;
            });
        }
        Floats y[Depth];
        for (Floats& sum : y) sum = simd::splat(parameters[output.bias(0)]);
        const float* w = parameters + output.weight(0, 0);
        feed<Depth>(parameters, *layer,
                    [&](int neuron, int i, Floats h) { y[i] += w[neuron] * h; });
        logistic<Depth>(y);
        for (int i = 0; i < Depth; ++i) simd::store(outputs + i * lanes, y[i]);
    }

public:
    Evaluator(const Batch& batch, const Layout& layout)
        : batch(batch),
          layout(layout),
          below(std::size_t{max_depth} *
                *std::max_element(batch.widths, batch.widths + batch.layers)),
          above(below.size()) {}

    // Calls take(row, output) for each row_at(i) with i below `count`.
    template <class RowAt, class Take>
    void run(const float* parameters, std::size_t count, RowAt row_at, Take take) {
        for (std::size_t first = 0; first < count && !*batch.stop; first += block) {
            const int size = static_cast<int>(std::min<std::size_t>(block, count - first));
            std::int32_t rows[block] = {};
            for (int i = 0; i < size; ++i) rows[i] = row_at(first + i);
            float outputs[block];
            if (size > 2 * lanes)
                run_block<max_depth>(parameters, rows, outputs);
            else
                for (int i = 0; i < size; i += lanes)
                    run_block<1>(parameters, rows + i, outputs + i);
            for (int i = 0; i < size; ++i) take(rows[i], outputs[i]);
        }
    }
};

}  // namespace pylann::backprop::wide
