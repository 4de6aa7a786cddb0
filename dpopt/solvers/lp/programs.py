"""A program's data as two cvxpy problems, and running a solver on them."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any

import cvxpy as cp
import numpy as np

from dpopt.algorithms.budget import Budget, TimeLimitError, interruptibly
from dpopt.algorithms.kernels.base import Floats
from dpopt.core.criteria.lp_data import LPData
from dpopt.errors import ModelError
from dpopt.solvers.lp.endings import InconclusiveError, NoOptimumError, OutOfTimeError
from dpopt.solvers.lp.highs import HIGHS_OPTIONS, routes, typical


class Program(cp.Problem):
    """A cvxpy problem that HiGHS solves unless told otherwise.

    cvxpy's own default is an interior-point method, which spreads occupancy over tied actions.
    """

    scaling: Mapping[str, int] = MappingProxyType({})
    awaited = True  # False once `run` has left a solver behind

    def unpack_results(self, *results: Any) -> None:
        """A solver that was left behind would otherwise warn of its ending, some time later."""
        if self.awaited:
            super().unpack_results(*results)

    def scaled(self, option: str, amounts: Floats) -> "Program":
        """Have HiGHS bring these to about 1, since its tolerances are absolute."""
        power = round(-np.log2(typical(amounts)))
        self.scaling = {option: power} if abs(power) > 10 else {}
        return self

    def solve(self, solver: Any = None, **options: Any) -> Any:
        if solver not in (None, cp.HIGHS):
            return super().solve(solver=solver, **options)
        ways = [options.pop("highs_options", {})]
        if not (ways[0] or options or self.is_mixed_integer()) and self.objective.expr.is_pwl():
            rows = max(
                self.size_metrics.num_scalar_variables, self.size_metrics.num_scalar_leq_constr
            )
            ways = [way for _, way in routes(rows, 1e-9)]
        *first, last = (HIGHS_OPTIONS | dict(self.scaling) | way for way in ways)
        for way in first:
            with suppress(cp.SolverError, ValueError):
                super().solve(solver=cp.HIGHS, highs_options=way)
                if self.status == cp.OPTIMAL:
                    return self.value
        return super().solve(solver=cp.HIGHS, highs_options=last, **options)


def primal(
    lp_data: LPData, amounts: Floats, supply: Floats, maximise: bool
) -> tuple[Program, cp.Variable]:
    """d'Epenoux's program: the least value that no action's reward exceeds; mirrored for costs."""
    value = cp.Variable(len(supply), name="value")
    if maximise:
        program = Program(cp.Minimize(supply @ value), [lp_data.matrix @ value >= amounts])
    else:
        program = Program(cp.Maximize(supply @ value), [lp_data.matrix @ value <= amounts])
    return program.scaled("user_bound_scale", amounts), value


def dual(
    lp_data: LPData, amounts: Floats, supply: Floats, maximise: bool
) -> tuple[Program, cp.Variable]:
    """The best flow that balances. Its constraint is written so that the multipliers are values."""
    flow = cp.Variable(len(amounts), name="occupancy", nonneg=True)
    if maximise:
        program = Program(cp.Maximize(amounts @ flow), [lp_data.matrix.T @ flow - supply == 0])
    else:
        program = Program(cp.Minimize(amounts @ flow), [supply - lp_data.matrix.T @ flow == 0])
    return program.scaled("user_objective_scale", amounts), flow


def _own_limit(solver: str, seconds: float) -> dict[str, Any]:
    """The options that make a solver stop by itself, if they are known."""
    if solver == cp.SCIPY:
        return {"scipy_options": {"method": "highs", "time_limit": seconds}}
    if solver == cp.SCS:
        return {"time_limit_secs": seconds}
    return {"time_limit": seconds} if solver in (cp.HIGHS, cp.CLARABEL, cp.OSQP) else {}


def run(
    program: Program,
    solver: str | None,
    time_limit: float = np.inf,
    engine: str = "",
    **options: Any,
) -> int:
    """Solve to optimality and return the solver's count of iterations. Errors name `engine`."""
    name = str(solver or cp.HIGHS).upper()
    if name != cp.HIGHS and name not in cp.installed_solvers():
        raise ModelError(
            f"Solver {solver!r} is not installed; these are: {', '.join(cp.installed_solvers())}."
        )
    if np.isfinite(time_limit):
        options |= _own_limit(name, max(float(time_limit), 1e-9))
    engine, budget, advice = engine or name, Budget(time_limit), "Try method 'auto'."
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anything that cvxpy warns of is raised below
        try:
            with budget.enforced():  # a solver's own limit leaves out its set-up
                interruptibly(lambda: program.solve(name, **options))
            status = program.status
        except TimeLimitError:
            status, program.awaited = cp.USER_LIMIT, False
        except (cp.SolverError, ValueError):
            status = cp.SOLVER_ERROR
    # Given reduced tolerances of our own, "inaccurate" means that those were met.
    if status == cp.OPTIMAL or (status == cp.OPTIMAL_INACCURATE and "reduced_tol_feas" in options):
        return int(program.solver_stats.num_iters or 0)
    if status in (cp.INFEASIBLE, cp.UNBOUNDED, cp.settings.INFEASIBLE_OR_UNBOUNDED):
        ending = status.replace("_", " ")
        raise NoOptimumError(f"{engine} calls the linear program {ending}. {advice}", engine)
    # HiGHS is given no limit but time, whereas Clarabel also stops at so many iterations.
    if (name, status) == (cp.HIGHS, cp.USER_LIMIT) or not budget.left:
        raise OutOfTimeError(f"{engine} reached its time limit. {advice}", engine)
    raise InconclusiveError(f"{engine} ended the linear program as {status!r}. {advice}", engine)
