"""Refusing work that would not fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil

from dpopt.errors import TooLargeError

SMALL = 2e8  # bytes; for less than this it is not worth asking
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_memory() -> float:
    """The bytes that this process can still have: of the machine, its container and `ulimit`."""
    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free.append(int(Path(path).read_text()) - used.rss)
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(limit - used.vms)
    return max(min(free), 0)


def require_memory(size: float, what: str, advice: str) -> None:
    """`size` is in bytes."""
    if size > SMALL and size > (free := free_memory()):
        raise TooLargeError(
            f"{what} would take about {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free. {advice}"
        )
