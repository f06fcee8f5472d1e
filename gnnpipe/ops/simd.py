"""A register-held vector of float32 for kernels.

numba's own loops keep a running sum in memory and spend most of a short row on set-up, which
makes a sparse product three times slower. LLVM maps these vectors onto whatever the processor has.
Positions count the elements of a contiguous array, whatever its shape.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 64
# How many entries ahead a kernel prefetches.
LOOKAHEAD = 16
_CACHE_LINE = 16
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _LanesType()


def _call(builder: Any, name: str, returns: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, name), args, **options
    )


def _broadcast(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(None)
    first = builder.insert_element(empty, value, _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, LANES)(None))


def _address(context: Any, builder: Any, signature: Any, args: Any, offset: int = 0) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [builder.add(args[1], args[1].type(offset))])


def _first(builder: Any, count: Any) -> Any:
    positions = ir.VectorType(_INT, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", positions, _broadcast(builder, count))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _lanes(types.float32), lambda _, builder, __, args: _broadcast(builder, args[0])


@intrinsic
def load(_: Any, array: Any, position: Any, count: Any) -> Any:
    """Up to `count` values from `position` on; zero in the other lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), _VECTOR.as_pointer())
        operands = address, _INT(4), _first(builder, args[2]), _VECTOR(None)
        return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", _VECTOR, *operands)

    return _lanes(array, types.intp, types.int32), emit


@intrinsic
def store(_: Any, array: Any, position: Any, count: Any, values: Any) -> Any:
    """Write up to `count` lanes from `position` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), _VECTOR.as_pointer())
        operands = args[3], address, _INT(4), _first(builder, args[2])
        _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *operands)

    return types.void(array, types.intp, types.int32, _lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start to bring what a later `load` will read into the cache. Any position is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for offset in range(0, LANES, _CACHE_LINE):
            address = _address(context, builder, signature, args, offset)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    return types.void(array, types.intp), emit


@intrinsic
def total(_: Any, values: Any) -> Any:
    """The sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        return _call(builder, name, _FLOAT, _FLOAT(0), args[0], fastmath=("reassoc",))

    return types.float32(_lanes), emit


@intrinsic
def if_active(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane: `otherwise if test <= 0 else then`, so that ReLU lets NaN through."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", args[0], _VECTOR(None)), *args[1:])

    return _lanes(_lanes, _lanes, _lanes), emit


def _define_operator(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract",))

        return _lanes(_lanes, _lanes), emit

    @overload(python_operator, strict=False)
    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == _lanes else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
