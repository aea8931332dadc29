"""How the command shows a LANN."""

from collections.abc import Iterable
from decimal import ROUND_CEILING, Context
from typing import Any

from pylann.cli.output import print_table
from pylann.columns import listed
from pylann.lann.result import LANN
from pylann.lann.verify.certificate import Certificate
from pylann.network import Network


def lann_facts(lann: LANN) -> dict[str, Any]:
    """What `--json` says of one result."""
    measures = ("complexity", "error", "max_error", "breakpoints", "pieces")
    settings = ("method", "tolerance", "relative", "share", "rows", "left_exact", "bounds_regions")
    facts = {name: getattr(lann, name) for name in (*measures, *settings)}
    facts["sites"] = [
        {name: getattr(site, name) for name in ("name", "activation", "neurons", "positions")}
        for site in lann.sites
    ]
    facts |= {"activations": [site.activation for site in lann.sites]}
    facts |= {"inputs": lann.structure.inputs, "notes": lann.structure.notes}
    model = lann.model
    if not isinstance(model, Network):
        return facts | {"columns": model.columns, "data_notes": model.data_notes}
    read = ("widths", "folded", "head", "left_out", "assumed")
    return facts | {
        **{name: getattr(model, name) for name in read},
        "columns": model.inputs.names,
        "refit_weights": lann.refitted is not None,
        "certificate": lann.certificate and vars(lann.certificate),
        "data_notes": lann.data.notes if lann.data else (),
        "looks_unscaled": bool(lann.data and lann.data.warning),
    }


def print_lann(lann: LANN, more: Iterable[tuple[str, object]] = ()) -> None:
    """One result, with the network that was read, and then the caller's own lines."""
    facts = lann_facts(lann)
    read = {
        "network": model_outline(lann),
        "folded in": "; ".join(facts.get("folded", ())),
        "head left out": facts.get("head"),
        "left out": "; ".join(facts.get("left_out", ())),
        "on your word": "; ".join(facts.get("assumed", ())),
        "left exact": ", ".join(lann.left_exact),
        "note": "; ".join(facts["notes"]),
    }
    complexity = "none, for tokens or rows of differing size"
    if lann.complexity is not None:
        bound = "" if lann.bounds_regions else ", no bound on regions"
        complexity = f"{lann.complexity:.6g} ({lann.method} method{bound})"
    by_table = [f"{int((lann.pieces[site] - 1).sum()):,}" for site, *_ in lann.groups]
    unit = " of each output's spread" if lann.relative else ""
    tolerance = f" (tolerance {lann.tolerance:g})" if lann.tolerance else ""
    proof = lann.certificate
    print_table(
        [
            *((name, text) for name, text in read.items() if text),
            *data_lines(lann),
            ("complexity", complexity),
            (
                "breakpoints",
                f"{lann.breakpoints:,}" + f" ({listed(by_table)})" * (len(by_table) > 1),
            ),
            ("mean error", f"{lann.error:.4g}{unit}{tolerance}"),
            ("largest error", f"{lann.max_error:.4g} on {lann.rows:,} rows"),
            *([("proved error", _by_output(proof))] if proof else []),
            *([("weights", "refitted")] if lann.refitted else []),
            *more,
            *([("warning", lann.data.warning)] if lann.data and lann.data.warning else []),
        ]
    )


def _by_output(proof: Certificate) -> str:
    """Rounded up, so that what is shown is proved too."""
    upward = Context(prec=4, rounding=ROUND_CEILING)
    bounds = [f"{float(upward.create_decimal(bound)):g}" for bound in proof.bound.tolist()]
    return f"{listed(bounds)} on the whole box"


def data_lines(lann: LANN) -> list[tuple[str, str]]:
    """The rows and columns that were read, and what else their file holds."""
    facts = lann_facts(lann)
    read, width = f"{lann.rows:,} rows", facts.get("widths", [facts["inputs"]])[0]
    if facts["columns"] or width:
        read += f" of {listed(facts['columns']) if facts['columns'] else f'{width} input(s)'}"
    return [("data", text) for text in [read, *facts["data_notes"]]]


def model_outline(lann: LANN) -> str:
    """Such as "2-32-2 tanh", or "LeNet with 4 site(s) of tanh"."""
    network = lann.model
    if not isinstance(network, Network):
        return repr(network)
    names = network.activations[:1] if len(set(network.activations)) == 1 else network.activations
    return f"{'-'.join(map(str, network.widths))} {'/'.join(names) or 'linear'}"
