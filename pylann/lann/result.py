"""The result of a build."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.errors import PylannError, UnsupportedModel, import_extra, whole_number
from pylann.files import FilePath
from pylann.lann import description, storage
from pylann.lann.analysis import patterns
from pylann.lann.analysis.windows import Window, box
from pylann.lann.counting import count_breakpoints, count_complexity
from pylann.lann.forward import evaluation
from pylann.lann.forward.dense import open_chain
from pylann.lann.forward.error import ErrorEvaluator
from pylann.lann.forward.opening import errors_of
from pylann.lann.general import GeneralModel
from pylann.lann.options import Options
from pylann.lann.piece_files import write_pieces_csv, write_pieces_json
from pylann.lann.pieces import Neuron, PieceTable
from pylann.lann.summary import DataSummary
from pylann.lann.verify import relu
from pylann.lann.verify.certificate import Certificate
from pylann.models.dispatch import as_network
from pylann.models.folding import NEEDS_DENSE
from pylann.network import Network
from pylann.notebook import as_columns, html_tables
from pylann.sites import Site, Structure, structure_of

if TYPE_CHECKING:
    import torch

    from pylann.lann.verify.milp import Milp


@dataclass(frozen=True, eq=False, repr=False)
class LANN:
    """A network with a piecewise-linear function in place of each activation.

    `build` returns one. It is g in Definition 1 of Hu et al. (2020), and stands in for the network
    f. Call it on rows to get g's outputs.

    A site is one place where an activation is applied, such as a hidden layer. A dense chain is a
    network of fully connected layers in a row. The methods that work on weights need one.

    Attributes:
        model: the `Network` f, if that is a dense chain. For any other model, a record of it.
        pieces: for each site, (neurons,) integers: each neuron's number of pieces. Where a site's
            neurons share one function, there is one entry.
        error: the mean of |g − f| over all rows and outputs of the data (Eq. 8).
        max_error: the largest |g − f| on the data. Other inputs may give more.
        method: how the pieces were placed, such as "tangent" or "fitted".
        tolerance: the mean error that it was built to meet; None if a budget of breakpoints or a
            proof took its place.
        relative: whether both errors are in units of each output's spread.
        share: what has a function of its own: each "neuron", each "layer", or the "model".
        output: which of the model's outputs was measured, as given to `build`.
        steps: how many steps of Algorithm 2 the build took.
        rows: how many rows the data had.
        refitted: a `Network` with g's own weights, if `refit_weights` moved them; else None.
        certificate: the proved bound on its error, if `build_certified` made it; else None.
        error_scales: (outputs,): what each output's error is divided by. That is 1, or its spread
            if `relative`, or infinity for an output that is left out.
        mean_slopes: for each hidden layer, (neurons,): the mean absolute slope of the activation on
            the data.
        tables: each site's functions in packed form. `neuron` unpacks one of them.
        groups: the numbers of the sites that use the same functions, as one list for each table.
        data: the range of a dense chain's data, with notes on how it was read.

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> lann = pylann.build(net, np.linspace(-3, 3, 601), tolerance=0.1)
        >>> lann.breakpoints, round(lann.complexity, 4)
        (2, 1.0986)
        >>> lann([[0.25]])
        array([[0.25]])
    """

    model: Network | GeneralModel
    pieces: tuple[np.ndarray, ...]
    error: float
    max_error: float
    method: str
    tolerance: float | None
    relative: bool
    steps: int
    rows: int
    error_scales: np.ndarray
    mean_slopes: tuple[np.ndarray, ...]
    tables: tuple[PieceTable, ...]
    data: DataSummary | None = None
    share: str = "neuron"
    groups: Sequence[Sequence[int]] = ()
    output: Any = None
    refitted: Network | None = None
    certificate: Certificate | None = None

    def __post_init__(self) -> None:
        vars(self)["groups"] = self.groups or [[site] for site in range(len(self.tables))]

    @property
    def network(self) -> Network:
        """The dense chain f that it stands in for. For any other model this raises an error."""
        if not isinstance(self.model, Network):
            raise UnsupportedModel(f"{NEEDS_DENSE}, and this LANN is of {self.model}")
        return self.model

    @property
    def layers(self) -> Network:
        """The dense chain whose `weights` and `biases` g has: `refitted`, or else `network`."""
        return self.refitted or self.network

    @property
    def sites(self) -> Sequence[Site]:
        """Each site, with its `name`, `activation`, `neurons` and `positions`."""
        return self.structure.sites

    @property
    def structure(self) -> Structure:
        """The sites, and all else in the model that is not linear."""
        return structure_of(self.model) if isinstance(self.model, Network) else self.model.structure

    @property
    def left_exact(self) -> tuple[str, ...]:
        """The nonlinear operations that were not replaced, such as "layer_norm" and "softmax"."""
        return tuple(self.structure.left_exact)

    @property
    def bounds_regions(self) -> bool:
        """Whether C bounds the logarithm of g's linear regions: if nothing was left exact."""
        return not self.left_exact and self.complexity is not None

    @property
    def complexity(self) -> Any:
        """The complexity C: Eq. 23 of Hu et al. (2020).

        Two values of C are comparable only at one tolerance and by one method. It is None for a
        model that takes tokens, or rows that differ in size. Compare `breakpoints` then.
        """
        found = count_complexity(self.structure, self.share, self._by_site())
        return None if found is None else float(found)

    @property
    def complexity_per_input(self) -> float | None:
        """C divided by the number of inputs, so that adding idle inputs does not change it."""
        return None if self.complexity is None else self.complexity / (self.structure.inputs or 1)

    @property
    def breakpoints(self) -> int:
        """The number of breakpoints in all distinct functions: 7 for one table of 8 pieces."""
        return count_breakpoints(self.groups, self._by_site())

    def by_layer(self) -> list[dict[str, Any]]:
        """Break the measures down by site.

        Sites that run side by side divide their term of C in proportion to their breakpoints. A
        function that several sites share counts in the breakpoints of each.

        Returns:
            A dict for each site, with its "name", "activation", "neurons", "breakpoints" and
            "complexity". The last are terms that add up to C. If the model has max pooling or the
            like, a final dict named "maxima" has the term for that.
        """
        return description.by_layer(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the measures, the settings and what was read, as values that JSON can hold."""
        return description.to_dict(self)

    def _repr_html_(self) -> str:
        return html_tables("LANN", description.report_lines(self), as_columns(self.by_layer()))

    def __repr__(self) -> str:
        return description.one_line(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"output": storage.saved_output(self.output)}

    def __call__(self, x: Any, *, backend: str = "auto", threads: int | None = None) -> np.ndarray:
        """Compute g. Like a `Network`, it stops before any head, such as a softmax.

        Args:
            x: (rows, inputs), or (inputs,) for one row alone.
            backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
            threads: how many CPU threads to use; by default all cores.

        Returns:
            An array of (rows, outputs), or of (outputs,) for one row alone. For a model that is no
            dense chain, it is the measured output in its own shape.
        """
        if isinstance(self.model, Network):
            return evaluation.outputs(self.layers, self.tables, x, backend, threads)
        return self.model.outputs(self.tables, x, self._options(backend, threads))

    def error_on(self, data: Any, *, backend: str = "auto", threads: int | None = None) -> float:
        """Measure the error on other data, such as held-out rows.

        Args:
            data: anything that `build` takes.
            backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
            threads: how many CPU threads to use; by default all cores.

        Returns:
            The mean of |g − f|. A relative error is divided by the spreads of the build's data.

        Examples:
            >>> import numpy as np, pylann
            >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
            >>> lann = pylann.build(net, np.linspace(-3, 3, 601), tolerance=0.1)
            >>> lann.error_on(pylann.sample_box(-3, 3, rows=1000)) < 0.1
            True
        """
        if isinstance(self.model, Network):
            with open_chain(self.model, data, backend, threads, bool(self.output)) as f:
                errors = ErrorEvaluator(f, self.error_scales)
                return errors.measure(self.tables, refitted=self.refitted).error
        with self.model.open(self.tables, data, self._options(backend, threads)) as (f, tables):
            return errors_of(f, self.error_scales).measure(tables).error

    def apply(self, model: Any = None) -> "torch.nn.Module":
        """Make a torch module that computes g with plain torch operations.

        The module runs on any device, can be trained, and exports to ONNX. Call it as you call the
        model. For a dense chain it takes (rows, inputs), and ends with the model's head.

        Args:
            model: the model of the build, or one with the same weights. It is not changed. It is
                needed only if the LANN was loaded without it.

        Returns:
            A new module, with its own copy of the weights.

        Examples:
            >>> import pylann, torch
            >>> from torch import nn
            >>> model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
            >>> x = torch.randn(100, 2)
            >>> g = pylann.build(model, x, tolerance=0.01).apply()
            >>> bool((g(x) - model(x)).abs().mean() < 0.0101)
            True
        """
        import_extra("torch", "torch", "apply")
        from pylann.lann import applied

        if isinstance(self.model, Network):
            _require_same_network(self.model, model)
            return applied.DenseStandIn(self.layers, self.tables).eval()
        return applied.module_with_pieces(self.model.with_module(model), self.tables)

    def neuron(self, layer: int, index: int) -> Neuron:
        """Return one neuron's piecewise-linear function.

        Args:
            layer: the number of the site, from 0.
            index: the number of the neuron there, from 0.

        Returns:
            A function that can be called on pre-activations. With k pieces it has `breakpoints`, (k
            − 1,), and `slopes` and `intercepts`, (k,).
        """
        sites = self.sites
        site = whole_number(layer, "the layer", -len(sites), len(sites) - 1)
        table, neurons = self.tables[site], sites[site].neurons
        return table[whole_number(index, "the index", -neurons, neurons - 1) % len(table)]

    def pattern(self, x: Any) -> np.ndarray:
        """Find the piece that each neuron uses on each row.

        Rows with the same pattern lie in one linear region: Definition 2 of Hu et al. (2020).

        Args:
            x: (rows, inputs).

        Returns:
            An integer array of (rows, hidden neurons). Pieces count from 0.
        """
        return patterns.pattern(self.layers, self.neuron_tables(), x)

    def affine(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Find the affine map g = Wx + b that holds near each row: Eq. 7 of Hu et al. (2020).

        Args:
            x: (rows, inputs).

        Returns:
            A pair of W, (rows, outputs, inputs), and b, (rows, outputs).
        """
        return patterns.affine(self.layers, self.neuron_tables(), x)

    def amplification(self) -> tuple[np.ndarray, ...]:
        """Find how much each neuron's error is magnified on its way to the outputs.

        Returns:
            For each hidden layer, an array of (neurons,), by Eq. 20 of Hu et al. (2020).
        """
        return patterns.amplification(self.network, self.mean_slopes)

    def count_regions(
        self,
        low: Any = None,
        high: Any = None,
        *,
        origin: Any = None,
        directions: Any = None,
        start: Any = None,
        end: Any = None,
        limit: int = 100_000_000,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> int:
        """Count the linear regions exactly, in a box, in a slice or on a path.

        Give `low` and `high` for a box, those with `origin` and `directions` for a slice, or
        `start` and `end` for a path.

        Args:
            low: the box's lower corner, (inputs,) or one number for all. For a slice, it bounds u.
            high: its upper corner. At most two inputs may vary. Hold the others fixed, with `low`
                equal to `high`.
            origin: (inputs,). The slice is the points `origin + u @ directions`.
            directions: (1 or 2, inputs).
            start: (inputs,), the first point of a straight path.
            end: (inputs,), its last point.
            limit: the count ends with an error once it passes this.
            threads: how many CPU threads to use; by default all cores.
            progress: whether to show a progress bar; by default for long work on a terminal.

        Returns:
            The number of regions.

        Examples:
            >>> import pylann
            >>> weights = [[[1, 0], [0, 1], [1, 1]], [[1, 1, 1]]]
            >>> net = pylann.Network(weights, [[0, 0, -1], [0]], "relu")
            >>> lann = pylann.build(net, [[-2, -2], [2, 2]])
            >>> lann.count_regions(low=-2, high=2)
            7
            >>> lann.count_regions(start=[-2, -1], end=[2, 2])
            4
        """
        from pylann.lann.analysis import regions

        inputs, names = self.network.widths[0], self.network.inputs.names
        window = Window.of(inputs, low, high, origin, directions, start, end, names)
        return regions.count(self, window, limit, threads, progress)

    def bounds(self, low: Any, high: Any) -> tuple[np.ndarray, ...]:
        """Bound g's pre-activations and outputs over a box of inputs.

        Args:
            low: the box's lower corner, (inputs,) or one number for all.
            high: its upper corner.

        Returns:
            For each layer, with the outputs last, a (2, neurons) array of lower and upper bounds.
            They hold everywhere in the box, but need not be reached.
        """
        from pylann.lann.verify.bounds import layer_bounds

        return layer_bounds(self.layers, self.neuron_tables(), low, high)

    def certify(
        self,
        low: Any,
        high: Any,
        gap: float = 0.01,
        *,
        max_boxes: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Certificate:
        """Prove a bound on each output's |g − f| over a box of inputs.

        The outputs are those that calling the LANN gives: before any head, and not centred.

        Args:
            low: the box's lower corner, (inputs,) or one number for all.
            high: its upper corner.
            gap: stop once each bound is within this fraction of an error that was found.
            max_boxes: how many parts of the box to bound at most; by default some seconds' worth.
                The bound holds however early that ends the search.
            threads: how many CPU threads to use; by default all cores.
            progress: whether to show a progress bar; by default for long work on a terminal.

        Returns:
            The bounds, with the inputs at which the largest errors were found.
        """
        from pylann.lann.verify import proofs, search

        ends = box(low, high, self.network.widths[0], self.network.inputs.names)
        problem = search.Problem(self.network, *ends, self.layers, self.neuron_tables())
        return proofs.certify(problem, gap, max_boxes, threads, progress)

    def to_relu(self, low: Any = None, high: Any = None, *, dtype: Any = None) -> Network:
        """Rewrite g as a network of ReLUs, with the same depth and head.

        Without bounds it equals g everywhere. With them it equals g only within them, and only one
        ReLU switches there for each breakpoint, which is less work for a solver.

        Args:
            low: lower bounds on the inputs, (inputs,) or one number for all.
            high: upper bounds on the inputs.
            dtype: float32 or float64. By default it is the network's own, or float64 where the data
                or the bounds would cost float32 its accuracy.

        Returns:
            A network, which has `to_onnx` and `to_torch`.

        Raises:
            PylannError: if the bounds lie apart from the data that the LANN was built on.

        Examples:
            >>> import pylann
            >>> net = pylann.Network([[[2.0]], [[1.0]]], [[0.0], [0.0]], "hardtanh")
            >>> relus = pylann.build(net, [-1.0, 1.0]).to_relu()
            >>> relus
            Network(1-2-1, relu, float64)
            >>> relus([-3.0, 0.25, 3.0]).ravel()
            array([-1. ,  0.5,  1. ])
        """
        return relu.to_relu(self.layers, self.neuron_tables(), self.data, low, high, dtype)

    def to_milp(self, low: Any = None, high: Any = None, *, head: bool = True) -> "Milp":
        """Write g over a box as linear constraints, with at most one binary for each breakpoint.

        Solvers' tolerances are absolute. An output that varies by less than 0.001 gets a warning:
        divide it by its range wherever your objective and constraints use it.

        Args:
            low: the box's lower corner, (inputs,) or one number for all. By default the box is the
                certificate's, and one that reaches beyond that is refused.
            high: its upper corner.
            head: a model with a head, such as a softmax, is refused unless this is False. The
                outputs are then those before the head.

        Returns:
            An object with `constraints`, `bounds` and `integrality` for `scipy.optimize.milp`, and
            the numbers of the variables that are the `inputs` and the `outputs`.

        Examples:
            >>> import numpy as np, pylann
            >>> from scipy.optimize import milp
            >>> weights = [[[1.0], [-1.0]], [[1.0, 2.0]]]
            >>> net = pylann.Network(weights, [[-1.0, 1.0], [0.0]], "relu")
            >>> g = pylann.build(net, [-2.0, 2.0]).to_milp(-2, 2)
            >>> costs = np.eye(len(g.integrality))[g.outputs[0]]  # Minimise the output.
            >>> settings = {"constraints": g.constraints, "bounds": g.bounds}
            >>> milp(costs, integrality=g.integrality, **settings).x[g.inputs].round(6)
            array([1.])
        """
        from pylann.lann.verify import milp

        ends = milp.trusted_box(self.network, self.certificate, self.data, low, high)
        return milp.to_milp(self.layers, self.neuron_tables(), *ends, head)

    def to_pyomo(self, low: Any = None, high: Any = None, *, head: bool = True) -> Any:
        """Write the constraints of `to_milp` as a Pyomo block. This needs the pyomo extra.

        Args:
            low: the box's lower corner, as for `to_milp`.
            high: its upper corner.
            head: as for `to_milp`.

        Returns:
            A block with the variables `inputs` and `outputs`, indexed from 0.
        """
        from pylann.lann.verify import milp

        return milp.to_pyomo(self.to_milp(low, high, head=head))

    def to_csv(self, path: FilePath) -> None:
        """Write the pieces as a CSV table, with a row for each.

        The columns are layer, neuron, piece, lower, upper, slope and intercept. A piece is slope·z
        + intercept, for lower < z ≤ upper.

        Args:
            path: the file to write.
        """
        write_pieces_csv(self, path)

    def to_json(self, path: FilePath) -> None:
        """Write each distinct function's breakpoints, slopes and intercepts as JSON.

        Each of the file's "tables" has an "activation", the "sites" that use it, and its
        "functions": one for each neuron, or one for all. "before" and "after" give each of those
        sites' scale and shift around the function. Refitted weights are under "weights" and
        "biases".

        Args:
            path: the file to write.
        """
        write_pieces_json(self, path)

    def save(self, path: FilePath) -> None:
        """Write a file that `pylann.load` reads.

        Args:
            path: the file to write. One that exists is replaced whole, or not at all.
        """
        storage.write(self, path)

    def neuron_tables(self) -> list[PieceTable]:
        """Return `tables` with a function for each neuron, also where they share one."""
        pairs = zip(self.tables, self.sites, strict=True)
        return [table.repeated(site.neurons // len(table)) for table, site in pairs]

    def _by_site(self) -> list[int]:
        return [int((k - 1).sum()) for k in self.pieces]

    def _options(self, backend: str, threads: int | None) -> Options:
        return Options(share=self.share, output=self.output, backend=backend, threads=threads)


def _require_same_network(network: Network, model: Any) -> None:
    if model is None or model is network:
        return
    # A scaling that is folded into the first layer may depend on the type of the build's rows.
    other = as_network(model, input_shape=network.inputs.shape or network.widths[:1])
    ours, theirs = ([*each.weights[1:], *each.biases, each.weights[0]] for each in (network, other))
    ratio = abs(ours[-1]).max() / (abs(theirs[-1]).max() or 1)
    theirs[-1] = ratio * theirs[-1]
    if network.widths != other.widths or not all(map(np.allclose, ours, theirs)):
        raise PylannError(
            "the model's weights are not those that this LANN was built on: load those, or build "
            "again"
        )
    for built, given in zip(network.curves, other.curves, strict=True):
        # A file has only the name of a user's own curve, and any spelling of it will do.
        if built != given and not (built.is_own and given.is_own and not built.fingerprint):
            raise PylannError(
                f"the model uses {given.name} where this LANN was built on {built.name}: load "
                "that model, or build again"
            )


def load(path: FilePath, model: Any = None, output: Any = None) -> LANN:
    """Read a LANN that `LANN.save` wrote, in this or any earlier release.

    A file holds no code, and no weights but those of a dense chain. To run the LANN of any other
    model, pass that model too.

    Args:
        path: the file to read.
        model: the model of the build. One whose weights differ is refused.
        output: the build's `output`, if that was a function.

    Returns:
        The LANN.

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> pylann.build(net, np.linspace(-3, 3, 601)).save("tanh.lann")
        >>> pylann.load("tanh.lann").breakpoints
        2
    """
    lann = LANN(**storage.read(path))
    if output is not None:
        lann = replace(lann, output=output)
    if model is None:
        return lann
    if isinstance(lann.model, GeneralModel):
        return replace(lann, model=lann.model.with_module(model))
    _require_same_network(lann.model, model)
    if isinstance(model, Network):  # It may have curves of the user's own.
        return replace(lann, model=lann.model.replaced(activations=list(model.curves)))
    return lann
