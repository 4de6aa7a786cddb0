"""A race says why a contestant has no time."""

import os
import signal
import sys
import time

import numpy as np
import pytest

from benchmarks.timing import fastest, verified

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
EXACT = np.ones(2)


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


def running(run):
    return lambda: run


@pytest.mark.parametrize(
    ("prepare", "failure"),
    [
        (running(killed), "crashed with SIGKILL"),
        (killed, "crashed with SIGKILL"),
        (running(lambda: os._exit(3)), "crashed with exit status 3"),
        (running(lambda: {}["key"]), "crashed with KeyError('key')"),
        (running(lambda: EXACT + 0.5), "wrong by 0.5"),
        (running(lambda: EXACT * np.nan), "gave no answer"),
        (running(lambda: None), "gave no answer"),
        (running(lambda: EXACT), ""),
        (running([EXACT].pop), ""),  # it can run only once
    ],
)
def test_the_failure_is_named(prepare, failure):
    timing = verified(prepare, EXACT, 60, 0.1)
    assert timing.failure == failure
    assert np.isinf(timing.seconds) == bool(failure)


def test_a_crash_does_not_count_as_the_time_limit():
    winner, best, failures = fastest({"peer": running(killed)}, EXACT, 60, 0.1)
    assert (winner, failures) == ("none", {"peer": "crashed with SIGKILL"})
    assert np.isnan(best.seconds)
    _, best, failures = fastest({"peer": running(lambda: time.sleep(60))}, EXACT, 0.05, 0.1)
    assert (best.seconds, failures) == (0.05, {"peer": "timed out after 0.05 s"})
