"""Estimating a policy's value from independent, seeded runs."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dpopt.analysis.runs import Runs
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.criteria.discounted import is_number
from dpopt.core.labels import Start
from dpopt.core.mdp import MDP
from dpopt.core.policy import PolicyLike
from dpopt.core.question import Question, ask
from dpopt.errors import ModelError, TooLargeError
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import NotDefinedError
from dpopt.solvers.results.summary import Summarised, Summary
from dpopt.solvers.solve import evaluate

AVERAGE_RUNS, AVERAGE_PERIODS = 30, 100_000
RUNS, FEWEST_RUNS = 10_000, 30
USUAL_STEPS = 20_000_000  # by default, long runs are fewer so as to take about this many steps
MAX_RUNS = 10_000_000
MAX_STEPS = 10_000_000_000
MAX_PATH_ROWS = 20_000_000
PATH_ROWS = 200_000
EXPECTED_AMOUNTS = "Each decision is paid its expected amount, so runs do not show the real spread."


class Simulation(Summarised):
    """Estimates from independent runs: what `dp.simulate` and `dp.approximate.simulate` return.

    On a `dp.MDP` each decision is paid its expected amount. So an interval is for the mean, and
    the spread of `totals` is not the real system's: read no risk or quantile from it.

    Attributes:
        totals: a row for each run, with its reward or cost and, on a `dp.MDP`, each metric. They
            are in the criterion's own terms: a (discounted) total, or an average.
        estimates: a row for each of those columns, with its `mean`, its `std_error`, and the ends
            `low` and `high` of its Student's t interval.
        confidence: the level of those intervals.
    """

    def __init__(self, totals: pd.DataFrame, confidence: float, runs: Runs | None = None) -> None:
        self.totals, self.confidence, self._runs = totals.rename_axis("run"), confidence, runs
        with np.errstate(invalid="ignore"):
            mean, error = totals.mean(), totals.std() / np.sqrt(len(totals))
        margin = error * stdtrit(len(totals) - 1, (1 + confidence) / 2)
        columns = {"mean": mean, "std_error": error, "low": mean - margin, "high": mean + margin}
        self.estimates = pd.DataFrame(columns).rename_axis("quantity")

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
        """The objective's confidence interval."""
        low, high = self.estimates[["low", "high"]].iloc[0]
        return float(low), float(high)

    @cached_property
    def paths(self) -> pd.DataFrame:
        """`to_frame` for as many of the first runs as fit in 200,000 rows, and at least one."""
        fitting = self._replayable.steps.cumsum().searchsorted(PATH_ROWS, "right")
        return self.to_frame(max(int(fitting), 1))

    def to_frame(self, runs: int | None = None) -> pd.DataFrame:
        """A row for each decision, warm-up included, with its undiscounted expected amounts.

        Args:
            runs: how many of the first runs to replay; by default all.

        Raises:
            ModelError: the paths are too long to hold, or the model was not a `dp.MDP`.
        """
        runs = len(self.totals) if runs is None else whole(runs, "runs", 1, len(self.totals))
        if (rows := int(self._replayable.steps[:runs].sum())) > MAX_PATH_ROWS:
            raise TooLargeError(
                f"These paths have {rows:,} rows, above the limit of {MAX_PATH_ROWS:,}. "
                "Ask for fewer runs, or simulate fewer periods."
            )
        return self._replayable.paths(runs, rows)

    def summary(self) -> Summary:
        """The settings and the estimates, as they are printed."""
        facts = {"runs": f"{len(self.totals):,}"} if self._runs is None else self._runs.facts()
        facts["intervals"] = f"{100 * self.confidence:g}% confidence"
        notes = ["The intervals know nothing of an event so rare that no run met it."]
        if self._runs is not None:
            notes.insert(0, EXPECTED_AMOUNTS)
        return Summary("Simulation", facts, [self.estimates], notes)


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
    if not isinstance(mdp, MDP) and hasattr(mdp, "question"):
        start = mdp.question.start if start is None else start
        policy = mdp.policy if policy is None else policy
        criterion, mdp = criterion or mdp.criterion, mdp.mdp
    question = ask(mdp, criterion, start)  # type: ignore[arg-type]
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
    elif any(truncation.distorts for truncation in mdp.truncations.values()):
        evaluate(mdp, criterion, given, start=start)  # refuses a policy that meets a truncation
    if criterion.has_gain:
        periods, runs = periods or AVERAGE_PERIODS, AVERAGE_RUNS if runs is None else runs
        warmup = periods // 10 if warmup is None else whole(warmup, "warmup", 0, MAX_STEPS)
    length = (periods or _usual_length(mdp, criterion)) + (warmup or 0)
    usual = int(np.clip(USUAL_STEPS // length, FEWEST_RUNS, RUNS))
    count = usual if runs is None else whole(runs, "runs", 1, MAX_RUNS)
    if count * length > MAX_STEPS:
        raise TooLargeError(
            f"{count:,} runs of about {length:,.0f} decisions are above the limit of {MAX_STEPS:,} "
            "in all. Lower runs= or periods=."
        )
    done = Runs(question, parts, count, periods, warmup or 0, whole(seed, "seed", 0, 2**64))
    return Simulation(done.totals(), confidence, done)


def _usual_length(mdp: MDP, criterion: Criterion) -> float:
    """About how many decisions a run takes, if that is known."""
    if criterion.discounts_for_ever:
        return 8 / float(np.mean(criterion.clock(mdp).lost))
    return criterion.horizon if criterion.horizon else 1
