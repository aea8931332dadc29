"""Figures 3 to 14, and ours. One that needs a data set that was not given is left out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING

from pylann import plot
from pylann.experiments.convolutional import ARCHITECTURES
from pylann.experiments.hu.beyond import series
from pylann.experiments.hu.protocol import (
    GROWTH,
    OVERFITTING,
    RANKED,
    STABILITY,
    TOLERANCE,
    TOLERANCES,
    TRAININGS,
    USUAL,
)
from pylann.experiments.hu.ranking import predictors
from pylann.experiments.hu.runs import Recorded, Trained, by_seed
from pylann.plot.canvas import panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LABELS = {
    "complexity": "complexity C",
    **{f"{kind}_complexity": f"C, {kind} tolerance {size}" for kind, size in TOLERANCES.items()},
    "gap": "training − test accuracy",
    "train_accuracy": "training accuracy",
    "test_accuracy": "test accuracy",
    "weight_norm": "weight norm",
    "parameters": "parameters",
}


def figures(
    results: list[Trained], convolutional: list[Recorded]
) -> Iterator[tuple[str, "Figure"]]:
    """Each figure with its file's stem. Those of a single network show the first seed."""
    if convolutional:
        yield "convolutional", _convolutional(convolutional)
    if not results:
        return
    yield "figure7", _boundaries(results, ("NM", "L1", "L2"))
    yield "figure9", _boundaries(results, USUAL)
    given = [data for data in GROWTH if any(each.run.data == data for each in results)]
    example = results[0]
    if given:
        stable = [by_seed(results, data, STABILITY[data])[0] for data in given]
        yield "figure3", _each(stable, lambda t, ax: plot.amplification(t.lann, ax=ax))
        yield "figure4", _each(stable, lambda t, ax: plot.accumulated_error(t.propagation, ax=ax))
        yield "figure5", _each(stable, lambda t, ax: plot.flipped_labels(t.ablated, ax=ax))
        yield "figure6", _growth(results, given)
        compared = [by_seed(results, given[-1], network)[0] for network in GROWTH[given[-1]]]
        yield "figure13", _near_tolerance(compared)
        example = compared[0]
    yield "figure11", _gains(example, first_step=0)
    yield "figure12", _gains(example, first_step=min(100, example.curve.steps[-1] // 2))
    if "CIFAR" in given:
        yield "figure8", _regularised(results, ("NM", "L1", "L2"), ("gap", "complexity"))
        yield "figure10", _regularised(results, USUAL, ("gap", "complexity"))
        large = ("NM", "C-L1 large", "L1 large")
        yield "figure14", _regularised(results, large, ("train_accuracy", "test_accuracy"))
    if "MNIST" in given:
        yield "ranking", _ranking([each for each in results if each.run.ranked])


def _convolutional(results: list[Recorded]) -> "Figure":
    figure, axes = panels(len(ARCHITECTURES), len(TOLERANCES))
    for (network, kind), ax in zip(product(ARCHITECTURES, TOLERANCES), axes, strict=True):
        groups = {name: series(results, network, name) for name in TRAININGS}
        _over_epochs(ax, groups, f"{kind}_complexity").set_title(network)
    for ax in axes[1:]:
        ax.get_legend().remove()
    return figure


def _each(results: list[Trained], draw: Callable[[Trained, "Axes"], "Axes"]) -> "Figure":
    figure, axes = panels(1, len(results))
    for each, ax in zip(results, axes, strict=True):
        draw(each, ax).set_title(f"{each.run.data}, {each.run.network}")
    return figure


def _boundaries(results: list[Trained], regularisers: Sequence[str]) -> "Figure":
    figure, axes = panels(1, len(regularisers), size=(3.2, 2.8))
    for name, ax in zip(regularisers, axes, strict=True):
        each = by_seed(results, "MOON", OVERFITTING["MOON"], name)[0]
        x, labels = each.data.x_train, each.data.y_train
        plot.regions(each.lann, *each.box, data=x, labels=labels, ax=ax, progress=False)
        title = f"{name}: C = {each.lann.complexity:.1f}\n{ax.get_title()}"
        ax.set(title=title, xlabel="", ylabel="", xticks=[], yticks=[])
    return figure


def _over_epochs(ax: "Axes", groups: Mapping[str, Sequence[Recorded]], key: str) -> "Axes":
    histories = {name: [each.history for each in seeds] for name, seeds in groups.items()}
    plot.history(histories, key, ax=ax).set_ylabel(_LABELS[key])
    return ax


def _growth(results: list[Trained], data_sets: list[str]) -> "Figure":
    figure, axes = panels(1, len(data_sets))
    for data, ax in zip(data_sets, axes, strict=True):
        groups = {network: by_seed(results, data, network) for network in GROWTH[data]}
        _over_epochs(ax, groups, "complexity").set_title(data)
    return figure


def _regularised(results: list[Trained], names: Sequence[str], keys: Sequence[str]) -> "Figure":
    figure, axes = panels(1, len(keys))
    groups = {name: by_seed(results, "CIFAR", OVERFITTING["CIFAR"], name) for name in names}
    for key, ax in zip(keys, axes, strict=True):
        _over_epochs(ax, groups, key)
    axes[-1].get_legend().remove()  # One is enough, and this one would cover the curves.
    figure.suptitle(f"CIFAR, {OVERFITTING['CIFAR']}")
    return figure


def _gains(example: Trained, first_step: int) -> "Figure":
    curve = example.curve
    shown = curve.steps >= first_step
    series = {
        "error": curve.error,
        "gain k": curve.gain,
        "its change |a|": abs(curve.gain_change),
        "k²/|a|": abs(curve.remaining_gain),
    }
    figure, axes = panels(1, len(series), size=(3.2, 2.8))
    for (name, values), ax in zip(series.items(), axes, strict=True):
        ax.plot(curve.steps[shown], values[shown])
        ax.set(xlabel="step", title=name, yscale="log" if (values[shown] > 0).any() else "linear")
    figure.suptitle(f"{example.run.data}, {example.run.network}")
    return figure


def _near_tolerance(compared: list[Trained]) -> "Figure":
    figure, (errors, ratios) = panels(1, 2)
    for each in compared:
        curve = each.curve
        errors.plot(curve.steps, curve.error, label=each.run.network)
        near = curve.tolerance <= 3 * TOLERANCE
        ratios.plot(curve.tolerance[near], curve.remaining_gain[near])
    errors.axhline(TOLERANCE, color="0.6", linestyle=":")
    errors.set(xlabel="step", ylabel="error", yscale="log")
    errors.legend(frameon=False)
    ratios.axvline(TOLERANCE, color="0.6", linestyle=":")
    ratios.set(xlabel="error", ylabel="k²/a")
    ratios.invert_xaxis()
    figure.suptitle(compared[0].run.data)
    return figure


def _ranking(ranked: list[Trained]) -> "Figure":
    names = list(predictors(ranked[0]))
    figure, axes = panels(1, len(names), size=(3.4, 3.0))
    for name, ax in zip(names, axes, strict=True):
        for network in RANKED:
            group = [each for each in ranked if each.run.network == network]
            gaps = [each.history[-1]["gap"] for each in group]
            ax.scatter([predictors(each)[name] for each in group], gaps, s=16, label=network)
        ax.set_xlabel(_LABELS[name])
    axes[0].set_ylabel(_LABELS["gap"])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure
