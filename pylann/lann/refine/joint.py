"""Joint fits: neurons' errors can cancel, so together they need far fewer breakpoints.

From fitted pieces, hinges are taken out a few at a time, and the others move to make up for them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pylann.errors import PylannError
from pylann.lann.forward.error import ErrorEvaluator
from pylann.lann.forward.gradients import Chain
from pylann.lann.pieces import PieceTable
from pylann.lann.refine.descent import MOST_REFITTED, Descent, Loss, Sample, rows_for
from pylann.lann.refine.hinges import Hinged
from pylann.network import Network, row_chunks
from pylann.progress import Advance

# Hidden neurons and breakpoints together. Time grows with the cube, and memory with the square.
MOST_PARTS = 2048

_MOST_SAMPLE_VALUES = 2**25
# A round costs about the cube of the numbers that it moves. So many take some tens of seconds.
_MOST_WORK = 2**38
# The shares of the hinges that go at once, and below which it is not worth trying again.
_MOST_CUT, _USUAL_CUT, _LEAST_CUT = 0.4, 0.15, 0.02
_ROUNDS, _WELL_WITHIN = 12, 0.95


class Fit(NamedTuple):
    """g in the user's units: its pieces, and its own weights if those were refitted."""

    tables: tuple[PieceTable, ...]
    refitted: Network | None = None

    @property
    def breakpoints(self) -> int:
        return sum(int((table.sizes - 1).sum()) for table in self.tables)

    def measured_by(self, errors: ErrorEvaluator) -> dict[str, Any]:
        """The fields of a `LANN` that depend on its pieces."""
        measured = errors.measure(self.tables, refitted=self.refitted)
        pieces = tuple(table.sizes for table in self.tables)
        return {**self._asdict(), **vars(measured), "pieces": pieces}


def sample_size(network: Network, start: Fit) -> int:
    """How many rows a joint fit wants. One that would be too large is refused."""
    neurons = sum(network.widths[1:-1])
    if neurons + start.breakpoints > MOST_PARTS:
        raise PylannError(
            f"a joint fit takes {MOST_PARTS:,} hidden neurons and breakpoints in all, and this one "
            f"would start from {neurons:,} and {start.breakpoints:,}: use the fitted method, or "
            "allow a larger error"
        )
    wanted = rows_for(2 * (neurons + start.breakpoints) + MOST_REFITTED)
    return min(wanted, max(rows_for(0), _MOST_SAMPLE_VALUES // network.widths[0]))


class JointFit:
    """Fits to f on the (rows, inputs) of `x`. Inputs are standardised, and outputs scaled.

    Args:
        f: the network whose outputs count.
        model: the user's, whose outputs f may have centred.
        scales: what each output is divided by, so that an error of 1 is just allowed.

    Attributes:
        sample, loss: what is fitted. A caller may change them between rounds.
    """

    def __init__(
        self,
        f: Network,
        model: Network,
        x: np.ndarray,
        scales: np.ndarray,
        loss: Loss,
        threads: int,
    ) -> None:
        self._f, self._model, self._threads, self.loss = Chain.of(f), model, threads, loss
        self._middle, self._width = x.mean(axis=0), np.where(np.ptp(x, axis=0), x.std(axis=0), 1)
        self._level, self._scales = self._f(x[:256].T).mean(axis=1), scales
        self.sample, self._work = self.sampled(x), 0

    def sampled(self, x: np.ndarray) -> Sample:
        """The (rows, inputs) of `x`, with f on them, in the units of the fit."""
        y = np.hstack([self._f(x[some].T) for some in row_chunks(len(x), 1024)]).T
        scaled = (x - self._middle) / self._width, (y - self._level) / self._scales
        return Sample(*(np.ascontiguousarray(each.T, np.float32) for each in scaled))

    def hinged(self, tables: Sequence[PieceTable]) -> Hinged:
        """f's weights with these pieces, in the units of the fit."""
        weights, biases = list(self._f.weights), list(self._f.biases)
        weights[0], biases[0] = weights[0] * self._width, biases[0] + weights[0] @ self._middle
        weights[-1] = weights[-1] / self._scales[:, np.newaxis]
        biases[-1] = (biases[-1] - self._level) / self._scales
        return Hinged.of(Chain(weights, biases, tables), self.sample.x[:, :2048].astype(np.float64))

    def restored(self, g: Hinged, refit: bool) -> Fit:
        """g in the user's units, and with the widths of f: neurons that it does not need are 0."""
        if not refit:
            return Fit(g.tables)
        weights, biases = list(g.weights), list(g.biases)
        weights[0] = weights[0] / self._width
        biases[0] = biases[0] - weights[0] @ self._middle
        scales = np.where(
            np.isfinite(self._scales), self._scales, 0
        )  # Those left out are constant.
        weights[-1] = weights[-1] * scales[:, np.newaxis]
        biases[-1] = biases[-1] * scales + self._level
        tables, model = list(g.tables), self._model
        for layer, shape in enumerate(matrix.shape for matrix in model.weights):
            more = np.subtract(shape, weights[layer].shape)
            weights[layer] = np.pad(weights[layer], [(0, more[0]), (0, more[1])]).astype(
                model.dtype
            )
            biases[layer] = np.pad(biases[layer], (0, more[0]))
            if layer < len(tables):
                sizes = np.pad(tables[layer].sizes, (0, more[0]), constant_values=1)
                lines = np.pad(tables[layer].lines, [(0, more[0]), (0, 0)])
                tables[layer] = PieceTable.from_sizes(sizes, lines)
        return Fit(tuple(tables), model.replaced(weights=weights, biases=biases))

    def fewest(
        self,
        g: Hinged,
        error: Callable[[Hinged], float],
        confirm: Callable[[Fit], bool],
        refit_weights: bool,
        advance: Advance,
    ) -> Fit | None:
        """The last fit whose `error` is at most 1, and which `confirm` accepts; None if none is.

        The weights move only once the pieces alone get no further, and are kept only if that saves
        a breakpoint.
        """
        best: Fit | None = None
        trial = g
        for refit in (False, True)[: 1 + refit_weights]:
            cut, descent, self._work = len(g.bends), None, 0
            while self._work < _MOST_WORK:
                trial, reached, fit = self._settled(trial, error, confirm, refit, advance)
                if fit:
                    best = best if best and best.breakpoints == fit.breakpoints else fit
                    g = self._laid_out(trial, refit)
                    if not len(g.bends):
                        return best
                    descent = self._descent(g, refit)
                    share = np.clip(1 - reached, _USUAL_CUT, _MOST_CUT)
                    cut = min(cut, max(1, int(share * len(g.bends))))
                elif not descent or (cut := cut // 2) < max(1, _LEAST_CUT * len(g.bends)):
                    break
                with np.errstate(all="ignore"):
                    trial = descent.pruned(cut)
            trial = self._laid_out(g, refit_weights)
        return best

    def closest(self, g: Hinged, budget: int, refit_weights: bool, advance: Advance) -> Fit:
        """The fit of least mean error with `budget` breakpoints."""

        def error(g: Hinged) -> float:
            return float(abs(g.chain(self.sample.x[:, :4096]) - self.sample.y[:, :4096]).mean())

        for refit in (False, True)[: 1 + refit_weights]:
            while True:
                self.loss = Loss(1, error(g) or 1)
                g = self._laid_out(g, refit)
                over = len(g.bends) - (2 * budget if refit < refit_weights else budget)
                with np.errstate(all="ignore"):
                    for _ in range(1 if over > 0 else _ROUNDS // 3):
                        g = self._descent(g, refit).lowered()
                        advance(1)
                    if over <= 0:
                        break
                    g = self._descent(g, refit).pruned(
                        min(over, 1 + int(_USUAL_CUT * len(g.bends)))
                    )
        return self.restored(g, refit_weights)

    def _settled(
        self,
        g: Hinged,
        error: Callable[[Hinged], float],
        confirm: Callable[[Fit], bool],
        refit: bool,
        advance: Advance,
    ) -> tuple[Hinged, float, Fit | None]:
        """g once it passes or improves too slowly; its error; and its fit, if it passed."""
        with np.errstate(all="ignore"):
            errors = [error(g)]
            for done in range(1, _ROUNDS + 1):
                g = self._descent(g, refit).lowered()
                errors.append(reached := error(g))
                advance(1)
                # The pace of the last two rounds must get it there within eight more.
                is_slow = done > 1 and not reached * (reached / errors[-3]) ** 4 <= 1
                if reached <= 1 and (reached < _WELL_WITHIN or done > 1):
                    if confirm(fit := self.restored(g, refit)):
                        return g, reached, fit
                    if error(g) <= 1:  # `confirm` showed nothing new to fit.
                        break
                elif is_slow:
                    break
        return g, reached, None

    def _laid_out(self, g: Hinged, refit: bool) -> Hinged:
        return g.spread_out(self._model.widths[1:-1]) if refit else g

    def _descent(self, g: Hinged, refit: bool) -> Descent:
        descent = Descent(g, self.sample, self.loss, refit, self._threads)
        self._work += descent.size**3
        return descent
