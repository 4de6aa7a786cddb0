"""Pickling objects that hold lambdas and closures."""

import io
import pickle
from typing import Any, Self

import cloudpickle


class HoldsFunctions:
    """A base class whose instances go by cloudpickle, even when plain `pickle` is asked."""

    def __reduce__(self) -> tuple[Any, ...]:
        _Pickler(file := io.BytesIO()).dump(self)
        return pickle.loads, (file.getvalue(),)

    def __copy__(self) -> Self:
        """`copy.copy` would otherwise go through that pickle."""
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """Inner objects join the outermost one's pickle, so that what they share stays shared."""
        if isinstance(item, HoldsFunctions):
            return object.__new__, (type(item),), item.__getstate__()
        return super().reducer_override(item)
