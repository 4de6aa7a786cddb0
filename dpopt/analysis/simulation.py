"""Estimating a policy's value from independent, seeded runs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dpopt.analysis.runs import Runs
from dpopt.core import labels
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.criteria.discounted import is_number
from dpopt.core.mdp import MDP
from dpopt.core.question import ask
from dpopt.errors import ModelError
from dpopt.solvers.results.summary import Summarised, Summary
from dpopt.solvers.solve import evaluate

AVERAGE_RUNS, AVERAGE_PERIODS = 30, 100_000
RUNS, FEWEST_RUNS = 10_000, 30
USUAL_STEPS = 20_000_000  # by default, long runs are fewer so as to take about this many steps
MAX_RUNS = 10_000_000
MAX_STEPS = 10_000_000_000
MAX_PATH_ROWS = 20_000_000
PATH_ROWS = 200_000


class Simulation(Summarised):
    """What `simulate` returns.

    Attributes:
        totals: a row for each run, with its reward or cost and each metric, in the criterion's
            own terms: a (discounted) total, or an average.
        estimates: a row for each of those, with its mean, standard error and confidence interval.

    Each decision is paid its expected amount. So an interval is for the mean, and the spread of
    `totals` is not the real system's: read no risk or quantile from it.
    """

    def __init__(self, run: Callable[..., Runs], confidence: float) -> None:
        self._run, self._runs, self.confidence = run, run(), confidence
        self.question, self.totals = self._runs.question, self._runs.totals()
        count, mean = len(self.totals), self.totals.mean()
        with np.errstate(invalid="ignore"):
            error = self.totals.std() / np.sqrt(count)
        reach = error * stdtrit(count - 1, (1 + confidence) / 2)
        columns = {"mean": mean, "std_error": error, "low": mean - reach, "high": mean + reach}
        self.estimates = pd.DataFrame(columns).rename_axis("quantity")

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
        fitting = self._runs.steps.cumsum().searchsorted(PATH_ROWS, "right")
        return self.to_frame(max(int(fitting), 1))

    def to_frame(self, runs: int | None = None) -> pd.DataFrame:
        """A row for each decision in the first `runs` runs, by default all, warm-up included.

        Amounts are not discounted, and are the expectations for the state and action.
        """
        runs = len(self.totals) if runs is None else whole(runs, "runs", 1, len(self.totals))
        if (rows := int(self._runs.steps[:runs].sum())) > MAX_PATH_ROWS:
            raise ModelError(
                f"These paths have {rows:,} rows, above the limit of {MAX_PATH_ROWS:,}. "
                "Ask for fewer runs, or simulate fewer periods."
            )
        return _paths(self._run(runs, rows))

    def summary(self) -> Summary:
        runs = self._runs
        question, steps = runs.question, runs.steps
        facts = {
            "criterion": question.criterion.describe(question.mdp),
            "start": question.start_description,
            "runs": f"{len(steps):,}, of {steps.mean():,.0f} decisions on average",
            "intervals": f"{100 * self.confidence:g}% confidence",
        }
        if runs.warmup:
            facts["warm-up"] = f"the first {runs.warmup:,} decisions of each run are not counted"
        if runs.periods and not question.criterion.has_gain:
            facts["cut"] = f"nothing after decision {runs.periods:,} is counted"
        notes = [
            "Each decision is paid its expected amount, so runs do not show the real spread.",
            "The intervals know nothing of an event so rare that no run met it.",
        ]
        return Summary("Simulation", facts, [self.estimates], notes)


def simulate(
    mdp: Any,
    criterion: Criterion | None = None,
    policy: Any = None,
    *,
    start: Any = None,
    runs: int | None = None,
    periods: int | None = None,
    warmup: int | None = None,
    seed: int = 0,
    confidence: float = 0.95,
) -> Simulation:
    """Run a policy many times: `simulate(solution)`, or `simulate(mdp, criterion, policy)`.

    Args:
        policy, start: as in `evaluate`.
        runs: by default 30 under `Average`; else 10,000, or fewer if they are long.
        periods: the decisions counted in each run. Under `Average` the default is 100,000.
            `Discounted` and `Total` by default run to the end, with no bias from stopping.
        warmup: under `Average`, the decisions before counting begins; by default a tenth more.
        seed: the same seed gives the same runs, and different policies common random numbers.

    Raises:
        ModelError: under `Total`, a run is paid for ever.
        ConvergenceError: under `Total`, the runs are too long to finish.

    Example:
        >>> import dpopt as dp
        >>> low, high = simulate(dp.solve(dp.models.toymaker(), dp.Average())).interval
        >>> low < 2 < high
        True
    """
    if not isinstance(mdp, MDP) and hasattr(mdp, "question"):
        start = mdp.question.start if start is None else start
        policy = mdp.policy if policy is None else policy
        mdp, criterion = mdp.mdp, criterion or mdp.criterion
    question = ask(mdp, criterion, start)  # type: ignore[arg-type]
    criterion = question.criterion
    parts = getattr(policy, "components", [(1.0, policy)])
    parts = [(chance, criterion.read_policy(mdp, part)) for chance, part in parts]
    if not (is_number(confidence) and 0 < confidence < 1):
        raise ModelError(f"confidence must lie between 0 and 1, not {confidence!r}.")
    if warmup is not None and not criterion.has_gain:
        raise ModelError("Only dp.Average() has a warm-up; other criteria count from the start.")
    if periods is not None and criterion.horizon:
        raise ModelError("A finite horizon has its own number of periods; leave periods= out.")
    if periods is not None:
        periods = whole(periods, "periods", 1, MAX_STEPS)
    elif any(bound.distorts for bound in mdp.truncations.values()):
        evaluate(mdp, criterion, policy, start=start)  # refuses a policy that runs into one
    if criterion.has_gain:
        periods, runs = periods or AVERAGE_PERIODS, AVERAGE_RUNS if runs is None else runs
        warmup = periods // 10 if warmup is None else whole(warmup, "warmup", 0, MAX_STEPS)
    length = (periods or _usual_length(mdp, criterion)) + (warmup or 0)
    usual = int(np.clip(USUAL_STEPS // length, FEWEST_RUNS, RUNS))
    count = usual if runs is None else whole(runs, "runs", 1, MAX_RUNS)
    if count * length > MAX_STEPS:
        raise ModelError(
            f"{count:,} runs of about {length:,.0f} decisions are above the limit of {MAX_STEPS:,} "
            "in all. Lower runs= or periods=."
        )
    seed = whole(seed, "seed", 0, 2**64)

    def run(runs: int = count, rows: int = 0) -> Runs:
        return Runs(question, parts, runs, periods, warmup or 0, seed, rows)

    return Simulation(run, confidence)


def _usual_length(mdp: MDP, criterion: Criterion) -> float:
    """About how many decisions a run takes, if that is known."""
    if criterion.fades:
        return 8 / float(np.mean(criterion.clock(mdp).lost))
    return criterion.horizon if criterion.horizon else 1


def _paths(runs: Runs) -> pd.DataFrame:
    mdp, diary, frames = runs.question.mdp, runs.diary, []
    for model, rows in runs.pages():
        pair = diary.pair[rows]
        columns = {
            "run": diary.run[rows],
            "time": diary.time[rows],
            "state": labels.flat(mdp.states[model.owner[pair]]),
            "action": model.action_labels[model.action_codes[pair]],
            "next_state": labels.flat(mdp.states[diary.after[rows]]),
            mdp.amount_name: model.amounts[pair],
        }
        metrics = {name: values[pair] for name, values in model.metrics.items()}
        frames.append(
            pd.DataFrame(columns | {n: v for n, v in metrics.items() if n not in columns})
        )
    paths = pd.concat(frames).sort_values(["run", "time"], kind="stable", ignore_index=True)
    if mdp.durations is None:
        return paths.rename(columns={"time": "period"}).astype({"period": int})
    return paths
