"""Results as tables in a notebook, with users' names kept as text."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from numbers import Integral, Real
from typing import Any

from pylann.wording import printable

_MOST_ROWS = 40


def html_tables(
    title: str,
    facts: Iterable[tuple[str, Any]] = (),
    columns: Mapping[str, Sequence[Any] | Any] | None = None,
) -> str:
    """What `_repr_html_` returns: a table of named `facts`, and one of equally long `columns`."""
    tables = ["".join(_row([name], [value]) for name, value in facts)]
    if columns and (count := len(next(iter(columns.values())))):
        shown: Sequence[int | None] = range(count)
        if count > _MOST_ROWS:
            shown = [*shown[: _MOST_ROWS // 2], None, *shown[-_MOST_ROWS // 2 :]]
        rows = (_row([], ["…" if i is None else c[i] for c in columns.values()]) for i in shown)
        tables.append(_row(columns, []) + "".join(rows))
    body = "".join(f"<table>{rows}</table>" for rows in tables if rows)
    # These classes keep Jupyter from reading a name with $ in it as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{_text(title)}</b>{body}</div>'


def as_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each key's values, with None where a record lacks it."""
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _row(names: Iterable[str], values: Iterable[Any]) -> str:
    cells = [*(f"<th>{_text(n)}</th>" for n in names), *(f"<td>{_text(v)}</td>" for v in values)]
    return f"<tr>{''.join(cells)}</tr>"


def _text(value: Any) -> str:
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{int(value):,}" if isinstance(value, Integral) else f"{float(value):,.6g}"
    return "" if value is None else escape(printable(str(value)))
