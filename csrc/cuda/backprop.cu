// The sweep's trainer: a block for each network, which stays on chip for a whole launch.
#include <algorithm>
#include <numeric>

#include "cuda/backprop_layers.cuh"
#include "cuda/backprop_registers.cuh"

namespace pylann::cuda {

namespace {

using backprop::Batch;

// Calls visit(output, target) after running the block's network on each of its `rows`.
template <class Network, class Visit>
__device__ __forceinline__ void run_rows(Network& network, const Batch& batch,
                                         const std::int32_t* rows, std::size_t count, Visit visit) {
    // The host cannot check row numbers that are on the device, so they are cut to the table.
    const auto last_row = static_cast<std::int32_t>(batch.table_rows() - 1);
    const std::uint8_t* table = batch.tables + blockIdx.x * batch.table_rows();
    const std::int32_t *next = rows + blockIdx.x * count, *end = next + count;
    for (std::int32_t ahead = __ldg(next); next != end;) {
        const std::int32_t row = ahead & last_row;
        if (++next != end) ahead = __ldg(next);
        const float target = __ldg(table + row);
        visit(network.forward(row), target);
    }
}

template <class Network>
__device__ __forceinline__ double mean_squared_error(Network& network, const Batch& batch,
                                                     const std::int32_t* rows, std::size_t count) {
    double total = 0;
    run_rows(network, batch, rows, count,
             [&](float output, float target) { total += (output - target) * (output - target); });
    return total * (1.0f / count);
}

// Every thread of a block works out the same errors, and so takes the same branches.
template <class Network>
__device__ __forceinline__ void train(Network& network, const Batch& batch,
                                      const Training& training) {
    const Size first = blockIdx.x * batch.parameters;
    double least = training.least_error[blockIdx.x];
    for (int done = training.first_epoch - 1; done < training.last_epoch; ++done) {
        run_rows(network, batch, batch.training, batch.training_rows,
                 [&](float output, float target) { network.learn(output, target); });
        const double error =
            mean_squared_error(network, batch, batch.validation, batch.validation_rows);
        if (done == 0 || error < least) {
            least = error;
            network.store(batch.weights + first, nullptr);
            if (threadIdx.x == 0) batch.best_epoch[blockIdx.x] = done + 1;
        }
    }
    __syncthreads();
    network.store(training.weights + first, training.velocities + first);
    if (threadIdx.x == 0) training.least_error[blockIdx.x] = least;
}

template <int Inputs, int Units, int Second>
__global__ void __launch_bounds__(block_size, 1)
    train_in_registers(Batch batch, Training training) {
    RegisterNetwork<Inputs, Units, Second> network(batch, training);
    train(network, batch, training);
}

__global__ void __launch_bounds__(block_size, 1)
    train_in_layers(Batch batch, Training training, Room room) {
    const LayeredNetwork network(batch, room);
    const Size first = blockIdx.x * batch.parameters;
    network.load(training.weights + first, training.velocities + first);
    train(network, batch, training);
}

// The training error of the last epoch's weights, and the outputs of the best one's.
__global__ void __launch_bounds__(block_size, 1)
    conclude(Batch batch, Training training, Room room) {
    const LayeredNetwork network(batch, room);
    const Size first = blockIdx.x * batch.parameters;
    network.load(training.weights + first, training.velocities + first);
    const double error = mean_squared_error(network, batch, batch.training, batch.training_rows);
    if (threadIdx.x == 0) batch.train_error[blockIdx.x] = static_cast<float>(error);
    network.load(batch.weights + first, training.velocities + first);
    for (std::size_t row = 0; row < batch.table_rows(); ++row) {
        const float output = network.forward(static_cast<std::int32_t>(row));
        if (threadIdx.x == 0) batch.outputs[blockIdx.x * batch.table_rows() + row] = output;
    }
}

int threads_for(int neurons) { return static_cast<int>(groups_of(warp_size, neurons)) * warp_size; }

// Launches the training in registers, if a network of this shape fits in so many.
template <int Inputs, int Units, int Second>
bool try_registers(const Queue& queue, const std::vector<std::int32_t>& widths, const Batch& batch,
                   const Training& training, int most_threads = block_size) {
    const int threads = threads_for(static_cast<int>(groups_of(Units, widths[1])));
    if (batch.layers != (Second > 1 ? 3 : 2) || widths[0] > Inputs || widths[2] > Second ||
        threads > most_threads)
        return false;
    launch(queue, train_in_registers<Inputs, Units, Second>,
           {static_cast<Size>(batch.networks), threads}, batch, training);
    return true;
}

}  // namespace

void train_epochs(const Queue& queue, const std::vector<std::int32_t>& widths, Batch batch,
                  Training training) {
    const bool in_registers =
        try_registers<8, 1, 1>(queue, widths, batch, training, warp_size) ||
        try_registers<8, 2, 1>(queue, widths, batch, training, warp_size) ||
        try_registers<8, 4, 1>(queue, widths, batch, training) ||
        try_registers<8, 2, 8>(queue, widths, batch, training) ||
        try_registers<8, 2, 16>(queue, widths, batch, training) ||
        try_registers<8, 2, 32>(queue, widths, batch, training) ||
        try_registers<backprop::max_inputs, 2, 1>(queue, widths, batch, training);
    const bool last = training.last_epoch == batch.epochs;
    if (in_registers && !last) return;

    Room room{static_cast<int>(batch.parameters), std::accumulate(widths.begin(), widths.end(), 0),
              nullptr};
    const int widest = *std::max_element(widths.begin(), widths.end());
    Shape shape{static_cast<Size>(batch.networks), std::min(threads_for(widest), int{block_size}),
                room.floats() * sizeof(float)};
    if (shape.shared_bytes > queue.shared_limit()) {
        room.scratch = queue.scratch<float>(batch.networks * room.floats());
        shape.shared_bytes = 0;
    }
    if (!in_registers) launch(queue, train_in_layers, shape, batch, training, room);
    if (last) launch(queue, conclude, shape, batch, training, room);
}

}  // namespace pylann::cuda
