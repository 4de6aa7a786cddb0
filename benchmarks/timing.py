"""Timing one contestant in a process of its own. Needs Linux with glibc, for fork and memory."""

import ctypes
import multiprocessing
import re
import signal
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

CRASHED, TIMED_OUT = "crashed", "timed out"
LOADING = 300.0  # seconds for a contestant to convert its input


class Timing(NamedTuple):
    seconds: float  # inf if it failed or ran out of time
    megabytes: float = np.nan  # peak memory, above what the process held before the run
    result: object = None
    failure: str = ""  # why there is no time

    @property
    def crashed(self):
        return self.failure.startswith(CRASHED)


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
        pipe.send(Timing(np.inf, failure=f"{CRASHED} with {error!r:.80}"))


def timed(prepare, limit=60.0):
    """The best of a second's runs of `prepare()`'s result; `prepare` itself is not timed."""
    receive, send = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_child, args=(prepare, send))
    child.start()
    send.close()
    timings, failure, ready = [], "", False
    try:
        while receive.poll(limit if ready else LOADING):
            if (message := receive.recv()) == "ready":
                ready = True
            else:
                timings.append(message)
        failure = TIMED_OUT + (f" after {limit:.3g} s" if ready else " while loading")
    except EOFError:  # the process has ended
        child.join(1.0)
        code = child.exitcode or 0
        how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        failure = f"{CRASHED} with {how}"
    child.kill()
    child.join()
    if not timings:
        return Timing(np.inf, failure=failure)
    return min(timings, key=lambda timing: timing.seconds)._replace(megabytes=timings[0].megabytes)


def verified(prepare, exact, limit, tol):
    """`timed`, with no time for an answer that is missing, or further than `tol` from `exact`."""
    timing = timed(prepare, limit)
    if timing.failure:
        return timing
    if timing.result is None or not np.isfinite(timing.result).all():
        return Timing(np.inf, failure="gave no answer")
    error = np.abs(timing.result - exact).max()
    return timing if error <= tol else Timing(np.inf, failure=f"wrong by {error:.2g}")


def fastest(rivals, exact, limit, tol):
    """The best right one's name and timing, and what went wrong with the others, by name.

    If none is right, the time is the limit; or NaN if all crashed, which says nothing of speed.
    """
    winner, best, failures = "", Timing(limit), {}
    for name, prepare in rivals.items():
        timing = verified(prepare, exact, min(limit, 1.5 * best.seconds + 0.1), tol)
        if timing.seconds < best.seconds:
            winner, best = name, timing
        elif timing.failure and not (winner and timing.failure.startswith(TIMED_OUT)):
            failures[name] = timing  # one that was cut short for being behind has not failed
    if sum(timing.crashed for timing in failures.values()) == len(rivals):
        best = Timing(np.nan)
    return winner or "none", best, {name: timing.failure for name, timing in failures.items()}


def geometric_mean(ratios):
    return float(np.exp(np.log(list(ratios)).mean()))
