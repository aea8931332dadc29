// A network with one hidden layer, or with two of which the second is narrow, held in registers.
//
// A thread owns `Units` neurons of the first layer, with their incoming and outgoing weights, so a
// row needs only the sums into the second layer to pass between threads. Lane k of every warp keeps
// a copy of that layer's neuron k mod `Second`. With `Second` = 1 it is the output.
#pragma once

#include "cuda/backprop_unit.cuh"

namespace pylann::cuda {

template <int Inputs, int Units, int Second>
class RegisterNetwork {
public:
    static constexpr bool deep = Second > 1;

    __device__ RegisterNetwork(const backprop::Batch& batch, const Training& training)
        : inputs(batch.inputs()),
          width(batch.widths[1]),
          second_width(batch.widths[2]),
          low(batch.bipolar ? -1.0f : 0.0f),
          rate(batch.rate),
          momentum(batch.momentum) {
        // A neuron that is only padding has the output 0, so it neither learns nor is learnt from.
        for (int u = 0; u < Units; ++u) incoming[u][Inputs].value = -INFINITY;
        second_bias.value = -INFINITY;
        const Size first = blockIdx.x * batch.parameters;
        for_each_weight([&](Weight& weight, int index, bool) {
            weight = {training.weights[first + index], training.velocities[first + index]};
        });
    }

    __device__ void store(float* values, float* velocities) {
        for_each_weight([&](Weight& weight, int index, bool owner) {
            if (owner) values[index] = weight.value;
            if (owner && velocities) velocities[index] = weight.velocity;
        });
    }

    __device__ __forceinline__ float forward(std::int32_t row) {
        float sums[Second] = {};
#pragma unroll
        for (int bit = 0; bit < Inputs; ++bit) x[bit] = row >> bit & 1 ? 1.0f : low;
#pragma unroll
        for (int u = 0; u < Units; ++u) {
            float z = incoming[u][Inputs].value;
#pragma unroll
            for (int bit = 0; bit < Inputs; ++bit) z += incoming[u][bit].value * x[bit];
            hidden[u] = logistic(z);
#pragma unroll
            for (int k = 0; k < Second; ++k) sums[k] += outgoing[u][k].value * hidden[u];
        }
        second = logistic(sum_for_lane(sums) + second_bias.value);
        if constexpr (!deep) return second;
        // Were this product fused into the first sum, each lane would round to an output of its
        // own.
        return logistic(reduce_lanes(__fmul_rn(last.value, second), Sum{}, Second) +
                        last_bias.value);
    }

    // One update, for the row that `forward` has just taken to `output`.
    __device__ __forceinline__ void learn(float output, float target) {
        float push = -rate * (output - target) * slope(output);
        if constexpr (deep) {
            const float second_push = push * last.value * slope(second);
            last.step(momentum, push * second);
            last_bias.step(momentum, push);
            push = second_push;
        }
        second_bias.step(momentum, push);
        float back[Units] = {};
#pragma unroll
        for (int k = 0; k < Second; ++k) {
            const float of_neuron = deep ? __shfl_sync(all_lanes, push, k) : push;
#pragma unroll
            for (int u = 0; u < Units; ++u) {
                back[u] += of_neuron * outgoing[u][k].value;
                outgoing[u][k].step(momentum, of_neuron * hidden[u]);
            }
        }
        // The weights of inputs that are only padding must stay 0.
#pragma unroll
        for (int bit = 0; bit < Inputs; ++bit) x[bit] = bit < inputs ? x[bit] : 0.0f;
#pragma unroll
        for (int u = 0; u < Units; ++u) {
            const float own = back[u] * slope(hidden[u]);
#pragma unroll
            for (int bit = 0; bit < Inputs; ++bit) incoming[u][bit].step(momentum, own * x[bit]);
            incoming[u][Inputs].step(momentum, own);
        }
    }

private:
    // Calls visit(weight, its index among the parameters, whether this thread's is the one to
    // store).
    template <class Visit>
    __device__ __forceinline__ void for_each_weight(Visit visit) {
        // Were these known to be constant, every index would be kept in a register all along.
        int inputs = this->inputs, width = this->width;
        asm volatile("" : "+r"(inputs), "+r"(width));
        const int second_start = width * (inputs + 1),
                  last_start = second_start + second_width * (width + 1);
#pragma unroll
        for (int u = 0; u < Units; ++u) {
            const int neuron = u * blockDim.x + threadIdx.x, bias = neuron * (inputs + 1) + inputs;
            if (neuron >= width) continue;
#pragma unroll
            for (int bit = 0; bit < Inputs; ++bit)
                if (bit < inputs) visit(incoming[u][bit], bias - 1 - bit, true);
            visit(incoming[u][Inputs], bias, true);
#pragma unroll
            for (int k = 0; k < Second; ++k)
                if (k < second_width)
                    visit(outgoing[u][k], second_start + k * (width + 1) + neuron, true);
        }
        if (const int k = threadIdx.x % Second; k < second_width) {
            visit(second_bias, second_start + k * (width + 1) + width, threadIdx.x < Second);
            if constexpr (deep) visit(last, last_start + k, threadIdx.x < Second);
        }
        if constexpr (deep) visit(last_bias, last_start + second_width, threadIdx.x == 0);
    }

    // Lanes swap halves of their sums, until each has one: that of its own neuron.
    template <int Count>
    static __device__ __forceinline__ float sum_in_warp(const float (&sums)[Count]) {
        if constexpr (Count == 1) {
            float total = sums[0];
#pragma unroll
            for (int step = Second; step < warp_size; step *= 2)
                total += __shfl_xor_sync(all_lanes, total, step);
            return total;
        } else {
            constexpr int half = Count / 2;
            const bool upper = threadIdx.x & half;
            float kept[half];
#pragma unroll
            for (int k = 0; k < half; ++k) {
                const float a = sums[k], b = sums[k + half];
                kept[k] = (upper ? b : a) + __shfl_xor_sync(all_lanes, upper ? a : b, half);
            }
            return sum_in_warp(kept);
        }
    }

    // Rows use two buffers in turn, so one barrier a row is enough.
    __device__ __forceinline__ float sum_for_lane(const float (&sums)[Second]) {
        __shared__ float of_warp[2][block_size / warp_size][Second];
        const float own = sum_in_warp(sums);
        if (blockDim.x == warp_size) return own;
        turn ^= 1;
        if (threadIdx.x % warp_size < Second)
            of_warp[turn][threadIdx.x / warp_size][threadIdx.x % Second] = own;
        __syncthreads();
        float total = 0;
#pragma unroll
        for (unsigned warp = 0; warp < block_size / warp_size; ++warp)
            if (warp * warp_size < blockDim.x) total += of_warp[turn][warp][threadIdx.x % Second];
        return total;
    }

    const int inputs, width, second_width;
    const float low, rate, momentum;
    int turn = 0;
    // Incoming weights are in the order of the bits of a row's number, and then the bias.
    Weight incoming[Units][Inputs + 1]{}, outgoing[Units][Second]{}, second_bias{}, last{},
        last_bias{};
    float x[Inputs], hidden[Units], second;
};

}  // namespace pylann::cuda
