"""Numba twin of csrc/cpu/tangent.cpp."""

__all__: list[str] = []
