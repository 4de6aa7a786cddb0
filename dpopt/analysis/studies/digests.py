"""A hash of a model and a question, taken from their contents alone."""

import pickle
from dataclasses import fields
from hashlib import sha256
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from scipy.stats import rv_continuous, rv_discrete

from dpopt.core.outcomes import Deferred

# Pickle writes a class or a function as its name. That settles what it does only in these packages.
LIBRARIES = {"dpopt", "numpy", "pandas", "pyarrow", "scipy"}
STANDARD = {"builtins", "collections", "copyreg", "datetime", "decimal", "fractions", "functools"}


class _Contents(pickle.Pickler):
    def persistent_id(self, item: Any) -> Any:
        """What to write in place of an item; None to write it as usual."""
        module = getattr(item, "__module__", None) or "builtins"
        if (package := module.partition(".")[0]) not in LIBRARIES and package not in STANDARD:
            raise pickle.PicklingError(f"Code in {module} may have changed.")
        if isinstance(item, Deferred):  # outcomes that no solver looks at
            return Deferred
        params = getattr(type(item), "__dataclass_params__", None)
        if params and params.frozen:  # its fields, without what it has cached
            return type(item), *(getattr(item, field.name) for field in fields(item))
        if isinstance(item, rv_discrete | rv_continuous):  # less its methods and its random state
            data = {name: value for name, value in vars(item).items() if not callable(value)}
            return type(item), data | {"_random_state": None}
        if isinstance(item, set | frozenset):  # whose order differs between processes
            return type(item), sorted(item, key=repr)
        return None


def digest(item: Any) -> str | None:
    """Equal digests mean equal contents. None if the item holds code, or has no pickle."""
    total = sha256(import_module("dpopt").__version__.encode())
    pickler = _Contents(SimpleNamespace(write=total.update), protocol=5)
    pickler.fast = True  # so that two references to an object are like two copies of it
    try:
        pickler.dump(item)
    except Exception:
        return None
    return total.hexdigest()[:32]
