"""A torch model, its sites as far as they have been seen, and runs with stand-ins at them."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pylann.activations import Recognised, recognise
from pylann.errors import PylannError, UnsupportedModel
from pylann.models.torch.general.audit import Findings, audit
from pylann.models.torch.general.containers import cloned, tensors_in
from pylann.models.torch.general.expressions import Curve, Formula
from pylann.models.torch.general.graph import Graph, Node
from pylann.models.torch.general.interceptor import AtSite, Interceptor, Plan, Replacement
from pylann.models.torch.modules import without_wrappers
from pylann.sites import Site, Structure


class NewBranch(Exception):
    """A batch reached a site, or an operation that may not be linear, that no earlier one did."""


class TracedModel:
    """Any torch module. Use it inside `evaluation_mode`.

    Attributes:
        model: the module, without DataParallel or torch.compile around it.
        structure: what `discover` has found so far, with the sites in the order of first call.
        plan: how a run tells the sites.
        may_have_woken: whether the last run made a new decision, by which a curve that reached no
            output so far may now do so.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = without_wrappers(model)
        self.structure = Structure((), None)
        self.plan = Plan()
        self._candidates: dict[Any, Recognised] = {}  # Also those that reach no output so far.
        self._recognised: dict[Hashable, Recognised | None] = {}
        self._masks: dict[str, None] = {}
        self._decisions: set[tuple[int, bool]] = set()
        self._is_discovered = self.may_have_woken = False

    @classmethod
    def resumed(
        cls, model: nn.Module, structure: Structure, curves: Sequence[Any]
    ) -> "TracedModel":
        """As it was when it had found `structure`, and gave these `curves`."""
        traced = cls(model)
        traced.structure, traced._is_discovered = structure, True
        for text, index, axis in curves:
            key = _as_tuples(json.loads(text))
            traced.plan.curves[key] = None
            if index is not None:
                site = structure.sites[index]
                maps = site.before, site.after
                traced._candidates[key] = Recognised(site.curve, *maps)
                traced.plan.curves[key] = Replacement(index, *maps, axis, site.neurons)
        return traced

    @property
    def curves(self) -> list[Any]:
        """For a file: each curve's key as text, its site or None, and the axis of its channels."""
        return [
            [json.dumps(key), found and found.site, found and found.axis]
            for key, found in self.plan.curves.items()
        ]

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any], at_site: AtSite) -> Any:
        """The model's result, with `at_site(index, z, axis, exact)` in place of each site's φ(z).

        `axis` is that of z's channels, or None, and `exact()` computes φ(z), during that call.

        Raises:
            NewBranch: after the run, if `discover` must see this batch first. That may leave
                `structure` as it was, if the new path proves to be linear.
        """
        interceptor = Interceptor(self.model, self.plan, at_site)
        result = interceptor.run(*cloned((args, dict(kwargs))))
        is_known = self._decisions.issuperset(enumerate(interceptor.decisions))
        self.may_have_woken = not is_known and bool(self._idle())
        if new := [*interceptor.new_curves, *interceptor.new_calls]:
            raise NewBranch(f"this batch takes a new path after {new[0][0]}")  # type: ignore[index]
        return result

    def discover(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], pick: Callable[[Any], Tensor]
    ) -> None:
        """Add to `structure` all that lies between one batch and `pick(result)`.

        Sites keep their indices. One whose channels turn out to vary is left with one neuron.

        Raises:
            UnsupportedModel: if the model is random, or keeps a state from one call to the next.
        """
        with torch.no_grad():
            first = Interceptor(self.model, Plan(), lambda site, z, axis, exact: exact())
            expected = pick(first.run(*cloned((args, dict(kwargs)))))
            for key, (curve, users) in first.new_curves.items():
                if key not in self.plan.curves and (found := self._recognise(curve, users)):
                    self._candidates[key] = found
            findings, rows, output = self._audit(args, kwargs, pick)
        _require_same(expected, output)
        self.plan.calls |= first.new_calls
        self._decisions.update(enumerate(first.decisions))
        self.plan.curves = dict.fromkeys(first.new_curves) | self.plan.curves
        self._merge(findings, rows)

    def _idle(self) -> list[str]:
        """The names of the curves that ran, and have not reached the output."""
        found = self._candidates.items()
        return [f"{key[0]}:{it.curve.kind}" for key, it in found if not self.plan.curves.get(key)]

    def _recognise(self, curve: Curve, users: set[str]) -> Recognised | None:
        formula = curve.formula
        if _is_part_of_normalisation(formula, users):
            return None
        if formula.holds_tensors or formula.signature not in self._recognised:
            try:
                self._recognised[formula.signature] = recognise(formula.frozen().on_array)
            except UnsupportedModel:
                self._recognised[formula.signature] = None
        return self._recognised[formula.signature]

    def _audit(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], pick: Callable[[Any], Tensor]
    ) -> tuple[Findings, int, Tensor]:
        """Run as `run` would with every candidate a site, so that the audit sees what is left."""
        args, kwargs = cloned((args, dict(kwargs)))
        inputs = dict(tensors_in({**dict(self._named(args)), **kwargs}))
        rows = next((len(tensor) for tensor in inputs.values() if tensor.dim()), 0)
        if not rows:
            raise PylannError("a batch must hold a tensor with at least one row")
        graph, keys = Graph(self.model, inputs), list(self._candidates)

        def at_site(site: int, z: Tensor, axis: int | None, exact: Callable[[], Tensor]) -> Tensor:
            result = exact().clone()
            graph.note("site", z, result, key=keys[site])
            return result

        plan = Plan()
        for site, (key, found) in enumerate(self._candidates.items()):
            plan.curves[key] = Replacement(site, found.before, found.after)
        with graph.recording():
            output = pick(Interceptor(self.model, plan, at_site).run(args, kwargs))
        end = graph.note("output", output)
        return audit(graph.nodes, end), rows, output

    def _named(self, args: Sequence[Any]) -> list[tuple[str, Any]]:
        try:
            return list(inspect.signature(self.model.forward).bind_partial(*args).arguments.items())
        except (TypeError, ValueError):  # TorchScript has no signature.
            return [("input", args)]

    def _merge(self, findings: Findings, rows: int) -> None:
        before, sites = self.structure, list(self.structure.sites)
        calls: dict[Any, list[tuple[Node, int]]] = {}
        for node, level in findings.sites:
            calls.setdefault(node.arguments["key"], []).append((node, level))
        for key, own in calls.items():
            self._merge_site(sites, key, own, rows)
        maxima = Counter({level: -(-pairs // rows) for level, pairs in findings.pairs.items()})
        inputs = None if findings.inputs is None else -(-findings.inputs // rows)
        if self._is_discovered and inputs != before.inputs:
            inputs = None
        self._masks |= dict.fromkeys(findings.masks)
        self._is_discovered = True
        self.structure = Structure(
            tuple(sites),
            inputs,
            tuple(sorted((maxima | Counter(dict(before.maxima))).items())),
            tuple(dict.fromkeys([*before.left_exact, *findings.left_exact])),
            self._notes(sites),
        )

    def _merge_site(
        self, sites: list[Site], key: Any, calls: Sequence[tuple[Node, int]], rows: int
    ) -> None:
        found, known = self._candidates[key], self.plan.curves[key]
        layouts = {_layout(node) for node, _ in calls}
        layouts |= {(known.axis, known.neurons)} if known else set()
        axis, neurons = layouts.pop() if len(layouts) == 1 else (None, 1)
        if known:
            site = sites[known.site]
            counts = tuple((level, n * site.neurons // neurons) for level, n in site.calls)
            sites[known.site] = replace(site, neurons=neurons, calls=counts)
        else:
            values: Counter[int] = Counter()
            for node, level in calls:
                values[level] += node.result.numel()
            # At least 1, for an expert to which none of these rows was routed.
            counts = tuple(
                (level, -(-n // (rows * neurons)) or 1) for level, n in sorted(values.items())
            )
            name = f"{key[0]}:{found.curve.kind}"
            namesakes = sum(site.name.partition("#")[0] == name for site in sites)
            name += f"#{namesakes + 1}" if namesakes else ""
            sites.append(Site(name, found.curve, neurons, counts, found.before, found.after))
        index = known.site if known else len(sites) - 1
        self.plan.curves[key] = Replacement(index, found.before, found.after, axis, neurons)

    def _notes(self, sites: Sequence[Site]) -> tuple[str, ...]:
        shared = {found.site for found in self.plan.curves.values() if found and found.axis is None}
        notes = [
            f"{site.name} has no known channel axis, so its values share one function"
            for index, site in enumerate(sites)
            if index in shared and site.positions > 1
        ]
        notes += [f"the input {name} was taken for a mask, length or index" for name in self._masks]
        if idle := ", ".join(dict.fromkeys(self._idle())):
            notes.append(f"not seen between the inputs and the output, so given no pieces: {idle}")
        return tuple(notes)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _layout(site: Node) -> tuple[int | None, int]:
    axis = site.arguments["axis"]
    return axis, 1 if axis is None else site.result.shape[axis]


def _is_part_of_normalisation(formula: Formula, users: set[str]) -> bool:
    """Whether it is the square in a spelled-out norm, or the exponential in a softmax."""
    names = [call.name for call in formula.calls]
    return names in (["pow"], ["square"], ["mul"], ["exp"]) and bool(users & {"sum", "mean"})


def _require_same(first: Tensor, second: Tensor) -> None:
    """Catch the randomness that does not come from torch."""
    if first.shape == second.shape:
        # A GPU's sums need not repeat to the last digit.
        digits = torch.finfo(first.dtype).eps ** 0.5 if first.is_floating_point() else 0
        first, second = (x.detach().cpu().double().nan_to_num(0, 0, 0) for x in (first, second))
        if (first - second).norm() <= digits * first.norm():
            return
    raise UnsupportedModel(
        "the model gave two different outputs for one batch in evaluation mode: it is random, or "
        "keeps a state between calls, so it is not one function"
    )
