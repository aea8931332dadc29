"""Numba twin of csrc/cpu/density.cpp."""

__all__: list[str] = []
