"""Numba twin of csrc/cpu/backprop.cpp."""

__all__: list[str] = []
