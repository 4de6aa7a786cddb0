"""What a solution, or a solver's own answer, claims about the model."""

import numpy as np

from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.kernels.base import Floats
from dpopt.analysis.checking.conditions import Claim
from dpopt.analysis.checking.equations import ModelRows
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.lp.endings import SolverAnswer
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.solution import Solution

ROUNDING = 1e-9  # of each number's size, beyond the bound that dynamic programming proved
LIMITED = 1e-8  # likewise under limits, which a policy may miss by rounding
SOLVER = 1e-7  # of each number's size: all that a solver of linear programs is allowed


def from_start(rows: ModelRows, start: Floats) -> Floats:
    """The supply of a flow that starts so, in the first period."""
    return np.vstack([start, np.zeros((rows.shape[0] - 1, len(start)))])


def of_solution(rows: ModelRows, solution: Solution) -> Claim:
    """Without limits the flow starts from every state of finite value, so that all are tested."""
    mdp, criterion, start, _ = solution.question
    answer, bound, prices, gap = solution.answer, solution.error_bound, np.zeros(0), 0.0
    value, gain = np.atleast_2d(answer.value)[: rows.shape[0]], answer.gain
    if optimum := solution.limited and solution.limited.optimum:
        priced, flow = optimum.outcome.priced, solution.flows
        assert priced is not None
        assert priced.answer is not None
        value = _by_state(rows, optimum.engine.reduction, priced.answer.value)
        gain = priced.answer.gain
        prices = optimum.outcome.prices[1:][: len(rows.limits)]
        bound, gap = priced.error(), bound
    else:
        finite = np.isfinite(value[0])
        start, flow = finite / max(finite.sum(), 1), np.zeros(rows.pairs)
        if finite.any():
            flow = criterion.occupancy(mdp, solution.policy, start)
    several = rows.average and rows.components[0].any()
    return Claim(
        rows,
        value,
        None if gain is None else gain[None],
        np.where(np.isinf(flow), 0.0, flow),  # circling for ever counts as resting
        from_start(rows, start),
        LIMITED if rows.limits else ROUNDING,
        passage(solution, start) if several else None,
        prices,
        value_error=2 * bound * (gain is None),
        gain_error=2 * bound,
        gap=gap,
    )


def passage(result: Evaluation, start: Floats) -> Floats:
    """The time that a policy spends on each pair before it settles in a recurrent class."""
    if result.parts:
        return np.sum([chance * passage(part, start) for chance, part in result.parts], axis=0)
    mdp, criterion = result.mdp, result.criterion
    run, tick = LongRun(criterion.chain(result.policy)), np.min(criterion.clock(mdp).time)
    steps = run.passage.flows(start) * ~run.recurrent
    return tick * steps[mdp.owner] * criterion.time_shares(result.policy)


def _by_state(rows: ModelRows, reduction: ConstrainedReduction, values: Floats) -> Floats:
    """A constrained problem's values as the model's. States that it rules out are worth -inf."""
    value = values.ravel()[: rows.terminal.size].reshape(rows.shape)
    if reduction.question.criterion.may_never_stop:
        open_states = reduction.problem.graph.having(reduction.problem.in_reach)[: value.size]
        return np.where(open_states | rows.terminal, value, -np.inf)
    return value * reduction.time.min() if rows.average else value


def of_program(rows: ModelRows, found: SolverAnswer, worth: Floats) -> Claim:
    """The program has no variable for a state of infinite `worth`, and starts no flow there."""
    lp_data, sizes = found.lp_data, np.diff(rows.first)
    value = lp_data.by_state(found.value)
    return Claim(
        rows,
        np.where(np.isinf(worth), worth, value),
        found.worth[None] if rows.average else None,
        lp_data.by_pair(found.flow, sizes),
        1.0 * np.isfinite(worth),
        SOLVER,
        lp_data.by_pair(found.flow, sizes, "transient") if rows.average else None,
        objective=found.objective,
    )


def of_limited_program(
    rows: ModelRows, found: SolverAnswer, reduction: ConstrainedReduction
) -> Claim:
    """This program is written over the constrained problem, and has the real start."""
    lp_data, sizes = found.lp_data, np.array([reduction.problem.model.pairs])
    flow, moving = (
        reduction.by_pair(lp_data.by_pair(found.flow, sizes, kind))
        for kind in ("occupancy", "transient")
    )
    return Claim(
        rows,
        _by_state(rows, reduction, lp_data.by_state(found.value)),
        found.worth[None] if rows.average else None,
        flow * reduction.unit,
        from_start(rows, reduction.question.start),
        SOLVER,
        moving * reduction.time.min() if rows.average else None,
        found.prices[1:][: len(rows.limits)],
        found.objective,
    )
