// The trainer of wide networks: lanes run across a network's neurons.
//
// Storing the first layer's weights and velocities bounds its speed, so it skips inputs that are 0.
#include "cpu/backprop.hpp"

#include <limits>

#include "cpu/backprop_layout.hpp"
#include "cpu/backprop_schedule.hpp"

namespace pylann::backprop::wide {
namespace {

constexpr int max_group = lanes < 8 ? lanes : 8;
constexpr std::size_t group_bytes = 24 << 10;  // What a group may take of the level 1 cache.
constexpr int tile = 4;                        // Vectors of one kind that stay in registers.

// One network in training.
struct Learner {
    Schedule schedule;
    std::vector<Floats> memory, best;
    Floats *weights, *velocities, *outputs, *deltas;
    double least_error = std::numeric_limits<double>::infinity();

    Learner(const Batch& batch, const Layout& layout, std::size_t network)
        : schedule(batch, network, layout.layers[0].vectors * sizeof(Floats)),
          memory(2 * (layout.parameters + layout.signals)),
          weights(memory.data()),
          velocities(weights + layout.parameters),
          outputs(velocities + layout.parameters),
          deltas(outputs + layout.signals) {
        for (const Layer& layer : layout.layers)
            std::fill_n(weights + layer.biases, layer.vectors, simd::splat(silent_bias));
        const float* from = batch.weights + network * batch.parameters;
        layout.for_parameters([&](std::size_t at) { floats(weights)[at] = *from++; });
        best.assign(weights, velocities);
    }
};

PYLANN_INLINE Floats* at(Floats* base, const Touch& touch) {
    return reinterpret_cast<Floats*>(reinterpret_cast<char*>(base) + touch.offset);
}

// The first layer's outputs for one row, in vectors from `first` on.
template <int Size>
PYLANN_INLINE void feed_first(const Learner& net, const Example* example, int first) {
    const Touch* touches = net.schedule.touches.data();
    const Touch *touch = touches + example->first, *negative = touches + example->negative;
    Floats *weights = net.weights + first, z[Size];
    for (int i = 0; i < Size; ++i) z[i] = at(weights, *touch)[i];
    while (++touch != negative)
        for (int i = 0; i < Size; ++i) z[i] += at(weights, *touch)[i];
    for (; touch != touches + example[1].first; ++touch)
        for (int i = 0; i < Size; ++i) z[i] -= at(weights, *touch)[i];
    logistic<Size>(z);
    for (int i = 0; i < Size; ++i) net.outputs[first + i] = z[i];
}

template <int Size>
PYLANN_INLINE void update_first(const Learner& net, const Example* example, int first,
                                const Floats* delta) {
    const Touch* touches = net.schedule.touches.data();
    const Touch *touch = touches + example->first, *end = touches + example[1].first;
    Floats *weights = net.weights + first, *velocities = net.velocities + first;
    do {
        const Touch now = *touch;
        Floats *w = at(weights, now), *v = at(velocities, now);
        for (int i = 0; i < Size; ++i) {
            const Floats velocity = now.decay * v[i] + delta[i];
            w[i] += now.reach * velocity;
            v[i] = velocity;
        }
    } while (++touch != end);
}

// The deltas of a tile of `layer`, from those of the layer above, whose weights it updates.
template <int Size>
PYLANN_INLINE void pull_back(const Learner& net, const Layer& layer, const Layer& above,
                             float momentum, int first, Floats* delta) {
    Floats output[Size], pulled[Size] = {};
    for (int i = 0; i < Size; ++i) output[i] = net.outputs[layer.signals + first + i];
    Floats *w = net.weights + above.weights + first, *v = net.velocities + above.weights + first;
    const float *from = floats(net.deltas + above.signals), *end = from + above.neurons;
    const int stride = layer.vectors;
    do {
        const float sent = *from;
        for (int i = 0; i < Size; ++i) {
            const Floats weight = w[i], velocity = momentum * v[i] + sent * output[i];
            pulled[i] += sent * weight;
            v[i] = velocity;
            w[i] = weight + velocity;
        }
        w += stride, v += stride;
    } while (++from != end);
    for (int i = 0; i < Size; ++i) delta[i] = pulled[i] * (output[i] - output[i] * output[i]);
}

void feed(const Learner& net, const Layer& below, const Layer& layer) {
    const Floats* in = net.outputs + below.signals;
    Floats* out = net.outputs + layer.signals;
    const std::size_t stride = below.vectors;
    for_tiles<lanes>(layer.neurons, [&](auto size, int first) {
        const Floats* w = net.weights + layer.weights + first * stride;
        Floats parts[size] = {};
        for (std::size_t j = 0; j < stride; ++j)
            for (int u = 0; u < size; ++u) parts[u] += w[u * stride + j] * in[j];
        Floats sums = sum_each<size>(parts);
        for (int u = size; u < lanes; ++u) sums[u] = 0;
        sums += net.weights[layer.biases + first / lanes];
        logistic<1>(&sums);
        out[first / lanes] = sums;
    });
}

// One row's output, between epochs. For a few rows this beats the Evaluator.
float output_of(const Batch& batch, const Layout& layout, const Learner& net, std::int32_t row) {
    const Layer& first = layout.layers[0];
    for_tiles<tile>(first.vectors, [&](auto size, int j) {
        Floats z[size];
        for (int i = 0; i < size; ++i) z[i] = net.weights[first.biases + j + i];
        for (int input = 0; input < first.inputs; ++input) {
            const Floats* w = net.weights + input * first.vectors + j;
            for (int i = 0; i < size; ++i) z[i] += batch.input(row, input) * w[i];
        }
        logistic<size>(z);
        for (int i = 0; i < size; ++i) net.outputs[j + i] = z[i];
    });
    for (const Layer* layer = &first; layer != &layout.layers.back(); ++layer)
        feed(net, *layer, layer[1]);
    return net.outputs[layout.layers.back().signals][0];
}

// Trains `count` networks for one epoch. Lane g of the output's vectors belongs to network g.
void run_epoch(const Batch& batch, const Layout& layout, const Learner* nets, int count) {
    const Layer *input = layout.layers.data(), *output = &layout.layers.back(), *top = output - 1;
    const float momentum = batch.momentum, rate = batch.rate;
    const Learner* const end = nets + count;

    Floats bias = {}, bias_velocity = {};
    for (int g = 0; g < count; ++g) {
        const Learner& net = nets[g];
        bias[g] = net.weights[output->biases][0];
        bias_velocity[g] = net.velocities[output->biases][0];
        for (int i = 0; i < input->inputs; ++i)
            for (int j = i * input->vectors; j < (i + 1) * input->vectors; ++j)
                net.weights[j] += net.schedule.lead[i] * net.velocities[j];
        for (int j = 0; j < input->vectors; ++j)
            feed_first<1>(net, net.schedule.examples.data(), j);
    }

    Floats parts[max_group] = {}, targets = {};
    for (std::size_t row = 0; row < batch.training_rows && !*batch.stop; ++row) {
        for (int g = 0; g < count; ++g) targets[g] = nets[g].schedule.examples[row].target;
        for (const Layer* layer = input; layer != top; ++layer)
            for (const Learner* net = nets; net != end; ++net) feed(*net, *layer, layer[1]);
        for (int g = 0; g < count; ++g) {
            const Floats* h = nets[g].outputs + top->signals;
            const Floats* w = nets[g].weights + output->weights;
            Floats sum = {};
            for_tiles<tile>(top->vectors, [&](auto size, int first) {
                Floats part = h[first] * w[first];
                for (int i = 1; i < size; ++i) part += h[first + i] * w[first + i];
                sum += part;
            });
            parts[g] = sum;
        }

        Floats y = sum_each<max_group>(parts) + bias;
        logistic<1>(&y);
        const Floats delta = rate * (targets - y) * (y - y * y);
        bias_velocity = momentum * bias_velocity + delta;
        bias += bias_velocity;
        for (int g = 0; g < count; ++g) floats(nets[g].deltas + output->signals)[0] = delta[g];

        for (const Layer* layer = top; layer != input; --layer) {
            for (const Learner* net = nets; net != end; ++net) {
                for_tiles<tile>(layer->vectors, [&](auto size, int first) {
                    Floats delta[size];
                    pull_back<size>(*net, *layer, layer[1], momentum, first, delta);
                    for (int i = 0; i < size; ++i) {
                        Floats& v = net->velocities[layer->biases + first + i];
                        v = momentum * v + delta[i];
                        net->weights[layer->biases + first + i] += v;
                        net->deltas[layer->signals + first + i] = delta[i];
                    }
                });
            }
        }
        const bool more = row + 1 < batch.training_rows;
        for (const Learner* net = nets; net != end; ++net) {
            const Example* example = &net->schedule.examples[row];
            for_tiles<tile>(input->vectors, [&](auto size, int first) {
                Floats delta[size];
                pull_back<size>(*net, *input, input[1], momentum, first, delta);
                update_first<size>(*net, example, first, delta);
                if (more) feed_first<size>(*net, example + 1, first);
            });
        }
    }

    for (int g = 0; g < count; ++g) {
        nets[g].weights[output->biases][0] = bias[g];
        nets[g].velocities[output->biases][0] = bias_velocity[g];
    }
}

void train_group(const Batch& batch, const Layout& layout, std::size_t first, int count) {
    std::vector<Learner> nets;
    nets.reserve(count);
    for (int g = 0; g < count && !*batch.stop; ++g) nets.emplace_back(batch, layout, first + g);
    Evaluator evaluator(batch, layout);
    const auto error = [&](int g, const std::int32_t* rows, std::size_t size) {
        const std::uint8_t* table = batch.tables + (first + g) * batch.table_rows();
        rows += (first + g) * size;
        double total = 0;
        const auto add = [&](std::int32_t row, double output) {
            total += (output - table[row]) * (output - table[row]);
        };
        if (size <= lanes / 4)
            for (std::size_t i = 0; i < size; ++i)
                add(rows[i], output_of(batch, layout, nets[g], rows[i]));
        else
            evaluator.run(
                floats(nets[g].weights), size, [&](std::size_t i) { return rows[i]; }, add);
        return total / size;
    };
    count = static_cast<int>(nets.size());

    for (int done = 0; done < batch.epochs && !*batch.stop; ++done) {
        run_epoch(batch, layout, nets.data(), count);
        for (int g = 0; g < count; ++g) {
            const double now = error(g, batch.validation, batch.validation_rows);
            if (now < nets[g].least_error) {
                nets[g].least_error = now;
                nets[g].best.assign(nets[g].weights, nets[g].velocities);
                batch.best_epoch[first + g] = done + 1;
            }
        }
    }

    for (int g = 0; g < count; ++g) {
        batch.train_error[first + g] = error(g, batch.training, batch.training_rows);
        const float* best = floats(nets[g].best.data());
        float* outputs = batch.outputs + (first + g) * batch.table_rows();
        evaluator.run(
            best, batch.table_rows(), [](std::size_t i) { return static_cast<std::int32_t>(i); },
            [&](std::int32_t row, float output) { outputs[row] = output; });
        float* to = batch.weights + (first + g) * batch.parameters;
        layout.for_parameters([&](std::size_t at) { *to++ = best[at]; });
    }
}

}  // namespace

std::size_t group_size(const std::int32_t* widths, int layers) {
    const Layout layout(widths, layers);
    const std::size_t bytes = 2 * (layout.parameters + layout.signals) * sizeof(Floats);
    return std::clamp<std::size_t>(group_bytes / bytes, 1, max_group);
}

void train(const Batch& batch) {
    const Layout layout(batch.widths, batch.layers);
    const std::size_t group = group_size(batch.widths, batch.layers);
    for (std::size_t first = 0; first < batch.networks && !*batch.stop; first += group)
        train_group(batch, layout, first, std::min(group, batch.networks - first));
}

}  // namespace pylann::backprop::wide
