"""HiGHS itself, for what cvxpy does not offer: re-solving from a basis, and adding cuts."""

from threading import Event, Lock
from typing import Any

import highspy
import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.budget import check_time, interruptibly
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.solvers.lp.endings import InconclusiveError, NoOptimumError, OutOfTimeError

SIMPLEX = "HiGHS simplex"
Status = highspy.HighsModelStatus
VERDICTS = (Status.kOptimal, Status.kInfeasible, Status.kUnbounded, Status.kTimeLimit)

# By default HiGHS drops matrix entries up to 1e-9, and refuses those from 1e15.
HIGHS_OPTIONS = {
    "small_matrix_value": 1e-12,
    "large_matrix_value": np.inf,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
}
TIGHTEST = 1e-10  # tolerance
QUICK_ENTRIES = 5_000  # a linear program with fewer ends within a fraction of a second
SIMPLEX_ROWS = 2_000  # of the primal; beyond, an interior-point method is far quicker


def tolerances(size: float) -> dict[str, Any]:
    return {f"{side}_feasibility_tolerance": size for side in ("primal", "dual")}


def routes(rows: int, tolerance: float) -> list[tuple[str, dict[str, Any]]]:
    """Names and options for each way to an optimal basis. Where one breaks down, another may not.

    Presolve comes last: substituting along a queue makes rounding errors grow exponentially.
    """
    options = tolerances(tolerance) | {"solver": "simplex", "presolve": "off"}
    both = [(SIMPLEX, options), ("HiGHS crossover", options | {"solver": "ipm"})]
    return [*both[:: 1 if rows <= SIMPLEX_ROWS else -1], (SIMPLEX, options | {"presolve": "on"})]


class Highs:
    """`highspy.Highs`, except that a refused call raises. HiGHS only returns a status.

    A run that may be long is left to another thread, which is told to stop if the wait is broken
    off. Other calls then wait until it has.
    """

    def __init__(self) -> None:
        self._highs, self._busy = highspy.Highs(), Lock()
        self.integer = False  # whether any variable is

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any) -> Any:
            with self._busy:
                result = getattr(self._highs, name)(*arguments)
            if isinstance(result, highspy.HighsStatus) and result == highspy.HighsStatus.kError:
                raise InconclusiveError(
                    f"HiGHS refused the linear program, in {name}. Its numbers may be too far "
                    "apart in size: try smaller penalties or limits, or method 'decomposition'."
                )
            return result

        return call

    def run(self) -> Status:
        check_time()
        long = self.integer or self.getNumNz() > QUICK_ENTRIES
        ending = self._run_aside() if long else self._highs.run()
        return Status.kSolveError if ending == highspy.HighsStatus.kError else self.getModelStatus()

    def _run_aside(self) -> highspy.HighsStatus:
        abandoned = Event()
        try:
            return interruptibly(lambda: self._run_until(abandoned))
        finally:
            abandoned.set()

    def _run_until(self, abandoned: Event) -> highspy.HighsStatus:
        highs = self._highs
        with self._busy:
            for poll in (highs.cbSimplexInterrupt, highs.cbIpmInterrupt, highs.cbMipInterrupt):
                poll.clear()
                poll.subscribe(lambda event: event.interrupt(abandoned.is_set()))
            return highs.run()


def load(matrix: sp.sparray, lower: Floats, upper: Floats, caps: Floats, **options: Any) -> Highs:
    """A maximisation, as yet of nothing, subject to lower <= matrix·x <= upper, 0 <= x <= caps."""
    highs = Highs()
    for name, value in ({"output_flag": False} | HIGHS_OPTIONS | options).items():
        highs.setOptionValue(name, value)
    highs.addVars(len(caps), np.zeros(len(caps)), caps)
    add_rows(highs, matrix, lower, upper)
    highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
    return highs


def add_rows(highs: Highs, matrix: Any, lower: Any, upper: Any) -> None:
    rows = sp.csr_array(matrix, dtype=float)
    count = rows.shape[0]
    lower, upper = np.full(count, lower, float), np.full(count, upper, float)
    highs.addRows(count, lower, upper, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)


def run(highs: Highs, objective: Floats, seconds: float = np.inf) -> Status:
    """Maximise this, over the first columns."""
    highs.changeColsCost(len(objective), np.arange(len(objective), dtype=np.int32), objective)
    highs.setOptionValue("time_limit", float(highs.getRunTime() + seconds))
    if highs.getBasis().valid:  # an old basis usually helps, but it can also stall the method
        highs.setOptionValue("simplex_iteration_limit", 1_000 + 2 * highs.getNumRow())
        status = highs.run()
        highs.setOptionValue("simplex_iteration_limit", highspy.kHighsIInf)
        if status in VERDICTS:
            return status
        highs.clearSolver()
    status = highs.run()
    if status == Status.kSolveError and highs.getOptionValue("presolve")[1] == "choose":
        highs.setOptionValue("presolve", "off")  # which breaks down on a long queue: see `routes`
        highs.clearSolver()
        return highs.run()
    return status


def no_answer(highs: Highs, status: Status, engine: str = SIMPLEX) -> InconclusiveError:
    """The error for a run that did not end as optimal."""
    ending = f"ended the linear program as {highs.modelStatusToString(status).lower()!r}"
    kind = InconclusiveError
    if status == Status.kTimeLimit:
        kind, ending = OutOfTimeError, "reached its time limit"
    elif status in (Status.kInfeasible, Status.kUnbounded, Status.kUnboundedOrInfeasible):
        kind = NoOptimumError
    return kind(f"{engine} {ending}. Try method 'decomposition'.", engine)


def typical(amounts: Floats) -> float:
    """A scale for these; the median, unlike the maximum, is not set by one huge penalty."""
    sizes = np.abs(amounts[amounts != 0])
    return float(np.median(sizes)) if len(sizes) else 1.0


def scale_of(reward: Floats, owner: Ints) -> float:
    """A typical reward of these pairs, even where a huge penalty forbids most of them."""
    best = np.full(owner.max(initial=0) + 1, -np.inf)
    np.maximum.at(best, owner, reward)
    sizes = np.abs(best[np.isfinite(best) & (best != 0)])
    most = np.quantile(sizes, 0.9, method="lower") if len(sizes) else np.inf
    return min(typical(reward), float(most))
