"""Choosing some of a layer's neurons."""

from pylann.errors import PylannError, positive_number


def fraction_of_layer(value: object, name: str) -> float:
    """`value` as a float, if it is above 0 and at most 1."""
    if (number := positive_number(value, name)) > 1:
        raise PylannError(f"{name} is a share of a layer, so it must be at most 1, not {value!r}")
    return number


def whole_part(count: float) -> int:
    """A fraction of a layer in whole neurons, rounded down."""
    return int(count + 1e-9)  # 0.29 · 100 is just below 29.
