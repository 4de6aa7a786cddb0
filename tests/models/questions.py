"""Random questions about truncated library models, checked against the same with wide caps.

`python -m tests.models.questions FIRST LAST` runs those seeds.
"""

# ruff: noqa: E731

import sys
import time
from functools import partial

import numpy as np
import pytest
from scipy.stats import binom, geom, poisson

import dpopt as dp
from dpopt import models

DEMANDS = [poisson(2), {0: 0.8, 7: 0.2}, binom(5, 0.5), 2, {1: 0.999, 40: 0.001}, geom(0.6)]
KINDS = ["plain", "plain", "start", "limit", "objective", "rule", "terminal", "method"]


def stock_costs(pick, shortage):
    return {
        "holding_cost": pick(0, 0.2, 1, 1, 3),
        shortage: pick(0.5, 2, 9, 200),
        "fixed_cost": pick(0, 0, 5, 40),
        "unit_cost": pick(0, 0, 1, 6),
    }


def draw(family, pick):
    """The arguments, wide caps, a far state, a metric to limit, and a rule."""
    level, load = pick(3, 12, 45), pick(0.3, 0.6, 0.9, 1.0, 1.5)
    light, holding = pick(0.2, 0.4, 0.5, 1.2), pick(1, [1, 3], [2, 0.2])
    reorder = lambda stock: (level - stock) * (stock < level // 2)
    if family in (models.periodic_review, models.seasonal_inventory):
        given = stock_costs(pick, "backorder_cost") | {"max_order": pick(None, None, None, 4)}
        wide = {"capacity": 420, "max_backlog": 900}
        given |= pick({}, {}, {}, {"capacity": 45}, {"max_backlog": 3})
        if family is models.periodic_review:
            given |= {"demand": pick(*DEMANDS), "lead_time": pick(0, 0, 2)}
        else:
            given["demands"] = [pick(*DEMANDS)] * 2 + [pick(*DEMANDS)] * 2
        rule = reorder if given["max_order"] is None else lambda stock: 4 * (stock < level - 4)
        far = pick(*[-150][: "max_backlog" not in given], *[130][: "capacity" not in given])
        return given, wide, far, "backorders", rule
    if family is models.lost_sales:
        lead = pick(0, 1, 2)
        given = stock_costs(pick, "shortage_cost") | {"demand": pick(*DEMANDS), "lead_time": lead}
        given["max_order"] = pick(None, None, 3)
        given["capacity"] = pick(None, None, None, 150 if lead < 2 else 90)
        wide = {"capacity": 110 if lead > 1 else 500}
        wide["max_order"] = wide["capacity"]
        rule = lambda state: min(max(level - np.sum(state), 0), given["max_order"] or 99)
        return given, wide, (40, 20) if lead > 1 else 130, "lost", rule
    if family is models.perishable_inventory:
        given = stock_costs(pick, "shortage_cost") | {"waste_cost": pick(0.1, 7)}
        given |= {"demand": pick(*DEMANDS[:4]), "shelf_life": 2, "issue": pick("fifo", "lifo")}
        del given["fixed_cost"]
        return given, {"max_order": 30}, (17, 0), "waste", lambda age: max(12 - sum(age), 0)
    if family is models.admission_control:
        given = {"arrival_rate": load * 5, "service_rate": 5, "servers": pick(1, 1, 3)}
        given |= {"reward": pick(0.5, 3, 30), "holding_cost": pick(0, 0.1, 2)}
        rule = lambda queue: "admit" if queue < 20 * level else "reject"
        return given, {"capacity": 12_000}, 700, "blocking", rule
    if family is models.service_rate_control:
        rates = [pick(0, 0.5, 1.05), 1 / load + 0.07]
        given = {"arrival_rate": 1, "service_rates": rates, "service_costs": [0, pick(1, 5, 300)]}
        given["holding_cost"] = pick(0, 0.1, 1, 1)
        return given, {"capacity": 12_000}, 700, "queue_length", lambda n: rates[n > level]
    if family is models.slow_server:
        given = {"arrival_rate": 3 * load, "fast_rate": 2.5, "slow_rate": 0.5}
        rule = lambda s: "use_slow" if s.queue > level and not s.slow_busy else "wait"
        return given, {"capacity": 3_000}, (400, 1), "slow_utilisation", rule
    wide, far = {"capacity": 130}, (45, 3)
    if family is models.parallel_queues:
        given = {"arrival_rate": 3 * light, "service_rates": pick([1, 2], [1.5, 1.5])}
        rule = lambda queue: int(queue[1] <= queue[0] + 2)
    elif family is models.priority_queue:
        given = {"arrival_rates": [light, light / 4], "service_rates": [2, 0.5]}
        rule = lambda queue: int(queue[1] > 0)
    elif family is models.tandem_queues:
        given = {"arrival_rate": 2 * light, "service_rates": [[0, 2], [0.5, 3]]}
        given["service_costs"] = [[0, pick(1, 9)], [0, 2]]
        rule = lambda queue: (2, 3 if queue[1] > 2 else 0.5)
    elif family is models.n_network:
        given = {"arrival_rates": [1.3 * light, 0.4 * light], "service_rates": [1, 1]}
        given["help_rate"] = 0.5
        rule = lambda queue: "help" if queue[0] > level else "own"
    else:
        given = {"arrival_rates": [pick(0.1, 0.25), 0.2], "service_rates": [2, 1.5, 2]}
        holding, wide, far = pick(1, [1, 2, 1]), {"capacity": 26}, (13, 0, 1)
        rule = lambda queue: "serve_2" if queue[2] else "serve_0" if queue[0] else "idle"
    return given | {"holding_costs": holding}, wide, far, "queue_0", rule


FAMILIES = [*models.FAMILIES["Inventory"], *models.FAMILIES["Queueing"]]
FAMILIES.remove(models.lot_sizing)


def question(seed):
    """A description, the two models, and a function that asks the same of either."""
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]

    def pick(*options):
        return options[rng.integers(len(options))]

    given, wide, far, metric, rule = draw(family, pick)
    mdp = family(**given)
    wide = family(**given | {k: v for k, v in wide.items() if given.get(k) is None})
    kind, asked = pick(*KINDS), {}
    criterion = pick(dp.Average(), *(dp.Discounted(d) for d in (0.3, 0.9, 0.97)))
    if mdp.continuous:
        criterion = pick(dp.Average(), dp.Average(), *(dp.Discounted(rate=r) for r in (2, 0.1)))
    elif mdp.periods or kind == "terminal" or pick(True, False, False):
        worth = pick(-4, 3)
        last = (lambda state: worth * min(np.sum(state), 25)) if kind == "terminal" else 0
        criterion = dp.FiniteHorizon(pick(1, 2, 4), pick(1, 0.6), last)
    if kind == "start":
        asked["start"] = far
    elif kind == "objective":
        asked["objective"] = f"min {wide.amount_name} + 50 * {metric}".replace("reward", "-reward")
    elif kind == "method":
        asked["method"] = "policy_iteration"
    elif kind == "limit":
        usage = dp.solve(wide, criterion).metrics[metric]
        asked["subject_to"] = f"{metric} <= {max(usage, 1e-3) * pick(0.9, 0.5, 0.05):.3g}"
    ask = partial(dp.solve, criterion=criterion, **asked)
    if kind == "rule":
        ask = partial(dp.evaluate, criterion=criterion, policy=rule)
    return f"{family.__name__} {given} {criterion} {kind} {asked}", mdp, wide, ask


def check(seed):
    """Returns what became of the question, or raises if the answer is wrong."""
    text, mdp, wide, ask = question(seed)
    print(seed, text)
    try:
        right = ask(wide)
    except dp.InfeasibleError:
        with pytest.raises(dp.DpoptError):
            ask(mdp)
        return "infeasible"
    except dp.LabelError:  # the rule does not fit the wide caps
        return "unchecked"
    caps = [f"{word}_{name}" for name in mdp.truncations for word in ("at", "past")]
    if right.metrics_per_period.filter(caps).sum() > 1e-10:
        return "unchecked"
    found = ask(mdp)
    if found.metrics.isna().any():  # a queue grows without end, which no cap can show
        return "unchecked"
    slack = found.error_bound + right.error_bound + 1e-12
    assert abs(found.objective - right.objective) <= slack + 1e-12 * abs(right.objective)
    assert found.objective == pytest.approx(right.objective, rel=1e-6, abs=1e-7)
    if getattr(found, "constrained", False):
        return "right"

    lengths = wide.states.to_frame().abs().max(axis=1)
    inner = wide.states[lengths <= 0.3 * lengths.max()]  # the wide model has an edge too

    def same(name, **tolerance):
        mine, theirs = getattr(found, name), getattr(right, name)
        if name == "value_by_period":
            mine, theirs = mine.T.stack(), theirs.T.stack()
        mine = mine[mine.notna() & mine.index.isin(theirs.index)]
        if name != "value_by_period" and wide.continuous:
            mine = mine[(mine.index.droplevel(1) if name == "q_values" else mine.index).isin(inner)]
        assert len(mine)
        np.testing.assert_allclose(mine, theirs[mine.index], err_msg=name, **tolerance)

    size = 1e-6 * (abs(right.objective) + 1e-3)
    same("value", rtol=1e-12, atol=slack)
    same("value", rtol=1e-6, atol=1e-7)
    if found.criterion.horizon:
        same("value_by_period", rtol=1e-6, atol=1e-7)
    if not found.criterion.has_gain:
        same("q_values", rtol=2e-6, atol=size)
    elif np.allclose(found.metrics, right.metrics[found.metrics.index]):  # no policies tie
        same(
            "bias", rtol=3e-6, atol=3e-6 * (right.bias.abs() @ right.stationary_distribution) + size
        )
    start = dict(zip(found.mdp.states, found.question.start, strict=True))
    if isinstance(found, dp.Solution) and found.question.as_asked is found.question:
        start = {state: chance for state, chance in start.items() if chance}
        rule, best = found.policy.at(0), right.reduced_costs
        best = best[0] if found.criterion.horizon else best
        shown = (found.bias if found.criterion.has_gain else found.value).dropna().index
        taken = [(state, rule[state]) for state in shown[shown.isin(inner)][:2000]]
        assert best.reindex(taken).max() <= 100 * slack + 10 * size
        again = dp.evaluate(mdp, found.criterion, found.policy, start=start)
        assert again.objective == pytest.approx(right.objective, rel=1e-6, abs=1e-7)
    return "right"


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        started = time.process_time()
        try:
            outcome = check(seed)
        except Exception as error:
            outcome = f"FAILED {type(error).__name__} {' '.join(str(error).split())[:500]}"
        print(f"  -> {seed} {outcome} {time.process_time() - started:.1f} s", flush=True)
