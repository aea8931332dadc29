"""From a model and its data to a LANN: Algorithm 2 of Hu et al. (2020)."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from pylann.errors import PylannError, positive_number
from pylann.lann.forward.dense import DenseChain
from pylann.lann.forward.error import ErrorEvaluator, Errors
from pylann.lann.forward.opening import errors_of, open_forward
from pylann.lann.options import Options, with_options
from pylann.lann.refine.methods import refinements_by
from pylann.lann.refine.schedule import Schedule
from pylann.lann.refine.statistics import activation_statistics
from pylann.lann.result import LANN
from pylann.lann.stopping.rules import find_stop
from pylann.lann.stopping.search import Stop
from pylann.lann.summary import summarise

Until = Callable[[Schedule, Errors], Stop]


def add_pieces(model: Any, data: Any, options: Options, until: Until) -> LANN:
    """Algorithm 2. The comments are its lines.

    Which neuron gets the next piece does not depend on the network's error. So the loop is laid
    out as a schedule of steps, and `until` need not measure each of them to find the last.
    """
    with open_forward(model, data, options) as f:
        # Input: f, the data, and the distribution t of each neuron's values.
        statistics = activation_statistics(f, options)
        error = errors_of(f, relative=options.relative)

        # Initialise each ℓ with a linear function.
        # For each neuron: compute E[e] by Eq. 21, and find its next tangent point by Algorithm 1.
        refinements = refinements_by(options, f, statistics, error.scales)

        # Repeat: select the b neurons of greatest gain, add their tangents, find their next ones…
        schedule = Schedule(
            f.backend.host_kernels, refinements, options.neurons_per_step, statistics
        )

        # …until the error E(g; f) on the data is at most λ.
        stop = until(schedule, error)

        # Output: g.
        tables, is_dense = schedule.tables(stop.step), isinstance(f, DenseChain)
        lann = LANN(
            model=f.model,
            tables=tables,
            pieces=statistics.pieces(tables),
            error=stop.measurement.error,
            max_error=stop.measurement.max_error,
            method=options.method,
            tolerance=stop.tolerance,
            relative=options.relative,
            steps=stop.step,
            rows=error.rows,
            error_scales=error.scales,
            mean_slopes=statistics.mean_slopes() if is_dense else (),
            data=summarise(f, statistics.largest) if is_dense else None,
            share=options.share,
            groups=statistics.groups,
            output=options.output,
        )
        if options.method != "joint":
            return lann
        from pylann.lann.joint import fit_jointly

        return fit_jointly(lann, cast(ErrorEvaluator, error), options)


def stop_rule(tolerance: float | None, options: Options) -> Until:
    """When to stop, by the user's tolerance or budget."""
    if tolerance is not None:
        tolerance = positive_number(tolerance, "the tolerance")
        if options.breakpoints is not None:
            raise PylannError("give a tolerance or a budget of breakpoints, not both")
    return partial(find_stop, tolerance, options)


@with_options
def build(model: Any, data: Any, tolerance: float | None = None, **options: Any) -> LANN:
    """Replace a network's activations by few linear pieces that meet a mean error on `data`.

    This is Algorithm 2 of Hu et al. (2020). f is the network, and g its piecewise-linear stand-in.

    Args:
        model: any torch module, a scikit-learn MLP, a `Network`, or the path of a model's file.
        data: (rows, inputs), or images, a DataFrame, a file, a Dataset or a DataLoader.
        tolerance: the mean of |g − f| over rows and outputs to reach. By default the paper's 0.1,
            which is refused if it is over half the outputs' spread.
        {options}

    Returns:
        g, as a `LANN`.

    Raises:
        ToleranceNotReached: if no piece is left to add.

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> lann = pylann.build(net, np.linspace(-3, 3, 601), tolerance=0.1)
        >>> lann.pieces, round(lann.complexity, 4)
        ((array([3]),), 1.0986)
    """
    chosen = Options(**options)
    return add_pieces(model, data, chosen, stop_rule(tolerance, chosen))


@with_options
def complexity(
    model: Any, data: Any, tolerance: float | None = None, **options: Any
) -> float | None:
    """How nonlinear a network is on `data`: `build(model, data, tolerance, ...).complexity`.

    Args:
        model: anything that `build` takes.
        data: anything that `build` takes.
        tolerance: the mean error to reach, as for `build`.
        {options}

    Returns:
        C, Eq. 23 of Hu et al. (2020). Compare it only at one tolerance, by one method. It is
        None for tokens, or rows that differ in size.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> round(pylann.complexity(net, [-3, -2, -1, 0, 1, 2, 3], tolerance=0.1), 4)
        1.0986
    """
    return build(model, data, tolerance, **options).complexity
