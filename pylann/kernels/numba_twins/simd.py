"""Vectors of 16 floats for Numba, whose own vectoriser gains little on short loops.

LLVM divides each vector among whatever registers the processor has. Numba's cache does not notice
a change to this file: touch the files that use it.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16

# To its callers, an intrinsic does not have its first parameter.
_intrinsic: Any = extending.intrinsic

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("pylann.Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, _FLOATS)


_vector = _VectorType()


def zeros(*shape: int) -> np.ndarray:
    """(*shape, LANES) of float32, aligned as `vectors` needs."""
    size = 4 * LANES * int(np.prod(shape))
    memory = np.zeros(size + 4 * LANES, np.uint8)
    start = -memory.ctypes.data % (4 * LANES)
    return memory[start : start + size].view(np.float32).reshape(*shape, LANES)


@_intrinsic
def vectors(typing: Any, array: Any) -> Any:
    """An array from `zeros`, to be indexed by vector. Indices are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.bitcast(data, _FLOATS.as_pointer())

    return types.CPointer(_vector)(array), emit


@_intrinsic
def splat(typing: Any, number: Any) -> Any:
    """The number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], number)

    return _vector(number), emit


@_intrinsic(prefer_literal=True)
def swap_lanes(typing: Any, values: Any, distance: Any) -> Any:
    """Lane i takes the value of lane i ^ distance, which must be a constant."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sources = [lane ^ distance.literal_value for lane in range(LANES)]
        return builder.shuffle_vector(arguments[0], arguments[0], _INTS(sources))

    return _vector(values, distance), emit


@_intrinsic
def has_bits(typing: Any, values: Any, mask: Any) -> Any:
    """1 where a lane's bits meet those of the integer `mask`, and 0 elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted = _broadcast(builder, context.cast(builder, arguments[1], mask, types.int32))
        common = builder.and_(builder.bitcast(arguments[0], _INTS), wanted)
        is_set = builder.icmp_unsigned("!=", common, _INTS(None))
        return builder.select(is_set, _FLOATS([1.0] * LANES), _FLOATS(None))

    return _vector(values, mask), emit


@_intrinsic
def as_exponent(typing: Any, values: Any) -> Any:
    """The floats whose exponent fields are the lanes' lowest bits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shifted = builder.shl(builder.bitcast(arguments[0], _INTS), _INTS([23] * LANES))
        return builder.bitcast(shifted, _FLOATS)

    return _vector(values), emit


@_intrinsic
def clamp(typing: Any, values: Any, limit: Any) -> Any:
    """Each lane held within ±limit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        held, high = arguments[0], _as_vector(context, builder, arguments[1], limit)
        for comparison, bound in ("<", high), (">", builder.fneg(high)):
            held = builder.select(builder.fcmp_ordered(comparison, held, bound), held, bound)
        return held

    return _vector(values, limit), emit


def _broadcast(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(None)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _as_vector(context: Any, builder: Any, value: Any, given: Any) -> Any:
    if given == _vector:
        return value
    return _broadcast(builder, context.cast(builder, value, given, types.float32))


def _define(operation: Any, instruction: str) -> None:
    """Let `operation` take two vectors, or a vector and then a number."""

    @type_callable(operation)
    def result_type(context: Any) -> Any:
        return lambda left, right: _vector if left == _vector else None

    @lower_builtin(operation, _VectorType, _VectorType)
    @lower_builtin(operation, _VectorType, types.Number)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        right = _as_vector(context, builder, arguments[1], signature.args[1])
        return getattr(builder, instruction)(arguments[0], right, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
