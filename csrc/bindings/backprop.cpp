#include "cpu/backprop.hpp"

#include <algorithm>
#include <vector>

#include "bindings/bindings.hpp"

namespace pylann::bindings {
namespace {

constexpr std::int32_t max_width = 1 << 20;
// Weight updates in a batch: about a tenth of a second's work.
constexpr double batch_work = 5e8;

// The number of parameters, if the widths are those of a network that can be trained.
py::ssize_t count_parameters(const Array<std::int32_t>& widths) {
    require_shape(widths, {any_size}, "widths");
    const std::int32_t *first = widths.data(), *last = first + widths.size() - 1;
    require(widths.size() >= 3 && widths.size() <= max_width && *last == 1,
            "widths must give the inputs, the hidden layers and one output");
    require(*first <= backprop::max_inputs, "there are too many inputs");
    py::ssize_t parameters = 0;
    for (const std::int32_t* width = first; width != last; ++width) {
        require(*width >= 1 && *width <= max_width, "a width is out of range");
        parameters += (py::ssize_t{*width} + 1) * width[1];
    }
    return parameters;
}

void require_rows(const Array<std::int32_t>& rows, py::ssize_t networks, py::ssize_t table_rows,
                  const char* name) {
    require_shape(rows, {networks, any_size}, name);
    require(rows.shape(1) >= 1 && rows.shape(1) <= table_rows, "too few or too many rows");
    require(std::all_of(rows.data(), rows.data() + rows.size(),
                        [&](std::int32_t row) { return row >= 0 && row < table_rows; }),
            "a row is not in the table");
}

std::size_t networks_per_batch(const Array<std::int32_t>& widths, double row_passes) {
    // Besides its weights, a step has a fixed cost.
    const double work = (count_parameters(widths) + 100) * std::max(1.0, row_passes);
    const std::size_t group = backprop::group_size(widths.data(), widths.size() - 1);
    return group * static_cast<std::size_t>(std::clamp(batch_work / work / group, 1.0, 64.0));
}

void train_networks(const Array<std::int32_t>& widths, Array<float> weights,
                    const Array<std::uint8_t>& tables, const Array<std::int32_t>& training,
                    const Array<std::int32_t>& validation, int epochs, float rate, float momentum,
                    bool bipolar, Array<std::int32_t> best_epoch, Array<float> train_error,
                    Array<float> outputs, const Array<std::uint8_t>& stop) {
    const py::ssize_t parameters = count_parameters(widths);
    require_shape(weights, {any_size, parameters}, "weights");
    const py::ssize_t networks = weights.shape(0), table_rows = py::ssize_t{1} << widths.at(0);
    require_shape(tables, {networks, table_rows}, "tables");
    require_rows(training, networks, table_rows, "training");
    require_rows(validation, networks, table_rows, "validation");
    require_shape(best_epoch, {networks}, "best_epoch");
    require_shape(train_error, {networks}, "train_error");
    require_shape(outputs, {networks, table_rows}, "outputs");
    require_shape(stop, {1}, "stop");
    require(epochs >= 1, "epochs must be at least 1");

    // Indices are copied, so that they stay as checked even if an output shares their memory.
    const auto copy = [](const Array<std::int32_t>& array) {
        return std::vector<std::int32_t>(array.data(), array.data() + array.size());
    };
    const auto own_widths = copy(widths), own_training = copy(training),
               own_validation = copy(validation);
    const backprop::Batch batch{own_widths.data(),
                                static_cast<int>(widths.size() - 1),
                                static_cast<std::size_t>(networks),
                                static_cast<std::size_t>(parameters),
                                static_cast<std::size_t>(training.shape(1)),
                                static_cast<std::size_t>(validation.shape(1)),
                                weights.mutable_data(),
                                tables.data(),
                                own_training.data(),
                                own_validation.data(),
                                epochs,
                                rate,
                                momentum,
                                bipolar,
                                best_epoch.mutable_data(),
                                train_error.mutable_data(),
                                outputs.mutable_data(),
                                stop.data()};
    const py::gil_scoped_release released;
    backprop::train(batch);
}

}  // namespace

void bind_backprop(py::module_& module) {
    const auto array = [](const char* name) { return py::arg(name).noconvert(); };
    module.def("networks_per_batch", &networks_per_batch, array("widths"), py::arg("row_passes"));
    module.def("train_networks", &train_networks, array("widths"), array("weights"),
               array("tables"), array("training"), array("validation"), py::arg("epochs"),
               py::arg("rate"), py::arg("momentum"), py::arg("bipolar"), array("best_epoch"),
               array("train_error"), array("outputs"), array("stop"));
}

}  // namespace pylann::bindings
