"""A SIMD register of float32 as a numba type, with arithmetic and the few functions that the block needs.

LLVM's own vectoriser gives up on a scan, so the kernels spell the lanes out. The IR is portable: LLVM splits a vector
that is wider than the processor's. Indices are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
LOG2_E = math.log2(math.e)

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
# Far enough out to be invisible in float32, and near enough that products do not turn denormal, which is slow.
_EXPONENT_LIMIT = 60.0
# Adding this rounds to a whole number and leaves it, with float32's exponent bias, in the low bits.
_ROUNDER = 1.5 * 2**23 + 127


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles on first use, releases the GIL, and caches on disk wherever numba finds a folder it may write to."""
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:
        return numba.njit(function, nogil=True, error_model="numpy")


inline: Any = numba.njit(forceinline=True, error_model="numpy")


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


def _lanewise(emit: Callable[..., Any]) -> Any:
    """A function of two vectors from its IR. A plain number stands for itself in every lane."""

    def typed(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vectors = [
                value if kind == _vector else _spread(builder, context.cast(builder, value, kind, types.float32))
                for value, kind in zip(values, signature.args, strict=True)
            ]
            return emit(builder, *vectors)

        return _vector(left, right), generate

    return intrinsic(typed)


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def choose(a, b):  # type: ignore[no-untyped-def]  # numba wants the same signature on both
        return (lambda a, b: apply(a, b)) if _vector in (a, b) else None

    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(choose)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub,), "fsub")
_define_operator((operator.mul,), "fmul")
_define_operator((operator.truediv,), "fdiv")

# Both pass a NaN in their first argument through.
at_least = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
at_most = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))
_scale = _lanewise(
    lambda builder, a, rounded: builder.fmul(
        a, builder.bitcast(builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS([23] * LANES)), _FLOATS)
    )
)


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


@inline
def exp2(x: Any) -> Any:
    """2 ** x for x up to the limit, to 2e-7, and exact at 0 so that slow states neither leak nor grow."""
    x = at_least(x, -_EXPONENT_LIMIT)
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    tail = 0.0555073374 + f * (0.00967151265 + f * 0.00132647272)
    return _scale(1.0 + f * (0.693146978 + f * (0.240222421 + f * tail)), rounded)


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
