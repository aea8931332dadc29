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
from pylann.lann.forward.dense import centred, open_chain
from pylann.lann.forward.error import ErrorEvaluator
from pylann.lann.forward.opening import errors_of
from pylann.lann.general import GeneralModel
from pylann.lann.options import Options
from pylann.lann.pieces import Neuron, PieceTable
from pylann.lann.summary import DataSummary
from pylann.lann.tables import write_pieces_csv, write_pieces_json
from pylann.lann.verify import relu
from pylann.lann.verify.certificate import Certificate
from pylann.models.dispatch import as_network
from pylann.network import Network
from pylann.notebook import as_columns, html_tables
from pylann.sites import Site, Structure, structure_of

if TYPE_CHECKING:
    import torch

    from pylann.lann.verify.milp import Milp


@dataclass(frozen=True, eq=False, repr=False)
class LANN:
    """A network with a piecewise-linear function in place of each activation, from `build`.

    This is g, Definition 1 of Hu et al. (2020), which stands in for the network f.

    Attributes:
        model: the `Network` f, if that is a dense chain; else a record of it, without its weights.
        pieces: one integer array a site: each neuron's number of pieces, k, or a single one where
            the site shares its function.
        error: the mean of |g − f| over all rows and outputs of the data (Eq. 8).
        max_error: the largest |g − f| on the data. It is measured, and bounds nothing.
        method, tolerance, relative, share, output: as it was built. If relative, both errors are
            too. The tolerance is None if a budget or a proof took its place.
        steps: how many steps of Algorithm 2 it took.
        rows: how many rows the data had.
        units: what each output's error is divided by: 1, or its spread; infinity if left out.
        mean_slopes: one array a hidden layer: each neuron's E|φ′| on the data.
        tables: each site's functions, packed. `neuron` gives one of them.
        data: what a dense chain remembers of its data, unless it comes from a file of version 1.
        groups: the numbers of the sites that have the same functions, a list for each table.
        refitted: a `Network` with g's own weights, if `refit_weights` moved them; else None.
        certificate: from `build_certified`, the `Certificate` of its largest error; else None.

    >>> import pylann
    >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
    >>> lann = pylann.build(net, np.linspace(-3, 3, 601), tolerance=0.1)
    >>> lann.breakpoints, lann([0.25])
    (2, array([[0.25]]))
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
    units: np.ndarray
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
        """The dense chain f that it stands in for. Any other model is refused."""
        if not isinstance(self.model, Network):
            raise UnsupportedModel(
                "this needs one chain of fully connected layers, since it works on their weights, "
                f"and this LANN is of {self.model}: use lann.apply(model) for g as a torch module"
            )
        return self.model

    @property
    def layers(self) -> Network:
        """The dense chain whose `weights` and `biases` g has: `refitted`, or else `network`."""
        return self.refitted or self.network

    @property
    def sites(self) -> Sequence[Site]:
        """Each place where an activation is applied: its name, activation, neurons, positions."""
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
        """C, Eq. 23 of Hu et al. (2020). Compare it only at one tolerance, by one method.

        It is None for tokens, or rows that differ in size. `breakpoints` is then the measure.
        """
        found = count_complexity(self.structure, self.share, self._by_site())
        return None if found is None else float(found)

    @property
    def complexity_per_input(self) -> float | None:
        """C ÷ d, which inputs that carry nothing do not move; None where C is."""
        return None if self.complexity is None else self.complexity / (self.structure.inputs or 1)

    @property
    def breakpoints(self) -> int:
        """Σ (k − 1) over distinct functions: 7 for one table of 8 pieces."""
        return count_breakpoints(self.groups, self._by_site())

    def by_layer(self) -> list[dict[str, Any]]:
        """A dict for each site: its name, activation, neurons, breakpoints and term of C.

        The terms, under "complexity", add up to C. Sites at one level divide its term in proportion
        to their breakpoints in one row, and a last record, "maxima", has the part of max pooling
        and its like. A function that several sites share is in the breakpoints of each.
        """
        return description.by_layer(self)

    def to_dict(self) -> dict[str, Any]:
        """The measures, the settings and what was read, as plain values that JSON can hold."""
        return description.to_dict(self)

    def _repr_html_(self) -> str:
        return html_tables("LANN", description.report_lines(self), as_columns(self.by_layer()))

    def __repr__(self) -> str:
        return description.one_line(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"output": storage.saved_output(self.output)}

    def __call__(self, x: Any, *, backend: str = "auto", threads: int | None = None) -> np.ndarray:
        """g on the rows `x`: (rows, outputs), or (outputs,) for a lone row, before the head.

        For a model that is no dense chain it is the chosen output, in its own shape. `backend` and
        `threads` are as for `build`.
        """
        if isinstance(self.model, Network):
            return evaluation.outputs(self.layers, self.tables, x, backend, threads)
        return self.model.outputs(self.tables, x, self._options(backend, threads))

    def error_on(self, data: Any, *, backend: str = "auto", threads: int | None = None) -> float:
        """The mean of |g − f| on other `data`. A relative error keeps the spreads of the build.

        `backend` and `threads` are as for `build`.
        """
        if isinstance(self.model, Network):
            network = centred(self.model) if self.output else self.model
            with open_chain(network, data, backend, threads) as f:
                f.model, errors = self.model, ErrorEvaluator(f, self.units)
                return errors.measure(self.tables, refitted=self.refitted).error
        with self.model.open(self.tables, data, self._options(backend, threads)) as (f, tables):
            return errors_of(f, self.units).measure(tables).error

    def apply(self, model: Any = None) -> "torch.nn.Module":
        """A torch module that computes g with plain torch operations. `model` is not changed.

        It runs on any device, trains, and exports to ONNX. It is called as the model is. A dense
        chain takes (rows, inputs), and ends with its head.

        Args:
            model: the model of the build, or one with the same weights. By default that one.
        """
        import_extra("torch", "torch", "apply")
        from pylann.lann import applied

        if isinstance(self.model, Network):
            _require_same_network(self.model, model)
            return applied.DenseStandIn(self.layers, self.tables).eval()
        return applied.module_with_pieces(self.model.with_module(model), self.tables)

    def neuron(self, layer: int, index: int) -> Neuron:
        """The breakpoints, slopes and intercepts of neuron `index` at site number `layer`."""
        sites = self.sites
        site = whole_number(layer, "the layer", -len(sites), len(sites) - 1)
        table, neurons = self.tables[site], sites[site].neurons
        return table[whole_number(index, "the index", -neurons, neurons - 1) % len(table)]

    def pattern(self, x: Any) -> np.ndarray:
        """(rows, hidden neurons): each neuron's active piece on the rows `x`, counting from 0.

        Rows of one pattern lie in one linear region: Definition 2 of Hu et al. (2020).
        """
        return patterns.pattern(self.layers, self.neuron_tables(), x)

    def affine(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The affine map g = Wx + b that holds near each row of `x`: Eq. 7 of Hu et al. (2020).

        Returns:
            W, (rows, outputs, inputs), and b, (rows, outputs).
        """
        return patterns.affine(self.layers, self.neuron_tables(), x)

    def amplification(self) -> tuple[np.ndarray, ...]:
        """How much each neuron's error is magnified on its way to the outputs.

        Returns:
            One array a hidden layer, by Eq. 20 of Hu et al. (2020).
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
        """The exact number of linear regions in a box, in a slice or on a path.

        Args:
            low, high: the box, (inputs,) or one number for all. At most two inputs may vary;
                the others are held fixed, with low equal to high.
            origin, directions: (inputs,) and (1 or 2, inputs), for the slice
                `origin + u @ directions`. `low` and `high` then bound u.
            start, end: two rows, for the straight path between them, in place of all the above.
            limit: the count ends with an error once it passes this.
            threads, progress: as for `build`.

        >>> import pylann
        >>> net = pylann.Network([[[1, 0], [0, 1], [1, 1]], [[1, 1, 1]]], [[0, 0, -1], [0]], "relu")
        >>> lann = pylann.build(net, [[-2, -2], [2, 2]])
        >>> lann.count_regions(low=-2, high=2)
        7
        >>> lann.count_regions(start=[-2, -1], end=[2, 2])
        4
        """
        from pylann.lann.analysis import regions

        window = Window.of(
            self.network.widths[0],
            low,
            high,
            origin,
            directions,
            start,
            end,
            self.network.inputs.names,
        )
        return regions.count(self.layers, self.neuron_tables(), window, limit, threads, progress)

    def bounds(self, low: Any, high: Any) -> tuple[np.ndarray, ...]:
        """Lower and upper bounds on g's pre-activations, for all inputs from `low` to `high`.

        One (2, neurons) array a layer, with the outputs last. They hold, but need not be reached.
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
        """Prove a bound on each output's |g − f|, for all inputs from `low` to `high`.

        The outputs are those that calling the LANN gives: before any head, and not centred.

        Args:
            low, high: the box, (inputs,) or one number for all.
            gap: stop once each bound is within this share of an error that was found.
            max_boxes: how many parts of the box to bound at most; by default some seconds' worth.
                The bound holds however early that ends the search.
            threads, progress: as for `build`.
        """
        from pylann.lann.verify import proofs, search

        ends = box(low, high, self.network.widths[0], self.network.inputs.names)
        problem = search.Problem(self.network, *ends, self.layers, self.neuron_tables())
        return proofs.certify(problem, gap, max_boxes, threads, progress)

    def to_relu(self, low: Any = None, high: Any = None, *, dtype: Any = None) -> Network:
        """A network of ReLUs that computes g, with the same depth and head.

        Args:
            low, high: bounds on the inputs, (inputs,) or one number for all. With them, the result
                equals g only between them, and no unit switches there but one for each breakpoint.
            dtype: float32 or float64. By default it is the network's own, or float64 where the
                data or the bounds would cost float32 its accuracy.

        Raises:
            PylannError: if the bounds lie apart from the data that the LANN was built on.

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
        """g over a box as linear constraints, with at most one binary variable a breakpoint.

        Solvers' tolerances are absolute. An output that varies by less than 0.001 gets a warning:
        divide it by its range wherever your objective and constraints use it.

        Args:
            low, high: the box, (inputs,) or one number for all. By default the certificate's; one
                that reaches beyond it is refused.
            head: a model with a head, such as a softmax, is refused unless this is False. The
                outputs are then those before it.

        Returns:
            `constraints`, `bounds` and `integrality` for `scipy.optimize.milp`, and the numbers of
            the variables that are the `inputs` and the `outputs`.

        >>> import pylann, scipy.optimize
        >>> net = pylann.Network([[[1.0], [-1.0]], [[1.0, 2.0]]], [[-1.0, 1.0], [0.0]], "relu")
        >>> g = pylann.build(net, [-2.0, 2.0]).to_milp(-2, 2)
        >>> costs = np.eye(len(g.integrality))[g.outputs[0]]
        >>> settings = {"constraints": g.constraints, "bounds": g.bounds}
        >>> scipy.optimize.milp(costs, integrality=g.integrality, **settings).x[g.inputs].round(6)
        array([1.])
        """
        from pylann.lann.verify import milp

        ends = milp.trusted_box(self.network, self.certificate, self.data, low, high)
        return milp.to_milp(self.layers, self.neuron_tables(), *ends, head)

    def to_pyomo(self, low: Any = None, high: Any = None, *, head: bool = True) -> Any:
        """`to_milp` as a Pyomo block, with the variables `inputs` and `outputs`, indexed from 0.

        `low`, `high` and `head` are as there. It needs the pyomo extra.
        """
        from pylann.lann.verify import milp

        return milp.to_pyomo(self.to_milp(low, high, head=head))

    def to_csv(self, path: FilePath) -> None:
        """Write to `path` a row for each piece: slope·z + intercept, for lower < z ≤ upper."""
        write_pieces_csv(path, self.sites, self.tables, self.refitted)

    def to_json(self, path: FilePath) -> None:
        """Write to `path` each distinct function's breakpoints, slopes and intercepts.

        Its "tables" each have an "activation", the "sites" that use it, and its "functions": one
        for each neuron, or one for all. "before" and "after" give each of those sites' scale and
        shift around the function. Refitted weights are under "weights" and "biases".
        """
        write_pieces_json(path, self.sites, self.groups, self.tables, self.refitted)

    def save(self, path: FilePath) -> None:
        """Write a file for `pylann.load`. One at `path` is replaced whole or not at all."""
        storage.write(path, vars(self))

    def neuron_tables(self) -> list[PieceTable]:
        """`tables` with a function for each neuron, also where they share one."""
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


def load(path: FilePath, model: Any = None, output: Any = None) -> LANN:
    """Read the LANN that `LANN.save` wrote to `path`, in this or any earlier release.

    Args:
        model: the model of the build. A file holds no weights but those of a dense chain, and no
            code, so it needs this to run any other. A model whose weights differ is refused.
        output: the build's `output`, if that was a function.

    >>> import pylann
    >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
    >>> pylann.build(net, np.linspace(-3, 3, 601)).save("tanh.lann")
    >>> load("tanh.lann").breakpoints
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
