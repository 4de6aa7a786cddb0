"""Recognising a policy as a structured rule, such as (s, S) or a threshold."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, Protocol

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import reachable
from dpopt.algorithms.kernels.base import Mask
from dpopt.core.policy import MixedPolicy, Policy, TimedPolicy
from dpopt.core.shapes import (
    Choices,
    RuleText,
    nearly_order_up_to,
    order_up_to,
    priority,
    switching_curve,
    threshold,
)
from dpopt.errors import ModelError

INNER_SHARES = (0.9, 0.75, 0.5)  # of each queue's range, within which a rule is looked for
SHORTEST_QUEUE = 8
MOST_PERIODS = 60
MOST_PAIRS = 5_000_000  # over all periods; beyond it only the first is read
MOST_PHASES = 6
LONGEST_SEQUENCE = 64

Shape = Callable[[Choices], RuleText | None]


class HasPolicy(Protocol):
    """A solution, an evaluation or an approximation, which stands for its policy."""

    @property
    def policy(self) -> Any: ...


def policy_rule(policy: Policy | HasPolicy) -> RuleText | None:
    """The policy in words, if it is an (s, S), base-stock, threshold, switching or priority rule.

    The rule is checked in every state that has a choice. If it holds only away from a full
    queue, or only in the states that the policy reaches from the model's start, it says so.

    Args:
        policy: a `Policy`, or a result that has one.

    Returns:
        A string that also has a `kind` and `parameters`; or None if the policy has no such form.

    Raises:
        ModelError: the argument is neither a policy nor a result.

    Examples:
        >>> import dpopt as dp
        >>> mdp = dp.models.admission_control(1, 2, reward=5, holding_cost=1)
        >>> dp.policy_rule(dp.solve(mdp, dp.Average()))
        'admit when queue is below 5; otherwise reject'
    """
    policy = getattr(policy, "policy", policy)
    if not isinstance(policy, Policy):
        raise ModelError("policy_rule needs a dp.Policy, or a result of dp.solve or dp.evaluate.")
    if isinstance(policy, MixedPolicy):
        return _mixture(policy)
    if isinstance(policy, TimedPolicy):
        return _by_period(policy)
    return _stationary(policy) or _from_start(policy)


def _variables(policy: Policy) -> dict[str, np.ndarray]:
    """The state's variables, if all are numbers."""
    states = policy.mdp.states
    levels = [states.get_level_values(level) for level in range(states.nlevels)]
    if not all(level.dtype.kind in "biuf" for level in levels):
        return {}
    names = [str(level.name or f"state[{k}]") for k, level in enumerate(levels)]
    return {name: level.to_numpy() + 0 for name, level in zip(names, levels, strict=True)}


def _first(choices: Choices, shapes: list[Shape], scope: str = "") -> RuleText | None:
    rule = next(filter(None, (s(choices) for s in shapes)), None) if len(choices.states) else None
    return RuleText(f"{rule} ({scope})", rule.kind, **rule.parameters) if rule and scope else rule


def _stationary(policy: Policy) -> RuleText | None:
    variables = _variables(policy)
    everywhere = Choices(policy, variables, np.ones(len(policy), bool))

    def inside(*shapes: Shape) -> RuleText | None:
        rules = (
            _first(everywhere.within(among), list(shapes), scope)
            for among, scope in _inner_boxes(policy, variables)
        )
        return next(filter(None, rules), None)

    return (
        _first(everywhere, [order_up_to, nearly_order_up_to, priority, threshold])
        or (inside(priority) if len(everywhere.varying) > 1 else None)
        or _first(everywhere, [switching_curve])
        or inside(threshold, switching_curve)
    )


def _inner_boxes(policy: Policy, variables: dict[str, np.ndarray]) -> Iterator[tuple[Mask, str]]:
    """The states away from full queues, near which losing arrivals may pay and break a rule."""
    queues = {
        name: column
        for name, column in variables.items()
        if (policy.mdp.continuous or "queue" in name) and column.max() >= SHORTEST_QUEUE
    }
    for share in INNER_SHARES if queues else ():
        tops = {name: int(share * column.max()) for name, column in queues.items()}
        among = np.all([queues[name] <= top for name, top in tops.items()], axis=0)
        yield among, "while " + " and ".join(f"{name} <= {top}" for name, top in tops.items())


def _from_start(policy: Policy) -> RuleText | None:
    mdp = policy.mdp
    if mdp.start is None:
        return None
    actions = path(policy, mdp.start, LONGEST_SEQUENCE) or []
    if len(actions) == len(set(actions)) > 1:
        return RuleText(
            f"from the start: {', then '.join(map(str, actions))}", "sequence", order=actions
        )
    if len(variables := _variables(policy)) != 1:
        return None
    chain = dyn.as_chain(dyn.mix(mdp.dynamics, policy.weights))
    choices = Choices(policy, variables, reachable(chain, mdp.start))
    scope = "in the states reached from the start"
    return _first(choices, [order_up_to, nearly_order_up_to, threshold], scope)


def path(policy: Policy, start: np.ndarray, longest: int) -> list[Any] | None:
    """The actions from the start to a terminal state, if nothing on the way is left to chance."""
    if policy.randomised or np.count_nonzero(start) > 1:
        return None
    states = [int(start.argmax())]
    while (pair := policy.choice[states[-1]]) >= 0:
        model = dyn.rows_of(policy.mdp.dynamics, np.array([pair]))
        first, end = model.indptr[model.row_of_pair[0] :][:2]
        if end - first > 1 or len(states) > longest:
            return None
        states.append(model.indices[first])
    return policy.actions_at(np.array(states[:-1], int))


def _by_period(policy: TimedPolicy) -> RuleText | None:
    periods = len(policy.rules)
    if (first := _stationary(policy.at(0))) is None:
        return None
    if periods <= MOST_PERIODS and periods * policy.mdp.dynamics.pairs <= MOST_PAIRS:
        rules = [first, *map(_stationary, policy.rules[1:])]
        phases = [(rule, list(at)) for rule, at in groupby(range(periods), rules.__getitem__)]
        if len(phases) == 1:
            return first
        if all(rules) and len(phases) <= MOST_PHASES:
            spans = (
                f"period {t[0]}" if len(t) == 1 else f"periods {t[0]}-{t[-1]}" for _, t in phases
            )
            texts = (f"in {span}, {rule}" for span, (rule, _) in zip(spans, phases, strict=True))
            return RuleText("; ".join(texts), "by period", rules=rules)
    return RuleText(f"in period 0, {first}", "by period", rules=[first])


def _mixture(policy: MixedPolicy) -> RuleText | None:
    rules = [(chance, policy_rule(one)) for chance, one in policy.components]
    if not all(rule for _, rule in rules):
        return None
    text = " or ".join(f"[{rule}] with probability {chance:.3g}" for chance, rule in rules)
    return RuleText(f"draw once: {text}", "mixture", components=rules)
