"""The last stage of a build by `method="joint"`: from fitted pieces to fewer, at a mean error."""

from dataclasses import replace

import numpy as np

from pylann.data.rows import Rows
from pylann.kernels import thread_count
from pylann.lann.forward.error import ErrorEvaluator
from pylann.lann.options import Options
from pylann.lann.refine.descent import Loss
from pylann.lann.refine.hinges import Hinged
from pylann.lann.refine.joint import Fit, JointFit, sample_size
from pylann.lann.result import LANN
from pylann.progress import progress_bar

_CHECKED_ROWS, _LEAST_SPLIT = 8192, 64
_NEIGHBOURS, _MOST_CANDIDATES = 8, 512


def fit_jointly(lann: LANN, errors: ErrorEvaluator, options: Options) -> LANN:
    """`lann` with fewer breakpoints at its tolerance, or with less error within its budget.

    A fit could learn its rows by heart. So a quarter of the rows, with others around them, is kept
    out. Those must meet the tolerance, or fare as well as with fitted pieces.
    """
    f, refit, tolerance = errors.f, options.refit_weights, lann.tolerance
    start = Fit(lann.tables)
    if not start.breakpoints and (tolerance or not lann.tables):
        return lann
    random = np.random.default_rng(0)
    order = random.permutation(f.rows)
    kept_out = min(f.rows // 4, _CHECKED_ROWS) if tolerance and f.rows >= _LEAST_SPLIT else 0
    x = _rows_like(f.batches.rows, order[kept_out:], sample_size(f.network, start), random)
    counted = np.isfinite(errors.scales)
    scales = errors.scales * (tolerance or lann.error or 1)
    joint = JointFit(f.network, f.model, x, scales, Loss(1), thread_count(options.threads))
    checked = joint.sampled(
        _rows_like(f.batches.rows, order[: kept_out or None], _CHECKED_ROWS, random)
    )

    def error(g: Hinged) -> float:
        return float(abs(g.chain(checked.x) - checked.y)[counted].mean())

    def measured(fit: Fit) -> float:
        return errors.measure(fit.tables, refitted=fit.refitted).error

    with progress_bar("Fitting jointly", None, "rounds", options.progress) as advance:
        g = joint.hinged(lann.tables)
        if tolerance:
            allowed = max(1, error(g))
            best = joint.fewest(
                g,
                lambda g: error(g) / allowed,
                lambda fit: measured(fit) <= tolerance,
                refit,
                advance,
            )
        else:
            budget = start.breakpoints if options.breakpoints is None else options.breakpoints
            fits = [joint.closest(g, budget, each, advance) for each in (False, True)[: 1 + refit]]
            best = min(fits, key=measured)
    return replace(lann, **best.measured_by(errors)) if best else lann


def _rows_like(
    rows: Rows, which: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """`count` rows in float64: those of `which`, and if they are too few, others around them.

    f can be run anywhere. A new row lies on the line from a row to a near one, either way.
    """
    x = random.permutation(rows[np.sort(which[:count])].astype(np.float64))
    scaled = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0), x.std(axis=0), 1)
    parts, candidates = [x], np.clip(len(x) // _NEIGHBOURS, min(2, len(x)), _MOST_CANDIDATES)
    for _ in range(len(x), count, 256):
        starts, others = random.integers(len(x), size=256), random.choice(len(x), candidates, False)
        distances = (scaled[others] ** 2).sum(axis=1) - 2 * scaled[starts] @ scaled[others].T
        distances[starts[:, np.newaxis] == others] = np.inf
        way = x[others[distances.argmin(axis=1)]] - x[starts]
        parts.append(x[starts] + random.uniform(-0.5, 0.5, (256, 1)) * way)
    return np.vstack(parts)[:count].clip(x.min(axis=0), x.max(axis=0))
