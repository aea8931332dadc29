#include "cpu/backprop.hpp"

#include "bindings/bindings.hpp"

namespace pylann::bindings {
namespace {

// Indices are copied, so that they stay as checked even if an output shares their memory.
using Indices = std::vector<std::int32_t>;

constexpr std::int32_t max_width = 1 << 20;
// Weight updates in a batch: about a tenth of a second's work.
constexpr double batch_work = 5e8;

Indices copy_widths(View<const std::int32_t> widths) {
    const std::int32_t* first = widths.data("widths", {any_size});
    Indices own(first, first + widths.length("widths"));
    require(own.size() <= max_width, "there are too many layers");
    for (const std::int32_t width : own) require(width <= max_width, "a width is out of range");
    return own;
}

Indices copy_rows(const Array<std::int32_t>& rows, Size table_rows) {
    require(rows.shape(1) <= table_rows, "too many rows");
    Indices own(rows.data(), rows.data() + rows.size());
    for (const std::int32_t row : own)
        require(row >= 0 && row < table_rows, "a row is not in the table");
    return own;
}

std::size_t networks_per_batch(const Array<std::int32_t>& widths, double row_passes) {
    const Indices own = copy_widths(widths);
    // Besides its weights, a row has a fixed cost.
    const double work = (check::count_parameters(own) + 10) * std::max(1.0, row_passes);
    const std::size_t group = backprop::group_size(own.data(), own.size() - 1);
    return group * static_cast<std::size_t>(std::clamp(batch_work / work / group, 1.0, 64.0));
}

void train_networks(const Array<std::int32_t>& widths, Array<float> weights,
                    const Array<std::uint8_t>& tables, const Array<std::int32_t>& training,
                    const Array<std::int32_t>& validation, int epochs, float rate, float momentum,
                    bool bipolar, Array<std::int32_t> best_epoch, Array<float> train_error,
                    Array<float> outputs, const Array<std::uint8_t>& stop) {
    const Indices own_widths = copy_widths(widths);
    auto batch = check::batch(own_widths, weights, tables, training, validation, epochs, rate,
                              momentum, bipolar, best_epoch, train_error, outputs);
    const Indices own_training = copy_rows(training, batch.table_rows());
    const Indices own_validation = copy_rows(validation, batch.table_rows());
    batch.training = own_training.data();
    batch.validation = own_validation.data();
    batch.stop = View<const std::uint8_t>(stop).data("stop", {1});
    const py::gil_scoped_release released;
    backprop::train(batch);
}

}  // namespace

void bind_backprop(py::module_& module) {
    module.def("networks_per_batch", &networks_per_batch, exact("widths"), py::arg("row_passes"));
    module.def("train_networks", &train_networks, exact("widths"), exact("weights"),
               exact("tables"), exact("training"), exact("validation"), py::arg("epochs"),
               py::arg("rate"), py::arg("momentum"), py::arg("bipolar"), exact("best_epoch"),
               exact("train_error"), exact("outputs"), exact("stop"));
}

}  // namespace pylann::bindings
