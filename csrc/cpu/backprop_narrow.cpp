// The trainer of narrow networks: each lane of a vector holds a whole network.
//
// Where networks are few, each takes 2 or 4 lanes. These divide its first hidden layer among them,
// and all compute the later layers. That changes no result, not even in its last bit.
#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "cpu/backprop.hpp"
#include "cpu/backprop_math.hpp"

namespace pylann::backprop::narrow {
namespace {

using Doubles = simd::Vector<double, lanes>;

constexpr int tile = lanes == 16 ? 6 : 4;      // Neurons whose sums stay in registers.
constexpr int depth = 2;                       // Rows that are evaluated at once.
constexpr int max_span = 4;                    // The most lanes that one network takes.
constexpr std::size_t cache_bytes = 28 << 10;  // What weights may take of the level 1 cache.
constexpr int target_bit = 1 << max_inputs;

struct Weight {
    Floats value, velocity;

    PYLANN_INLINE Floats update(float momentum, Floats delta, Floats input = Floats{} + 1) {
        // Adding 0 leaves the compiler no choice of which product to fuse with a sum.
        velocity = momentum * velocity + (delta * input + 0.0f);
        return value += velocity;
    }
};

// The weights lie input after input, with the biases as one more.
struct Layer {
    int inputs, neurons;  // in each lane
    int halvings;         // Its inputs are divided among 2^halvings lanes.
    Weight* weights;
    Floats *in, *out;  // (inputs, depth) and (neurons, depth)
    Floats* deltas;

    Weight* from(int input) const { return weights + input * neurons; }
};

// Adds to z, for `Size` neurons from `first` on and `Depth` rows, the weighted inputs numbered
// `input`, `input + stride` and so on.
template <int Size, int Depth>
PYLANN_INLINE void add_inputs(const Layer& layer, int first, int input, int stride, Floats* z) {
    for (; input < layer.inputs; input += stride) {
        const Weight* w = layer.from(input) + first;
        const Floats* in = layer.in + input * Depth;
        for (int i = 0; i < Size * Depth; ++i) z[i] += w[i / Depth].value * in[i % Depth];
    }
}

template <int Size, int Depth>
PYLANN_INLINE void feed_first(const Layer& layer, int first) {
    Floats z[Size * Depth];
    for (int i = 0; i < Size * Depth; ++i) z[i] = layer.from(layer.inputs)[first + i / Depth].value;
    add_inputs<Size, Depth>(layer, first, 0, 1, z);
    logistic<Size * Depth>(z);
    for (int i = 0; i < Size * Depth; ++i) layer.out[first * Depth + i] = z[i];
}

// As `add_inputs`, but in halves: the even and the odd among the inputs are summed apart, down to
// `max_span` sums. So the additions are the same whether the halves are in one lane or in two.
template <int Size, int Depth, int Stride = 1>
PYLANN_INLINE void sum_inputs(const Layer& layer, int first, int input, Floats* z) {
    if constexpr (Stride == max_span) {
        for (int i = 0; i < Size * Depth; ++i) z[i] = Floats{};
        add_inputs<Size, Depth>(layer, first, input, max_span >> layer.halvings, z);
    } else {
        Floats odd[Size * Depth];
        sum_inputs<Size, Depth, 2 * Stride>(layer, first, input, z);
        if (Stride < 1 << layer.halvings) {
            for (int i = 0; i < Size * Depth; ++i) odd[i] = swap_lanes<Stride>(z[i]);
        } else {
            sum_inputs<Size, Depth, 2 * Stride>(layer, first, input + (Stride >> layer.halvings),
                                                odd);
        }
        for (int i = 0; i < Size * Depth; ++i) z[i] += odd[i];
    }
}

template <int Size, int Depth>
PYLANN_INLINE void feed(const Layer& layer, int first) {
    Floats z[Size * Depth];
    sum_inputs<Size, Depth>(layer, first, 0, z);
    for (int i = 0; i < Size * Depth; ++i)
        z[i] += layer.from(layer.inputs)[first + i / Depth].value;
    logistic<Size * Depth>(z);
    for (int i = 0; i < Size * Depth; ++i) layer.out[first * Depth + i] = z[i];
}

// The deltas of the inputs from `first` on. It updates the weights that leave them.
template <int Size>
PYLANN_INLINE void pull_back(const Layer& layer, float momentum, int first, Floats* delta) {
    Floats in[Size], pulled[Size] = {};
    for (int i = 0; i < Size; ++i) in[i] = layer.in[first + i];
    const int stride = layer.neurons;
    Weight* w = layer.from(first);
    const Floats *from = layer.deltas, *end = from + stride;
    do {
        const Floats sent = *from;
        for (int i = 0; i < Size; ++i) {
            pulled[i] += sent * w[i * stride].value;
            w[i * stride].update(momentum, sent, in[i]);
        }
        ++w;
    } while (++from != end);
    for (int i = 0; i < Size; ++i) delta[i] = pulled[i] * (in[i] - in[i] * in[i]);
}

int span_for(std::size_t networks) {
    int span = max_span;
    while (span * networks > lanes) span /= 2;
    return span;
}

// Up to `lanes` networks of a batch. Spare lanes repeat the last one.
class Group {
    const Batch& batch;
    const std::size_t first, count;
    const int span;  // The lanes that each network takes.
    std::vector<Weight> weights;
    std::vector<Floats> signals;
    std::vector<Layer> layers;
    std::vector<Ints> training, validation;
    std::vector<Floats> best;  // The weights of `best_epoch`.
    Ints best_epoch = {};
    Doubles least_error = Doubles{} + std::numeric_limits<double>::infinity();

    std::size_t network(int lane) const {
        return first + std::min<std::size_t>(lane / span, count - 1);
    }

    // Calls visit(our vector, lane, the same in Batch::weights) for each parameter in each lane.
    template <class Visit>
    void for_parameters(Visit visit) {
        for (int lane = 0; lane < lanes; ++lane) {
            float* theirs = batch.weights + network(lane) * batch.parameters;
            for (int index = 0; index < batch.layers; ++index) {
                const Layer& layer = layers[index];
                const int inputs = batch.widths[index], neurons = batch.widths[index + 1];
                const int apart = index == 0 ? span : 1, inputs_apart = 1 << layer.halvings;
                for (int neuron = lane % apart, j = 0; neuron < neurons; neuron += apart, ++j) {
                    float* own = theirs + neuron * (inputs + 1);
                    for (int input = lane % inputs_apart, i = 0; input < inputs;
                         input += inputs_apart)
                        visit(layer.from(i++)[j].value, lane, own[input]);
                    visit(layer.from(layer.inputs)[j].value, lane, own[inputs]);
                }
                theirs += neurons * (inputs + 1);
            }
        }
    }

    // Each lane's row numbers, with the rows' targets in `target_bit`.
    std::vector<Ints> examples(const std::int32_t* rows, std::size_t size) const {
        std::vector<Ints> found(size);
        for (int lane = 0; lane < lanes; ++lane) {
            const std::uint8_t* table = batch.tables + network(lane) * batch.table_rows();
            const std::int32_t* own = rows + network(lane) * size;
            for (std::size_t i = 0; i < size; ++i)
                found[i][lane] = own[i] + (table[own[i]] != 0) * target_bit;
        }
        return found;
    }

    static Floats target(Ints example) {
        return (example & target_bit) != 0 ? simd::splat(1.0f) : Floats{};
    }

    // From the first layer's outputs on.
    template <int Depth>
    PYLANN_INLINE void forward() const {
        const Layer* layer = &layers[1];
        for (; layer != &layers.back(); ++layer)
            for_tiles<4>(layer->neurons, [&](auto size, int at) { feed<size, Depth>(*layer, at); });
        feed<1, Depth>(*layer, 0);
    }

    void forward_from_inputs() const {
        const Layer& bottom = layers[0];
        for_tiles<tile>(bottom.neurons,
                        [&](auto size, int at) { feed_first<size, depth>(bottom, at); });
        forward<depth>();
    }

    // Calls take(i, output) for each row_at(i) with i below `size`.
    template <class RowAt, class Take>
    void evaluate(std::size_t size, RowAt row_at, Take take) const {
        for (std::size_t at = 0; at < size && !*batch.stop; at += depth) {
            for (int i = 0; i < depth; ++i)
                spell(batch, row_at(std::min(at + i, size - 1)), layers[0].in + i, depth);
            forward_from_inputs();
            for (int i = 0; i < depth && at + i < size; ++i) take(at + i, layers.back().out[i]);
        }
    }

    Doubles mean_squared_error(const std::vector<Ints>& rows) const {
        Doubles total = {};
        evaluate(
            rows.size(), [&](std::size_t i) { return rows[i]; },
            [&](std::size_t i, Floats output) {
                const Doubles error = __builtin_convertvector(output - target(rows[i]), Doubles);
                total += error * error;
            });
        return total / static_cast<double>(rows.size());
    }

public:
    Group(const Batch& batch, std::size_t first, std::size_t count)
        : batch(batch), first(first), count(count), span(span_for(count)) {
        std::vector<int> widths(batch.widths, batch.widths + batch.layers + 1);
        widths[1] = (widths[1] + span - 1) / span;
        weights.resize(count_parameters(widths.data(), batch.layers));
        signals.resize((depth + 1) * std::accumulate(widths.begin(), widths.end(), 0));
        Weight* w = weights.data();
        Floats* in = signals.data();
        for (int index = 0; index < batch.layers; ++index) {
            const int inputs = widths[index], neurons = widths[index + 1];
            Floats* out = in + (depth + 1) * inputs;
            layers.push_back(
                {inputs, neurons, index == 1 ? span / 2 : 0, w, in, out, out + depth * neurons});
            w += (inputs + 1) * neurons, in = out;
        }
        layers[0].from(widths[0])[widths[1] - 1].value = simd::splat(silent_bias);
        for_parameters([](Floats& ours, int lane, float theirs) { ours[lane] = theirs; });
        for (const Weight& weight : weights) best.push_back(weight.value);
        training = examples(batch.training, batch.training_rows);
        validation = examples(batch.validation, batch.validation_rows);
    }

    void start_epoch() const {
        const Layer& bottom = layers[0];
        spell(batch, training[0], bottom.in, 1);
        for_tiles<tile>(bottom.neurons,
                        [&](auto size, int at) { feed_first<size, 1>(bottom, at); });
    }

    // Finds the output's delta for a training row, which the first layer has already met.
    PYLANN_INLINE void predict(std::size_t row) const {
        forward<1>();
        const Layer& top = layers.back();
        const Floats y = *top.out;
        *top.deltas = batch.rate * (target(training[row]) - y) * (y - y * y);
    }

    PYLANN_INLINE void learn(std::size_t row) const {
        const Layer bottom = layers[0], *top = &layers.back();
        const float momentum = batch.momentum;
        Floats *now = bottom.in, *next = now + bottom.inputs;
        if (row % 2) std::swap(now, next);
        spell(batch, training[std::min(row + 1, training.size() - 1)], next, 1);
        top->from(top->inputs)->update(momentum, *top->deltas);
        for (const Layer* layer = top - 1; layer != layers.data(); --layer) {
            for_tiles<tile>(layer->neurons, [&](auto size, int at) {
                Floats delta[size];
                pull_back<size>(layer[1], momentum, at, delta);
                for (int i = 0; i < size; ++i) {
                    layer->from(layer->inputs)[at + i].update(momentum, delta[i]);
                    layer->deltas[at + i] = delta[i];
                }
            });
        }
        // The first layer meets the next row while its new weights are still in registers.
        for_tiles<tile>(bottom.neurons, [&](auto size, int at) {
            Floats delta[size], z[size];
            pull_back<size>(layers[1], momentum, at, delta);
            Weight* w = bottom.from(bottom.inputs) + at;
            for (int i = 0; i < size; ++i) z[i] = w[i].update(momentum, delta[i]);
            w = bottom.weights + at;
            int input = 0;
            do {
                const Floats x = now[input], coming = next[input];
                for (int i = 0; i < size; ++i) z[i] += w[i].update(momentum, delta[i], x) * coming;
                w += bottom.neurons;
            } while (++input != bottom.inputs);
            logistic<size>(z);
            for (int i = 0; i < size; ++i) bottom.out[at + i] = z[i];
        });
    }

    void keep_if_best(int epoch) {
        const Doubles error = mean_squared_error(validation);
        const Ints better = __builtin_convertvector(error < least_error, Ints);
        least_error = error < least_error ? error : least_error;
        best_epoch = better ? Ints{} + epoch : best_epoch;
        for (std::size_t i = 0; i < best.size(); ++i) best[i] = better ? weights[i].value : best[i];
    }

    void write_results() {
        const Doubles train_error = mean_squared_error(training);
        for (std::size_t i = 0; i < best.size(); ++i) weights[i].value = best[i];
        for_parameters([](const Floats& ours, int lane, float& theirs) { theirs = ours[lane]; });
        for (std::size_t i = 0; i < count; ++i) {
            batch.best_epoch[first + i] = best_epoch[i * span];
            batch.train_error[first + i] = train_error[i * span];
        }
        const std::size_t rows = batch.table_rows();
        evaluate(
            rows, [](std::size_t row) { return Ints{} + static_cast<std::int32_t>(row); },
            [&](std::size_t row, Floats output) {
                for (std::size_t i = 0; i < count; ++i)
                    batch.outputs[(first + i) * rows + row] = output[i * span];
            });
    }
};

// Several groups take each stage in turn, so that their chains of operations overlap.
void train_together(const Batch& batch, std::vector<Group>& groups) {
    for (int done = 0; done < batch.epochs && !*batch.stop; ++done) {
        for (const Group& group : groups) group.start_epoch();
        for (std::size_t row = 0; row < batch.training_rows && !*batch.stop; ++row) {
            for (const Group& group : groups) group.predict(row);
            for (const Group& group : groups) group.learn(row);
        }
        for (Group& group : groups) group.keep_if_best(done + 1);
    }
    for (Group& group : groups) group.write_results();
}

}  // namespace

void train(const Batch& batch) {
    const std::size_t together =
        std::clamp<std::size_t>(cache_bytes / sizeof(Weight) / batch.parameters, 1, 4);
    for (std::size_t first = 0; first < batch.networks && !*batch.stop;) {
        std::vector<Group> groups;
        for (; groups.size() < together && first < batch.networks; first += lanes)
            groups.emplace_back(batch, first, std::min<std::size_t>(lanes, batch.networks - first));
        train_together(batch, groups);
    }
}

}  // namespace pylann::backprop::narrow
