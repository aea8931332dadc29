// The CUDA extension: the kernels as methods of a Queue. Shapes are checked here. Indices that lie
// on the device are checked by the kernels that use them.
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "bindings/cuda/device_array.hpp"
#include "cuda/backprop.hpp"
#include "cuda/hamming.hpp"
#include "cuda/lann.hpp"

namespace pylann::bindings {
namespace {

using cuda::Queue;

// Bin numbers pass through float32.
constexpr Size most_bins = 1 << 24;

// `allocate(bytes)` gives a capsule. The queue holds those until it is dropped.
Queue make_queue(int device, std::uintptr_t stream, py::function allocate) {
    return {device, reinterpret_cast<void*>(stream),
            [allocate, held = py::list()](std::size_t bytes) mutable {
                const py::capsule memory = allocate(bytes);
                held.append(memory);
                return memory.get_pointer<Exported>()->data;
            }};
}

void require_twins(const py::array& host, const DeviceArray& device) {
    require(host.flags() & py::array::c_style && host.nbytes() == device.bytes(),
            "the arrays differ");
}

void send(const Queue& queue, const py::array& from, Capsule to) {
    const auto device = PYLANN_ARRAY(to);
    require_twins(from, device);
    const void* host = from.data();
    py::gil_scoped_release released;
    queue.send(device.address(), host, device.bytes());
}

void fetch(const Queue& queue, Capsule from, py::array to) {
    const auto device = PYLANN_ARRAY(from);
    require_twins(to, device);
    void* host = to.mutable_data();
    py::gil_scoped_release released;
    queue.fetch(host, device.address(), device.bytes());
}

// Calls body(T{}) with the array's type of float.
template <class Body>
void with_real(const DeviceArray& array, Body body) {
    array.holds<float>() ? body(float{}) : body(double{});
}

template <class T>
Matrix<const T> columns_of(const DeviceArray& samples, Size first, Size count) {
    const auto x = samples.matrix<const T>();
    require(x.rows > 0 && first >= 0 && first <= x.columns - count, "no such columns");
    return x;
}

void summarize_columns(const Queue& queue, Capsule samples, Size first, Capsule summary) {
    const auto out = PYLANN_ARRAY(summary).matrix<double>(4);
    with_real(PYLANN_ARRAY(samples), [&](auto real) {
        const auto x = columns_of<decltype(real)>(PYLANN_ARRAY(samples), first, out.columns);
        cuda::summarize_columns(queue, x, first, out);
    });
}

void bin_columns(const Queue& queue, Capsule samples, Size first, Capsule low, Capsule scale,
                 Capsule histogram) {
    const auto out = PYLANN_ARRAY(histogram).matrix<std::uint64_t>();
    require(out.rows > 0 && out.columns > 0 && out.columns <= most_bins,
            "too few or too many bins");
    const double* lows = PYLANN_ARRAY(low).data<double>({any_size});
    const Size columns = PYLANN_ARRAY(low).extent(0);
    const double* scales = PYLANN_ARRAY(scale).data<double>({columns});
    with_real(PYLANN_ARRAY(samples), [&](auto real) {
        const auto x = columns_of<decltype(real)>(PYLANN_ARRAY(samples), first, columns);
        cuda::bin_columns(queue, x, first, columns, lows, scales, out);
    });
}

void gaussian_sums(const Queue& queue, Capsule centres, Capsule weights, Capsule points,
                   double reach, Capsule sums) {
    const auto c = PYLANN_ARRAY(centres).matrix<const double>();
    const auto p = PYLANN_ARRAY(points).matrix<const double>(c.rows);
    cuda::gaussian_sums(queue, c, PYLANN_ARRAY(weights).matrix<const double>(c.rows, c.columns), p,
                        reach, PYLANN_ARRAY(sums).matrix<double>(p.rows, p.columns));
}

void bin_neurons(const Queue& queue, Capsule z, Capsule outputs, float low, float scale, int bins,
                 int end_bins, float tail_edge, Capsule histogram, Capsule largest) {
    const auto out = PYLANN_ARRAY(histogram).matrix<std::uint64_t>();
    require(end_bins > 0 && end_bins <= 256 && bins > 2 * end_bins && bins <= out.columns - 2 &&
                out.columns <= most_bins,
            "the bins do not fit the histogram");
    const auto tails = static_cast<std::int32_t>((out.columns - bins) / 2);
    with_real(PYLANN_ARRAY(z), [&](auto real) {
        using T = decltype(real);
        const auto in = PYLANN_ARRAY(z).matrix<const T>(out.rows);
        cuda::bin_neurons(queue, in, PYLANN_ARRAY(outputs).matrix<const T>(in.rows, in.columns),
                          {low, scale, 1 / tail_edge, bins, end_bins, tails}, out,
                          PYLANN_ARRAY(largest).data<float>({}));
    });
}

void spill(const Queue& queue, Capsule centres, Capsule counts, Capsule bandwidths, Capsule flow) {
    const auto c = PYLANN_ARRAY(centres).matrix<const double>();
    cuda::spill(queue, c, PYLANN_ARRAY(counts).matrix<const double>(c.rows, c.columns),
                PYLANN_ARRAY(bandwidths).data<double>({c.rows}),
                PYLANN_ARRAY(flow).matrix<float>(c.rows));
}

void next_tangents(const Queue& queue, Capsule curve, int lower_bend, int upper_bend,
                   Capsule weights, Capsule joined, std::int32_t first_round, Capsule gains) {
    const auto c = PYLANN_ARRAY(curve).matrix<const double>(4);
    const auto w = PYLANN_ARRAY(weights).matrix<const double>(any_size, c.columns);
    const auto out = PYLANN_ARRAY(gains).matrix<double>(w.rows);
    require(c.columns > 0 && c.columns <= most_bins, "too few or too many points");
    require(std::max(lower_bend, upper_bend) < c.columns, "no such inflection");
    require(first_round >= 0 && first_round + out.columns < tangent::absent, "too many rounds");
    cuda::next_tangents(
        queue, {c[0], c[1], c[2], c[3], static_cast<int>(c.columns), lower_bend, upper_bend}, w,
        PYLANN_ARRAY(joined).matrix<std::int32_t>(w.rows, w.columns), first_round, out);
}

void piecewise(const Queue& queue, Capsule z, Capsule starts, Capsule lines, Capsule which,
               Capsule out) {
    const auto chosen = PYLANN_ARRAY(which).matrix<const std::int32_t>();
    const auto* first = PYLANN_ARRAY(starts).data<std::int64_t>({any_size});
    with_real(PYLANN_ARRAY(z), [&](auto real) {
        using T = decltype(real);
        const auto in = PYLANN_ARRAY(z).matrix<const T>(chosen.rows);
        const auto to = PYLANN_ARRAY(out).matrix<T>(chosen.rows);
        const cuda::PieceTable<T> table{first, PYLANN_ARRAY(starts).extent(0) - 1,
                                        PYLANN_ARRAY(lines).matrix<const T>(any_size, 3)};
        require(chosen.columns > 0 && to.columns % chosen.columns == 0 &&
                    (in.columns == to.columns || in.columns == to.columns / chosen.columns),
                "z, which and out disagree");
        require(std::max(to.columns, 3 * table.lines.rows) <= INT32_MAX,
                "too many values or lines");
        cuda::piecewise(queue, in, table, chosen, to);
    });
}

void row_errors(const Queue& queue, Capsule outputs, Capsule targets, Capsule scale, Capsule errors,
                Capsule largest) {
    with_real(PYLANN_ARRAY(outputs), [&](auto real) {
        using T = decltype(real);
        const auto out = PYLANN_ARRAY(errors).matrix<T>();
        const auto g = PYLANN_ARRAY(outputs).matrix<const T>(any_size, out.rows * out.columns);
        cuda::row_errors(queue, g, PYLANN_ARRAY(targets).matrix<const T>(g.rows, out.columns),
                         PYLANN_ARRAY(scale).data<const T>({g.rows}), out,
                         PYLANN_ARRAY(largest).data<T>({}));
    });
}

// `Terms` is the length of the counts' last axis; 0 stands for the number of inputs.
template <auto Kernel, int Terms>
void count(const Queue& queue, Capsule values, const std::optional<py::capsule>& care, int inputs,
           std::int64_t start, std::int64_t stop, Capsule counts) {
    require(0 <= inputs && inputs <= hamming::max_inputs, "inputs is out of range");
    const Size words = Size{1} << std::max(inputs - hamming::word_inputs, 0);
    const auto tables = PYLANN_ARRAY(values).matrix<const std::uint64_t>(any_size, words);
    const auto* known =
        care ? PYLANN_ARRAY(*care).data<std::uint64_t>({tables.rows, words}) : nullptr;
    const auto unit = std::min<std::int64_t>(words, hamming::range_words);
    require(0 <= start && start <= stop && stop <= words && start % unit == 0 && stop % unit == 0,
            "start and stop are not a range of whole blocks");
    Kernel(queue, {tables.data, known, tables.rows, words, inputs}, start, stop,
           PYLANN_ARRAY(counts).data<std::uint64_t>({tables.rows, 2, Terms ? Terms : inputs}));
}

void pack_bits(const Queue& queue, Capsule octets, Capsule words) {
    const auto out = PYLANN_ARRAY(words).matrix<std::uint64_t>();
    cuda::pack_bits(queue, PYLANN_ARRAY(octets).data<std::uint64_t>({out.rows, 8 * out.columns}),
                    8 * out.rows * out.columns, reinterpret_cast<std::uint8_t*>(out.data));
}

// The number of parameters, if the widths are those of a network that can be trained.
Size count_parameters(const std::vector<std::int32_t>& widths) {
    require(widths.size() >= 3 && widths.back() == 1 && widths[0] <= backprop::max_inputs,
            "widths must give the inputs, the hidden layers and one output");
    Size parameters = 0;
    for (std::size_t layer = 1; layer < widths.size(); ++layer) {
        require(widths[layer - 1] >= 1 && widths[layer] >= 1, "a width is out of range");
        parameters += (Size{widths[layer - 1]} + 1) * widths[layer];
        require(parameters <= 1 << 29, "the network is too large");
    }
    return parameters;
}

void train_epochs(const Queue& queue, const std::vector<std::int32_t>& widths, Capsule weights,
                  Capsule tables, Capsule training, Capsule validation, int epochs, float rate,
                  float momentum, bool bipolar, Capsule best_epoch, Capsule train_error,
                  Capsule outputs, Capsule current, Capsule velocities, Capsule least_error,
                  int first_epoch, int last_epoch) {
    const auto best = PYLANN_ARRAY(weights).matrix<float>(any_size, count_parameters(widths));
    const Size networks = best.rows, table_rows = Size{1} << widths[0];
    const auto train = PYLANN_ARRAY(training).matrix<std::int32_t>(networks);
    const auto validate = PYLANN_ARRAY(validation).matrix<std::int32_t>(networks);
    require(train.columns > 0 && validate.columns > 0, "too few rows");
    require(1 <= first_epoch && first_epoch <= last_epoch && last_epoch <= epochs,
            "no such epochs");
    auto* device_widths = queue.scratch<std::int32_t>(widths.size());
    queue.send(device_widths, widths.data(), widths.size() * sizeof widths[0]);
    const auto size = [](Size count) { return static_cast<std::size_t>(count); };
    cuda::train_epochs(
        queue, widths,
        {device_widths, static_cast<int>(widths.size() - 1), size(networks), size(best.columns),
         size(train.columns), size(validate.columns), best.data,
         PYLANN_ARRAY(tables).data<std::uint8_t>({networks, table_rows}), train.data, validate.data,
         epochs, rate, momentum, bipolar, PYLANN_ARRAY(best_epoch).data<std::int32_t>({networks}),
         PYLANN_ARRAY(train_error).data<float>({networks}),
         PYLANN_ARRAY(outputs).data<float>({networks, table_rows}), nullptr},
        {PYLANN_ARRAY(current).data<float>({networks, best.columns}),
         PYLANN_ARRAY(velocities).data<float>({networks, best.columns}),
         PYLANN_ARRAY(least_error).data<double>({networks}), first_epoch, last_epoch});
}

}  // namespace

PYBIND11_MODULE(PYLANN_MODULE, module) {
    module.def("obstacle", &cuda::obstacle);
    module.def("oldest_architecture", &cuda::oldest_architecture);
    py::class_<Queue>(module, "Queue", py::module_local())
        .def(py::init(&make_queue))
        .def("send", &send)
        .def("fetch", &fetch)
        .def("summarize_columns", &summarize_columns)
        .def("bin_columns", &bin_columns)
        .def("gaussian_sums", &gaussian_sums)
        .def("bin_neurons", &bin_neurons)
        .def("spill", &spill)
        .def("next_tangents", &next_tangents)
        .def("piecewise", &piecewise)
        .def("row_errors", &row_errors)
        .def("count_pairs", &count<cuda::count_pairs, 2>)
        .def("count_flips", &count<cuda::count_flips, 0>)
        .def("pack_bits", &pack_bits)
        .def("train_epochs", &train_epochs);
}

}  // namespace pylann::bindings
