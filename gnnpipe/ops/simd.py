"""Register-held vectors of float32 for kernels.

numba's own loops keep a running sum in memory and spend most of a short row on set-up, which
makes a sparse product three times slower. LLVM maps these vectors onto whatever the processor has.
Positions count the elements of a contiguous array, whatever its shape. A vector has `LANES` lanes,
unless a constant `lanes` asks for fewer.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES, HALF, QUARTER = 64, 32, 16
# How many entries ahead a kernel prefetches.
LOOKAHEAD = 16
_CACHE_LINE = 16
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes{count}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(_FLOAT, numba_type.count))


def _count(lanes: Any) -> int:
    return lanes if isinstance(lanes, int) else lanes.literal_value


def _given(lanes: Any) -> Any:
    return types.Omitted(lanes) if isinstance(lanes, int) else lanes


def _call(builder: Any, name: str, returns: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, name), args, **options
    )


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    empty = ir.VectorType(value.type, count)(None)
    first = builder.insert_element(empty, value, _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, count)(None))


def _address(context: Any, builder: Any, signature: Any, args: Any, offset: int = 0) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [builder.add(args[1], args[1].type(offset))])


def _masked(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> tuple[Any, ...]:
    """The address, alignment and mask of a load or a store."""
    address = builder.bitcast(_address(context, builder, signature, args), vector.as_pointer())
    positions = ir.VectorType(_INT, vector.count)(list(range(vector.count)))
    mask = builder.icmp_signed("<", positions, _broadcast(builder, args[2], vector.count))
    return address, _INT(4), mask


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any = LANES) -> Any:
    """`value` in every lane."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _broadcast(builder, args[0], _count(lanes))

    return _Lanes(_count(lanes))(types.float32, _given(lanes)), emit


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, position: Any, count: Any, lanes: Any = LANES) -> Any:
    """Up to `count` values from `position` on; zero in the other lanes."""
    vector = ir.VectorType(_FLOAT, _count(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = *_masked(context, builder, signature, args, vector), vector(None)
        return _call(builder, f"llvm.masked.load.v{vector.count}f32.p0", vector, *operands)

    return _Lanes(vector.count)(array, types.intp, types.int32, _given(lanes)), emit


@intrinsic
def store(_: Any, array: Any, position: Any, count: Any, values: Any) -> Any:
    """Write up to `count` lanes from `position` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        operands = args[3], *_masked(context, builder, signature, args, args[3].type)
        _call(builder, f"llvm.masked.store.v{values.count}f32.p0", ir.VoidType(), *operands)

    return types.void(array, types.intp, types.int32, values), emit


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, position: Any, lanes: Any = LANES) -> Any:
    """Start to bring what a later `load` will read into the cache. Any position is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for offset in range(0, _count(lanes), _CACHE_LINE):
            address = _address(context, builder, signature, args, offset)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    return types.void(array, types.intp, _given(lanes)), emit


@intrinsic
def total(_: Any, values: Any) -> Any:
    """The sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{values.count}f32"
        return _call(builder, name, _FLOAT, _FLOAT(0), args[0], fastmath=("reassoc",))

    return types.float32(values), emit


@intrinsic
def if_active(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane: `otherwise if test <= 0 else then`, so that ReLU lets NaN through."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", args[0], args[0].type(None)), *args[1:])

    return test(test, test, test), emit


def _define_operator(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract",))

        return left(left, left), emit

    @overload(python_operator, strict=False)
    def choose(left: Any, right: Any) -> Any:
        fits = isinstance(left, _Lanes) and left == right
        return (lambda left, right: apply(left, right)) if fits else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
