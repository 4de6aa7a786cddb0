"""Where each state goes in a picture, and what a result has to show there."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core import labels
from dpopt.core.mdp import MDP
from dpopt.core.policy import Policy, TimedPolicy
from dpopt.errors import LabelError, ModelError
from dpopt.reports.plots import style
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import Estimate, Iterate
from dpopt.solvers.solution import Solution

if TYPE_CHECKING:
    from dpopt.approximate.results import Approximation

Valued: TypeAlias = "Evaluation | Iterate | Approximation"  # a result with a policy and values
MAX_CELLS = 20_000_000


def is_numeric(index: pd.Index) -> bool:
    return index.inferred_type in ("integer", "floating", "mixed-integer-float")


class Variable(NamedTuple):
    """A state variable: its distinct values, and which of them each state has."""

    name: str
    values: pd.Index
    codes: Ints

    @staticmethod
    def of(name: Any, column: pd.Index) -> "Variable":
        codes, values = pd.factorize(column, sort=is_numeric(column), use_na_sentinel=False)
        return Variable(str(name), values, codes)

    @property
    def positions(self) -> np.ndarray:
        """Numbers stand at their own value, and names at 0, 1, ..."""
        return self.values.to_numpy(float)[self.codes] if is_numeric(self.values) else self.codes

    def mark(self, axis: Any) -> None:
        """Label an axis that shows `positions`."""
        axis.set_label_text(style.text(self.name))
        if not is_numeric(self.values):
            style.name_ticks(axis, self.values)
        elif self.values.inferred_type == "integer":
            style.whole_ticks(axis)


class StateLayout(NamedTuple):
    states: Ints  # the positions of the states shown
    variables: list[Variable]
    held: str = ""  # in words, the variables that were fixed

    def grid(self, by_state: np.ndarray) -> Floats:
        """First variable x second variable, with NaN where there is no state."""
        first, second = self.variables
        cells = np.full((len(first.values), len(second.values)), np.nan)
        cells[first.codes, second.codes] = by_state[self.states]
        return cells


def state_variables(mdp: MDP) -> StateLayout:
    """All the variables. A terminal state such as "done" among tuples or numbers is left out."""
    index, shown = mdp.states, np.arange(len(mdp.states))
    if index.nlevels == 1 and index.dtype == object:
        acting = np.flatnonzero(~dyn.terminals(mdp.dynamics))
        regular = labels.as_index(index[acting].tolist(), index.name)
        if regular.nlevels > 1 or is_numeric(regular):
            index, shown = regular, acting
    names = [name or f"state[{level}]" for level, name in enumerate(index.names)]
    return StateLayout(
        shown, [Variable.of(n, index.get_level_values(k)) for k, n in enumerate(names)]
    )


def lay_out(result: Any, over: Any = None, where: Mapping[Any, Any] | None = None) -> StateLayout:
    """One or two variables; any other is fixed by `where`, or as in the most visited state."""
    mdp = policy_of(result).mdp
    shown, variables, _ = state_variables(mdp)
    if not isinstance(where, Mapping | None):
        raise ModelError(f"where must map state variables to their values, unlike {where!r}.")
    fixed = {_find(variables, name): value for name, value in (where or {}).items()}
    others = [k for k in range(len(variables)) if k not in fixed]
    free = others[:2] if over is None else [_find(variables, v) for v in labels.one_or_many(over)]
    if not 1 <= len(free) == len(set(free) - set(fixed)) <= 2:
        raise ModelError("A picture runs over one or two state variables that `where` leaves free.")
    keep, held = np.ones(len(shown), bool), []
    for k in [*fixed, *(k for k in others if k not in free)]:
        name, values, codes = variables[k]
        if k in fixed:
            code = labels.position(values, fixed[k], f"state with {name} =")
        else:
            code = codes[np.argmax(np.where(keep, visits(result)[shown], -1))]
        keep &= codes == code
        held.append(f"{style.text(name)} = {style.text(values[code])}")
        if not keep.any():
            raise LabelError(f"The model has no state with {', '.join(held)}.")
    chosen = [variables[k] for k in free]
    if held:
        chosen = [Variable.of(name, values[codes[keep]]) for name, values, codes in chosen]
    if np.prod([len(variable.values) for variable in chosen], dtype=float) > MAX_CELLS:
        chosen = [Variable.of("state", labels.flat(mdp.states)[shown[keep]])]
    return StateLayout(shown[keep], chosen, f" at {', '.join(held)}" if held else "")


def _find(variables: Sequence[Variable], wanted: Any) -> int:
    names = [variable.name for variable in variables]
    if wanted in names:
        return names.index(wanted)
    if isinstance(wanted, int) and 0 <= wanted < len(names):
        return wanted
    raise LabelError(f"There is no state variable {wanted!r}; there are: {', '.join(names)}.")


def policy_of(result: Any) -> Policy:
    policy = getattr(result, "policy", result)
    if policy is not result and not isinstance(policy, Policy):
        raise ModelError(
            "This policy comes with no model that lists its states. Given such a model, draw "
            "dp.evaluate(mdp, criterion, result.policy)."
        )
    style.require(policy, Policy, "a solution or a policy")
    return policy


def check_period(result: Any, period: int | None) -> None:
    timed = isinstance(result, Estimate) and result.criterion.horizon
    if not (period is None or timed or isinstance(policy_of(result), TimedPolicy)):
        raise ModelError("Only a finite horizon has periods to choose from. Leave out period.")


def visits(result: Any) -> Floats:
    """Each state's occupancy, over all periods; the same everywhere if there is only a policy."""
    count = len(policy_of(result).mdp.states)
    if not isinstance(result, Evaluation):
        return np.ones(count)
    return np.bincount(np.concatenate([s.mdp.owner for s in result.stages]), result.flows, count)


def values_of(result: Any, period: int | None = None) -> tuple[Floats, str]:
    """The numbers to draw, and their name: the value, or the bias if all gains are equal."""
    if not isinstance(getattr(result, "value", None), pd.Series):
        raise ModelError(
            f"A {type(result).__name__} has no values to draw. Get them with dp.evaluate."
        )
    check_period(result, period)
    values, word = result.value.to_numpy(float), policy_of(result).mdp.amount_name
    if not isinstance(result, Estimate):
        return values, f"estimated {result.value.name}"
    if result.answer.value.ndim == 2:
        result.policy.at(period or 0)  # refuses a period that there is not
        values = result.value_by_period.to_numpy()[period or 0]
    if not result.criterion.has_gain:
        return values, f"expected {word}"
    if (
        isinstance(result, Evaluation)
        and np.ptp(values[~np.isnan(values)]) > 2 * result.error_bound
    ):
        return values, f"average {word}"
    relative = result.bias if isinstance(result, Evaluation) else result.relative_value  # type: ignore[attr-defined]
    return relative.to_numpy(), f"relative {word} (bias)"


def headline(result: Any) -> str:
    """What kind of policy this is."""
    if hasattr(result, "iteration"):
        return f"Policy at iteration {result.iteration}"
    optimal = isinstance(result, Solution) and result.converged
    return "Optimal policy" if optimal else "Policy"
