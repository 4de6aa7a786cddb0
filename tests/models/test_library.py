import inspect
from collections.abc import Sequence
from itertools import permutations, product

import numpy as np
import pytest
from scipy.stats import binom, poisson, zipf

import dpopt as dp
from dpopt import models

AVERAGE, TOTAL = dp.Average(), dp.Total()
CRITERIA = [AVERAGE, dp.Discounted(0.95), dp.FiniteHorizon(2), dp.FiniteHorizon(9)]


def optimum(mdp, criterion=AVERAGE):
    return dp.solve(mdp, criterion).objective


@pytest.mark.parametrize("seed", range(12))
def test_default_inventory_truncations_do_not_bind(seed):
    rng = np.random.default_rng(seed)
    demand = [poisson(3), {0: 0.8, 7: 0.2}, binom(6, 0.5)][seed % 3]
    given = {
        "holding_cost": rng.choice([0.3, 1, 3]),
        "fixed_cost": rng.choice([0, 5, 40]),
        "unit_cost": rng.choice([0, 1, 6]),
        "lead_time": rng.integers(3),
    }
    short = rng.choice([1, 2, 9])
    pairs = [
        (models.periodic_review, {"backorder_cost": short}, {"capacity": 80, "max_backlog": 200}),
        (models.lost_sales, {"shortage_cost": short}, {"capacity": 45, "max_order": 45}),
    ]
    for model, shortage, room in pairs:
        ours, wide = (model(demand, **given, **shortage, **more) for more in ({}, room))
        for criterion in CRITERIA:
            assert optimum(ours, criterion) == pytest.approx(optimum(wide, criterion), rel=1e-7)


@pytest.mark.parametrize(
    ("model", "given", "room"),
    [
        (
            models.periodic_review,
            {"demand": poisson(3), "holding_cost": 1, "backorder_cost": 9, "max_order": 4},
            {"capacity": 80, "max_backlog": 150},
        ),
        (
            models.lost_sales,
            {"demand": poisson(4), "holding_cost": 1, "shortage_cost": 99, "max_order": 4},
            {"capacity": 120},
        ),
        (
            models.perishable_inventory,
            {
                "demand": poisson(2),
                "shelf_life": 2,
                "holding_cost": 0.1,
                "shortage_cost": 99,
                "waste_cost": 1,
            },
            {"max_order": 15},
        ),
        (
            models.service_rate_control,
            {
                "arrival_rate": 1,
                "service_rates": [0, 1.5],
                "service_costs": [0, 60],
                "holding_cost": 1,
            },
            {"capacity": 250},
        ),
        (models.parallel_queues, {"arrival_rate": 1.5, "service_rates": [1, 2]}, {"capacity": 45}),
        (
            models.tandem_queues,
            {"arrival_rate": 1, "service_rates": [[0, 3], [2.5]], "holding_costs": [1, 2]},
            {"capacity": 45},
        ),
    ],
)
def test_a_widened_truncation_does_not_bind(model, given, room):
    assert optimum(model(**given)) == pytest.approx(optimum(model(**given, **room)), rel=2e-6)


@pytest.mark.parametrize(
    ("model", "shortage"),
    [(models.periodic_review, {"backorder_cost": 2}), (models.lost_sales, {"shortage_cost": 2})],
)
def test_there_is_room_for_a_service_level_and_for_another_rule(model, shortage):
    given = {"demand": poisson(3), "holding_cost": 1, "lead_time": 1, **shortage}
    ours, wide = model(**given), model(**given, capacity=40)
    limited = (dp.solve(mdp, AVERAGE, subject_to=["fill_rate >= 0.999"]) for mdp in (ours, wide))
    assert next(limited).objective == pytest.approx(next(limited).objective)
    batches = (dp.evaluate(mdp, AVERAGE, lambda stock: 6 * (stock < 9)) for mdp in (ours, wide))
    assert next(batches).objective == pytest.approx(next(batches).objective, rel=1e-4)


def test_a_heavy_tail_costs_what_it_should():
    demand = zipf(3)
    mdp = models.periodic_review(demand, holding_cost=1, backorder_cost=4, unit_cost=2)
    assert optimum(mdp) == pytest.approx(2 * demand.mean() + 4 * (demand.mean() - 1), rel=1e-9)


def test_a_steep_discount_may_make_it_best_never_to_order():
    mdp = models.periodic_review(2, holding_cost=1, backorder_cost=1, unit_cost=10)
    assert optimum(mdp, dp.Discounted(0.89)) == pytest.approx(2 / 0.11**2, rel=1e-6)


def test_a_users_capacity_is_reported():
    costs = {"holding_cost": 1, "backorder_cost": 9, "fixed_cost": 64}
    solution = dp.solve(models.periodic_review(poisson(10), **costs, capacity=30), AVERAGE)
    assert solution.objective / 35.0216 == pytest.approx(1.045, abs=1e-3)
    assert solution.metrics["at_capacity"] == pytest.approx(solution.metrics["orders"], rel=1e-3)
    assert "at_capacity" in str(solution)


def test_base_stock_with_a_lead_time_is_a_newsvendor():
    mdp = models.periodic_review(poisson(4), holding_cost=1, backorder_cost=9, lead_time=2)
    solution, demand = dp.solve(mdp, AVERAGE), poisson(12)
    level = int(demand.ppf(0.9))
    assert dp.policy_rule(solution).parameters == {"S": level}
    late, early = (d.expect(lambda x: np.maximum(x - level, 0)) for d in (demand, poisson(8)))
    assert solution.objective == pytest.approx(level - 12 + 10 * late)
    assert solution.metrics["fill_rate"] == pytest.approx(1 - (late - early) / 4)


def test_certain_seasonal_demand_is_lot_sizing():
    demands, costs = [4, 0, 7, 2, 0, 0, 5], {"holding_cost": 1, "unit_cost": 2}
    seasons = models.seasonal_inventory(demands, backorder_cost=99, fixed_cost=9, **costs)
    lots = models.lot_sizing(demands, setup_cost=9, **costs)
    assert optimum(seasons, dp.FiniteHorizon(7)) == pytest.approx(optimum(lots, TOTAL))


@pytest.mark.parametrize("seed", range(6))
def test_lot_sizing_against_every_set_of_setups(seed):
    rng = np.random.default_rng(seed)
    demands, setup, holding, unit = rng.integers(0, 4, (4, 5)) * [[1], [3], [1], [1]]

    def cost(open_):
        def cheapest(t):
            return min(
                (unit[s] + holding[s:t].sum() for s in range(t + 1) if open_[s]), default=1e9
            )

        return setup @ open_ + sum(demand * cheapest(t) for t, demand in enumerate(demands))

    mdp = models.lot_sizing(demands, setup_cost=setup, holding_cost=holding, unit_cost=unit)
    assert optimum(mdp, TOTAL) == pytest.approx(min(map(cost, product((0, 1), repeat=5))))


JOB_COSTS = {
    "weighted_tardiness": lambda w, end, due: w @ np.maximum(end - due, 0),
    "tardy_jobs": lambda w, end, due: w @ (end > due),
    "earliness_tardiness": lambda w, end, due: w @ abs(end - due),
    "weighted_completion": lambda w, end, due: w @ end,
    "makespan": lambda w, end, due: end.max(),
    "squares": lambda w, end, due: w @ end**2,
}


@pytest.mark.parametrize("with_setups", [False, True])
@pytest.mark.parametrize("objective", JOB_COSTS)
def test_single_machine_against_every_order(objective, with_setups):
    rng = np.random.default_rng(len(objective))
    times, weights, due = rng.integers(1, 9, (3, 5)) * [[1], [1], [3]]
    setups = rng.integers(6, size=(5, 5)) * with_setups

    def cost(order):
        order = np.array(order)
        ends = (times[order] + setups[np.r_[order[0], order[:-1]], order]).cumsum()
        return JOB_COSTS[objective](weights[order], ends, due[order])

    mdp = models.single_machine(
        times,
        1 if objective in ("makespan", "squares") else weights,
        None if objective in ("makespan", "weighted_completion") else due,
        objective=(lambda job, end: weights[job] * end**2) if objective == "squares" else objective,
        precedence=[(3, 1)],
        setup_times=setups if with_setups else None,
    )
    solution = dp.solve(mdp, TOTAL)
    best = min(cost(order) for order in permutations(range(5)) if order.index(3) < order.index(1))
    assert solution.objective == pytest.approx(best)
    assert cost(models.sequence(solution)) == best


def test_precedence_makes_many_jobs_possible():
    mdp = models.single_machine(
        [1] * 40, due_dates=[0] * 40, precedence=[(k, k + 2) for k in range(38)]
    )
    assert (len(mdp.states), optimum(mdp, TOTAL)) == (21**2, 820)


@pytest.mark.parametrize(
    ("objective", "first"), [("makespan", (0, 1)), ("weighted_completion", (2, 3))]
)
def test_longest_or_shortest_first_on_two_machines(objective, first):
    mdp = models.stochastic_jobs([1, 2, 3, 4], machines=2, objective=objective)
    assert first in dp.solve(mdp, TOTAL).optimal_actions.iloc[0]


def test_blocking_is_erlangs():
    mdp = models.admission_control(3, 1, reward=1, holding_cost=0, servers=4, capacity=4)
    erlang = poisson(3).pmf(4) / poisson(3).cdf(4)
    assert dp.solve(mdp, AVERAGE).metrics["blocking"] == pytest.approx(erlang)


def test_equal_servers_take_the_shortest_queue():
    policy = dp.solve(models.parallel_queues(1, [1, 1]), AVERAGE).policy
    assert all(policy[a, b] == (b < a) for a, b in permutations(range(8), 2))


def test_uncontrolled_tandem_queues_are_two_single_ones():
    assert optimum(models.tandem_queues(1, [[3], [4]], [[1], [2]])) == pytest.approx(
        1 / 2 + 1 / 3 + 3
    )


def test_the_last_seat_waits_for_a_high_fare():
    mdp = models.job_acceptance(1, [0.5, 0.5], rewards=[10, 2])
    solution = dp.solve(mdp, dp.FiniteHorizon(2))
    assert solution.objective == pytest.approx(8)
    assert [solution.policy.at(t)[1, 1] for t in (0, 1)] == ["reject", "accept"]


def test_steady_wear_is_replaced_just_in_time():
    mdp = models.replacement(1, failure_level=5, preventive_cost=3, failure_cost=20)
    assert optimum(mdp) == pytest.approx(3 / 4)


def test_a_maze_is_a_shortest_path():
    mdp = models.gridworld("S#G\n.#.\n...", rewards={"G": 10})
    assert (len(mdp.states), optimum(mdp, TOTAL)) == (7, 4)
    assert optimum(models.gridworld("SG", slip=0.5), TOTAL) == pytest.approx(-2)


def test_signatures_show_the_types_that_callers_give():
    given = inspect.signature(models.parallel_queues).parameters.values()
    assert [p.annotation for p in given] == [
        float,
        Sequence[float],
        float | Sequence[float],
        int | None,
    ]


def test_forest_and_random_models():
    assert dp.solve(models.forest(), dp.Discounted(0.9)).value.tolist() == pytest.approx(
        [26.244, 29.484, 33.484]
    )
    first, again, other = (models.random_model(seed=seed).amounts for seed in (1, 1, 2))
    assert (first == again).all() != (first == other).all()


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (
            lambda: models.admission_control(-1, 1, 1, 1),
            "arrival_rate must be a finite number above 0",
        ),
        (lambda: models.admission_control(1, 1, 1, holding=1), "Did you mean 'holding_cost'"),
        (lambda: models.admission_control(1, 1, 1), "missing.*holding_cost"),
        (lambda: models.priority_queue([1, 1], [9]), "service_rates has 1 entries"),
        (lambda: models.priority_queue([1] * 12, [99] * 12), "states, above the limit"),
        (lambda: models.periodic_review({-1: 1}, holding_cost=1, backorder_cost=1), "negative"),
        (lambda: models.lost_sales(3, holding_cost=1, shortage_cost=1, lead_time=1.5), "whole"),
        (
            lambda: models.lost_sales(3, holding_cost=1, shortage_cost=1, lead_time=10**9),
            "lead_time",
        ),
        (lambda: models.single_machine([1] * 30, due_dates=[1] * 30), "1,073,741,824 states"),
        (lambda: models.single_machine([1, 2]), "needs due_dates"),
        (lambda: models.single_machine([1, 2], 1, [1, 1], precedence=[(0, 1), (1, 0)]), "cycle"),
        (lambda: models.single_machine([1, 2], 1, [1, 1], precedence=[(1, 2)]), "jobs 0 to 1"),
        (lambda: models.single_machine([1, 2], [1, 2], objective="makespan"), "not use weights"),
        (lambda: models.single_machine([1, 2], 3, objective=lambda _, end: end), "not use weights"),
        (lambda: models.stochastic_jobs([1, 2], [1, 2], objective="makespan"), "not use weights"),
        (lambda: models.stochastic_jobs([1] * 40), "above the limit"),
        (lambda: models.gridworld("S.\n."), "one length"),
        (lambda: models.gridworld("S.", rewards={"X": 1}), "no cell 'X'"),
        (lambda: models.sequence(dp.solve(models.gambler(), TOTAL)), "no single path"),
    ],
)
def test_faults_are_explained(build, words):
    with pytest.raises(dp.ModelError, match=words):
        build()
