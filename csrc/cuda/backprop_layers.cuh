// A network of any shape, which a block works through layer by layer. It lives in shared memory if
// it fits, and otherwise in scratch space that the cache is left to hold.
#pragma once

#include "cuda/backprop_unit.cuh"

namespace pylann::cuda {

// The room that one network needs. `neurons` counts the inputs too.
struct Room {
    int parameters, neurons;
    float* scratch;  // (networks, floats()), or null to use shared memory.

    PYLANN_SHARED Size floats() const { return 2 * (Size{parameters} + neurons); }
};

class LayeredNetwork {
public:
    __device__ LayeredNetwork(const backprop::Batch& batch, Room room) : batch(batch), room(room) {
        float* memory = room.scratch ? room.scratch + blockIdx.x * room.floats()
                                     : static_cast<float*>(dynamic_shared());
        values = memory;
        velocities = values + room.parameters;
        outputs = velocities + room.parameters;
        pushes = outputs + room.neurons;
    }

    __device__ void load(const float* from_values, const float* from_velocities) const {
        for (int i = threadIdx.x; i < room.parameters; i += blockDim.x) {
            values[i] = from_values[i];
            velocities[i] = from_velocities[i];
        }
    }

    __device__ void store(float* to_values, float* to_velocities) const {
        __syncthreads();
        for (int i = threadIdx.x; i < room.parameters; i += blockDim.x) {
            to_values[i] = values[i];
            if (to_velocities) to_velocities[i] = velocities[i];
        }
    }

    __device__ float forward(std::int32_t row) const {
        __syncthreads();
        if (static_cast<int>(threadIdx.x) < batch.inputs())
            outputs[threadIdx.x] = batch.input(row, threadIdx.x);
        __syncthreads();
        for (Layer layer = first_layer(); layer.index < batch.layers; layer = after(layer)) {
            const Team team(layer.inputs);
            for (int start = 0; start < layer.neurons; start += team.count) {
                const int neuron = start + team.index;
                const bool real = neuron < layer.neurons;
                const float* weights = values + layer.weights_of(real ? neuron : 0);
                float z = 0;
                for (int i = team.lane; real && i < layer.inputs; i += team.lanes)
                    z += weights[i] * outputs[layer.first_input + i];
                z = reduce_lanes(z, Sum{}, team.lanes);
                if (real && team.lane == 0)
                    outputs[layer.first_neuron() + neuron] = logistic(z + weights[layer.inputs]);
            }
            __syncthreads();
        }
        return outputs[room.neurons - 1];
    }

    // One update, for the row that `forward` has just taken to `output`.
    __device__ void learn(float output, float target) const {
        if (threadIdx.x == 0)
            pushes[room.neurons - 1] = -batch.rate * (output - target) * slope(output);
        __syncthreads();
        for (Layer layer = last_layer(); layer.index > 0; layer = before(layer)) {
            for (int i = threadIdx.x; i < layer.inputs; i += blockDim.x) {
                float back = 0;
                for (int neuron = 0; neuron < layer.neurons; ++neuron)
                    back += pushes[layer.first_neuron() + neuron] *
                            values[layer.weights_of(neuron) + i];
                pushes[layer.first_input + i] = back * slope(outputs[layer.first_input + i]);
            }
            __syncthreads();
        }
        for (Layer layer = first_layer(); layer.index < batch.layers; layer = after(layer)) {
            const Team team(layer.inputs);
            for (int neuron = team.index; neuron < layer.neurons; neuron += team.count) {
                const float push = pushes[layer.first_neuron() + neuron];
                for (int i = team.lane; i <= layer.inputs; i += team.lanes) {
                    const int index = layer.weights_of(neuron) + i;
                    Weight weight{values[index], velocities[index]};
                    weight.step(batch.momentum,
                                i < layer.inputs ? push * outputs[layer.first_input + i] : push);
                    values[index] = weight.value;
                    velocities[index] = weight.velocity;
                }
            }
        }
    }

private:
    struct Layer {
        int index, inputs, neurons, first_input, first_weight;

        PYLANN_SHARED int first_neuron() const { return first_input + inputs; }
        PYLANN_SHARED int weights_of(int neuron) const {
            return first_weight + neuron * (inputs + 1);
        }
    };

    // The threads that share a neuron: a warp if it has inputs enough, and otherwise just one.
    struct Team {
        int lanes, lane, index, count;

        __device__ explicit Team(int inputs) {
            const bool wide = inputs >= warp_size;
            lanes = wide ? warp_size : 1;
            lane = wide ? threadIdx.x % warp_size : 0;
            index = wide ? threadIdx.x / warp_size : threadIdx.x;
            count = wide ? blockDim.x / warp_size : blockDim.x;
        }
    };

    __device__ Layer first_layer() const { return {0, batch.widths[0], batch.widths[1], 0, 0}; }

    __device__ Layer last_layer() const {
        const int inputs = batch.widths[batch.layers - 1];
        return {batch.layers - 1, inputs, 1, room.neurons - 1 - inputs,
                room.parameters - 1 - inputs};
    }

    __device__ Layer after(Layer layer) const {
        const int neurons = batch.widths[Least{}(layer.index + 2, batch.layers)];
        return {layer.index + 1, layer.neurons, neurons, layer.first_neuron(),
                layer.weights_of(layer.neurons)};
    }

    __device__ Layer before(Layer layer) const {
        const int inputs = batch.widths[layer.index - 1];
        return {layer.index - 1, inputs, layer.inputs, layer.first_input - inputs,
                layer.first_weight - layer.inputs * (inputs + 1)};
    }

    const backprop::Batch& batch;
    const Room room;
    float *values, *velocities, *outputs, *pushes;
};

}  // namespace pylann::cuda
