"""boolforge's expressions, which mix logic with sums and comparisons.

They mean what Python and NumPy make of them, on int64, and the lowest bit is the value. Python's
parser reads them, but nothing is run: only the operators below are applied.
"""

import ast
import operator
import re
from typing import Any

import numpy as np

from pylann.boolean.table import TruthTable
from pylann.errors import PylannError

# + - * and % are operators only between spaces, so that IL-2 and Ca2+ are names.
_TOKEN = re.compile(r"[=!<>]=|&&|\|\||[()<>&|^!~]|(?:(?!==)[^\s()<>&|^!~])+")
_WORDS = {"and": "&", "AND": "&", "&&": "&", "or": "|", "OR": "|", "||": "|"}
_WORDS |= {"not": "~", "NOT": "~", "!": "~"}
_PLAIN = re.compile(r"[=!<>]=|[-+*%()<>&|^~]|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_OPERATORS: dict[type, Any] = {
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def expression_table(text: str) -> TruthTable:
    """The truth table, with the inputs in the order of their first mention."""
    names: dict[str, int] = {}
    tokens = [_WORDS.get(token, token) for token in _TOKEN.findall(text)]
    safe = [t if _PLAIN.fullmatch(t) else f"v{names.setdefault(t, len(names))}" for t in tokens]

    def evaluate(x: np.ndarray) -> np.ndarray:
        values: dict[ast.AST, Any] = {}
        for node in nodes:
            match node:
                case ast.Name(id=name):
                    values[node] = x[:, int(name[1:])].astype(np.int64)
                case ast.Constant(value=value):
                    values[node] = value
                case ast.UnaryOp(op=op, operand=a):
                    values[node] = _OPERATORS[type(op)](values.pop(a))
                case ast.BinOp(left=a, op=op, right=b) | ast.Compare(a, [op], [b]):
                    values[node] = _OPERATORS[type(op)](values.pop(a), values.pop(b))
                case ast.expr():
                    raise SyntaxError("an operator is missing, or comparisons are chained")
        return np.broadcast_to(np.asarray(values[root]).astype(np.int64) & 1, len(x))

    try:
        root = ast.parse(" ".join(safe), mode="eval").body
        nodes = list(ast.walk(root))[::-1]  # Each comes after its operands.
        return TruthTable.from_words(
            TruthTable.from_function(evaluate, len(names)).words,
            len(names),
            input_names=list(names),
        )
    except (SyntaxError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", None) or str(error) or "it is nested too deeply"
        raise PylannError(
            f"cannot read the expression {text[:60]!r}: {cause}. For plain logic of any length, "
            "there is pylann.boolean.formula"
        ) from None
