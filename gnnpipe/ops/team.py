"""Running a kernel on torch's own OpenMP threads.

After each of its operations torch's workers spin for milliseconds, so a second pool (numba's or
Python's) would fight them for the cores. A kernel is instead a serial function over a range of
rows, and machine code hands one range to each of those workers, with no GIL in between.
"""

import ctypes
import inspect
import os
from collections.abc import Callable
from functools import cache, lru_cache
from types import FunctionType
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel
from gnnpipe.ops.torch_internals import TORCH_LIBRARY

# A second thread pays from about this many multiply-adds on.
_GRAIN = 1 << 14

_torch_library = ctypes.CDLL(TORCH_LIBRARY)
_START, _NUMBER, _SIZE = (
    ctypes.cast(getattr(_torch_library, name, 0), ctypes.c_void_p).value
    for name in ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
)
# OpenMP's threads do not survive a fork, and a child that calls on them hangs.
_has_team = [True] if _START and _NUMBER and _SIZE else []
if _has_team:
    os.register_at_fork(after_in_child=_has_team.clear)


def in_parallel(function: Any, rows: Array | int, cost: int, *args: Any) -> None:
    """Call the kernel `function(start, stop, *args)` so that the ranges cover all rows.

    `rows` is their number, or their offsets if they differ in size. `cost` is per entry.
    A kernel that adds up over rows names a first parameter `piece`, below `most_pieces()`.
    """
    # Always the whole team: OpenMP ends and restarts threads whenever the team's size changes.
    threads = torch.get_num_threads() if _has_team else 1
    if isinstance(rows, int):
        count, bounds = rows, _even_bounds(rows, cost, threads)
    else:
        count, bounds = rows.size - 1, _even_bounds(int(rows[-1]), cost, threads)
        if bounds is not None:
            bounds = rows.searchsorted(bounds.astype(rows.dtype))
            bounds[-1] = count
    if bounds is None:
        if _takes_piece(function):
            function(0, 0, count, *args)
        else:
            function(0, count, *args)
        return
    if _launcher(function)(_START, _NUMBER, _SIZE, threads, bounds, *args):
        raise MemoryError(f"{function.__name__} could not allocate its scratch space")


def most_pieces() -> int:
    """Return the largest number of row ranges into which `in_parallel` splits a job."""
    return torch.get_num_threads()


@lru_cache(maxsize=64)
def _even_bounds(entries: int, cost: int, threads: int) -> Array | None:
    pieces = min(threads, entries * cost // _GRAIN)
    return np.arange(pieces + 1) * entries // pieces if pieces > 1 else None


@cache
def _takes_piece(function: Any) -> bool:
    return "piece" in inspect.signature(function.py_func).parameters


def _template(start: int, number: int, size: int, threads: int, bounds: Array, *args: Any) -> Any:
    return run_team((start, number, size, threads, bounds, args))  # type: ignore[name-defined] # noqa: F821


@cache
def _launcher(function: Any) -> Callable[..., bool]:
    """Compile `_template` for one kernel, under its name and file so as to be cached beside it."""
    own, name = function.py_func.__code__, f"{function.__name__}_on_team"
    code = _template.__code__.replace(co_filename=own.co_filename, co_name=name, co_qualname=name)
    return kernel(
        FunctionType(code, {"__name__": function.__module__, "run_team": _run_team(function)})
    )


def _run_team(function: Any) -> Any:
    """Return an intrinsic that runs the kernel on the OpenMP team, and gives true on failure."""
    int32, takes_piece = ir.IntType(32), _takes_piece(function)

    def call(builder: Any, address: Any, returns: Any, *args: Any) -> Any:
        signature = ir.FunctionType(returns, [arg.type for arg in args])
        return builder.call(builder.inttoptr(address, signature.as_pointer()), args)

    @intrinsic
    def run_team(_: Any, job: Any) -> Any:
        range_types = [types.intp] * (3 if takes_piece else 2)
        body_types = (*range_types, *job[-1])
        function.compile(body_types)
        body = function.overloads[body_types]

        def emit_worker(context: Any, module: Any, shared: Any) -> Any:
            """for piece in range(thread number, pieces, team size): body(its bounds, *args)"""
            worker = ir.Function(
                module,
                ir.FunctionType(ir.VoidType(), [shared.type]),
                module.get_unique_name("worker"),
            )
            worker.linkage = "internal"
            builder = ir.IRBuilder(worker.append_basic_block())
            job_at, failed_at = (
                cgutils.gep_inbounds(builder, worker.args[0], 0, k) for k in (0, 1)
            )
            _, number, size, _, bounds, args = cgutils.unpack_tuple(
                builder, builder.load(job_at), len(job)
            )
            first, step = (
                builder.sext(call(builder, f, int32), cgutils.intp_t) for f in (number, size)
            )
            bounds, one = context.make_array(job[-2])(context, builder, bounds), cgutils.intp_t(1)
            with cgutils.for_range_slice(builder, first, builder.sub(bounds.nitems, one), step) as (
                piece,
                _,
            ):
                ends = [
                    builder.load(builder.gep(bounds.data, [k]))
                    for k in (piece, builder.add(piece, one))
                ]
                values = [*ends, *cgutils.unpack_tuple(builder, args, len(job[-1]))]
                if takes_piece:
                    values.insert(0, piece)
                status, _ = context.call_internal_no_propagate(
                    builder, body.fndesc, body.signature, values
                )
                with builder.if_then(status.is_error):
                    builder.store(cgutils.true_bit, failed_at)
            builder.ret_void()
            return worker

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            context.add_linking_libs([body.library])
            shared = cgutils.alloca_once_value(
                builder, cgutils.make_anonymous_struct(builder, [args[0], cgutils.false_bit])
            )
            start, threads = (builder.extract_value(args[0], k) for k in (0, 3))
            worker = emit_worker(context, builder.module, shared)
            call(
                builder,
                start,
                ir.VoidType(),
                worker,
                shared,
                builder.trunc(threads, int32),
                int32(0),
            )
            return builder.load(cgutils.gep_inbounds(builder, shared, 0, 1))

        return types.boolean(job), emit

    return run_team
