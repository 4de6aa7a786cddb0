"""Objectives, policies, prices and ranges on seeded random models, against brute force."""

import os
from contextlib import suppress

import numpy as np
import pytest
from scipy.optimize import linprog

import dpopt as dp
from dpopt.core.policy import MixedPolicy
from tests import oracle
from tests.solvers.constrained.mixtures import (
    NAMES,
    as_text,
    best_mixture,
    policy_totals,
    random_limits,
    with_metrics,
)

SEEDS = range(int(os.environ.get("DPOPT_SEEDS", "9")))
KINDS = ["discounted", "average", "finite", "average durations", "discounted durations"]


def draw(kind, seed):
    rewards = range(-5, 6) if seed % 4 else (0, 1)  # the latter for ties
    mdp = oracle.random_model(seed, rewards, seed % 5 == 0, "durations" in kind)
    mdp, count = with_metrics(mdp, seed), len(mdp.states)
    if seed % 3 == 0:
        mdp = mdp.with_amounts(costs=mdp.amounts)
    criterion = dp.Average() if "average" in kind else dp.Discounted(0.9, durations="fixed")
    if kind == "finite":
        periods = 2 if len(list(oracle.policies(mdp))) < 30 else 1
        criterion = dp.FiniteHorizon(periods, [1, 0.5][seed % 2], np.arange(count) * 1.5)
    start = np.eye(count)[0] if seed % 7 < 4 else np.full(count, 1 / count)
    totals = policy_totals(mdp, criterion, start)
    return mdp, criterion, start, totals, random_limits(totals, seed)


def check_policy(solution, start, limits):
    mdp, policy = solution.mdp, solution.policy
    again = dp.evaluate(mdp, solution.criterion, policy.to_frame(), start=start)
    assert again.objective == pytest.approx(solution.objective, abs=1e-7)
    binding = 0
    for column, relation, bound in limits:
        over = again.metrics[NAMES[column - 1]] - bound
        assert {"<=": over, ">=": -over, "==": abs(over)}[relation] <= 1e-8
        binding += abs(over) <= 1e-7
    if not isinstance(policy, MixedPolicy):
        frame = policy.to_frame()
        assert frame.duplicated(frame.columns[:-2]).sum() <= binding
    else:
        assert isinstance(solution.criterion, dp.Average | dp.Total)


def check_prices(solution, limits, optimum):
    """Each one-sided price holds up to the end of its range, and no further."""
    for k, row in enumerate(solution.constraints.itertuples()):
        column, relation, bound = limits[k]

        def at(moved, k=k, column=column, relation=relation):
            return optimum([*limits[:k], (column, relation, moved), *limits[k + 1 :]])

        low, high = sorted([row.price_below, row.price_above])
        assert low - 1e-6 <= row.shadow_price <= high + 1e-6
        for way, price, end in (
            (-1, row.price_below, row.valid_from),
            (1, row.price_above, row.valid_to),
        ):
            if np.isinf(price):
                assert at(bound + way * 1e-5) is None
                continue
            reach = end if np.isfinite(end) else bound + way * 100
            assert way * (reach - bound) > 0
            line = solution.objective + price * (reach - bound)
            assert at(reach) == pytest.approx(line, abs=1e-6)
            if np.isfinite(end) and (beyond := at(end + way * 0.01)) is not None:
                assert abs(beyond - line - price * way * 0.01) > 1e-8


@pytest.mark.parametrize("method", ["auto", "dual_lp"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_optimum_policy_and_prices(seed, kind, method):
    mdp, criterion, start, totals, limits = draw(kind, seed)
    if (best := best_mixture(totals, limits, mdp.sign)) is None:
        with pytest.raises(dp.InfeasibleError, match="cannot go"):
            dp.solve(mdp, criterion, method, start=start, subject_to=as_text(limits))
        return
    solution = dp.solve(mdp, criterion, method, start=start, subject_to=as_text(limits))
    assert abs(solution.objective - best) <= solution.error_bound + 1e-8 <= 1e-5
    check_policy(solution, start, limits)
    check_prices(solution, limits, lambda moved: best_mixture(totals, moved, mdp.sign))
    assert "shadow price" in repr(solution)


@pytest.fixture(params=["branching", "milp"])
def _either_stage(request, monkeypatch):
    if request.param == "milp":
        monkeypatch.setattr("dpopt.solvers.constrained.deterministic.MAX_BRANCHES", 0)


@pytest.mark.usefixtures("_either_stage")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_deterministic(seed, kind):
    mdp, criterion, start, totals, limits = draw(kind, seed)
    meets = np.ones(len(totals), bool)
    for column, relation, bound in limits:
        over = totals[:, column] - bound
        meets &= {"<=": over, ">=": -over, "==": abs(over)}[relation] <= 1e-10
    asked = {"start": start, "subject_to": as_text(limits), "deterministic": True}
    if not meets.any():
        with pytest.raises(dp.InfeasibleError):
            dp.solve(mdp, criterion, **asked)
        return
    solution = dp.solve(mdp, criterion, **asked)
    best = mdp.sign * (mdp.sign * totals[meets, 0]).max()
    assert abs(solution.objective - best) <= solution.error_bound + 1e-10 <= 1e-5
    assert not solution.policy.randomised
    lost = abs(best - best_mixture(totals, limits, mdp.sign))
    assert solution.cost_of_determinism == pytest.approx(lost, abs=1e-6)
    check_policy(solution, start, limits)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_frontier(seed, kind):
    mdp, criterion, start, totals, _ = draw(kind, seed)
    others = [(2, "<=", totals[:, 2].mean() + 1e-3)] * (seed % 4 == 0)
    curve = dp.frontier(mdp, criterion, "fuel", start=start, subject_to=as_text(others))
    usage = curve.table["usage"].to_numpy()
    for row in curve.table.itertuples():
        result = dp.evaluate(mdp, criterion, row.policy, start=start)
        found = result.metrics["fuel"], result.objective
        assert found == pytest.approx((row.usage, row.objective), abs=1e-6)
    for point in [*usage, *(usage[1:] + usage[:-1]) / 2]:
        best = best_mixture(totals, [(1, "==", point), *others], mdp.sign)
        assert curve.objective_at(point) == pytest.approx(best, abs=1e-6)
    for beyond in (usage[0] - 1e-5, usage[-1] + 1e-5):
        assert best_mixture(totals, [(1, "==", beyond), *others]) is None
    assert (mdp.sign * np.diff(curve.table["slope"][:-1]) < 0).all()


@pytest.mark.parametrize("method", ["auto", "dual_lp"])
@pytest.mark.parametrize("must_stop", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_total_against_the_plain_program(seed, must_stop, method):
    """Costs and usages of one sign, so that cycles cost something or are free."""
    mdp = with_metrics(
        oracle.random_model(seed, (0, 0, -1, -3), True, seed % 4 == 0), seed, (0, 0, 1, 2)
    )
    count, start = len(mdp.states) - 1, np.eye(len(mdp.states))[0]
    amounts = np.array([mdp.amounts, *mdp.metrics.values()])
    limits = [(1, "<=", 0.5 + seed % 3), (2, "<=", 1.25)][: 1 + seed % 2]
    paid = np.abs(amounts[: 1 + len(limits)]).sum(axis=0)
    resting = np.zeros(count, bool)
    for pairs, P, _ in oracle.policies(mdp):
        limit = oracle.limit_matrix(P)
        free = (np.diag(limit) > 1e-9) & (limit @ np.append(paid, 0)[list(pairs)] < 1e-9)
        resting |= free[:-1] & (not must_stop)
    balance = (np.eye(count + 1)[mdp.owner] - mdp.transitions.toarray())[:, :-1].T
    balance = np.hstack([balance, np.eye(count)[:, resting]])
    amounts = np.hstack([amounts, np.zeros((3, resting.sum()))])

    def optimum(limits):
        columns, _, bounds = zip(*limits, strict=True)
        found = linprog(-amounts[0], amounts[list(columns)], bounds, balance, start[:-1])
        return -found.fun if found.success else None

    asked = {"start": start, "subject_to": as_text(limits)}
    if (best := optimum(limits)) is None:
        with suppress(dp.InfeasibleError):  # unless a policy that pays for ever meets the limits
            assert dp.solve(mdp, dp.Total(must_stop), method, **asked).objective == -np.inf
            assert not must_stop
        return
    solution = dp.solve(mdp, dp.Total(must_stop), method, **asked)
    assert abs(solution.objective - best) <= solution.error_bound + 1e-9 <= 1e-5
    check_policy(solution, start, limits)
    check_prices(solution, limits, optimum)


@pytest.mark.usefixtures("_either_stage")
@pytest.mark.parametrize("must_stop", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_deterministic_total(seed, must_stop):
    mdp = with_metrics(oracle.random_model(seed, (0, -1, -2, -3), True), seed, (0, 0, 1, 2))
    criterion, ends, bound = dp.Total(must_stop), mdp.states.isin(mdp.terminal), 0.5 + seed % 3
    fuel, values = np.append(mdp.metrics["fuel"], 0), [-np.inf]
    for pairs, P, r in oracle.policies(mdp):
        if 0 <= oracle.policy_value(P, fuel[list(pairs)], criterion, ends)[0] <= bound:
            values.append(oracle.policy_value(P, r, criterion, ends)[0])
    asked = {"start": 0, "subject_to": f"fuel <= {bound}", "deterministic": True}
    if max(values) == -np.inf:
        with suppress(dp.InfeasibleError):
            assert dp.solve(mdp, criterion, **asked).objective == -np.inf
            assert len(values) > 1  # some policy meets the limit, and pays for ever
    else:
        assert dp.solve(mdp, criterion, **asked).objective == pytest.approx(max(values), abs=1e-7)


def test_gains_that_differ_by_rounding_do_not_fail_the_cross_check():
    mdp, criterion, start, _, limits = draw("average durations", 5147)
    assert dp.crosscheck(mdp, criterion, start=start, subject_to=as_text(limits)).agree
