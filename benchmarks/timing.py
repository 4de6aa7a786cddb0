"""Timing one contestant in a process of its own. Needs Linux with glibc, for fork and memory."""

import ctypes
import multiprocessing
import re
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Timing(NamedTuple):
    seconds: float  # inf if it failed or ran out of time
    megabytes: float = np.nan  # peak memory, above what the process held before the run
    result: object = None


def _memory(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _child(prepare, pipe):
    try:
        run = prepare()
        ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed, and kept, would hide growth
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, spent = _memory("VmRSS"), 0.0
        pipe.send("ready")
        for _ in range(25):
            started = time.perf_counter()
            result = run()
            seconds = time.perf_counter() - started
            pipe.send(Timing(seconds, _memory("VmHWM") - before, result))
            if (spent := spent + seconds) > 1.0:
                break
    except Exception as error:
        pipe.send(Timing(np.inf, result=repr(error)))


def timed(prepare, limit=60.0):
    """The best of a second's runs of `prepare()`'s result; `prepare` itself is not timed."""
    receive, send = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_child, args=(prepare, send))
    child.start()
    send.close()
    timings = []
    try:
        while receive.poll(limit if timings else 300):
            message = receive.recv()
            timings.append(Timing(np.inf) if message == "ready" else message)
    except EOFError:
        pass
    child.kill()
    child.join()
    best = min(reversed(timings), key=lambda timing: timing.seconds, default=Timing(np.inf))
    return best._replace(
        megabytes=next((t.megabytes for t in timings if t.seconds < np.inf), np.nan)
    )


def geometric_mean(ratios):
    return float(np.exp(np.log(list(ratios)).mean()))
