"""Everything that follows from a policy and its value."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.equations.average_reward import gain_drift
from dpopt.algorithms.equations.problem import RELATIVE, Answer
from dpopt.algorithms.kernels.base import Floats, Mask
from dpopt.core import labels
from dpopt.core.constraints import Expression, Ratio, Term
from dpopt.core.criteria.criterion import Stage
from dpopt.core.criteria.lp_data import outflow
from dpopt.core.mdp import MDP
from dpopt.core.measures import rates
from dpopt.core.parsing import QuantityLike, as_quantity
from dpopt.core.policy import MixedPolicy, Policy
from dpopt.core.question import Question
from dpopt.core.rules import policy_rule
from dpopt.errors import ModelError
from dpopt.solvers.results.iterate import Estimate, NotDefinedError
from dpopt.solvers.results.summary import SHOWN_STATES, Summarised, Summary, number

NEGLIGIBLE = 1e-9  # a chance of reaching a truncation's edge


class Evaluation(Estimate, Summarised):
    """A policy's value. Occupancies, metrics and Q-values are computed on first use."""

    parts: Sequence[tuple[float, "Evaluation"]] = ()  # of a mixture, with their probabilities

    def __getstate__(self) -> dict[str, Any]:
        """A factorisation cannot be pickled, and is made again on use."""
        return {name: value for name, value in vars(self).items() if name != "_long_run"}

    def _expected(self, name: str) -> Floats:
        return np.sum([chance * getattr(part, name) for chance, part in self.parts], axis=0)

    @cached_property
    def stages(self) -> list[Stage]:
        value = self.truncated_bias if self.criterion.has_gain else self.answer.value
        return list(self.criterion.stages(self.mdp, value))

    @cached_property
    def _long_run(self) -> LongRun:
        self._require(self.criterion.has_gain, "Average", "a bias and a long run")
        return LongRun(self.criterion.chain(self.truncated.policy))

    @cached_property
    def truncated_bias(self) -> Floats:
        """`bias` as a bare array of rewards, with nothing hidden."""
        if self.parts:
            return self._expected("truncated_bias")
        run = self._long_run
        value = run.evaluate(run.chain.reward).value
        tick = np.min(self.criterion.clock(self.mdp).time)
        return tick * (run.centred(value) if run.classes == 1 else value)

    @property
    def bias(self) -> pd.Series:
        """The policy's total excess over its gain, from each state; its long-run mean is 0."""
        return pd.Series(self._shown(self.truncated_bias), self.mdp.states, name="bias")

    @property
    def recurrent_classes(self) -> list[list[Any]]:
        """The sets of states that the policy, once inside, never leaves."""
        if self.parts:
            found = {tuple(c): c for _, part in self.parts for c in part.recurrent_classes}
            return list(found.values())
        run = self._long_run
        members = np.flatnonzero(run.recurrent)
        classes: dict[int, list[Any]] = {}
        for label, state in zip(
            run.label[members], labels.as_list(self.mdp.states[members]), strict=True
        ):
            classes.setdefault(label, []).append(state)
        return list(classes.values())

    @cached_property
    def _shares(self) -> Floats:
        if self.parts:
            return self._expected("_shares")
        return self._long_run.limit(self.question.start)

    @property
    def stationary_distribution(self) -> pd.Series:
        """The long-run share of time in each state, from the start distribution."""
        return pd.Series(self._shares, self.mdp.states, name="share")

    @cached_property
    def flows(self) -> Floats:
        """`occupancy` as a bare array."""
        if self.parts:
            return self._expected("flows")
        if self.criterion.has_gain:  # as `criterion.occupancy`, with no second factorisation
            return self._shares[self.mdp.owner] * self.criterion.time_shares(self.truncated.policy)
        return self.criterion.occupancy(self.mdp, self.truncated.policy, self.question.start)

    @property
    def occupancy(self) -> pd.Series:
        """How much each (state, action) is used, from the start distribution.

        It is the expected discounted number of uses, or for `Average` the long-run share. With
        durations or rates it counts time. A finite horizon adds the period as a first level.
        """
        return by_pair(self.question, self.flows, "occupancy")

    @cached_property
    def _time(self) -> list[tuple[Floats, Floats]]:
        """For each stage, its flows and the time spent in terminal states."""
        cuts = np.cumsum([stage.mdp.dynamics.pairs for stage in self.stages])[:-1]
        reach, spent = np.zeros(len(self.mdp.states)), []
        if self.criterion.counts_terminal_time:
            reach = self._shares if self.criterion.has_gain else self.question.start
        for (mdp, _, _), flows in zip(self.stages, np.split(self.flows, cuts), strict=True):
            model = mdp.dynamics
            spent.append((flows, reach * dyn.terminals(model)))
            if self.criterion.horizon:
                moving = dyn.arrivals(model, flows)
                reach = self.criterion.period_discount * (moving + spent[-1][1])
        return spent

    def measure(self, quantity: QuantityLike) -> float:
        """What this policy makes of a quantity.

        Args:
            quantity: an expression or a ratio, as on the left of a limit, or its text.

        Returns:
            Its expectation from the start, in the criterion's own terms.
        """
        mdp, criterion, _, _ = self.question.as_asked
        quantity = as_quantity(quantity, mdp)
        if isinstance(quantity, Ratio):
            whole = self.measure(quantity.denominator)
            return self.measure(quantity.numerator) / whole if whole else np.nan
        return quantity.constant + sum(
            _weighted(self._time[period][0], acting) + _weighted(self._time[period][1], resting)
            for period, acting, resting in rates(quantity, mdp, criterion)
        )

    @property
    def metrics(self) -> pd.Series:
        """Each metric in the criterion's own terms: an expected total, or a long-run average."""
        mdp = self.question.as_asked.mdp
        names = [mdp.amount_name] * (mdp is not self.mdp) + list(mdp.metrics)
        totals = {name: self.measure(mdp.metric(name)) for name in names}
        totals |= dict.fromkeys(self.edge.metrics if self.edge else (), np.nan)
        return pd.Series(totals, dtype=float, name="metric")

    @property
    def metrics_per_period(self) -> pd.Series:
        """Each metric over the time that it is counted for, which is discounted if it is."""
        return self.metrics / (self.measure(Expression({Term(None): 1.0})) or np.nan)

    def _stage_q(self, stage: Stage) -> Floats:
        """From the model's own transitions, with none of the solvers' arrays or kernels."""
        model, clock = self.criterion.arrays(stage.mdp), self.criterion.clock(stage.mdp)
        with np.errstate(invalid="ignore"):
            ahead = dyn.product(model, stage.ahead)[model.row_of_pair]
        q = model.reward * clock.pay + clock.carry * np.where(np.isnan(ahead), -np.inf, ahead)
        if self.answer.gain is None:
            return q
        gain = self.answer.gain
        drift, slack = gain_drift(model, gain, model.reward)
        slack += 2 * self.error_bound
        q -= gain[stage.mdp.owner] * clock.time
        return np.where(np.abs(drift) > slack, np.copysign(np.inf, drift), q)

    @cached_property
    def _q(self) -> Floats:
        """By pair, as rewards, for one decision or, given rates, one event."""
        if self.parts:
            raise NotDefinedError("A mixture has no Q-values: evaluate each of policy.components.")
        return np.concatenate([self._stage_q(stage) for stage in self.stages])

    @property
    def q_values(self) -> pd.Series:
        """The value (or bias) of taking an action once and then following the policy.

        Under `Average`, an action that changes the gain has an infinite Q-value. In a model given
        by rates, the action is kept until the state changes.
        """
        q = self._until_it_moves() if self.mdp.continuous else self._q
        return self._by_pair(self.mdp.sign * q + 0.0, "q_value")

    @cached_property
    def _at_edge(self) -> Mask:
        """The pairs that are at the edge, may lead there, or meet a cap that distorts them."""
        if self.edge is None:
            return np.zeros(sum(stage.mdp.dynamics.pairs for stage in self.stages), bool)
        found = []
        for mdp, here, ahead in self.criterion.stages(self.mdp, self.edge.value * 1.0):
            model = mdp.dynamics
            chance = here[mdp.owner] + dyn.expected_by_row(model, ahead)[model.row_of_pair]
            found.append(chance + distortion(mdp) > NEGLIGIBLE)
        return np.concatenate(found)

    def _by_pair(self, values: Floats, name: str) -> pd.Series:
        return by_pair(self.question, np.where(self._at_edge, np.nan, values), name)

    def _until_it_moves(self) -> Floats:
        """`_q` is for one event, which may leave the state as it is. This repeats the action."""
        mdp, clock, q = self.mdp, self.criterion.clock(self.mdp), self._q
        value, each = self.stages[0].value[mdp.owner], np.arange(len(q))
        # scipy refuses an unpickled array as an index, hence the copy.
        leaving = outflow(mdp.dynamics, clock.carry, clock.lost)[each, mdp.owner.copy()]
        noise = 2 * self.error_bound + RELATIVE * np.abs(value)
        with np.errstate(divide="ignore", invalid="ignore"):
            tied = (leaving == 0) & (np.abs(q - value) <= noise)
            return np.where(tied | np.isinf(value), q, value + (q - value) / leaving)

    def _facts(self) -> dict[str, str]:
        return {
            "criterion": self.question.goal,
            "start": self.question.start_description,
            "objective": number(self.objective, self.error_bound),
            "error bound": f"{self.error_bound:.1e}"
            if self.error_bound < np.inf
            else "none proved",
        }

    def _table(self, shown: np.ndarray) -> pd.DataFrame:
        worth = self.value.iloc[shown]
        rules = {f"policy {k}": part.policy for k, (_, part) in enumerate(self.parts)}
        actions = {
            name: list(map(in_words, policy.at(0).actions_at(shown)))
            for name, policy in (rules or {"action": self.policy}).items()
        }
        table = pd.DataFrame(actions, worth.index)
        table[str(worth.name)] = [number(value, self.error_bound) for value in worth]
        if self.criterion.has_gain:
            table["bias"] = [number(value) for value in self.bias.iloc[shown]]
            table["share of time"] = [
                f"{share:.4f}" for share in self.stationary_distribution.iloc[shown]
            ]
        return table

    def _most_visited(self, count: int) -> np.ndarray:
        """The first states; or, where the summary needs occupancies anyway, the busiest."""
        size = len(self.mdp.states)
        if not (0 < count < size and (self.mdp.metrics or self.criterion.has_gain)):
            return np.arange(min(count, size))
        owner = np.concatenate([stage.mdp.owner for stage in self.stages])
        visits = np.bincount(owner, self.flows, size)
        visits[self.question.start == 1] = np.inf
        return np.sort(np.argsort(-visits, kind="stable")[:count])

    def summary(self, states: int | None = SHOWN_STATES) -> Summary:
        """The main facts, and a table of at most this many states; None shows them all."""
        count, facts = len(self.mdp.states), self._facts()
        shown = np.arange(count) if states is None else self._most_visited(states)
        if self.parts:
            drawn = (f"policy {k} with probability {p:.6g}" for k, (p, _) in enumerate(self.parts))
            facts["mixture"] = f"draw once at the start: {', '.join(drawn)}"
        elif self.criterion.has_gain and self._long_run.classes > 1:
            facts["recurrent classes"] = f"{self._long_run.classes:,}"
        if rule := policy_rule(self.policy):
            facts["rule"] = rule
        metrics = self.metrics.map(number)
        if len(metrics) and self.criterion.takes_discount:
            unit = "period" if self.mdp.durations is None else "unit of time"
            metrics += self.metrics_per_period.map(lambda rate: f" ({rate:.6g} per {unit})")
        facts |= {f"metric {name}": text for name, text in metrics.items()}
        notes = [f"... and {count - len(shown):,} more states."] * (len(shown) < count)
        if len(shown) and shown[-1] >= len(shown):
            notes.append("The table has the states that the policy visits most.")
        if endless := int(np.isinf(self._worth).sum()):
            notes.append(
                f"The total is infinite in {endless:,} of {count:,} states, from which the process "
                "need not stop. If it should end somewhere, list that state as terminal."
            )
        if self.edge and (hidden := int(np.atleast_2d(self.edge.value | self.edge.worth)[0].sum())):
            notes.append(
                f"The {'bias' if self.criterion.has_gain else 'value'} is undefined (NaN) in "
                f"{hidden:,} of {count:,} states, where the model's truncation has a say, and "
                "the action there is a best guess. For one of them, give it as the start."
            )
        if self.edge and self.edge.metrics:
            notes.append(
                f"No truncation is wide enough for {', '.join(self.edge.metrics)}: a queue or "
                "a backlog may grow without end."
            )
        if self.criterion.horizon:
            notes.append("The table is for the first period, period 0.")
        return Summary(self._title(), facts, [self._table(shown)], notes)

    def _title(self) -> str:
        return "Value of a given policy"


def distortion(mdp: MDP) -> Floats:
    """Each pair's chance of meeting a truncation that changes what happens."""
    met = (cap.pairs for cap in mdp.truncations.values() if cap.distorts)
    return sum(met, np.zeros(mdp.dynamics.pairs))


def by_pair(question: Question, values: Floats, name: str) -> pd.Series:
    """Labelled by state and action, with the period first if there are periods."""
    mdp, periods = question.mdp, question.criterion.horizon
    if periods is None:
        return pd.Series(values, mdp.pairs, name=name)
    empty = {t: pd.Series(0.0, mdp.at(t).pairs) for t in range(periods)}
    return pd.Series(values, pd.concat(empty, names=["period"]).index, name=name)


def _weighted(flows: Floats, amounts: Floats) -> float:
    """Their product, in which a flow without end counts for nothing where it is free."""
    with np.errstate(invalid="ignore"):
        return float((flows[amounts != 0] * amounts[amounts != 0]).sum())


def in_words(action: Any) -> str:
    if isinstance(action, dict):
        return ", ".join(f"{name} ({chance:.4g})" for name, chance in action.items())
    return "(terminal)" if action is None else str(action)


def checked_tolerance(tol: Any) -> float | None:
    if tol is not None and not (isinstance(tol, int | float | np.number) and 0 < tol < np.inf):
        raise ModelError(f"tol must be a positive number, not {tol!r}.")
    return None if tol is None else float(tol)


def evaluate_policy(question: Question, policy: Policy, tol: float | None = None) -> Evaluation:
    """The value of a policy of this very model."""
    if isinstance(policy, MixedPolicy):
        parts = [(p, evaluate_policy(question, part, tol)) for p, part in policy.components]
        result = Evaluation(question, _expected_answer([(p, part.answer) for p, part in parts]))
        result.parts = parts
    else:
        result = Evaluation(question, question.criterion.evaluate(question.mdp, policy, tol))
    result.policy = policy
    return result


def _expected_answer(parts: list[tuple[float, Answer]]) -> Answer:
    def expected(name: str) -> Any:
        with np.errstate(invalid="ignore"):
            return sum(chance * getattr(answer, name) for chance, answer in parts)

    first = parts[0][1]
    gain = None if first.gain is None else expected("gain")
    return Answer(expected("value"), first.policy, expected("error_bound"), gain)
