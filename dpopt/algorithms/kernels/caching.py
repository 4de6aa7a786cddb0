"""Compiled kernels on disk. A file that is stale, damaged or cannot be written is only a miss.

numba's own cache watches just a kernel's file, not the functions that it inlines or the types that
it takes, and it runs whatever it finds there.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

# A kernel uses nothing of ours from outside this package.
_MODULES = [file for file in files(__package__).iterdir() if file.name.endswith(".py")]
SOURCES = sha256(b"".join(sorted(file.read_bytes() for file in _MODULES))).hexdigest()
SEAL_SIZE = sha256().digest_size


class _SealedFiles:
    """A file for each signature. It starts with a hash of its contents and of their sources."""

    def __init__(self, stem: Path, stamp: Any) -> None:
        self.stem, self.origin = stem, (SOURCES, stamp, numba.__version__)

    def _path(self, key: Any) -> Path:
        return Path(f"{self.stem}.{sha256(repr(key).encode()).hexdigest()[:16]}.nbc")

    def _seal(self, key: Any, code: bytes) -> bytes:
        return sha256(repr((self.origin, key)).encode() + code).digest()

    def load(self, key: Any) -> Any:
        data = self._path(key).read_bytes()
        seal, code = data[:SEAL_SIZE], data[SEAL_SIZE:]
        return pickle.loads(code) if seal == self._seal(key, code) else None

    def save(self, key: Any, compiled: Any) -> None:
        code = dumps(compiled)
        self._path(key).write_bytes(self._seal(key, code) + code)


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stem = Path(self.cache_path, self._impl.filename_base)
        self._cache_file = _SealedFiles(stem, self._impl.locator.get_source_stamp())

    def _guard_against_spurious_io_errors(self) -> suppress:
        return suppress(OSError)


def cache_for(function: Callable[..., Any]) -> Any:
    """Where no folder can be written, there is none, and each process compiles for itself."""
    try:
        return _KernelCache(function)
    except (RuntimeError, OSError):
        return NullCache()
