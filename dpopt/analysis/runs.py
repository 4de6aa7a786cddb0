"""Running a policy under each criterion."""

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import recurrent_classes
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.kernels.walks import PaidPolicy, PathLog, RunStates, walk
from dpopt.analysis.sampler import Samplers
from dpopt.core.criteria import Criterion
from dpopt.core.labels import flat, show
from dpopt.core.mdp import MDP
from dpopt.core.memory import require_memory
from dpopt.core.policy import Policy
from dpopt.core.question import Question
from dpopt.errors import ConvergenceError, ModelError

UNTIL_THE_END = 500_000_000  # decisions, over all runs, after which a total is given up
NONE = np.empty(0)


class Runs:
    """Independent runs. Each has its own generator, so the first few can be replayed alone.

    `policies` are the parts of a mixture with their probabilities. The first `rows` decisions are
    recorded.
    """

    def __init__(
        self,
        question: Question,
        policies: list[tuple[float, Policy]],
        samplers: Samplers,
        count: int,
        periods: int | None,
        warmup: int,
        seed: int,
        rows: int = 0,
    ) -> None:
        self.question, self.periods, self.warmup = question, periods, warmup
        self.policies, self.samplers, self.seed = policies, samplers, seed
        self.real = all(sampler.real for sampler in samplers.values())
        mdp, criterion = question.mdp, question.criterion
        require_memory(count * (150 + 40 * len(mdp.metrics)), f"{count:,} runs", "Lower runs=.")
        bits = np.random.default_rng(seed).integers(2**64, size=(count, 3), dtype=np.uint64)
        self.running = RunStates(
            bits[:, 0].copy(),
            _draw(question.start, bits[:, 1]),
            np.ones(count, bool),
            np.zeros(count, np.int64),
            np.zeros(count),
            np.ones(count),
            np.zeros((count, 1 + len(mdp.metrics))),
        )
        self.steps = self.running.steps
        run, pair, after = np.empty((3, rows), np.int32)
        amounts = np.zeros((rows, 1 + len(mdp.metrics)))
        self.log = PathLog(np.zeros(1, np.int64), run, pair, after, np.empty(rows), amounts)
        self._segments: list[tuple[MDP, int]] = []  # each model in turn, and where its rows end
        self.part = _draw(np.array([chance for chance, _ in policies]), bits[:, 2])
        self.settled = self.running.state.copy()  # each run's state after its warm-up
        self.counted = np.full(count, np.inf)  # the time that its average is over
        for part, (_, policy) in enumerate(policies):
            runs = np.flatnonzero(self.part == part)
            if criterion.horizon:
                self._to_horizon(criterion, policy, runs)
            elif criterion.has_gain:
                self._averaged(policy, runs)
            elif criterion.may_never_stop and periods is None:
                self._to_the_end(criterion, policy, runs)
            else:
                self._walk(policy, runs, periods or 2**62)

    def _walk(self, policy: Policy, runs: Ints, steps: int, choice: Ints | None = None) -> None:
        model, criterion = policy.mdp, self.question.criterion
        paid = PaidPolicy(
            np.array(policy.choice if choice is None else choice, np.int32),
            policy.weights if policy.randomised else NONE,
            model.continuous or criterion.durations == "exponential",
            model.continuous,
            criterion.discount_rate,
            criterion.discounts_for_ever and self.periods is None,
        )
        outcomes = self.samplers[model].packed
        drawn = np.empty(outcomes.size.shape[1], np.int64)
        walk(model.dynamics.offsets, outcomes, paid, self.running, runs, steps, self.log, drawn)
        if len(self.log.run) or not self._segments:
            self._segments.append((model, int(self.log.used[0])))

    def _to_horizon(self, criterion: Criterion, policy: Policy, runs: Ints) -> None:
        running, mdp, periods = self.running, self.question.mdp, criterion.horizon or 0
        for period in range(periods):
            running.time[runs], running.weight[runs] = period, criterion.period_discount**period
            self._walk(policy.at(period), runs, 1)
        last = mdp.sign * criterion.last_value(mdp) * criterion.period_discount**periods
        running.totals[runs, 0] += last[running.state[runs]]

    def _averaged(self, policy: Policy, runs: Ints) -> None:
        running = self.running
        self._walk(policy, runs, self.warmup)
        running.totals[runs], began = 0.0, running.time[runs]
        self.settled[runs] = running.state[runs]
        self._walk(policy, runs, self.periods or 0)
        ended = policy.choice[running.state[runs]] < 0  # a run that has ended averages 0
        self.counted[runs] = np.where(ended, np.inf, running.time[runs] - began)
        running.totals[runs] /= self.counted[runs, None]

    def _to_the_end(self, criterion: Criterion, policy: Policy, runs: Ints) -> None:
        """A run ends on entering a recurrent class, whose amounts are 0 or add up without end."""
        running, mdp = self.running, policy.mdp
        label = recurrent_classes(criterion.chain(policy))
        choice, going = np.where(label >= 0, -1, policy.choice), runs
        while len(going := going[label[running.state[going]] < 0]):
            if (steps := (UNTIL_THE_END - int(self.steps.sum())) // len(going)) < 1:
                raise ConvergenceError(
                    f"A run has not ended after {self.steps.max():,} decisions. Lower runs=, or "
                    "give periods= to count only so many decisions."
                )
            self._walk(policy, going, steps, choice)
        ended_in = label[running.state[runs]]
        used = np.flatnonzero((policy.weights > 0) & (label[mdp.owner] >= 0))
        for column in range(running.totals.shape[1]):
            gains, losses = (
                np.isin(ended_in, label[mdp.owner[used[paying[used]]]])
                for paying in self.samplers[mdp].may_pay(column)
            )
            stuck = gains | losses
            if criterion.must_stop:
                stuck |= ~dyn.terminals(mdp.dynamics)[running.state[runs]]
            if column == 0 and stuck.any():
                raise ModelError(
                    f"From state {show(mdp.states[running.state[runs][stuck][0]])} this policy "
                    "never stops, so a run has no total. Give periods=, or use dp.evaluate."
                )
            running.totals[runs[gains], column] = np.inf
            running.totals[runs[losses], column] = np.where(gains[losses], np.nan, -np.inf)

    def totals(self) -> pd.DataFrame:
        mdp = self.question.mdp
        return pd.DataFrame(self.running.totals + 0.0, columns=[mdp.amount_name, *mdp.metrics])

    def facts(self) -> dict[str, str]:
        question, steps = self.question, self.steps
        facts = {
            "criterion": question.criterion.describe(question.mdp),
            "start": question.start_description,
            "runs": f"{len(steps):,}, of {steps.mean():,.0f} decisions on average",
        }
        if self.warmup:
            facts["warm-up"] = f"the first {self.warmup:,} decisions of each run are not counted"
        if self.periods and not question.criterion.has_gain:
            facts["cut"] = f"nothing after decision {self.periods:,} is counted"
        return facts

    def paths(self, count: int, rows: int) -> pd.DataFrame:
        """Replay the first `count` runs, which take `rows` decisions, and list each decision."""
        asked = self.question, self.policies, self.samplers
        run = Runs(*asked, count, self.periods, self.warmup, self.seed, rows)
        mdp, record, frames = self.question.mdp, run.log, []
        models = {model: k for k, model in enumerate(dict(run._segments))}
        lengths = np.diff([0, *(end for _, end in run._segments)])
        in_force = np.repeat([models[model] for model, _ in run._segments], lengths)
        for model, k in models.items():
            pair = record.pair[at := np.flatnonzero(in_force == k)]
            columns = {
                "run": record.run[at],
                "time": record.time[at],
                "state": flat(mdp.states[model.owner[pair]]),
                "action": model.action_labels[model.action_codes[pair]],
                "next_state": flat(mdp.states[record.after[at]]),
            }
            for name, paid in zip((mdp.amount_name, *mdp.metrics), record.amounts.T, strict=True):
                columns.setdefault(name if self.real else f"expected_{name}", paid[at])
            frames.append(pd.DataFrame(columns))
        paths = pd.concat(frames).sort_values(["run", "time"], kind="stable", ignore_index=True)
        if mdp.durations is None:
            return paths.rename(columns={"time": "period"}).astype({"period": int})
        return paths


def _draw(chances: Floats, bits: Ints) -> Ints:
    possible = np.flatnonzero(chances)
    return possible[chances[possible].cumsum()[:-1].searchsorted(bits / 2.0**64, "right")]
