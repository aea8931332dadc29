"""A build that is held before its stop, for tests that look at its steps."""

from contextlib import contextmanager

from pylann.lann.forward.error import ErrorEvaluator
from pylann.lann.forward.opening import open_forward
from pylann.lann.options import Options
from pylann.lann.refine.methods import refinements_by
from pylann.lann.refine.schedule import Schedule
from pylann.lann.refine.statistics import activation_statistics


@contextmanager
def before_the_stop(model, data, **options):
    """The schedule and the error evaluator."""
    chosen = Options(**options)
    with open_forward(model, data, chosen) as f:
        statistics = activation_statistics(f, chosen)
        evaluator = ErrorEvaluator(f)
        refinements = refinements_by(chosen, f, statistics, evaluator.scales)
        yield Schedule(f.backend.host_kernels, refinements, None, statistics), evaluator
