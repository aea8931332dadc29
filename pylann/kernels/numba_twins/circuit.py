"""Numba twin of csrc/cpu/circuit.cpp.

A step selects by masks, where the C++ has code for each table. Its result never takes the slot of
a value that it reads, or LLVM would not use its vector loop.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers

from pylann.kernels.jit import jit

__all__ = ["count_fan_outs", "simulate"]

# A slot's words are a multiple of what LLVM's vector loop takes at once.
_PART_WORDS, _MOST_PARTS, _MOST_PARTS_IN_ALL = 32, 8, 2**17
_ZERO, _ONE = np.uint64(0), np.uint64(1)
leading_zeros: Any = numbers.leading_zeros
trailing_zeros: Any = numbers.trailing_zeros


@jit()
def _values(lookups: np.ndarray, outputs: np.ndarray, inputs: np.ndarray, first: Any) -> Any:
    """Each value's node and the bits of a flip that reach it, and each node's value."""
    nodes = np.empty(len(lookups) + len(inputs), np.int32)
    flips = np.empty(len(nodes), np.uint64)
    value_of, path = np.zeros(len(lookups), np.int32), np.empty(len(lookups), np.int32)
    flips[0], count = 0, 1 + len(inputs)
    for row in range(len(inputs)):
        value_of[inputs[row]] = 1 + row
        flips[1 + row] = _ONE << np.uint64(row - first) if 0 <= row - first < 64 else _ZERO
    for output in outputs:
        path[0] = output >> 1
        depth = 1 if path[0] and not value_of[path[0]] else 0
        while depth:
            node, missing, reached = path[depth - 1], 0, _ZERO
            for operand in range(2, -1, -1):
                read = lookups[node, operand]
                reached |= flips[value_of[read]]
                if read and not value_of[read]:
                    missing = read
            if missing:
                path[depth] = missing
                depth += 1
            else:
                nodes[count], flips[count], value_of[node] = node, reached, count
                count, depth = count + 1, depth - 1
    return nodes[:count], flips[:count], value_of


@jit()
def count_fan_outs(
    lookups: np.ndarray, outputs: np.ndarray, inputs: np.ndarray, counts: np.ndarray
) -> int:
    flips = _values(lookups, outputs, inputs, np.int64(0))[1][1 + len(inputs) :]
    for bit in range(len(inputs)):
        counts[bit] = 0
        for reached in flips:
            counts[bit] += np.int64(reached >> np.uint64(bit) & _ONE)
    return len(flips)


@jit()
def _compile(
    lookups: np.ndarray, outputs: np.ndarray, inputs: np.ndarray, first: int, changing: Any
) -> Any:
    """The steps, where each stage starts, the slots of the values and outputs, and their number."""
    nodes, flips, value_of = _values(lookups, outputs, inputs, first)
    made, count = 1 + len(inputs), len(nodes)
    readers, slot_of = np.zeros(count, np.int32), np.zeros(count, np.int32)
    stages, starts = np.zeros(count, np.int32), np.zeros(66, np.int32)
    for value in range(made, count):
        stages[value] = 64 - np.int64(trailing_zeros(flips[value] & changing))
        starts[stages[value] + 1] += 1
        for operand in range(3):
            readers[value_of[lookups[nodes[value], operand]]] += 1
    for output in outputs:
        readers[value_of[output >> 1]] += 1
    for stage in range(65):
        starts[stage + 1] += starts[stage]
    order, places = np.empty(count - made, np.int32), starts.copy()
    for value in range(made, count):
        order[places[stages[value]]] = value
        places[stages[value]] += 1
    steps, unused, free, slots = np.empty((len(order), 5), np.int32), np.empty_like(order), 0, 1
    for value in range(1, made):
        if readers[value]:
            slot_of[value], slots = slots, slots + 1
    for step in range(len(order)):
        value = order[step]
        if free:
            slot_of[value], free = unused[free - 1], free - 1
        else:
            slot_of[value], slots = slots, slots + 1
        steps[step, 3], steps[step, 4] = slot_of[value], lookups[nodes[value], 3]
        for operand in range(3):
            read = value_of[lookups[nodes[value], operand]]
            steps[step, operand] = slot_of[read]
            if read >= made and stages[read] == stages[value]:
                readers[read] -= 1
                if not readers[read]:
                    unused[free], free = slot_of[read], free + 1
    results = np.empty_like(outputs)
    for index, output in enumerate(outputs):
        results[index] = slot_of[value_of[output >> 1]]
    return steps, starts, slot_of, results, slots


@jit(inline="always")
def _mask(number: Any, bit: int) -> Any:
    return np.uint64(-np.int64(number >> bit & 1))


@jit()
def _execute(steps: np.ndarray, start: int, slots: np.ndarray, block: Any) -> None:
    for step in range(start, len(steps)):
        a, b = np.uint64(steps[step, 0]) * block, np.uint64(steps[step, 1]) * block
        c, result = np.uint64(steps[step, 2]) * block, np.uint64(steps[step, 3]) * block
        t = steps[step, 4]  # As the coefficients of its polynomial over GF(2).
        t ^= (t & 0x55) << 1
        t ^= (t & 0x33) << 2
        t ^= (t & 0x0F) << 4
        for word in range(block):
            x, y, z = slots[a + word], slots[b + word], slots[c + word]
            low = _mask(t, 0) ^ x & _mask(t, 1) ^ y & (_mask(t, 2) ^ x & _mask(t, 3))
            high = _mask(t, 4) ^ x & _mask(t, 5) ^ y & (_mask(t, 6) ^ x & _mask(t, 7))
            slots[result + word] = low ^ z & high


@jit()
def simulate(
    lookups: np.ndarray,
    outputs: np.ndarray,
    inputs: np.ndarray,
    rows: np.ndarray,
    first: int,
    flips: np.ndarray,
    start: int,
    stop: int,
    values: np.ndarray,
) -> None:
    changing = _ZERO
    for run in range(start, stop):
        changing |= flips[run] ^ flips[start]
    steps, starts, slot_of, results, count = _compile(lookups, outputs, inputs, first, changing)
    parts = min(-(-rows.shape[1] // _PART_WORDS), _MOST_PARTS_IN_ALL // count, _MOST_PARTS)
    length = max(parts, 1) * _PART_WORDS
    memory, block = np.zeros(count * length + 8, np.uint64), np.uint64(length)
    slots = memory[-np.int64(memory.ctypes.data) % 64 // 8 :]  # They start on a cache line.
    for left in range(0, rows.shape[1], length):
        begin, words = np.uint64(left), np.uint64(min(length, rows.shape[1] - left))
        for row in range(len(rows)):
            slot = np.uint64(slot_of[1 + row]) * block
            for word in range(words if slot else _ZERO):
                slots[slot + word] = rows[row, begin + word]
        for run in range(start, stop):
            changed = flips[run] ^ (flips[run - 1] if run > start else _ZERO)
            stage = 1 + np.int64(leading_zeros(changed | _ONE)) if run > start else 0
            while changed:
                slot = np.uint64(slot_of[1 + first + np.int64(trailing_zeros(changed))]) * block
                for word in range(words if slot else _ZERO):
                    slots[slot + word] = ~slots[slot + word]
                changed &= changed - _ONE
            _execute(steps, starts[stage], slots, block)
            for output in range(len(outputs)):
                slot, mask = np.uint64(results[output]) * block, _mask(outputs[output], 0)
                for word in range(words):
                    values[output, run, begin + word] = slots[slot + word] ^ mask
