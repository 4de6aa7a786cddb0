"""Newton's method for the prices, and its crossover, against the textbook program."""

import os
import pickle

import numpy as np
import pytest

import dpopt as dp
from benchmarks import workloads
from dpopt.solvers.constrained import crossover, newton
from tests.solvers.constrained.larger import KINDS, PERIODS, draw

SEEDS = range(int(os.environ.get("DPOPT_SEEDS", "8")))


@pytest.fixture
def _at_any_size(monkeypatch):
    monkeypatch.setattr(newton, "MANY_STATES", 0)
    monkeypatch.setattr(newton, "FEW_STATES", 0)


def posed(kind, seed, states=60):
    mdp, criterion, start, program, limits = draw(kind, seed, states)
    asked = {"start": start, "subject_to": program.as_text(limits)}
    return mdp, criterion, asked, program, limits


@pytest.mark.usefixtures("_at_any_size")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_optimum_prices_and_conflicts(seed, kind):
    mdp, criterion, asked, program, limits = posed(kind, seed)
    if (best := program.optimum(limits)) is None:
        with pytest.raises(dp.InfeasibleError) as caught:
            dp.solve(mdp, criterion, **asked)
        named = {text.split()[0] for text in caught.value.conflict}
        conflict = [limit for limit in limits if program.names[limit[0] - 1] in named]
        assert program.optimum(conflict) is None
        for limit in conflict:
            assert program.optimum([other for other in conflict if other != limit]) is not None
        return
    solution = dp.solve(mdp, criterion, **asked)
    assert solution.method == "newton"
    assert solution.objective == pytest.approx(best, rel=1e-8)
    assert solution.error_bound <= 1e-8 * abs(best)
    again = dp.evaluate(mdp, criterion, table := solution.policy.to_frame(), start=asked["start"])
    binding = 0
    for row, relation, rhs in limits:
        over = again.measure(program.names[row - 1]) - rhs
        assert {"<=": over, ">=": -over, "==": abs(over)}[relation] <= 1e-10 * abs(rhs)
        binding += abs(over) <= 1e-8 * abs(rhs)
    assert table.duplicated(table.columns[:-2]).sum() <= binding
    # Charging the prices in place of the limits must leave the optimum as it is.
    rows, _, sides = zip(*limits, strict=True)
    prices = solution.shadow_prices
    charged = program.solved(program.rows[0] - prices @ program.rows[list(rows)])
    assert prices @ sides - charged.fun == pytest.approx(best, rel=1e-7)


@pytest.mark.usefixtures("_at_any_size")
@pytest.mark.parametrize("kind", KINDS)
def test_ranges_after_pickling(kind):
    mdp, criterion, asked, program, limits = posed(kind, 1, 60)
    limits, asked["subject_to"] = limits[:4], asked["subject_to"][:4]
    solution = pickle.loads(pickle.dumps(dp.solve(mdp, criterion, **asked)))
    assert solution.method == "newton"
    for k, row in enumerate(solution.price_ranges().itertuples()):
        for end, price in ((row.valid_from, row.price_below), (row.valid_to, row.price_above)):
            if np.isfinite(end) and np.isfinite(price):
                reach = 0.999 * (end - row.limit)
                moved = [*limits[:k], (*limits[k][:2], row.limit + reach), *limits[k + 1 :]]
                line = solution.objective + price * reach
                assert program.optimum(moved) == pytest.approx(line, rel=1e-8)


@pytest.mark.parametrize("kind", ["discounted", "finite"])
@pytest.mark.usefixtures("_at_any_size")
def test_another_method_takes_over_if_it_stalls(monkeypatch, kind):
    monkeypatch.setattr(crossover, "MAX_ROUNDS", 0)
    mdp, criterion, asked, program, limits = posed(kind, 2)
    solution = dp.solve(mdp, criterion, **asked)
    assert solution.method != "newton"
    assert solution.objective == pytest.approx(program.optimum(limits), rel=1e-8)


def test_a_budget_of_zero_is_priced_at_what_the_first_unit_brings():
    mdp, criterion, start, program, _ = draw("finite", 2, 100)
    limits = [(1 + 3 * t, "<=", 0.5 * (t != 2)) for t in range(PERIODS)]
    solution = dp.solve(mdp, criterion, start=start, subject_to=program.as_text(limits))
    assert solution.method == "newton"
    assert solution.measure("m0[2]") == 0
    limits[2] = (7, "<=", 1e-4)
    slope = (program.optimum(limits) - solution.objective) / 1e-4
    assert solution.shadow_prices[2] == pytest.approx(slope, rel=1e-4)


@pytest.mark.usefixtures("_at_any_size")
@pytest.mark.parametrize("kind", KINDS[:3])
def test_so_is_a_ban(kind):
    mdp, criterion, asked, program, limits = posed(kind, 204, 100)
    solution = dp.solve(mdp, criterion, **asked)
    assert (limits[0], solution.method) == ((1, "<=", 0.0), "newton")
    slope = (program.optimum([(1, "<=", 1e-5), *limits[1:]]) - solution.objective) / 1e-5
    assert solution.shadow_prices[0] == pytest.approx(slope, rel=1e-2)


def test_a_budget_in_each_period_where_many_states_tie():
    """Every state below the level to order up to is indifferent at once."""
    work = workloads.inventory(60, 5)
    pairs = work.state, work.action, work.transitions
    mdp = dp.MDP.from_pairs(*pairs, rewards=work.reward, metrics={"ordered": work.action})
    asked = mdp, dp.FiniteHorizon(12, 0.98)
    found, other = (
        dp.solve(*asked, method, subject_to="ordered <= 1.5 each period")
        for method in ("auto", "dual_lp")
    )
    assert (found.method, other.method) == ("newton", "dual_lp")
    assert abs(found.objective - other.objective) <= found.error_bound + other.error_bound < 1e-4


@pytest.mark.parametrize("criterion", [dp.Discounted(0.995), dp.Average()])
def test_a_slow_chain_with_a_ratio(criterion):
    work = workloads.tandem(24)
    first, second = np.divmod(work.state, 24)
    metrics = {"a": work.action // 2, "b": work.action % 2, "first": first, "second": second}
    pairs = work.state, work.action, work.transitions
    mdp = dp.MDP.from_pairs(*pairs, costs=-work.reward, metrics=metrics)
    used = dp.solve(mdp, criterion, objective="min cost + first / 20 + second / 20 + a").metrics
    limits = [mdp.metric(name) <= 1.01 * used[name] for name in ("a", "b", "first")]
    limits.append(mdp.metric("second") / mdp.metric("first") <= used.second / used["first"])
    found, other = (
        dp.solve(mdp, criterion, m, subject_to=limits) for m in ("auto", "decomposition")
    )
    assert found.method == "newton"
    assert abs(found.objective - other.objective) <= found.error_bound + other.error_bound < 1e-5
    assert found.shadow_prices == pytest.approx(other.shadow_prices, rel=1e-5, abs=1e-9)


def test_the_price_of_a_limit_at_zero_is_not_that_of_a_sliver():
    mdp, criterion, asked, program, (first, *others) = posed("finite", 35, 120)
    slope = 1e4 * (program.optimum([(1, "==", 1e-4), *others]) - program.optimum([first, *others]))
    solution = dp.solve(mdp, criterion, **asked)
    solution.price_ranges()
    assert solution.constraints["price_above"][0] == pytest.approx(slope)
