"""Models built on a mesh and stored by shifts, against the same models built pair by pair."""

import pickle

import numpy as np
import pytest
from scipy import stats

import dpopt as dp
from benchmarks import shifts as cases
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains import shifts
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.core import memory
from dpopt.core.builders import equation, mesh

CRITERIA = [dp.Discounted(0.9), dp.Average(), dp.FiniteHorizon(4, 0.9)]


@pytest.fixture
def both(monkeypatch):
    """Builds a model plainly, and then as if it were large."""

    def build(make):
        monkeypatch.setattr(equation, "WORTH_A_MESH", np.inf)
        plain = make()
        for name in ("WORTH_A_MESH", "FEWEST_SHIFTED", "LEAST_SAVING"):
            monkeypatch.setattr(equation, name, 0)
        return plain, make()

    monkeypatch.setattr(dyn, "LARGE_CHAIN", 0)
    monkeypatch.setattr(mesh, "SMALLEST_BLOCK", 60)
    monkeypatch.setattr(shifts, "PIECE", 500)
    monkeypatch.setattr(shifts, "LONGEST_RUN", 7)
    return build


def assert_same(plain, shifted):
    assert shifted.pairs.equals(plain.pairs)
    np.testing.assert_allclose(shifted.amounts, plain.amounts, atol=1e-9)
    for name, amounts in plain.metrics.items():
        np.testing.assert_allclose(shifted.metrics[name], amounts, atol=1e-9)
    assert abs(shifted.transitions - plain.transitions).max() < 1e-13
    assert shifted.transitions.has_sorted_indices


def random_system(seed):
    """Each formula looks up a random table by a random few of the variables."""
    rng = np.random.default_rng(seed)
    values = {"x": range(-1, 3), "y": [7, 2, 4], "z": range(3), "a": range(3), "b": range(2)}
    codes = {name: np.vectorize(list(each).index, [int]) for name, each in values.items()}
    codes |= dict.fromkeys(("u", "v", "total"), lambda number: number % 4)

    def formula(draw, *needed, among=tuple(codes)):
        names = [name for name in among if name in needed or rng.random() < 0.35]
        table = draw((4,) * len(names))
        return lambda **given: table[tuple(codes[name](given[name]) for name in names)]

    def column(name, *needed):
        among = tuple(codes) if needed else tuple(values)
        return formula(lambda shape: rng.choice(values[name], shape), *needed, among=among)

    random = [[["u"], ["v"] * (seed % 2), []][k] for k in rng.permutation(3)]
    columns = [column(name, *needed) for name, needed in zip("xyz", random, strict=True)]
    share, cost = rng.random(3), formula(rng.standard_normal, "u")
    allowed = formula(lambda shape: rng.random(shape) < 0.7, among=tuple(values))
    return {
        "states": {name: values[name] for name in "xyz"},
        "actions": {name: values[name] for name in "ab"},
        "post_decision": {"total": lambda z, a: z + a},
        "noise": {
            "u": (lambda z: stats.binom(3, share[z])) if seed % 3 else stats.binom(3, 0.4),
            "v": (lambda a: stats.binom(a, 0.5)) if seed % 4 == 1 else {0: 0.3, 2: 0.7},
        },
        "feasible": lambda x, y, z, a, b: allowed(x=x, y=y, z=z, a=a, b=b) | (a == 0),
        "next_state": lambda **given: [each(**given) for each in columns],
        "cost": lambda **given: cost(**given),
        "metrics": {"some": lambda y, v, b: y * v + b},
        "terminal": {(0, 2, 1): 3.0} if seed % 5 == 0 else None,
        "start": (1, 7, 0),
    }


@pytest.mark.parametrize("seed", range(30))
def test_random_formulas(seed, both, monkeypatch):
    monkeypatch.setattr(mesh, "SPARSEST_MESH", 100)
    system = random_system(seed)
    plain, shifted = both(lambda: dp.MDP.from_equation(**system))
    assert isinstance(shifted.dynamics, ShiftedArrays)
    criterion = CRITERIA[seed % 3]
    ours, theirs = dp.solve(shifted, criterion), dp.solve(plain, criterion)
    allowed = ours.error_bound + theirs.error_bound + 1e-12
    assert np.abs(ours.answer.worth - theirs.answer.worth).max() <= allowed
    again = dp.evaluate(plain, criterion, ours.policy)
    np.testing.assert_allclose(ours.metrics, again.metrics, atol=1e-7)
    np.testing.assert_allclose(ours.q_values, again.q_values, atol=1e-6)
    assert_same(plain, shifted)


def stacked():
    """It needs the members of a vector to have one shape."""

    def left(ages, demand):
        older = np.cumsum(np.stack(ages), axis=0)
        return np.diff(np.maximum(older - demand, 0), axis=0, prepend=0)

    return dp.MDP.from_equation(
        states={"ages": [range(4)] * 3},
        actions={"order": range(4)},
        noise={"demand": stats.poisson(2)},
        next_state=lambda ages, order, demand: (*left(ages, demand)[1:], order),
        cost=lambda ages, order, demand: order + 5 * np.maximum(demand - sum(ages), 0),
    )


def lost_sales():
    costs = {"holding_cost": 1, "shortage_cost": 9}
    return dp.models.lost_sales(stats.poisson(2), lead_time=3, capacity=9, max_order=5, **costs)


def random_walk():
    return dp.MDP.from_equation(
        states={"x": range(60)},
        actions={"push": [-1, 0, 1]},
        noise={"step": stats.binom(6, 0.5)},
        post_decision={"aim": lambda x, push: x + push},
        next_state=lambda aim, step: np.clip(aim + step - 3, 0, 59),
        cost=lambda x, push: abs(x - 20) + push**2,
    )


MODELS = [
    lambda: cases.perishable(3, 3),
    lambda: cases.two_products(2),
    lambda: cases.platelets(2),
    lambda: cases.dual_sourcing(2, 2),
    stacked,
    lost_sales,
    random_walk,
]


@pytest.mark.parametrize("make", MODELS)
def test_models_with_pipelines(make, both):
    plain, shifted = both(make)
    assert isinstance(shifted.dynamics, ShiftedArrays)
    assert_same(plain, shifted)


def test_rows_that_slide_share_a_pattern(both):
    assert len(both(random_walk)[1].dynamics.moves.runs.indptr) == 1 + 4 + 1 + 4


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_default_route_writes_nothing_out(criterion, both, tmp_path):
    plain, shifted = both(lambda: cases.perishable(3, 4))
    ours, theirs = dp.solve(shifted, criterion), dp.solve(plain, criterion)
    assert ours.objective == pytest.approx(theirs.objective, rel=1e-7)
    np.testing.assert_allclose(ours.metrics, theirs.metrics, atol=1e-7)
    assert "waste" in str(ours)
    for rule in (lambda state: max(4 - sum(state), 0), lambda state: {1: 0.5, 3: 0.5}):
        found, known = (dp.evaluate(mdp, criterion, rule) for mdp in (shifted, plain))
        np.testing.assert_allclose(found.value, known.value, rtol=1e-7)
    runs = [dp.simulate(mdp, criterion, ours.policy, runs=5) for mdp in (shifted, plain)]
    np.testing.assert_allclose(runs[0].totals, runs[1].totals)
    dp.save(ours, tmp_path / "saved.dpopt")
    loaded = dp.load(tmp_path / "saved.dpopt")
    np.testing.assert_allclose(dp.simulate(loaded, runs=5).totals, runs[0].totals)
    assert "written" not in vars(shifted.dynamics.moves) | vars(loaded.mdp.dynamics.moves)
    assert_same(plain, loaded.mdp)
    assert_same(plain, pickle.loads(pickle.dumps(shifted)))


@pytest.mark.parametrize("criterion", CRITERIA[:2])
def test_every_method_agrees(criterion, both):
    plain, shifted = both(lost_sales)
    assert dp.crosscheck(shifted, criterion).agree
    limited = [dp.solve(mdp, criterion, subject_to="on_hand <= 1") for mdp in (plain, shifted)]
    assert limited[0].objective == pytest.approx(limited[1].objective, rel=1e-6)


def test_a_total_until_the_last_day(both):
    plain, shifted = both(
        lambda: dp.MDP.from_equation(
            states={"day": range(9), "stock": range(9), "due": range(4)},
            actions={"order": range(4)},
            noise={"demand": stats.poisson(2)},
            next_state=lambda day, stock, due, order, demand: (
                np.minimum(day + 1, 8),
                np.clip(stock + due - demand, 0, 8),
                order,
            ),
            cost=lambda stock, demand: abs(stock - demand),
            terminal=lambda day: day == 8,
        )
    )
    assert isinstance(shifted.dynamics, ShiftedArrays)
    np.testing.assert_allclose(
        dp.solve(shifted, dp.Total()).value, dp.solve(plain, dp.Total()).value
    )


def test_a_slow_approach_to_the_gain_writes_nothing_out(both):
    _, shifted = both(lambda: cases.platelets(2))
    assert dp.solve(shifted, dp.Average(), "value_iteration").iterations > 100
    assert "written" not in vars(shifted.dynamics.moves)


def test_writing_out_is_refused_if_memory_is_short(both, monkeypatch):
    _, shifted = both(lambda: cases.perishable(3, 4))
    monkeypatch.setattr(memory, "SMALL", 0)
    monkeypatch.setattr(memory, "free_memory", lambda: 1e4)
    with pytest.raises(dp.ModelError, match="Method 'auto' seldom needs them"):
        dp.solve(shifted, CRITERIA[0], "gauss_seidel")
    assert dp.solve(shifted, CRITERIA[0]).converged


def shop(**changes):
    return dp.MDP.from_equation(
        **{
            "states": {"stock": range(9), "due": range(4)},
            "actions": {"order": range(4)},
            "noise": {"demand": {0: 0.2, 1: 0.3, 4: 0.5}},
            "next_state": lambda stock, due, order, demand: (
                np.clip(stock + due - demand, 0, 8),
                order,
            ),
            "cost": lambda stock, demand: abs(stock - demand),
        }
        | changes
    )


def branching(stock, due, order, demand):
    """What it depends on differs from one call to the next."""
    if (stock > 5).any():
        order = np.where(stock > 5, 0, order)
    return np.clip(stock + due - demand, 0, 8), order


@pytest.mark.parametrize(
    "changes",
    [
        {"next_state": branching},
        {"cost": lambda stock, order, demand: np.arange(len(stock))[:, None] * 0 + stock * demand},
        {"cost": lambda stock, order, demand: order[:, 0, None] + stock * demand},
        {
            "feasible": lambda stock, order: order <= stock,
            "noise": {"demand": lambda stock, order: stats.binom(stock - order, 0.5)},
        },
        {
            "feasible": lambda stock, order: stock + order <= 8,
            "cost": lambda stock, order, demand: np.arange(9)[stock + order] * demand,
        },
        {"cost": lambda stock, due, order, demand: stock * demand},
        {"cost": lambda order, due, demand: np.where(order + due == 6, np.inf, demand)},
        {"cost": lambda stock, order, demand: 2 ** (20 * demand) * (stock + order)},
    ],
)
def test_formulas_that_do_not_suit_a_mesh(changes, both):
    assert_same(*both(lambda: shop(**changes)))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"next_state": lambda stock, order, demand: (stock - demand, order)}, "stock=-"),
        ({"next_state": lambda due, order, demand: (demand, order + due)}, "due runs from 0 to 3"),
        ({"where": lambda stock, due: stock + due < 11}, r"stock=8, due=3\) is ruled out by where"),
    ],
)
def test_a_next_state_that_is_missing_is_named(changes, words, both):
    both(shop)
    with pytest.raises(dp.ModelError, match=words):
        shop(**changes)


@pytest.mark.parametrize("worth_a_mesh", [0, np.inf])
def test_noise_is_worked_out_once_for_each_day(worth_a_mesh, monkeypatch):
    monkeypatch.setattr(equation, "WORTH_A_MESH", worth_a_mesh)
    seen = []

    def demand(day):
        seen.append(np.size(day))
        return stats.poisson(1 + day)

    mdp = dp.MDP.from_equation(
        states={"stock": range(40), "day": range(7)},
        actions={"order": range(40)},
        noise={"demand": demand},
        next_state=lambda stock, day, order, demand: (
            np.clip(stock + order - demand, 0, 39),
            (day + 1) % 7,
        ),
        cost=lambda stock, order, demand: demand + 0 * stock * order,
    )
    assert sum(seen) <= 7 + 2  # a mesh first tries two values
    np.testing.assert_allclose(mdp.amounts[::40][:7], 1 + np.arange(7))


def test_shelf_life_4_agrees_with_value_iteration_by_hand():
    mdp = cases.perishable(4, 8)
    assert mdp.dynamics.entries > 10 * len(mdp.dynamics.moves.runs.data)
    found = dp.solve(mdp, dp.Discounted(0.99)).objective
    assert found == pytest.approx(cases.by_scipy(4, 8)[1], rel=3e-8)


def test_only_the_pairs_given_are_listed():
    owner, codes = [*range(36), 5, 5, 35], [0] * 36 + [2, 2, 3]
    mdp = shop(pairs=(owner, codes), feasible=lambda stock, order: stock + order <= 8)
    assert (len(mdp.pairs), mdp.actions((1, 1)), mdp.actions((8, 3))) == (37, [0, 2], [0])
    with pytest.raises(dp.ModelError, match="positions among the 36 states"):
        shop(pairs=([36], [0]))
