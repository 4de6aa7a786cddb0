"""Estimating a policy's value from independent, seeded runs."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dpopt.algorithms.chains.linear import NumericalError
from dpopt.algorithms.kernels.walks import FAINT
from dpopt.analysis.intervals import MAX_RUNS, ROUNDING, Doubt, doubt, round_up
from dpopt.analysis.moments import Known, known, moments
from dpopt.analysis.runs import Runs
from dpopt.analysis.sampler import samplers
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.criteria.discounted import is_number
from dpopt.core.labels import Start
from dpopt.core.mdp import MDP
from dpopt.core.policy import PolicyLike
from dpopt.core.question import Question, ask
from dpopt.core.restated import restate
from dpopt.errors import ModelError, TooLargeError
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import NotDefinedError
from dpopt.solvers.results.summary import Summarised, Summary
from dpopt.solvers.solve import for_runs
from dpopt.solvers.truncation import is_truncated

AVERAGE_RUNS, AVERAGE_PERIODS = 30, 100_000
RUNS, FEWEST_RUNS = 10_000, 30
USUAL_STEPS = 20_000_000  # by default, long runs are fewer so as to take about this many steps
LENGTHENED_STEPS, LENGTHENED_RUNS = 500_000_000, 1_000_000  # the most that defaults grow to
MAX_STEPS = 10_000_000_000
MAX_PATH_ROWS = 20_000_000
PATH_ROWS = 200_000
NO_SPREAD = (
    "Each decision was paid its expected amount, so these runs give means but no spread. That is "
    "so for a file of version 1 or a table of expectations; for formulas that cannot be pickled, "
    "or have too many outcomes, which dp.approximate.simulate runs as a SystemEquation; and for "
    "backorders with a lead time."
)
UNSEEN = "Without a table, an interval knows nothing of an event so rare that no run met it."
ILL_CONDITIONED = "The chain mixes too slowly, or its amounts differ too much, to judge its runs."


class Simulation(Summarised):
    """Estimates from independent runs: what `dp.simulate` and `dp.approximate.simulate` return.

    Attributes:
        runs: how many there were.
        estimates: a row for each column of `totals`, with its `mean`, its `std_error`, and the ends
            `low` and `high` of its Student's t interval. Those are NaN where it would not hold.
        confidence: the level of those intervals.
        doubts: for each quantity that has no interval, why not and what to try.
    """

    def __init__(
        self,
        totals: pd.DataFrame,
        confidence: float,
        runs: Runs | None = None,
        facts: Sequence[Known] | None = None,
        too_short: Callable[[float], str] = str,
    ) -> None:
        self._totals, self.confidence, self._runs = totals.rename_axis("run"), confidence, runs
        self.runs = len(totals)
        facts = facts or [Known()] * totals.shape[1]
        found = [doubt(*each, too_short) for each in zip(totals.to_numpy().T, facts, strict=True)]
        self.doubts = {name: why.reason for name, why in zip(totals, found, strict=True) if why}
        self._doubt = found[0]
        with np.errstate(invalid="ignore"):
            mean, error = totals.mean(), totals.std() / np.sqrt(len(totals))
        margin = error * stdtrit(len(totals) - 1, (1 + confidence) / 2)
        margin = margin.clip(ROUNDING * mean.abs() + [each.resolution for each in facts])
        margin = margin.where([why is None for why in found])
        columns = {"mean": mean, "std_error": error, "low": mean - margin, "high": mean + margin}
        self.estimates = pd.DataFrame(columns).rename_axis("quantity")

    @property
    def totals(self) -> pd.DataFrame:
        """A row for each run, with its reward or cost and, on a `dp.MDP`, each metric.

        They are in the criterion's own terms: a (discounted) total, or an average.

        Raises:
            ModelError: the model has only expected amounts, so this would not be the real spread.
        """
        if self._runs is not None and not self._runs.real:
            raise NotDefinedError(NO_SPREAD)
        return self._totals

    @property
    def _replayable(self) -> Runs:
        if self._runs is None:
            raise NotDefinedError(
                "Only the runs of a dp.MDP have paths. For a log, use dp.approximate.collect."
            )
        return self._runs

    @property
    def question(self) -> Question:
        """The `dp.MDP`, the criterion and the start."""
        return self._replayable.question

    @property
    def objective(self) -> float:
        """The estimate of `evaluate(...).objective`."""
        return float(self.estimates["mean"].iloc[0])

    @property
    def interval(self) -> tuple[float, float]:
        """The objective's confidence interval.

        Raises:
            ModelError: these runs give none that would hold; the message says what to try.
        """
        if self._doubt:
            raise NotDefinedError(f"There is no interval. {self._doubt.reason}")
        low, high = self.estimates[["low", "high"]].iloc[0]
        return float(low), float(high)

    @cached_property
    def paths(self) -> pd.DataFrame:
        """`to_frame` for as many of the first runs as fit in 200,000 rows, and at least one."""
        fitting = self._replayable.steps.cumsum().searchsorted(PATH_ROWS, "right")
        return self.to_frame(max(int(fitting), 1))

    def to_frame(self, runs: int | None = None) -> pd.DataFrame:
        """A row for each decision, warm-up included, with what it paid, undiscounted.

        Args:
            runs: how many of the first runs to replay; by default all.

        Raises:
            ModelError: the paths are too long to hold, or the model was not a `dp.MDP`.
        """
        runs = self.runs if runs is None else whole(runs, "runs", 1, self.runs)
        if (rows := int(self._replayable.steps[:runs].sum())) > MAX_PATH_ROWS:
            raise TooLargeError(
                f"These paths have {rows:,} rows, above the limit of {MAX_PATH_ROWS:,}. "
                "Ask for fewer runs, or simulate fewer periods."
            )
        return self._replayable.paths(runs, rows)

    def summary(self) -> Summary:
        """The settings and the estimates, as they are printed."""
        facts = {"runs": f"{self.runs:,}"} if self._runs is None else self._runs.facts()
        facts["intervals"] = f"{100 * self.confidence:g}% confidence"
        notes = [f"No interval for {name}. {reason}" for name, reason in self.doubts.items()]
        notes += [UNSEEN] if self._runs is None else [NO_SPREAD] * (not self._runs.real)
        return Summary("Simulation", facts, [self.estimates], notes)


def lengthened(
    attempt: Callable[[int, int], tuple[Simulation, int]],
    runs: int,
    periods: int,
    free: tuple[bool, bool],
    most_steps: float,
) -> Simulation:
    """Raise `runs` and `periods`, where `free` to, until the objective has an interval.

    `attempt(runs, periods)` simulates afresh, and also returns the steps that it took.
    """
    while True:
        simulation, steps = attempt(runs, periods)
        _, more, longer = simulation._doubt or Doubt("")
        allowed = (more == 1 or free[0]) and (longer == 1 or free[1])
        fits = steps * more * longer <= most_steps and runs * more <= LENGTHENED_RUNS
        if not (more * longer > 1 and allowed and fits):
            return simulation
        runs, periods = round(runs * more), periods if longer == 1 else round_up(periods * longer)


def simulate(
    mdp: MDP | Evaluation,
    criterion: Criterion | None = None,
    policy: PolicyLike | None = None,
    *,
    start: Start | None = None,
    runs: int | None = None,
    periods: int | None = None,
    warmup: int | None = None,
    seed: int = 0,
    confidence: float = 0.95,
) -> Simulation:
    """Run a policy many times: `simulate(solution)`, or `simulate(mdp, criterion, policy)`.

    Where the objective's interval needs it, the default `runs` and `periods` grow, up to 500
    million decisions. An interval that would not hold is not given.

    Args:
        mdp: a model; or a result, which then supplies the criterion, the policy and the start.
        criterion: how a run's amounts are added up.
        policy: in any form that `evaluate` takes.
        start: a state, or probabilities by state; by default the model's own.
        runs: by default 30 under `Average`; else 10,000, or fewer if they are long.
        periods: the decisions counted in each run. Under `Average` the default is 100,000.
            `Discounted` and `Total` by default run to the end, with no bias from stopping.
        warmup: under `Average`, the decisions before counting begins; by default `periods // 10`.
        seed: the same seed gives the same runs, and different policies common random numbers.
        confidence: the level of the intervals.

    Returns:
        The estimated `objective` with its `interval`, each run's totals, and the paths.

    Raises:
        ModelError: an option does not apply to the criterion; or under `Total`, a run is paid
            for ever.
        ConvergenceError: under `Total`, the runs are too long to finish.

    Examples:
        >>> import dpopt as dp
        >>> low, high = simulate(dp.solve(dp.models.toymaker(), dp.Average())).interval
        >>> low < 2 < high
        True
    """
    objective, settled = None, isinstance(mdp, Evaluation) and criterion is policy is start is None
    if not isinstance(mdp, MDP) and hasattr(mdp, "question"):
        start = mdp.question.start if start is None else start
        policy = mdp.policy if policy is None else policy
        objective, stated = getattr(mdp.question, "objective", None), mdp.question.as_asked
        criterion, mdp = criterion or stated.criterion, stated.mdp
    if is_truncated(mdp) and not settled:  # the runs need a model that is wide enough for them
        mdp, policy, start = for_runs(mdp, criterion, policy, start, periods)  # type: ignore[arg-type]
    question = restate(ask(mdp, criterion, start), objective)  # type: ignore[arg-type]
    mdp, criterion = question.mdp, question.criterion
    given: Any = policy
    parts = getattr(given, "components", [(1.0, given)])
    parts = [(chance, criterion.read_policy(mdp, part)) for chance, part in parts]
    if not (is_number(confidence) and 0 < confidence < 1):
        raise ModelError(f"confidence must lie between 0 and 1, not {confidence!r}.")
    if warmup is not None and not criterion.has_gain:
        raise ModelError("Only dp.Average() has a warm-up; other criteria count from the start.")
    if periods is not None and criterion.horizon:
        raise ModelError("A finite horizon has its own number of periods; leave periods= out.")
    if periods is not None:
        periods = whole(periods, "periods", 1, MAX_STEPS)
    if warmup is not None:
        warmup = whole(warmup, "warmup", 0, MAX_STEPS)
    seed, average = whole(seed, "seed", 0, 2**64), criterion.has_gain

    def warmup_for(periods: int) -> int:
        return periods // 10 * average if warmup is None else warmup

    counted = periods or AVERAGE_PERIODS * average  # 0 runs to the end
    length = (counted or _usual_length(mdp, criterion)) + warmup_for(counted)
    usual = AVERAGE_RUNS if average else int(np.clip(USUAL_STEPS // length, FEWEST_RUNS, RUNS))
    count = usual if runs is None else whole(runs, "runs", 1, MAX_RUNS)
    if count * length > MAX_STEPS:
        raise TooLargeError(
            f"{count:,} runs of about {length:,.0f} decisions are above the limit of {MAX_STEPS:,} "
            "in all. Lower runs= or periods=."
        )
    paid = samplers(question, [part for _, part in parts])
    try:
        by_quantity = list(zip(*(moments(question, part, paid) for _, part in parts), strict=True))
    except NumericalError:
        done = Runs(question, parts, paid, count, counted or None, warmup_for(counted), seed)
        unknown = [Known(bias=np.inf)] * (1 + len(mdp.metrics))
        return Simulation(done.totals(), confidence, done, unknown, lambda _: ILL_CONDITIONED)

    def attempt(count: int, periods: int) -> tuple[Simulation, int]:
        done = Runs(question, parts, paid, count, periods or None, warmup_for(periods), seed)
        facts = [known(done, column, each) for column, each in enumerate(by_quantity)]
        simulation = Simulation(done.totals(), confidence, done, facts, partial(_too_short, done))
        return simulation, int(done.steps.sum())

    free = runs is None, average and periods is None
    return lengthened(attempt, count, counted, free, LENGTHENED_STEPS)


def _too_short(runs: Runs, longer: float) -> str:
    if not runs.question.criterion.has_gain:
        return "Too much comes after the runs are cut off. Leave out periods=."
    periods = round_up(max((runs.periods or 0) * longer, runs.warmup * 4))
    advice = f"Try periods={periods:_} and warmup={periods:_}, or more."
    if 2 * periods * len(runs.steps) > MAX_STEPS:
        advice = "Use dp.evaluate."
    return f"The runs are too short to forget where they began. {advice}"


def _usual_length(mdp: MDP, criterion: Criterion) -> float:
    """About how many decisions a run takes, if that is known."""
    if criterion.discounts_for_ever:
        return (1 - np.log(FAINT)) / float(np.mean(criterion.clock(mdp).lost))
    return criterion.horizon if criterion.horizon else 1
