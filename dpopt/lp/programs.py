"""A balance system as two cvxpy problems, and running a solver on them."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from threading import Thread
from types import MappingProxyType
from typing import Any

import cvxpy as cp
import numpy as np

from dpopt.criteria.balance import Balance
from dpopt.errors import ConvergenceError, ModelError
from dpopt.kernels.base import Floats
from dpopt.lp.highs import HIGHS_OPTIONS, typical


class Program(cp.Problem):
    """A cvxpy problem that HiGHS solves unless told otherwise.

    cvxpy's own default is an interior-point method, which spreads occupancy over tied actions.
    """

    scaling: Mapping[str, int] = MappingProxyType({})

    def scaled(self, option: str, amounts: Floats) -> "Program":
        """Have HiGHS bring these to about 1, since its tolerances are absolute."""
        power = round(-np.log2(typical(amounts)))
        self.scaling = {option: power} if abs(power) > 10 else {}
        return self

    def solve(self, solver: Any = None, **options: Any) -> Any:
        if solver in (None, cp.HIGHS):
            solver, given = cp.HIGHS, options.get("highs_options", {})
            options["highs_options"] = {**HIGHS_OPTIONS, **self.scaling, **given}
        return super().solve(solver=solver, **options)


def primal(
    balance: Balance, amounts: Floats, supply: Floats, maximise: bool
) -> tuple[Program, cp.Variable]:
    """d'Epenoux's program: the least value that no action's reward exceeds; mirrored for costs."""
    value = cp.Variable(len(supply), name="value")
    if maximise:
        program = Program(cp.Minimize(supply @ value), [balance.matrix @ value >= amounts])
    else:
        program = Program(cp.Maximize(supply @ value), [balance.matrix @ value <= amounts])
    return program.scaled("user_bound_scale", amounts), value


def dual(
    balance: Balance, amounts: Floats, supply: Floats, maximise: bool
) -> tuple[Program, cp.Variable]:
    """The best flow that balances. Its constraint is written so that the multipliers are values."""
    flow = cp.Variable(len(amounts), name="occupancy", nonneg=True)
    if maximise:
        program = Program(cp.Maximize(amounts @ flow), [balance.matrix.T @ flow - supply == 0])
    else:
        program = Program(cp.Minimize(amounts @ flow), [supply - balance.matrix.T @ flow == 0])
    return program.scaled("user_objective_scale", amounts), flow


def run(program: Program, solver: str | None, time_limit: float = np.inf, **options: Any) -> int:
    """Solve to optimality and return the solver's count of iterations, or raise."""
    name = str(solver or cp.HIGHS).upper()
    if name != cp.HIGHS and name not in cp.installed_solvers():
        raise ModelError(
            f"Solver {solver!r} is not installed; these are: {', '.join(cp.installed_solvers())}."
        )
    if np.isfinite(time_limit) and name in (cp.HIGHS, cp.CLARABEL):
        options["time_limit"] = float(time_limit)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anything that cvxpy warns of is raised below
        try:
            _interruptibly(lambda: program.solve(name, **options))
        except (cp.SolverError, ValueError) as error:
            raise ConvergenceError(
                f"{name} failed on the linear program. Try method 'auto'."
            ) from error
    if program.status != cp.OPTIMAL:
        ending = (
            "reached its limit"
            if program.status == cp.USER_LIMIT
            else f"ended as {program.status!r}"
        )
        raise ConvergenceError(f"{name} {ending} on the linear program. Try method 'auto'.")
    return int(program.solver_stats.num_iters or 0)


def _interruptibly(call: Callable[[], Any]) -> None:
    """Python sees Ctrl-C only between its own steps, so wait while another thread does the work."""
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=work, daemon=True).start()
    outcome.result()
