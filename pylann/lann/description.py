"""A LANN described: site by site, as plain values for programs, and in lines for people."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pylann.files import json_ready
from pylann.lann.counting import complexity_terms
from pylann.lann.verify.certificate import rounded_outward
from pylann.network import Network, outline, remarks
from pylann.wording import listed

if TYPE_CHECKING:
    from pylann.lann.analysis.bootstrap import Bootstrap
    from pylann.lann.result import LANN

_MEASURES = ("complexity", "complexity_per_input", "error", "max_error", "breakpoints", "pieces")
_SETTINGS = ("method", "tolerance", "relative", "share", "rows", "left_exact", "bounds_regions")
_OF_A_SITE = ("name", "activation", "neurons", "positions")
_OF_A_CHAIN = ("widths", "folded", "head", "left_out", "assumed")
_KEPT_KINKS = (
    'tangents keep each ReLU and count all that switch; method="fitted" (--method fitted) counts '
    "those that the output needs"
)


def by_layer(lann: "LANN") -> list[dict[str, Any]]:
    """See `LANN.by_layer`."""
    breakpoints = [int((k - 1).sum()) for k in lann.pieces]
    *terms, of_maxima = complexity_terms(lann.structure, lann.share, breakpoints)
    rows = [
        (site.name, site.activation, site.neurons, count, term)
        for site, count, term in zip(lann.sites, breakpoints, terms, strict=True)
    ]
    if lann.structure.maxima:
        rows.append(("maxima", "max", 0, 0, of_maxima))
    names = ("name", "activation", "neurons", "breakpoints", "complexity")
    return [dict(zip(names, row, strict=True)) for row in rows]


def to_dict(lann: "LANN") -> dict[str, Any]:
    """See `LANN.to_dict`."""
    facts = attributes(lann, (*_MEASURES, *_SETTINGS)) | {
        "output": "a function" if callable(lann.output) else lann.output,
        "by_layer": by_layer(lann),
        "sites": [attributes(site, _OF_A_SITE) for site in lann.sites],
        "activations": [site.activation for site in lann.sites],
        **attributes(lann.structure, ("inputs", "notes")),
    }
    facts["columns"], facts["data_notes"] = _columns_and_notes(lann)
    if isinstance(lann.model, Network):
        facts |= attributes(lann.model, _OF_A_CHAIN) | {
            "refit_weights": lann.refitted is not None,
            "certificate": lann.certificate and vars(lann.certificate),
            "looks_unscaled": bool(lann.data and lann.data.warning),
        }
    return json_ready(facts)


def one_line(lann: "LANN") -> str:
    """What printing it shows."""
    complexity, tolerance = (x and float(f"{x:.6g}") for x in (lann.complexity, lann.tolerance))
    proof = lann.certificate
    parts = [
        f"complexity={complexity}, breakpoints={lann.breakpoints}, error={lann.error:.4g}",
        f"max_error={lann.max_error:.4g}, method={lann.method!r}, tolerance={tolerance}",
        f"relative={lann.relative}",
        lann.refitted and "weights refitted",
        proof and f"proved error={rounded_outward(proof.bound)[proof.bound.argmax()]}",
        lann.share != "neuron" and f"share={lann.share!r}",
        f"{'network' if isinstance(lann.model, Network) else 'model'}={lann.model}",
        lann.left_exact and f"left exact: {'; '.join(lann.left_exact)}",
        *lann.structure.notes,
        *_columns_and_notes(lann)[1],
        lann.data and lann.data.warning,
    ]
    return f"LANN({', '.join(str(part) for part in parts if part)})"


def report_lines(lann: "LANN") -> list[tuple[str, str]]:
    """What was read and what was measured, as the command and a notebook show it."""
    complexity = "none, for tokens or rows of differing size"
    if lann.complexity is not None:
        bound = "" if lann.bounds_regions else ", no bound on regions"
        complexity = f"{lann.complexity:.6g} ({lann.method} method{bound})"
    by_table = [f"{int((lann.pieces[site] - 1).sum()):,}" for site, *_ in lann.groups]
    parts = f" ({listed(by_table)})" if len(by_table) > 1 else ""
    unit = " of each output's spread" if lann.relative else ""
    tolerance = f" (tolerance {lann.tolerance:g})" if lann.tolerance else ""
    proof = lann.certificate
    lines = [
        ("network", model_outline(lann)),
        *(remarks(lann.model) if isinstance(lann.model, Network) else ()),
        ("left exact", ", ".join(lann.left_exact)),
        ("note", "; ".join(lann.structure.notes)),
        *data_lines(lann),
        ("complexity", complexity),
        *kink_lines(lann),
        ("breakpoints", f"{lann.breakpoints:,}{parts}"),
        ("mean error", f"{lann.error:.4g}{unit}{tolerance}"),
        ("largest error", f"{lann.max_error:.4g} on {lann.rows:,} rows"),
        ("proved error", proof and f"{listed(rounded_outward(proof.bound))} on the whole box"),
        ("weights", lann.refitted and "refitted"),
        ("warning", lann.data and lann.data.warning),
    ]
    return [(name, text) for name, text in lines if text]


def bootstrap_lines(found: "Bootstrap") -> list[tuple[str, str]]:
    """What a bootstrap adds to those lines."""
    measure, (low, high) = "the breakpoints" if found.complexity is None else "C", found.interval
    error = f"{found.standard_error:.4g} in {measure}, from {len(found.samples):,} resamples"
    return [("standard error", error), ("95% interval", f"{low:.6g} to {high:.6g}")]


def kink_lines(lann: "LANN") -> list[tuple[str, str]]:
    """Where C says next to nothing, a pointer to the method that does."""
    keeps_kinks = lann.method == "tangent" and any(site.curve.kinks for site in lann.sites)
    return [("note", _KEPT_KINKS)] if keeps_kinks else []


def data_lines(lann: "LANN") -> list[tuple[str, str]]:
    """The rows and columns that were read, and what else their file holds."""
    model, read = lann.model, f"{lann.rows:,} rows"
    columns, notes = _columns_and_notes(lann)
    if columns:
        read += f" of {listed(columns)}"
    elif width := model.widths[0] if isinstance(model, Network) else model.structure.inputs:
        read += f" of {width} input(s)"
    return [("data", text) for text in [read, *notes]]


def model_outline(lann: "LANN") -> str:
    """Such as "2-32-2 tanh", or "LeNet with 4 site(s) of tanh"."""
    return " ".join(outline(lann.model)) if isinstance(lann.model, Network) else repr(lann.model)


def _columns_and_notes(lann: "LANN") -> tuple[Sequence[str] | None, Sequence[str]]:
    if isinstance(lann.model, Network):
        return lann.model.inputs.names, lann.data.notes if lann.data else ()
    return lann.model.columns, lann.model.data_notes


def attributes(owner: object, names: Sequence[str]) -> dict[str, Any]:
    """These attributes, by name."""
    return {name: getattr(owner, name) for name in names}
