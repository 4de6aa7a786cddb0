"""What all kernels share: the arrays of a model, the compiler settings and the threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from dpopt.algorithms.kernels.caching import cache_for

Floats = NDArray[Any]
Ints = NDArray[Any]
Mask = NDArray[np.bool_]
Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

EPSILON = float(np.finfo(float).eps)
EXTRA_OPERATIONS = 4  # roundings in r + γPv - v beyond one per entry of P, with one to spare
THREADED_WORK = 200_000  # below this many multiply-adds, waking a thread costs more than it saves
THREAD_LIMIT: ContextVar[int] = ContextVar("threads", default=numba.config.NUMBA_NUM_THREADS)

unsigned: Any = np.uint32  # an unsigned index spares numba its test for negative positions
wide: Any = np.uint64  # and a loop over these can use vector instructions
signed: Any = np.int64


class ModelArrays(NamedTuple):
    """A model as bare arrays, always maximised. Every index is an int32.

    State s owns pairs `offsets[s]:offsets[s + 1]`; a state with none is terminal and absorbs for
    free. Pair p moves by row `row_of_pair[p]` of the CSR matrix (`indptr`, `indices`, `data`),
    whose rows add to 1 and have sorted columns.
    """

    offsets: Ints
    row_of_pair: Ints
    indptr: Ints
    indices: Ints
    data: Floats
    reward: Floats
    discount: float = 1.0
    one_minus_discount: float = 0.0  # 1 - discount, kept apart because the subtraction loses digits

    @property
    def states(self) -> int:
        return len(self.offsets) - 1

    @property
    def pairs(self) -> int:
        return len(self.reward)

    @property
    def rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def entries(self) -> int:
        return len(self.data)

    @property
    def longest_row(self) -> int:
        return int(np.diff(self.indptr).max(initial=0))

    @property
    def plain(self) -> "ModelArrays":
        """With the matrix written out; a subclass may store it in less room."""
        return self


def _compiled(function: Function, **options: Any) -> Function:
    """Kernels never allocate, so they can do without reference counts, which would slow loops."""
    return cast(Function, numba.njit(_nrt=False, error_model="numpy", **options)(function))


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use, cache on disk, and release the GIL."""
    compiled = _compiled(function, nogil=True, **options)
    vars(compiled)["_cache"] = cache_for(function)  # in place of the one that `cache=True` sets
    compile_for = compiled._compile_for_args  # type: ignore[attr-defined]

    def for_new_types(*args: Any) -> Any:
        """numba calls this with arguments of types that it has not met, and then the result."""
        if not any(isinstance(arg, ModelArrays) and type(arg) is not ModelArrays for arg in args):
            return compile_for(*args)
        return lambda *args: compiled(*(a.plain if isinstance(a, ModelArrays) else a for a in args))

    vars(compiled)["_compile_for_args"] = for_new_types
    return compiled


def summing(function: Function) -> Function:
    """A kernel that may add its terms in any order, and so use vector instructions."""
    return kernel(function, fastmath={"reassoc", "contract"})


def inlined(function: Function) -> Function:
    """Compile as part of each kernel that calls it, fusing multiplications with additions."""
    return _compiled(
        function,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        fastmath={"contract"},
    )


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="dpopt")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def threaded(
    function: Callable[..., Result], items: int | Ints, work: int, *args: Any
) -> list[Result]:
    """Call `function(*args, first, last)` on slices of the items, one slice per thread.

    `items` is their number; or, if they differ in size, where each starts and the last one ends.

    Plain threads, unlike numba's `prange`, survive a fork, may be used from several threads at
    once and need no second compilation. `NUMBA_NUM_THREADS` caps their number.
    """
    count = items if isinstance(items, int) else len(items) - 1
    threads = min(THREAD_LIMIT.get(), 2 * work // THREADED_WORK)
    if threads < 2:
        return [function(*args, 0, count)]
    cuts = [count * part // threads for part in range(1, threads)]
    if not isinstance(items, int):
        shares = [int(items[-1]) * part // threads for part in range(1, threads)]
        cuts = items.searchsorted(np.array(shares, items.dtype)).tolist()
    mine, *others = pairwise([0, *cuts, count])
    futures = [_pool().submit(function, *args, *part) for part in others]
    results = [function(*args, *mine)]
    for future, part in zip(futures, others, strict=True):  # on busy cores, it may not have begun
        results.append(function(*args, *part) if future.cancel() else future.result())
    return results
