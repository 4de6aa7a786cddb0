"""What is done with an answer about a library model is right, wherever that was truncated."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import poisson

import dpopt as dp
from dpopt import models
from dpopt.algorithms.budget import Budget, TimeLimitError
from dpopt.io.answers import read_answer
from dpopt.models.truncation import LibraryRecipe

AVERAGE, RATE, DAILY = dp.Average(), dp.Discounted(rate=0.1), dp.Discounted(0.9)
server = partial(models.service_rate_control, 1, [0.5, 2], [0, 5], 1)
crowded = partial(models.admission_control, 12, 3, 40, 1.5)
naor = partial(models.admission_control, 4, 5, 3, 2)
classes = partial(models.priority_queue, [0.3, 0.1], [2, 0.6], [1, 2])
stock = partial(models.periodic_review, poisson(3), holding_cost=1, backorder_cost=9, fixed_cost=5)
shop = partial(models.lost_sales, poisson(2), holding_cost=1, shortage_cost=4, lead_time=1)
marked = partial(dp.crosscheck, methods=["policy_iteration", "dual_lp"])
DEEP = {"capacity": 60, "max_backlog": 90}
CASES = {
    "server": (server, {"capacity": 400}, RATE),
    "naor": (naor, {"capacity": 200}, AVERAGE),
    "classes": (
        partial(models.priority_queue, [0.1, 0.02], [2, 0.6], [1, 2]),
        {"capacity": 24},
        AVERAGE,
    ),
    "stock": (partial(stock, unit_cost=12), DEEP, dp.FiniteHorizon(2)),
    "shop": (shop, {"capacity": 30, "max_order": 30}, DAILY),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    family, caps, criterion = CASES[request.param]
    return family(), criterion, dp.solve(family(**caps), criterion)


def test_a_wide_models_answer_is_right(case):
    mdp, criterion, wide = case
    name = "bias" if criterion.has_gain else "value"
    numbers = getattr(wide, name)
    for given in (numbers, numbers.round(2), lambda state: numbers[state]):
        assert marked(mdp, criterion, **{name: given}).agree
    report = marked(mdp, criterion, occupancy=wide.occupancy, policy=wide.policy, **{name: numbers})
    assert report.agree
    assert "were not marked" in report.notes[-1]
    off = numbers + 0.1 * (np.arange(len(numbers)) == wide.question.start.argmax())
    assert not marked(mdp, criterion, **{name: off}).agree
    assert not marked(mdp, criterion, occupancy=1.01 * wide.occupancy).agree


def test_reward_ranges_are_those_of_a_wide_model(case):
    mdp, criterion, wide = case
    solution = dp.solve(mdp, criterion)
    flows = solution.occupancy
    pairs = [flows.idxmax(), *flows.index[[0, 1, -1]]]
    found, right = (dp.reward_ranges(one, pairs).to_numpy() for one in (solution, wide))
    shown = ~np.isnan(found) & ~np.isnan(right)
    assert shown[0].all()
    np.testing.assert_allclose(found[shown], right[shown], rtol=1e-5, atol=1e-6)


def test_a_pair_past_the_truncation_has_a_range():
    found, right = (
        dp.reward_ranges(dp.solve(mdp, AVERAGE), [(30, 0)]) for mdp in (stock(), stock(**DEEP))
    )
    np.testing.assert_allclose(found, right)


def test_a_wider_solutions_bare_arrays_fit_the_users_model():
    mdp = crowded()
    solution = dp.solve(mdp, RATE)
    value, actions = solution.value.to_numpy(), solution.policy.to_series().tolist()
    assert len(value) > len(mdp.states)
    assert np.isnan(value).any()
    again = [
        dp.evaluate(mdp, RATE, actions, start=solution.question.start),
        dp.solve(mdp, RATE, "policy_iteration", initial_policy=actions),
        dp.solve(mdp, RATE, "modified_policy_iteration", initial_value=value),
        dp.solve(mdp, RATE, "modified_policy_iteration", initial_value=solution.value.to_dict()),
    ]
    assert [one.objective for one in again] == pytest.approx([solution.objective] * 4)
    flows = solution.occupancy.to_numpy()
    assert marked(mdp, RATE, value=value, policy=actions, occupancy=flows).agree


def test_a_wider_solutions_value_may_end_a_horizon():
    mdp = shop()
    far = dp.solve(mdp, DAILY, start=40)
    for last in (far.value, far.value.to_numpy()):
        found = dp.solve(mdp, dp.FiniteHorizon(3, 0.9, last))
        assert found.objective == pytest.approx(far.value[0])


def test_a_tight_tol_is_not_failed_by_the_truncation():
    slow = partial(models.service_rate_control, 1, [0.5, 1.1], [0, 30], 1)
    right = dp.solve(slow(capacity=2000), RATE, tol=1e-9)
    assert marked(slow(), RATE, value=right.value, tol=1e-7).agree


def test_a_missing_number_or_a_stray_label_is_named():
    value = dp.solve(server(), RATE).value
    with pytest.raises(dp.ModelError, match="no number for state 1"):
        marked(server(), RATE, value=value.mask(value.index == 1))
    with pytest.raises(dp.LabelError, match="no state 'full'"):
        marked(server(), RATE, value=value.to_dict() | {"full": 0})


def test_a_policy_that_goes_past_the_truncation_is_marked_as_given():
    def rule(on_hand):
        return 40 * (on_hand == 0)

    wide = shop(capacity=90, max_order=90)
    found, right = (marked(mdp, DAILY, policy=rule) for mdp in (shop(), wide))
    assert found.notes == right.notes
    flows = dp.evaluate(wide, DAILY, rule).occupancy
    assert marked(shop(), DAILY, occupancy=flows).verdict == "FAILED: your occupancy."


def test_an_unstable_policy_is_given_no_objective():
    report = marked(server(), AVERAGE, policy=lambda queue: 0.5)
    assert not report.agree
    assert np.isnan(report.table.at["your policy", "objective"])


def test_a_policy_under_limits_keeps_them_with_its_actions_at_the_edge():
    mdp, limit = classes(), "queue_1 <= 0.2491"
    solution = dp.solve(mdp, AVERAGE, subject_to=limit)
    assert marked(mdp, AVERAGE, subject_to=limit, policy=solution.policy).agree


def test_a_file_may_list_states_past_the_truncation(tmp_path):
    dp.write(dp.solve(naor(), AVERAGE, start=200), path := tmp_path / "answer.csv")
    assert marked(naor(), AVERAGE, bias=read_answer(path, naor(), "bias")).agree


def test_the_relaxed_solution_shows_only_right_values(tmp_path):
    found, right = (
        dp.solve(mdp, RATE, subject_to="queue_length <= 11", deterministic=True, tol=0.05)
        for mdp in (server(), server(capacity=400))
    )
    shown = found.relaxed.value.dropna()
    assert np.abs(shown - right.relaxed.value[shown.index]).max() < 0.1
    dp.save(found, path := tmp_path / "found.dpopt")
    assert dp.load(path).relaxed.value.equals(found.relaxed.value)


def test_branching_survives_a_long_queue():
    solution = dp.solve(naor(), AVERAGE, subject_to="blocking <= 0.05", deterministic=True)
    wider = dp.solve(naor(), AVERAGE, start=150).mdp
    again = dp.solve(wider, AVERAGE, subject_to="blocking <= 0.05", deterministic=True)
    assert again.method == "branch_and_bound"
    assert again.objective == pytest.approx(solution.objective)


def test_a_frontier_may_end_in_a_demands_tail():
    curve = dp.frontier(shop(), DAILY, "lost", between=(None, 4), max_points=4)
    assert len(curve.question.mdp.states) < 100
    for _, objective, _, policy in curve.table.to_numpy():
        assert dp.evaluate(shop(), DAILY, policy).objective == pytest.approx(objective)


def test_time_that_runs_out_in_a_build_leaves_the_last_policy(monkeypatch):
    def overrun(*_):
        monkeypatch.setattr(Budget, "spent", 100.0)
        raise TimeLimitError("in a builder")

    monkeypatch.setattr(LibraryRecipe, "resized", overrun)
    with pytest.raises(dp.ConvergenceError, match="60 s while it was widening") as caught:
        dp.solve(server(), RATE, time_limit=60)
    assert caught.value.solution.policy[5] == 2
    assert caught.value.solution.error_bound == np.inf


def test_your_own_infeasible_program_names_the_truncation():
    def solved(mdp):
        program = dp.formulate(mdp, DAILY)
        return program.solve(subject_to=program.total("on_hand") >= 400)

    with pytest.raises(dp.InfeasibleError, match="Give it a cap of your own"):
        solved(stock())
    assert solved(stock(capacity=60, max_backlog=0)).metrics["on_hand"] == pytest.approx(400)


def test_a_plot_does_not_call_a_hidden_value_infinite():
    title = dp.plots.value(dp.solve(server(), RATE)).get_title("left")
    assert "near the truncation" in " ".join(title.split())


def test_a_huge_network_is_refused_before_it_is_listed(monkeypatch):
    monkeypatch.delattr(dp.MDP, "from_events")
    with pytest.raises(dp.TooLargeError, match="Give a smaller capacity"):
        models.criss_cross([0.9, 0.9], [2, 1, 2], capacity=200)
