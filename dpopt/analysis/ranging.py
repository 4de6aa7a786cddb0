"""How far a reward or cost can move before the policy changes."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core import labels
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.solvers.constrained.decomposition import Decomposition
from dpopt.solvers.constrained.goals import Outcome
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.sensitivity import Segment, segment
from dpopt.solvers.lp.highs import typical
from dpopt.solvers.options import Options
from dpopt.solvers.results.evaluation import NEGLIGIBLE, by_pair, distortion
from dpopt.solvers.solution import Solution
from dpopt.solvers.solve import answer, pose
from dpopt.solvers.widening import CHEAP, Widening

COARSEST = 1e-2  # of a typical amount: an end that is less sure than this is left out
MAX_PAIRS = 2_000  # to range without being told which
WIDENINGS = 3  # of a truncation, for the ends to stop moving
UNMOVED = 1e-6  # of an end, or of a typical amount


def reward_ranges(solution: Solution, pairs: Iterable[Hashable] | None = None) -> pd.DataFrame:
    """For each (state, action), the amounts at which the policy stays optimal from the start.

    One amount moves at a time, and the limits stay as they are. The ends are the slopes of the
    optimum as a function of that pair's occupancy, on either side of the policy's own.

    Args:
        solution: from `solve` or `load`, without `deterministic=True`.
        pairs: a list of (state, action), or of (period, state, action) for a finite horizon.

    Returns:
        Columns `reward` or `cost`, `lowest`, `highest` and `occupancy`. An end is NaN if the pair
        can be used too rarely to move the objective, or if a library model's truncation has a say
        in it. In a model given by rates, the amounts are per unit of time.

    Raises:
        ModelError: there are over 2,000 pairs and none is listed, or the objective is infinite.

    Examples:
        >>> import dpopt as dp
        >>> solution = dp.solve(dp.models.machine_maintenance(), dp.Average())
        >>> round(dp.reward_ranges(solution, [("major_wear", "replace")])["lowest"].item(), 2)
        5333.33
    """
    limited = getattr(solution, "limited", None)
    if not isinstance(solution, Solution) or (limited and limited.slack is None):
        raise ModelError("reward_ranges takes what dp.solve returns, without deterministic=True.")
    if not np.isfinite(solution.objective):
        raise ModelError("The objective is infinite, so no finite change of an amount matters.")
    return _untruncated(solution, pairs) if solution.mdp.truncations else _ranges(solution, pairs)


def _untruncated(solution: Solution, pairs: Any) -> pd.DataFrame:
    """Each number once two truncations in turn agree on it.

    A moved amount can make it pay to go far beyond the states that the policy itself visits.
    """
    own, criterion, start, _ = solution.question.as_asked
    start = pd.Series(start, own.states)[start > 0]
    limits = solution.limited.limits if solution.limited else []
    goal = getattr(solution.question, "objective", None)
    wanted = pairs if pairs is None or isinstance(pairs, tuple) else labels.one_or_many(pairs)

    def ranges_of(model: MDP) -> pd.DataFrame:
        """Of the pairs that are `wanted` by then."""
        if model is own:
            return _ranges(solution, wanted)
        return _ranges(
            answer(*pose(model, criterion, start, limits, goal), Options("auto")), wanted
        )

    tables = Widening(own, criterion, ranges_of).answers(most=CHEAP)
    keys = (table := next(tables)).index
    numbers, flows = table.to_numpy()[:, :3].copy(), solution.occupancy.reindex(keys, fill_value=0)
    # An amount is in doubt only at a cap, where it may include a charge for what the cap drops.
    capped = np.concatenate([distortion(stage.mdp) for stage in solution.stages]) > NEGLIGIBLE
    unsure = ~np.isnan(numbers)
    unsure[:, 0] = by_pair(solution.question, capped, "capped").reindex(keys, fill_value=True)
    size, slight = UNMOVED * typical(numbers[:, 0]), UNMOVED * solution.flows.sum()
    for step in range(WIDENINGS):
        if not (wanted := list(keys[rows := np.flatnonzero(unsure[:, 1:].any(axis=1))])):
            break
        if (wider := next(tables, None)) is None:
            if not step:  # the model cannot be widened, so trust what lies away from its edge
                unsure[solution.reduced_costs.reindex(keys).notna(), 1:] = False
            break
        found = wider.to_numpy()[:, :3]
        same = np.isclose(numbers[rows], found, UNMOVED, size)
        # If policies tie, the wider model's may be another one, with other ranges.
        same[~np.isclose(wider["occupancy"], flows.iloc[rows], 1e-3, slight), 1:] = False
        numbers[rows] = np.where(unsure[rows] & ~same, found, numbers[rows])
        unsure[rows] &= ~same & ~np.isnan(found)
    numbers[unsure] = np.nan
    return pd.DataFrame(numbers, keys, table.columns[:3]).assign(occupancy=flows.to_numpy())


def _ranges(solution: Solution, pairs: Any) -> pd.DataFrame:
    limited = solution.limited
    optimum = limited and limited.optimum
    limits = limited.limits if limited else []
    reduction = (
        optimum.engine.reduction if optimum else ConstrainedReduction(solution.question, limits)
    )
    chosen, sign = _chosen(reduction, pairs), solution.mdp.sign
    stated = [(stage.payoffs or stage.dynamics).reward for stage in reduction.stages]
    amounts = sign * np.concatenate(stated)[chosen] + 0.0
    paid = [
        solution.criterion.per_occupancy(s, np.ones(s.dynamics.pairs)) for s in reduction.stages
    ]
    per_flow = np.concatenate(paid) * reduction.unit
    flows = np.nan_to_num(solution.flows / reduction.unit, posinf=0.0)
    flows = np.append(flows, 0.0)[reduction.origin]
    seeds, moves = [column for _, column in optimum.outcome.parts] if optimum else [], []
    for pair in chosen:
        problem = reduction.problem.with_row((reduction.origin == pair) * per_flow[pair])
        row = problem.rows.shape[0] - 1
        here = Outcome.of(problem, flows, np.zeros(row + 1))
        goal = reduction.goal.extended().admitting(here.totals)
        engine, goal = Decomposition(problem, seeds), goal.limiting(row, *here.totals[[row, row]])
        sides = (segment(engine, goal, here, row, way) for way in (-sign, sign))
        moves.append([-sign * _resolved(side, here, engine) for side in sides])
    lowest, highest = amounts + np.reshape(moves, (-1, 2)).T
    if solution.mdp.continuous and solution.mdp.durations is not None:
        amounts, lowest, highest = [amounts, lowest, highest] / solution.mdp.durations[chosen]
    columns = {solution.mdp.amount_name: amounts, "lowest": lowest, "highest": highest}
    occupancy = solution.occupancy.iloc[chosen]
    return pd.DataFrame(columns, occupancy.index).assign(occupancy=occupancy.to_numpy())


def _resolved(side: Segment, here: Outcome, engine: Decomposition) -> float:
    """The slope; NaN if its piece is too short for the objective to show it."""
    size, width = typical(engine.problem.rows[[0]].data), abs(side.end - here.totals[-1])
    noise = 4 * engine.accuracy * (here.gross[0] + size)
    hidden = np.isfinite(side.slope) and noise > COARSEST * (abs(side.slope) + size) * width
    return np.nan if hidden else side.slope


def _chosen(reduction: ConstrainedReduction, pairs: Any) -> np.ndarray:
    if pairs is None and len(reduction.time) > MAX_PAIRS:
        raise ModelError(
            f"Each range takes several solves, and there are {len(reduction.time):,} pairs, above "
            f"the limit of {MAX_PAIRS:,}. List those of interest: pairs=[(state, action), ...]."
        )
    if pairs is None:
        return np.arange(len(reduction.time))
    timed, found = reduction.question.criterion.horizon is not None, []
    for key in [pairs] if isinstance(pairs, tuple) else labels.one_or_many(pairs):
        fits = isinstance(key, tuple) and len(key) == 2 + timed
        if not fits or (timed and key[0] not in range(len(reduction.stages))):
            raise ModelError(f"{key!r} is not a ({'period, ' * timed}state, action) of the model.")
        period = int(key[0]) if timed else 0
        mdp = reduction.stages[period]
        owner = np.array([labels.position(mdp.states, key[-2])])
        found.append(reduction.first_pair[period] + mdp.find_pairs(owner, [key[-1]])[0])
    return np.array(found, int)
