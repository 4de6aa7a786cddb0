"""Two processor instructions that numba has no name for."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

AHEAD = 12  # how many turns of a loop before its use an entry is prefetched


def _call(builder: Any, name: str, result: Any, arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.declare_intrinsic(name, [arguments[0].type], signature)
    return builder.call(function, arguments, **options)


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """`prefetch(array, index)` starts loading an entry that is needed soon. Any index is safe."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        entries = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(entries, [context.cast(builder, arguments[1], index, numba.intp)])
        to_read, in_every_cache, as_data = map(cgutils.int32_t, (0, 3, 1))
        given = builder.bitcast(address, cgutils.voidptr_t), to_read, in_every_cache, as_data
        _call(builder, "llvm.prefetch", ir.VoidType(), given)

    return numba.void(array, index), emit


def _larger(_: Any, a: Any, b: Any) -> Any:
    """`larger(a, b)` of two floats, neither NaN. Unlike `max`, a loop of these is vectorised."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.maxnum", arguments[0].type, arguments, fastmath=("nnan", "nsz"))

    return a(a, a), emit


prefetch: Any = intrinsic(_prefetch)
larger: Any = intrinsic(_larger)
