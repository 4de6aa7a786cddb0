"""Each named method takes the steps that its textbook gives."""

import numpy as np
import pytest

import dpopt as dp
from benchmarks import workloads
from tests import oracle

NINE = dp.Discounted(0.9)
THREE = oracle.model(
    [
        ["s1", "a1", "s2", 1, 1],
        ["s1", "a2", "s3", 1, 5],
        ["s2", "a1", "s1", 1, 0],
        ["s2", "a2", "s3", 1, 10],
        ["s3", "a1", "s3", 1, 0],
    ]
)


def build(work):
    return dp.MDP.from_pairs(work.state, work.action, work.transitions, rewards=work.reward)


@pytest.fixture(scope="module")
def tandem():
    mdp, criterion = build(workloads.tandem(6)), dp.Discounted(0.95)
    return mdp, criterion, dp.solve(mdp, criterion, "policy_iteration")


def test_value_iteration():
    solution = dp.solve(THREE, NINE, "value_iteration", history=True)
    assert solution.history.values.to_numpy().tolist() == [[5, 10, 0], [10, 10, 0], [10, 10, 0]]
    assert solution.history.to_frame()["residual"].tolist() == [10, 5, 0]
    assert solution.iterations == 3


def test_policy_iteration():
    start = {"s1": "a1", "s2": "a1", "s3": "a1"}
    solution = dp.solve(THREE, NINE, "policy_iteration", initial_policy=start, history=True)
    assert solution.history[0].value.round(2).tolist() == [5.26, 4.74, 0]
    assert solution.iterations == 2
    assert dict(solution.policy) == start | {"s2": "a2"}


def test_gauss_seidel_uses_fresh_values_in_the_order_given():
    first = {
        order: next(dp.iterate(THREE, NINE, "gauss_seidel", order=order)).value.tolist()
        for order in (("s1", "s2", "s3"), ("s3", "s2", "s1"))
    }
    assert list(first.values()) == [[5, 10, 0], [10, 10, 0]]
    with pytest.raises(dp.ModelError, match="leaves out state 's2'"):
        dp.solve(THREE, NINE, "gauss_seidel", order=["s1", "s3"])


def test_gridworld():
    rows = [
        [(i, j), name, (min(max(i + di, 0), 3), min(max(j + dj, 0), 3)), 1, -1]
        for i in range(4)
        for j in range(4)
        for name, (di, dj) in {"N": (-1, 0), "S": (1, 0), "W": (0, -1), "E": (0, 1)}.items()
    ]
    report = dp.crosscheck(oracle.model(rows, terminal=[(3, 3)]), dp.Discounted(0.99))
    assert report.agree
    assert len(report.solutions) == 7
    for solution in report.solutions.values():
        assert solution.value[0, 0] == pytest.approx(-5.85198506, abs=1e-8)
        assert solution.optimal_actions[0, 0] == ["S", "E"]


def test_the_classical_rule_stops_exactly_where_it_should(tandem):
    mdp, criterion, _ = tandem
    classical = dp.solve(mdp, criterion, "value_iteration", 1e-3, stop="classical", history=True)
    before, last = classical.history.to_frame()["residual"].iloc[-2:]
    assert last < 1e-3 * 0.05 / (2 * 0.95) <= before
    assert dp.solve(mdp, criterion, "value_iteration", 1e-3).iterations < classical.iterations


def test_modified_policy_iteration_spans_the_other_two(tandem):
    mdp, criterion, _ = tandem

    def history(method, **options):
        return dp.solve(mdp, criterion, method, history=True, **options).history

    assert history("modified_policy_iteration", m=1).values.equals(
        history("value_iteration").values
    )
    howard = history("policy_iteration").policies
    assert history("modified_policy_iteration", m=2000).policies[: len(howard)].equals(howard)


@pytest.mark.parametrize(
    "method",
    [
        "auto",
        "value_iteration",
        "gauss_seidel",
        "prioritized_sweeping",
        "policy_iteration",
        "modified_policy_iteration",
    ],
)
def test_every_iterate_has_a_true_bound_and_a_warm_start_ends_at_once(tandem, method):
    mdp, criterion, best = tandem
    for step in dp.iterate(mdp, criterion, method):
        assert oracle.error(step.value, best.value) <= step.error_bound + best.error_bound
    assert dp.solve(mdp, criterion, method, initial_value=best.value).iterations == 1
    assert dp.solve(mdp, criterion, method, initial_policy=best.policy).iterations == 1


@pytest.mark.parametrize("limit", [{"max_iterations": 3}, {"time_limit": 0}])
def test_a_limit_raises_and_keeps_the_best_so_far(tandem, limit):
    mdp, criterion, best = tandem
    with pytest.raises(dp.ConvergenceError, match="limit") as caught:
        dp.solve(mdp, criterion, "value_iteration", history=True, **limit)
    partial = caught.value.solution
    assert len(partial.history) == partial.iterations == limit.get("max_iterations", 1)
    assert "NOT converged" in str(partial)
    assert 1 < oracle.error(partial.value, best.value) <= partial.error_bound < np.inf
    loss = best.value - dp.evaluate(mdp, criterion, partial.policy).value
    assert loss.max() <= 2 * partial.error_bound


def test_an_impossible_tolerance_raises_promptly(tandem):
    for method in ("auto", "value_iteration", "dual_lp"):
        with pytest.raises(dp.ConvergenceError, match="rounding"):
            dp.solve(*tandem[:2], method, 1e-20)


@pytest.mark.parametrize("evaluation", ["direct", "iterative"])
def test_both_evaluations(tandem, evaluation):
    mdp, criterion, best = tandem
    found = dp.solve(mdp, criterion, "policy_iteration", evaluation=evaluation)
    np.testing.assert_allclose(found.value, best.value, rtol=1e-10)


def test_a_long_run_shows_progress(tandem, monkeypatch, capsys):
    monkeypatch.setattr("dpopt.algorithms.budget.QUIET_SECONDS", 0)
    dp.solve(*tandem[:2], "value_iteration")
    assert not capsys.readouterr().err  # not in a pipe
    dp.solve(*tandem[:2], "value_iteration", progress=True)
    assert "solving" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "value_itteration"}, "Did you mean 'value_iteration'"),
        ({"method": "backward_induction"}, "without cycles"),
        ({"m": 3}, "for modified_policy_iteration"),
        ({"method": "modified_policy_iteration", "m": 0}, "1 or more"),
        ({"max_iteration": 3}, "Did you mean 'max_iterations'"),
        ({"tol": 0}, "positive"),
        ({"start": "s4"}, "no state 's4'"),
        ({"initial_value": [1, 2]}, "3 states"),
        ({"method": "dual_lp", "solver": "nonesuch"}, "not installed"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(dp.ModelError, match=message):
        dp.solve(THREE, NINE, **options)
