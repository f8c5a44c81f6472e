"""A SIMD register of float32 as a numba type, with arithmetic and the few functions that our kernels need.

LLVM's own vectoriser gives up on a scan, so the kernels spell the lanes out. The IR is portable: LLVM splits a vector
that is wider than the processor's. Indices are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from cmr_agent.models.jit import inline, intrinsic

Table = NDArray[np.float32]

# Follows numba's target, which also keys its cache.
_CHOSEN: str | None = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = binding.get_host_cpu_features().flatten() if _CHOSEN is None else _CHOSEN
LANES = 16 if "+avx512f" in _FEATURES else 8
LOG2_E = math.log2(math.e)

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
# Far enough out to be invisible in float32, and near enough that products do not turn denormal, which is slow.
_EXPONENT_LIMIT = 60.0
# Adding this rounds to a whole number and leaves it, with float32's exponent bias, in the low bits.
_ROUNDER = 1.5 * 2**23 + 127


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, front_type: Any) -> None:
        super().__init__(manager, front_type, _FLOATS)


def _spread(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _lanewise(symbol: Any, emit: Callable[..., Any]) -> None:
    """Defines `symbol` on two vectors by its IR. A plain number stands for itself in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value if kind == _vector else _spread(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    type_callable(symbol)(lambda _: lambda a, b: _vector if _vector in (a, b) else None)
    for kinds in ((_VectorType, _VectorType), (_VectorType, types.Float), (types.Float, _VectorType)):
        lower_builtin(symbol, *kinds)(generate)


def _power_of_two(builder: Any, rounded: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS([23] * LANES)), _FLOATS)


def at_least(x: Any, floor: Any) -> Any:
    """Lets a NaN through."""


def at_most(x: Any, ceiling: Any) -> Any:
    """Lets a NaN through."""


_FUSE = ["contract"]
_lanewise(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_lanewise(operator.iadd, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_lanewise(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_lanewise(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_lanewise(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
# a << b is a * 2 ** n, for b = n + _ROUNDER.
_lanewise(operator.lshift, lambda builder, a, b: builder.fmul(a, _power_of_two(builder, b)))
_lanewise(at_least, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
_lanewise(at_most, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, values[0])
    width = builder.extract_value(table.shape, 1)
    return builder.gep(table.data, [builder.add(builder.mul(values[1], width), values[2])])


def _is_table(kind: Any) -> bool:
    return bool(kind.dtype == types.float32 and kind.ndim == 2 and kind.layout == "C")


@intrinsic
def load(_: Any, table: Any, row: Any, column: Any) -> Any:
    """table[row, column : column + LANES]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return (_vector(table, types.intp, types.intp), generate) if _is_table(table) else None


@intrinsic
def broadcast(_: Any, table: Any, row: Any, column: Any) -> Any:
    """table[row, column] in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(builder, builder.load(_address(context, builder, signature, values)))

    return (_vector(table, types.intp, types.intp), generate) if _is_table(table) else None


@intrinsic
def store(_: Any, table: Any, row: Any, column: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        builder.store(values[3], builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return (types.void(table, types.intp, types.intp, _vector), generate) if _is_table(table) else None


@intrinsic
def zero(_: Any) -> Any:
    return _vector(), lambda *_: _FLOATS(None)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(reduce, [ir.FloatType()(-0.0), values[0]], fastmath=["reassoc"])

    return types.float32(_vector), generate


@intrinsic
def any_below(_: Any, value: Any, limit: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *values), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_vector, _vector), generate


@inline
def exp2(x: Any) -> Any:
    """2 ** x for x up to the limit, to 2e-7, and exact at 0 so that slow states neither leak nor grow."""
    x = at_least(x, -_EXPONENT_LIMIT)
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    tail = 0.0555073374 + f * (0.00967151265 + f * 0.00132647272)
    return (1.0 + f * (0.693146978 + f * (0.240222421 + f * tail))) << rounded


@inline
def sigmoid(x: Any) -> Any:
    return 1.0 / (1.0 + exp2(at_most(x * -LOG2_E, _EXPONENT_LIMIT)))


@inline
def silu_slope(x: Any, sigmoid_x: Any) -> Any:
    return sigmoid_x * (1.0 + x * (1.0 - sigmoid_x))


@inline
def softplus(x: Any) -> Any:
    """max(x, 0) + log(1 + e) with e = exp(-|x|), the logarithm as the series of 2 atanh(e / (2 + e))."""
    e = exp2(at_most(x, 0.0 - x) * LOG2_E)
    s = e / (2.0 + e)
    q = s * s
    series = 2.0 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return at_least(x, 0.0) + s * series
