"""Numba twin of csrc/cpu/piecewise.cpp."""

__all__: list[str] = []
