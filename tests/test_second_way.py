"""Each builder and each library model against the same model written a second, independent way.

Optimal values, a random policy's metrics and the spread of its runs are compared under each
criterion that applies. `SECOND_WAY_SEEDS=50` tries more random models.
"""

import os
from functools import partial

import numpy as np
import pytest
from scipy.stats import geom, norm, poisson

import dpopt as dp
from tests.second_way import builders, library, plain

SEEDS = range(int(os.environ.get("SECOND_WAY_SEEDS", "1")))
RUNS = 4000
ERRORS = 6  # standard errors that a seeded estimate may be out by
close = partial(pytest.approx, rel=1e-6, abs=1e-6)


def random_policy(model, rng):
    offered = {state: list(actions) for state, actions in model.choices.items() if actions}
    return {state: actions[rng.integers(len(actions))] for state, actions in offered.items()}


def everywhere(mdp, policy):
    """With any action in the states that the start does not lead to."""
    return lambda state: policy[state] if state in policy else mdp.actions(state)[0]


def assert_values(found, model, expected):
    found = dict(found.items())
    assert [found[state] for state in model.choices] == close(expected.tolist())


def assert_means(result, model, expected):
    found = {model.own: result.objective, **result.metrics}
    assert {name: found[name] for name in expected} == close(expected)


def assert_moments(totals, raw):
    """The mean and the variance, each within its exact standard error."""
    _, mean, second, third, fourth = raw
    variance = max(second - mean**2, 0)
    fourth = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    slack, errors = 1e-4 * (1 + abs(mean)), ERRORS / len(totals) ** 0.5
    assert totals.mean() == pytest.approx(mean, abs=errors * variance**0.5 + slack), totals.name
    allowed = errors * max(fourth - variance**2, 0) ** 0.5 + slack * (1 + variance**0.5)
    assert ((totals - mean) ** 2).mean() == pytest.approx(variance, abs=allowed), totals.name


def assert_distribution(totals, values, chances):
    """Every run has a possible total, and their distribution is within the DKW band."""
    seen = np.sort(totals.to_numpy())
    nearest = values[np.searchsorted(values, seen - 1e-7).clip(max=len(values) - 1)]
    assert np.abs(nearest - seen).max() < 1e-6, totals.name
    exact = chances.cumsum()[np.searchsorted(values, values + 1e-7) - 1]
    sampled = np.searchsorted(seen, values + 1e-7) / len(seen)
    assert np.abs(sampled - exact).max() < ERRORS / 2 / len(seen) ** 0.5, totals.name


def compare_total(mdp, model, criterion, rate, rng, spread):
    exponential = criterion.durations == "exponential"
    best = plain.optimal_total(model, rate, exponential)
    solution = dp.solve(mdp, criterion)
    assert_values(solution.value, model, best)
    assert solution.objective == close(model.by_state(model.start) @ best)
    policy = random_policy(model, rng)
    moments = plain.moments(model, policy, rate, exponential)
    result = dp.evaluate(mdp, criterion, everywhere(mdp, policy))
    assert_means(result, model, {name: raw[1] for name, raw in moments.items()})
    if spread:
        totals = dp.simulate(result, runs=RUNS).totals
        for name, raw in moments.items():
            assert_moments(totals[name], raw)


def compare_average(mdp, model, rng):
    assert_values(dp.solve(mdp, dp.Average()).gain, model, plain.optimal_gain(model))
    policy = random_policy(model, rng)
    result = dp.evaluate(mdp, dp.Average(), everywhere(mdp, policy))
    assert_means(result, model, plain.gains(model, policy))


def compare_horizon(mdp, stages, discount, rng, spread):
    model, rate = stages[0], -np.log(discount) if discount else np.inf
    last = {state: float(rng.integers(-3, 4)) for state in model.choices}
    criterion = dp.FiniteHorizon(len(stages), discount, last)
    best = plain.optimal_by_periods(stages, rate, last)
    assert_values(dp.solve(mdp, criterion).value, model, best)
    policies = [random_policy(stage, rng) for stage in stages]
    exact = {n: plain.distribution(stages, policies, discount, last, n) for n in model.names}
    result = dp.evaluate(mdp, criterion, [everywhere(mdp, policy) for policy in policies])
    assert_means(result, model, {name: np.dot(*each) for name, each in exact.items()})
    if spread:
        totals = dp.simulate(result, runs=RUNS).totals
        for name, each in exact.items():
            assert_distribution(totals[name], *each)


def compare(mdp, model, rng, *, stops=False, spread=True):
    """Under each criterion that applies. `model` is a list if it changes by period."""
    if isinstance(model, list):
        for discount in (1, 0.5, 0):
            compare_horizon(mdp, model, discount, rng, spread)
        return
    offered = {state: set(actions) for state, actions in model.choices.items()}
    assert {state: set(mdp.actions(state)) for state in offered} == offered
    discounted = {dp.Discounted(0.7): -np.log(0.7)}
    if model.semi_markov:
        discounted = {dp.Discounted(rate=0.3, durations=d): 0.3 for d in ("fixed", "exponential")}
    elif not model.continuous:
        discounted[dp.Discounted(0)] = np.inf
        compare_horizon(mdp, [model] * 3, float(rng.choice([1, 0.5])), rng, spread)
    for criterion, rate in discounted.items():
        compare_total(mdp, model, criterion, rate, rng, spread)
    if stops:
        compare_total(mdp, model, dp.Total(must_stop=bool(rng.integers(2))), 0.0, rng, spread)
    compare_average(mdp, model, rng)


# Builders

TIMED = ["from_arrays", "from_pairs", "from_table", "from_functions", "from_graph"]
OTHERS = ["from_table_of_rates", "from_table_of_periods", "from_rates", "from_equation"]
BUILDERS = {name: getattr(builders, name) for name in [*TIMED, *OTHERS, "from_events", "by_period"]}
BUILDERS |= {f"{name}_with_durations": partial(BUILDERS[name], timed=True) for name in TIMED}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ending", [False, True], ids=["endless", "ending"])
@pytest.mark.parametrize("builder", BUILDERS)
def test_a_builder(builder, ending, seed):
    rng = np.random.default_rng([seed, ending, *builder.encode()])
    compare(*BUILDERS[builder](rng, ending), rng, stops=ending)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("way", ["file", "frame"])
@pytest.mark.parametrize("builder", BUILDERS)
def test_a_round_trip(builder, way, seed, tmp_path):
    rng = np.random.default_rng([seed, *(way + builder).encode()])
    mdp, model = BUILDERS[builder](rng, True)
    if way == "file":
        dp.save(mdp, tmp_path / "model.dpopt")
        back = dp.load(tmp_path / "model.dpopt")
    else:
        start = dict(zip(mdp.states, mdp.start, strict=True))
        options = {"states": mdp.states, "terminal": list(mdp.terminal), "start": start}
        back = dp.MDP.from_table(mdp.to_frame(), **options)
        model = model[: len(mdp.periods)] if mdp.periods else model
    compare(back, model, rng, stops=True)


# The library

LUMPY = {0: 0.7, 1: 0.1, 9: 0.2}
HEAVY = {3**k - 1: 2.0 ** -min(k + 1, 5) for k in range(6)}
BACKLOG = {"holding_cost": 1, "backorder_cost": 4, "capacity": 3, "max_backlog": 2}
LOST = {"holding_cost": 1, "shortage_cost": 6, "capacity": 3, "max_order": 2}
FRESH = {"shelf_life": 2, "holding_cost": 1, "shortage_cost": 7, "waste_cost": 3, "max_order": 2}
WORN = {"failure_level": 3, "preventive_cost": 2, "failure_cost": 9}
JOBS = [3, 0.5, 2, 2], [1, 4, 0, 2], [2, 0, 5, 4]
SETUPS = [[1, 0, 2, 5], [3, 0, 1, 1], [0, 4, 2, 0], [1, 1, 6, 3]]
OBJECTIVES = ["weighted_tardiness", "tardy_jobs", "earliness_tardiness", "weighted_completion"]


def case(name, *args, **options):
    return pytest.param(name, args, options, id=name)


LIBRARY = [
    case("periodic_review", LUMPY, **BACKLOG, fixed_cost=5, unit_cost=0.5),
    case("periodic_review", HEAVY, **BACKLOG, max_order=1),
    case("periodic_review", poisson(1.5), **BACKLOG | {"holding_cost": 0, "max_backlog": 0}),
    case("periodic_review", 0, **BACKLOG | {"capacity": 1}),
    case("periodic_review", [0, 1, 1, 4], **BACKLOG, lead_time=2, fixed_cost=3),
    case("seasonal_inventory", [LUMPY, poisson(1), [1, 2]], **BACKLOG, fixed_cost=2),
    case("seasonal_inventory", [0, 2, HEAVY], **BACKLOG, unit_cost=1, max_order=2),
    case(
        "lot_sizing", [3, 1, 4, 2], setup_cost=[5, 0, 9, 2], holding_cost=1, unit_cost=[0, 3, 1, 1]
    ),
    case("lot_sizing", [0, 2, 0, 0, 3, 0], setup_cost=4, holding_cost=[1, 0, 2, 0, 1, 5]),
    case("lost_sales", geom(0.6, loc=-1), **LOST, fixed_cost=2, unit_cost=1),
    case("lost_sales", HEAVY, **LOST, lead_time=1),
    case("lost_sales", LUMPY, **LOST | {"holding_cost": 0}, lead_time=3),
    case("lost_sales", 0, **LOST | {"capacity": 1}, lead_time=2),
    case("perishable_inventory", LUMPY, **FRESH, unit_cost=1, lead_time=2),
    case("perishable_inventory", poisson(1), **FRESH | {"shelf_life": 3}, issue="lifo"),
    case("perishable_inventory", HEAVY, **FRESH | {"shelf_life": 1, "waste_cost": 0}),
    case("perishable_inventory", 0, **FRESH),
    case("admission_control", 3, 1, 5, 2, servers=2, capacity=4),
    case("admission_control", 1, 1, 2, 0, servers=3, capacity=1),
    case("service_rate_control", 2, [0, 2, 5], [0, 1, 7], 1, capacity=4),
    case("service_rate_control", 1, [1], [0], 0, capacity=1),
    case("slow_server", 2, 3, 0.5, capacity=4, holding_cost=2),
    case("slow_server", 1, 1, 1, capacity=1),
    case("parallel_queues", 3, [1, 2], [1, 0], capacity=2),
    case("parallel_queues", 1, [1, 1, 1], capacity=1),
    case("priority_queue", [1, 2], [3, 1], [1, 4], capacity=2),
    case("priority_queue", [1, 1, 1], [1, 1, 1], [0, 1, 1], capacity=1),
    case("tandem_queues", 1, [[0, 2], [1, 3]], [[0, 1], [0, 4]], [1, 3], capacity=2),
    case("tandem_queues", 2, [[2], [2], [1, 2]], [[0], [1], [0, 0]], capacity=1),
    case("criss_cross", [1, 2], [3, 1, 2], [1, 5, 2], capacity=2),
    case("criss_cross", [1, 1], [1, 1, 1], capacity=1),
    case("n_network", [3, 1], [1, 2], 4, [3, 1], capacity=3),
    case("n_network", [1, 1], [1, 1], 1, capacity=1),
    *(case("single_machine", *JOBS, objective=objective) for objective in OBJECTIVES),
    case("single_machine", *JOBS, precedence=[(2, 1), (0, 3)], setup_times=SETUPS),
    case("single_machine", JOBS[0], objective="makespan", setup_times=SETUPS),
    case("stochastic_jobs", [1, 1, 4], [2, 0, 1]),
    case("stochastic_jobs", [1, 2, 2, 0.5], machines=2, objective="makespan"),
    case("stochastic_jobs", [1, 3], [1, 2], machines=3),
    case("job_acceptance", 3, [0.25, 0.5, 0.125], [5, 1, 0], [2, 1, 4]),
    case("job_acceptance", 1, [0.5, 0.5], 2),
    case("replacement", LUMPY, **WORN, operating_costs=[0, 1, 5]),
    case("replacement", poisson(1), **WORN | {"failure_level": 1, "preventive_cost": 0}),
    case("replacement", 0, **WORN, operating_costs=1),
    case("machine_maintenance"),
    case("tijms_maintenance"),
    case("dynamic_pricing", 3, [0, 2, 5], [6, 1.5, 0]),
    case("dynamic_pricing", 1, [1, 3], [1, 1]),
    case("gridworld", "S.x\n.#G", rewards={"x": -5, "G": 10}, slip=0.2, bump_reward=-3),
    case("gridworld", "A.G\n.aH", rewards={"A": 4, "H": -2}, jumps={"A": "a"}, exits="GH", slip=1),
    case("car_rental", cars=2, max_move=1, request_means=(1, 2), return_means=(2, 0.5)),
    case("car_rental", cars=2, max_move=2, free_moves=1, free_parking=1, parking_cost=4),
    case("gambler", win_probability=0.3, goal=7),
    case("gambler", win_probability=1, goal=2),
    case("forest", ages=4, fire_probability=0.3),
    case("forest", ages=2, fire_probability=1, wait_reward=0),
    case("puterman_inventory"),
    case("puterman_inventory", HEAVY, capacity=1, fixed_cost=0, holding_cost=0),
    case("toymaker"),
    case("taxicab"),
]
STOPPING = {"lot_sizing", "single_machine", "stochastic_jobs", "gambler"}
DATA_ONLY = {"automobile": {}, "random_model": {"states": 6, "actions": 2, "successors": 3}}


def test_every_library_model_is_compared():
    offered = {model.__name__ for family in dp.models.FAMILIES.values() for model in family}
    assert offered == {each.id for each in LIBRARY} | set(DATA_ONLY)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("name", "args", "options"), LIBRARY)
def test_a_library_model(name, args, options, seed):
    mdp, model = (getattr(source, name)(*args, **options) for source in (dp.models, library))
    spread = not (name == "periodic_review" and options.get("lead_time"))
    compare(mdp, model, np.random.default_rng(seed), stops=name in STOPPING, spread=spread)


@pytest.mark.parametrize("name", DATA_ONLY)
def test_a_library_model_against_its_own_table(name):
    mdp = getattr(dp.models, name)(**DATA_ONLY[name])
    model = library.from_frame(mdp.to_frame(), mdp.states[mdp.start.argmax()])
    compare(mdp, model, np.random.default_rng(0))


def test_backorders_with_a_lead_time_give_no_spread():
    mdp = dp.models.periodic_review(LUMPY, **BACKLOG, lead_time=1)
    simulation = dp.simulate(dp.solve(mdp, dp.FiniteHorizon(3)), runs=100)
    with pytest.raises(dp.ModelError, match="no spread"):
        _ = simulation.totals


@pytest.mark.parametrize(
    ("name", "options"),
    [("periodic_review", BACKLOG), ("lost_sales", LOST), ("perishable_inventory", FRESH)],
)
def test_no_demand_goes_unfilled_where_there_is_none(name, options):
    mdp = getattr(dp.models, name)(0, **options)
    assert dp.solve(mdp, dp.Average()).metrics["fill_rate"] == close(1)


def test_a_normal_demand_is_cut_off_at_zero():
    below = norm(1, 1).cdf(np.arange(10) + 0.5)
    demand = dict(enumerate(np.diff(below, prepend=0).tolist()))
    mdp = dp.models.lost_sales(dp.models.rounded(norm(1, 1)), **LOST)
    compare(mdp, library.lost_sales(demand, **LOST), np.random.default_rng(0))
