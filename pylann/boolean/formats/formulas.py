"""Formulas such as `(a & b) | !c`. They are parsed, without recursion, and never run."""

import re
from itertools import islice

from pylann.boolean.circuits.circuit import Circuit
from pylann.boolean.circuits.netlist import FALSE, TRUE, Builder
from pylann.errors import PylannError
from pylann.limits import require_within

MAX_CHARACTERS = 2**24
MAX_NESTING = 2**18

_TOKEN = re.compile(r"\w[\w.]*(?:\[\d+\])*|&&|\|\||\S")
# Tokens are literals, which are not negative, or these.
_NOT, _AND, _XOR, _OR, _OPEN, _CLOSE, _STRANGE = range(-7, 0)
_MEANINGS = {
    **dict.fromkeys(["!", "~", "¬", "not"], _NOT),
    **dict.fromkeys(["&", "&&", "∧", "and"], _AND),
    **dict.fromkeys(["^", "⊕", "xor"], _XOR),
    **dict.fromkeys(["|", "||", "∨", "or"], _OR),
    "(": _OPEN,
    ")": _CLOSE,
    "0": FALSE,
    "false": FALSE,
    "1": TRUE,
    "true": TRUE,
}
# In Python and C, each of these binds less tightly than the signs beside it. Here it binds more.
_DISPUTED = {"and": {"^", "|"}, "&&": {"^", "|"}, "not": {"&", "^", "|"}}


def formula(text: str, name: str | None = None) -> Circuit:
    """The Boolean function of a formula, with its inputs in the order of their first mention.

    Args:
        text: names, the constants 0 and 1, parentheses, and operators. From the tightest, these
            are `!`, `~` or `not`; `&`, `&&` or `and`; `^` or `xor`; and `|`, `||` or `or`.
        name: a label for the function.

    Returns:
        A `Circuit`, which may have any number of inputs.

    Examples:
        >>> from pylann.boolean import formula
        >>> f = formula("(a & b) | !c")
        >>> f.input_names, f.values
        (('a', 'b', 'c'), array([1, 0, 1, 0, 1, 0, 1, 1], dtype=uint8))
    """
    if not isinstance(text, str):
        raise PylannError(f"a formula must be a string, not {type(text).__name__}")
    parsed = Formula(text)
    builder = Builder(len(parsed.names))
    netlist = builder.netlist([parsed.build(builder)])
    return Circuit(netlist, 0, netlist.inputs, name, parsed.names)


def is_name(word: str) -> bool:
    return bool(_TOKEN.fullmatch(word)) and word.lower() not in _MEANINGS and _has_letter(word)


def _has_letter(token: str) -> bool:
    return any(character.isalpha() or character == "_" for character in token)


class Formula:
    """The tokens of a formula, whose names stand for a builder's first inputs.

    Args:
        column: how many characters stand before the text on its line, for messages.
    """

    def __init__(self, text: str, column: int = 0) -> None:
        require_within(len(text), MAX_CHARACTERS, "characters in a formula")
        self._text, self._column, self._tokens = text, column, _TOKEN.findall(text)
        self._codes = {t: _MEANINGS.get(t.lower(), _STRANGE) for t in dict.fromkeys(self._tokens)}
        self.names = tuple(
            t for t, code in self._codes.items() if code == _STRANGE and _has_letter(t)
        )

    def build(self, builder: Builder) -> int:
        """Add the formula's gates, and return its literal."""
        codes = self._codes | dict(zip(self.names, builder.inputs, strict=False))
        # Within the current parentheses, the value so far is ored | (xored ^ anded).
        ored, xored, anded, negate = FALSE, FALSE, TRUE, 0
        outer: list[tuple[int, int, int, int, int]] = []
        wants_value = True
        for index, code in enumerate(map(codes.__getitem__, self._tokens)):
            if wants_value:
                if code >= 0:
                    anded, negate, wants_value = builder.both(anded, code ^ negate), 0, False
                elif code == _NOT:
                    negate ^= 1
                elif code == _OPEN:
                    if len(outer) == MAX_NESTING:
                        raise self._error(index, f"is nested over the limit of {MAX_NESTING:,}")
                    outer.append((ored, xored, anded, negate, index))
                    ored, xored, anded, negate = FALSE, FALSE, TRUE, 0
                else:
                    raise self._error(index, "stands where a name should")
            elif code == _AND:
                wants_value = True
            elif code in (_XOR, _OR, _CLOSE):
                xored, anded = builder.differ(xored, anded) if xored else anded, TRUE
                if code != _XOR:
                    ored, xored = builder.either(ored, xored), FALSE
                if code != _CLOSE:
                    wants_value = True
                elif outer:
                    value, (ored, xored, anded, negate, _) = ored, outer.pop()
                    anded, negate = builder.both(anded, value ^ negate), 0
                else:
                    raise self._error(index, "closes no parenthesis")
            else:
                call = ", and functions are not read" if code == _OPEN else ""
                raise self._error(index, f"needs an operator before it{call}")
        if not self._tokens:
            raise PylannError("the formula is empty")
        if wants_value:
            raise self._error(len(self._tokens) - 1, "needs a name after it")
        if outer:
            raise self._error(outer[-1][-1], "is never closed")
        if any(w in codes and not signs.isdisjoint(codes) for w, signs in _DISPUTED.items()):
            self._require_one_meaning()
        return builder.either(ored, builder.differ(xored, anded))

    def _require_one_meaning(self) -> None:
        """Refuse `a and b ^ c`, which is `a and (b ^ c)` to whoever writes Python or C."""
        seen: list[set[str]] = [set()]  # For each open parenthesis, the operators since its `or`.
        for index, token in enumerate(self._tokens):
            if token == "(":
                seen.append(set())
            elif token == ")":
                seen.pop()
            elif token in ("or", "||"):
                seen[-1].clear()
            elif token in ("and", "&&", "not", "&", "^", "|"):
                for other in sorted(seen[-1]):
                    after = token != "not" and other in _DISPUTED.get(token, ())
                    if after or token in _DISPUTED.get(other, ()):
                        problem = (
                            f"and the {other!r} before it bind in another order in Python or C"
                        )
                        raise self._error(index, f"{problem}: add parentheses")
                seen[-1].add(token)

    def _error(self, index: int, problem: str) -> PylannError:
        token = next(islice(_TOKEN.finditer(self._text), index, None))
        if self._codes[token[0]] == _STRANGE and token[0] not in self.names:
            problem = "is not a name, 0, 1, a parenthesis or one of the operators ! & ^ |"
        place = self._column + token.start() + 1
        return PylannError(f"{token[0][:40]!r} at character {place:,} {problem}")
