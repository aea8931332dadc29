"""Numba twin of csrc/cpu/hamming.cpp."""

__all__: list[str] = []
