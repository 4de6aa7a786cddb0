"""Running the points of a study in this process, in worker processes, or on the user's executor."""

import io
import os
import sys
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from queue import SimpleQueue
from typing import Any

from loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from dpopt.analysis.studies.study import Row, Task, failure
from dpopt.errors import DpoptError


def _exit_with(parent: int) -> None:
    """End this worker when its parent ends: one that is killed cannot close its pools."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":  # elsewhere, an orphan's parent id does not change
        threading.Thread(target=watch, daemon=True).start()


def _start_worker(parent: int) -> None:
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115 (loky reports crashes there)
    _exit_with(parent)


class Processes:
    """Each worker process is a pool of its own, so that one that dies takes only its own point."""

    def __init__(self, count: int) -> None:
        self.threads, self.idle = ThreadPoolExecutor(count), SimpleQueue[Any]()
        self.pools: list[Any] = []
        self.streams = ExitStack()  # loky flushes both, which a program with no console lacks
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is None:
                self.streams.enter_context(redirect(io.StringIO()))
        for _ in range(count):
            self.idle.put(self._pool())

    def _pool(self) -> Any:
        pool = ProcessPoolExecutor(1, initializer=_start_worker, initargs=[os.getpid()])
        self.pools.append(pool)
        return pool

    def _run(self, task: Task) -> Row:
        pool = self.idle.get()
        try:
            return pool.submit(task).result()
        except BrokenExecutor:
            pool = self._pool()
            raise DpoptError("The worker process died, perhaps for lack of memory.") from None
        finally:
            self.idle.put(pool)

    def submit(self, task: Task) -> Any:
        return self.threads.submit(self._run, task)

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        for pool in self.pools:
            pool.shutdown(kill_workers=True)
        self.streams.close()


def finished(
    tasks: Sequence[Task], executor: Any, workers: int
) -> Generator[tuple[int, Row], None, None]:
    """Each point's number and row, as it comes. Closing this cancels the points still waiting."""
    if executor is None and (workers := min(workers, len(tasks))) <= 1:
        yield from ((at, task.run(alone=True)) for at, task in enumerate(tasks))
        return
    own = Processes(workers) if executor is None else None
    if hasattr(executor, "get_executor"):  # a Dask client
        executor = executor.get_executor(pure=False)
    futures: dict[Any, int] = {}
    try:
        with threadpool_limits(1):  # so that workers which are threads all restore the same limit
            for at, task in enumerate(tasks):
                try:
                    futures[(own or executor).submit(task)] = at
                except Exception as error:
                    yield at, failure(error)
            for future in as_completed(futures):
                try:
                    yield futures[future], future.result()
                except Exception as error:
                    yield futures[future], failure(error)
    finally:
        for future in futures:
            future.cancel()
        if own:
            own.close()
