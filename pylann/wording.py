"""How counts, lists and other people's text appear in messages and reports."""

from collections.abc import Sequence

_MOST_LISTED = 12


def counted(count: int, noun: str) -> str:
    """Such as "1 input" and "1,024 inputs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str]) -> str:
    """Names in an order that matters, on one line. Of very many, both ends are shown."""
    shown = names if len(names) <= _MOST_LISTED else [*names[:8], "...", *names[-2:]]
    return ", ".join(on_one_line(name)[:60] for name in shown)


def shortened(items: Sequence[str]) -> str:
    """Findings on one line. Of very many, the first are shown and the rest are counted."""
    text, more = ", ".join(items[:_MOST_LISTED]), len(items) - _MOST_LISTED
    return f"{text} and {more} more" if more > 0 else text


def cause_of(error: BaseException) -> str:
    """The start of another library's message, to quote in one of ours."""
    return on_one_line(str(error))[:200] or type(error).__name__


def on_one_line(text: str) -> str:
    """`text` with one space in place of each run of white space."""
    return " ".join(text.split())


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal cannot act on them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
