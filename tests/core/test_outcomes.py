"""A model keeps what happens on each transition, and a run is paid just that."""

import pickle
import sys
import threading
import types

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import stats

import dpopt as dp
from dpopt.core.builders import tabulating

COLUMNS = ["state", "action", "next_state", "probability", "reward"]
TOSS = [[0, "bet", 1, 0.25, 100], [0, "bet", 2, 0.75, -100]]
ENDS = {"terminal": [1, 2], "start": 0}


def table(rows, *more, **options):
    return dp.MDP.from_table(pd.DataFrame(rows, columns=[*COLUMNS, *more]), **options)


def by_graph():
    graph = nx.MultiDiGraph()
    for _, action, head, probability, reward in TOSS:
        graph.add_edge(0, head, action=action, probability=probability, reward=reward)
    return dp.MDP.from_graph(graph, start=0)


def by_equation(**changes):
    description = {
        "states": {"x": range(3)},
        "actions": ["bet"],
        "noise": {"won": {1: 0.25, 0: 0.75}},
        "next_state": lambda won: 2 - won,
        "reward": lambda won: 200 * won,
        "cost": 100,
    }
    return dp.MDP.from_equation(**description | ENDS | changes)


P, R = np.tile([0, 0.25, 0.75], (3, 1, 1)), np.tile([np.nan, 100, -100], (3, 1, 1))
TOSSES = {
    "table": lambda: table(TOSS, **ENDS),
    "table, shuffled": lambda: table([[1, "x", 1, 1, 7], *TOSS[::-1], [0, "bet", 0, 0, 9]], **ENDS),
    "one next state": lambda: table([[0, "bet", 1, *r[3:]] for r in TOSS], terminal=[1], start=0),
    "arrays": lambda: dp.MDP.from_arrays(P, R, **ENDS),
    "pairs": lambda: dp.MDP.from_pairs([0], ["bet"], P[0], sp.csr_array([[0, 100, -100]]), **ENDS),
    "shared rows": lambda: dp.MDP.from_pairs([1, 0], "ab", P[0], R[:2, 0], rows=[0, 0], **ENDS),
    "functions": lambda: dp.MDP.from_functions(
        0,
        ["bet"],
        lambda state, action: [(1, 0.25, {"reward": 200}), (2, 0.75)],
        cost=100,
        terminal=[1, 2],
    ),
    "equation": by_equation,
    "conditional noise": lambda: by_equation(
        noise={"won": lambda x: stats.bernoulli(0.25 + x / 4)}
    ),
    "payoffs": lambda: by_equation(reward=0, cost=None, terminal={1: 100, 2: -100}),
    "graph": by_graph,
    "events": lambda: dp.MDP.from_events(
        states={"x": range(3)},
        actions=["bet"],
        events={
            "win": {"rate": 1, "next_state": 1, "reward": 100},
            "lose": {"rate": 3, "next_state": 2, "cost": 100},
        },
        **ENDS,
    ),
    "rates": lambda: dp.MDP.from_table(
        pd.DataFrame(TOSS, columns=COLUMNS).rename(columns={"probability": "rate"}), **ENDS
    ),
    "mdptoolbox": lambda: dp.interop.from_mdptoolbox(P.swapaxes(0, 1), R.swapaxes(0, 1), **ENDS),
    "gymnasium": lambda: dp.interop.from_gymnasium(
        {0: {0: [(0.25, 0, 100, True), (0.75, 0, -100, True)]}}
    ),
}


def assert_is_the_toss(mdp):
    simulation = dp.simulate(dp.solve(mdp, dp.Total(), start=0), runs=4000)
    totals = simulation.totals["reward"]
    assert set(totals) == {100, -100}
    assert (totals == 100).mean() == pytest.approx(0.25, abs=0.025)
    assert simulation.to_frame().groupby("run")["reward"].sum().tolist() == totals.tolist()


@pytest.mark.parametrize("name", TOSSES)
def test_a_run_is_paid_what_happened(name, tmp_path):
    assert_is_the_toss(mdp := TOSSES[name]())
    assert_is_the_toss(pickle.loads(pickle.dumps(mdp)))
    dp.save(mdp, tmp_path / "toss.dpopt")
    assert_is_the_toss(dp.load(tmp_path / "toss.dpopt"))
    assert_is_the_toss(dp.MDP.from_table(mdp.to_frame(), terminal=mdp.terminal))
    assert_is_the_toss(dp.MDP.from_graph(mdp.to_graph()))


def test_expected_amounts_on_request():
    assert table(TOSS, **ENDS).to_frame(expected=True)["reward"].tolist() == [-50, -50]


def newsvendor(price, **more):
    return dp.MDP.from_equation(
        states={"stock": range(13)},
        actions={"order": range(13)},
        noise={"demand": stats.poisson(4), "rate": {1: 0.5, 3: 0.5}},
        post_decision={"level": lambda stock, order: stock + order},
        feasible=lambda level: level <= 12,
        next_state=lambda level, demand: np.maximum(level - demand, 0),
        reward=lambda level, demand: price * np.minimum(level, demand),
        cost=[lambda order, rate: rate * order, lambda level: 0.5 * level],
        metrics={
            "sold": lambda level, demand: np.minimum(level, demand),
            "bought": lambda order: order,
        },
        start=0,
        **more,
    )


def test_one_draw_moves_the_state_and_pays_every_amount():
    paths = dp.simulate(dp.solve(newsvendor(5), dp.FiniteHorizon(6)), runs=300).to_frame()
    level = paths["state"] + paths["action"]
    assert (level - paths["sold"] == paths["next_state"]).all()
    rate = (5 * paths["sold"] - 0.5 * level - paths["reward"]) / paths["bought"]
    assert set(rate.dropna()) == {1, 3}


@pytest.mark.parametrize(
    "objective", ["max sold - 0.9 * bought", "max reward - 2 * sold", "max sold[1]"]
)
def test_another_objective_is_paid_what_happened(objective):
    solution = dp.solve(newsvendor(5), dp.FiniteHorizon(3, 0.5), objective=objective)
    simulation = dp.simulate(solution, runs=5000)
    assert simulation.objective == pytest.approx(solution.objective, abs=0.2)
    own = dp.simulate(newsvendor(5), solution.criterion, solution.policy, runs=5000)
    if "[1]" in objective:
        right = own.to_frame().query("period == 1")["sold"]
    else:
        right = own.totals.eval(objective.removeprefix("max "))
    assert simulation.totals["reward"].to_numpy() == pytest.approx(right.to_numpy())


def test_formulas_are_kept_as_they_were_when_the_model_was_built():
    models, stakes = [], {}
    for stakes["now"] in (1, 100):
        models.append(by_equation(reward=lambda won: stakes["now"] * (4 * won - 1), cost=None))
    found = [set(dp.simulate(dp.solve(mdp, dp.Total())).totals["reward"]) for mdp in models]
    assert found == [{3, -1}, {300, -100}]


def assert_has_no_spread(mdp, mean):
    simulation = dp.simulate(dp.solve(mdp, dp.Total()))
    assert simulation.objective == pytest.approx(mean)
    assert "expected_reward" in simulation.paths
    assert "no spread" in str(simulation)
    with pytest.raises(dp.ModelError, match="no spread"):
        _ = simulation.totals


def test_no_spread_is_reported_where_outcomes_are_lost(monkeypatch, tmp_path):
    lock = threading.Lock()
    assert_has_no_spread(by_equation(reward=lambda won: 200 * won * (not lock.locked())), -50)

    monkeypatch.setitem(sys.modules, "prices", module := types.ModuleType("prices"))
    exec("PRIZE = 200\ndef reward(won): return PRIZE * won", vars(module))
    mdp = by_equation(reward=module.reward)
    module.PRIZE = 300
    assert_has_no_spread(mdp, -50)

    monkeypatch.setattr(tabulating, "MAX_CELLS", 3)
    assert_has_no_spread(by_equation(), -50)
    dp.save(by_equation(), tmp_path / "large.dpopt")
    assert_has_no_spread(dp.load(tmp_path / "large.dpopt"), -50)


def test_events_that_change_nothing_are_counted_one_by_one():
    mdp = dp.MDP.from_events(
        states={"open": range(2)},
        actions=["wait"],
        events={
            "call": {"rate": 6, "change": 0, "cost": 2},
            "close": {"rate": 2, "change": -1, "when": lambda open: open},
        },
        metrics={"calls": "call", "time": 1},
        cost=10,
        terminal=[0],
        start=1,
    )
    totals = dp.simulate(dp.solve(mdp, dp.Total()), runs=40_000).totals
    assert totals["cost"].to_numpy() == pytest.approx(2 * totals["calls"] + 10 * totals["time"])
    assert (totals["calls"] == 0).mean() == pytest.approx(1 / 4, abs=0.01)  # geometric
    assert totals["time"].std() == pytest.approx(0.5, rel=0.03)


def test_a_rare_loss_among_other_noise_is_not_missed_by_an_interval():
    mdp = dp.MDP.from_equation(
        states={"x": range(1)},
        actions=["a"],
        noise={"usual": stats.poisson(9), "fire": stats.bernoulli(1e-8)},
        next_state=lambda x: x,
        cost=lambda usual, fire: usual + 1e9 * fire,
    )
    assert "Rare" in dp.simulate(dp.solve(mdp, dp.FiniteHorizon(1))).doubts["cost"]


def random_rows(seed):
    """Outcomes with their own durations, some to one next state, and some to an end."""
    rng = np.random.default_rng(seed)
    return [
        [state, action, int(rng.integers(5)), chance, rng.normal(), rng.gamma(0.7, 3), rng.random()]
        for state in range(3)
        for action in "ab"
        for chance in rng.dirichlet(np.ones(4))
    ]


def recursion(rows, payoffs, factor, periods=400):
    value = np.zeros(5)
    for _ in range(periods):
        q = {}
        for state, action, after, chance, reward, duration, _ in rows:
            total = reward + factor(duration) * (value[after] + payoffs.get(after, 0))
            q[state, action] = q.get((state, action), 0) + chance * total
        value = np.array([max(q[state, a] for a in "ab") for state in range(3)] + [0, 0])
    return value


TIMED = {
    "fixed": (dp.Discounted(rate=0.3, durations="fixed"), lambda t: np.exp(-0.3 * t)),
    "exponential": (dp.Discounted(rate=0.3, durations="exponential"), lambda t: 1 / (1 + 0.3 * t)),
    "total": (dp.Total(), lambda t: 1),
}
UNTIMED = {
    "discounted": (dp.Discounted(0.8), lambda t: 0.8),
    "myopic": (dp.Discounted(0), lambda t: 0),
    "horizon": (dp.FiniteHorizon(3, 0.8), lambda t: 0.8),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", TIMED | UNTIMED)
def test_each_outcome_and_payoff_is_discounted_from_its_own_moment(name, seed, tmp_path):
    (criterion, factor), rows, payoffs = (TIMED | UNTIMED)[name], random_rows(seed), {3: 9, 4: -2}
    frame = pd.DataFrame(rows, columns=[*COLUMNS, "duration", "fuel"])
    frame = frame.drop(columns=["duration"] * (name in UNTIMED))
    mdp = dp.MDP.from_table(frame, states=range(5), terminal=payoffs, start=0)
    right = recursion(rows, payoffs, factor, criterion.horizon or 400)
    solution = dp.solve(mdp, criterion)
    assert solution.value.to_numpy() == pytest.approx(right, abs=1e-7)
    assert solution.measure("reward") == pytest.approx(right[0])
    best = solution.q_values.groupby(level=[0, 1] if criterion.horizon else 0).max()
    assert best.to_numpy()[:3] == pytest.approx(right[:3])
    assert dp.crosscheck(mdp, criterion, value=right).agree
    simulation = dp.simulate(solution)
    assert abs(simulation.objective - right[0]) <= 4 * simulation.estimates["std_error"].iloc[0]

    dp.save(solution, tmp_path / "saved.dpopt")
    costly = frame.assign(reward=-frame["reward"]).rename(columns={"reward": "cost"})
    for sign, again in (
        (1, dp.load(tmp_path / "saved.dpopt").mdp),
        (1, dp.MDP.from_table(mdp.to_frame(), states=range(5), terminal=[3, 4], start=0)),
        (-1, dp.MDP.from_table(costly, states=range(5), terminal={3: -9, 4: 2}, start=0)),
    ):
        assert sign * dp.solve(again, criterion, "dual_lp").objective == pytest.approx(right[0])

    least = dp.solve(mdp, criterion, objective="min fuel").objective
    limit = f"fuel <= {(least + solution.metrics['fuel']) / 2 + 1e-9:.12f}"
    assert dp.crosscheck(mdp, criterion, subject_to=limit).agree
    assert dp.solve(mdp, criterion, objective="max 2 * reward").objective == pytest.approx(
        2 * right[0]
    )
    if name != "myopic":
        assert float(dp.teaching.exact(mdp, criterion).objective) == pytest.approx(right[0])


def test_a_negative_duration_is_not_averaged_away():
    with pytest.raises(dp.ModelError, match=r"Row 1 .* duration is -1"):
        table([[0, "a", 0, 0.5, 1, 9], [0, "a", 0, 0.5, 1, -1]], "duration")
    with pytest.raises(dp.ModelError, match="duration of action 0 in state 1 is -1"):
        dp.MDP.from_arrays(np.full((2, 1, 2), 0.5), 1, durations=[[[1, 1]], [[9, -1]]])


GAME = [["s", "go", "won", 0.5, -1], ["s", "go", "lost", 0.5, -1]]
PAYOFFS = {"won": 10, "lost": -4}


def game_in_a_file(tmp_path):
    pd.DataFrame(GAME, columns=COLUMNS).to_csv(tmp_path / "game.csv", index=False)
    return dp.read(tmp_path / "game.csv", terminal={"Won": 10, "lost": -4})


@pytest.mark.parametrize(
    "build",
    [
        lambda _: table(GAME, terminal=PAYOFFS),
        lambda _: table(GAME, terminal=pd.Series(PAYOFFS)),
        lambda _: table(
            [[*r, PAYOFFS[r[2]]] for r in GAME], "Terminal payoff", terminal=list(PAYOFFS)
        ),
        lambda _: dp.MDP.from_graph(
            table(GAME, terminal=list(PAYOFFS)).to_graph(), terminal=PAYOFFS
        ),
        lambda _: dp.MDP.from_pairs(
            [0], "g", [[0, 0.5, 0.5]], -1, states=["s", *PAYOFFS], terminal=PAYOFFS
        ),
        lambda _: dp.MDP.from_functions(
            "s", ["go"], lambda s, a: {"won": 0.5, "lost": 0.5}, reward=-1, terminal=PAYOFFS
        ),
        lambda _: dp.MDP.from_equation(
            states={"at": ["s", "won", "lost"]},
            actions=["go"],
            noise={"end": {"won": 0.5, "lost": 0.5}},
            next_state=lambda end: end,
            reward=-1,
            terminal=PAYOFFS,
        ),
        game_in_a_file,
    ],
)
def test_every_builder_pays_terminal_payoffs(build, tmp_path):
    mdp = build(tmp_path)
    assert mdp.terminal_payoffs.to_dict() == PAYOFFS
    for criterion, right in (dp.Total(), 2), (dp.Discounted(0.9), 1.7), (dp.FiniteHorizon(1), 2):
        assert dp.solve(mdp, criterion).value["s"] == pytest.approx(right)
    assert dp.solve(mdp, dp.Average()).bias["s"] == pytest.approx(2)


def test_a_payoff_in_continuous_time():
    mdp = dp.MDP.from_rates([0], ["wait"], [[0, 2]], rewards=[3], terminal={1: 10}, start=0)
    solution = dp.solve(mdp, dp.Discounted(rate=0.5))
    assert solution.objective == pytest.approx((3 + 2 * 10) / 2.5)
    assert dp.crosscheck(mdp, solution.criterion).agree
    assert float(dp.teaching.exact(mdp, solution.criterion).objective) == pytest.approx(9.2)
    assert dp.simulate(solution).objective == pytest.approx(9.2, abs=0.05)


def test_a_payoff_without_a_table():
    system = dp.SystemEquation(
        states={"x": range(3)},
        actions=["on"],
        next_state=lambda x: x + 1,
        cost=1,
        terminal={2: 8},
        start=0,
    )
    assert system.expected_amounts(np.array([[0], [1]]), np.zeros(2, int)).tolist() == [1, 9]
    run = dp.approximate.simulate(system, dp.Discounted(0.5), lambda x: "on")
    assert run.objective == 1 + 0.5 + 2


@pytest.mark.parametrize(
    ("terminal", "paid", "message"),
    [
        ({"won": "ten", "lost": 0}, [0, 0], "payoff of terminal state 'won' is 'ten'"),
        ({"won": np.inf, "lost": 0}, [0, 0], "must be a finite number"),
        (PAYOFFS, [9, -4], "Row 0 has a terminal_payoff of 9, but .* 10 elsewhere"),
    ],
)
def test_faulty_payoffs(terminal, paid, message):
    with pytest.raises(dp.ModelError, match=message):
        table(
            [[*r, x] for r, x in zip(GAME, paid, strict=True)], "terminal_payoff", terminal=terminal
        )


@pytest.mark.parametrize("name", ["table", "equation", "payoffs"])
def test_a_log_has_what_happened(name):
    log = dp.approximate.collect(TOSSES[name](), 2000)
    paid = log["reward"] + log.get("terminal_payoff", 0)
    assert set(zip(log["next_state"], paid, strict=True)) == {(1, 100), (2, -100)}
    assert (paid > 0).mean() == pytest.approx(0.25, abs=0.04)


def test_a_graph_s_durations_and_rewards_are_not_dropped():
    graph = nx.DiGraph([(0, 1, {"cost": 1, "duration": 2}), (1, 2, {"cost": 1})])
    with pytest.raises(dp.ModelError, match="Edge 1 -> 2 has no duration"):
        dp.MDP.from_graph(graph)
    graph.edges[1, 2].update(duration=1, reward=5)
    with pytest.raises(dp.ModelError, match="cost='cost'"):
        dp.MDP.from_graph(graph)
    assert dp.MDP.from_graph(graph, cost="cost").durations.tolist() == [2, 1]


def test_a_wrapper_that_changes_rewards_is_not_ignored():
    gym = pytest.importorskip("gymnasium")
    env = gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda reward: 10 * reward)
    with pytest.raises(dp.ModelError, match=r"TransformReward .* env.unwrapped"):
        dp.interop.from_gymnasium(env)
    assert len(dp.interop.from_gymnasium(env.unwrapped).states) == 17


def test_prism_s_transition_rewards_and_labels_are_paid_as_they_happen(tmp_path):
    (tmp_path / "m.tra").write_text("3 1 2\n0 0 1 0.25\n0 0 2 0.75\n")
    (tmp_path / "m.lab").write_text('0="init" 1="end" 2="won"\n0: 0\n1: 1 2\n2: 1\n')
    (tmp_path / "m.srew").write_text("3 1\n0 -100\n")
    (tmp_path / "m.trew").write_text("3 1 1\n0 0 1 150\n")
    mdp = dp.read(tmp_path / "m.tra", terminal={"end": 0, "won": 50})
    assert_is_the_toss(mdp)
    assert set(dp.simulate(dp.solve(mdp, dp.Total())).totals["reach"]) == {1}


def walk(terminal):
    return dp.MDP.from_functions(
        2, [1], lambda c, a: {min(c + 1, 4): 0.5, max(c - 1, 0): 0.5}, reward=0, terminal=terminal
    )


def test_payoffs_are_never_taken_for_states():
    assert dp.solve(
        walk(walk({0: 0, 4: 3}).terminal_payoffs), dp.Total()
    ).objective == pytest.approx(1.5)
    with pytest.raises(dp.ModelError, match=r"series.to_dict\(\)"):
        walk(pd.Series({0: 0, 4: 3}))
    with pytest.raises(dp.ModelError, match="give a mapping"):
        walk(lambda cash: {0: -4, 4: 10}.get(cash, 0))
    with pytest.raises(dp.ModelError, match="give a mapping"):
        by_equation(terminal=lambda x: 10 * x)
    with pytest.raises(dp.ModelError, match=r"'Won' is never reached. Did you mean 'won'"):
        dp.MDP.from_functions("a", ["go"], lambda s, a: {"won": 1}, reward=0, terminal={"Won": 10})


def test_a_logged_payoff_is_discounted():
    rows = [[0, "go", 1, 1, 0], [0, "quit", 2, 1, 70]]
    log = dp.approximate.collect(table(rows, terminal={1: 100, 2: 0}, start=0), 50)
    estimate, criterion = dp.approximate.estimate_model(log).mdp, dp.Discounted(0.6)
    assert dp.solve(estimate, criterion).q_values.tolist() in ([60, 70], [70, 60])
    assert dp.approximate.fitted_q_iteration(log, criterion).policy[0] == "quit"


def test_a_reward_s_range_leaves_out_the_payoff():
    ranges = dp.reward_ranges(
        dp.solve(table([*GAME, ["s", "quit", "lost", 1, 0]], terminal=PAYOFFS), dp.Total())
    )
    assert ranges.loc[("s", "go"), ["reward", "lowest"]].tolist() == pytest.approx([-1, -7])


def test_a_table_of_expectations_claims_no_spread():
    assert_has_no_spread(dp.MDP.from_table(by_equation().to_frame(expected=True), **ENDS), -50)


def test_a_fair_bet_for_ever_has_no_total():
    with pytest.raises(dp.ModelError, match="never stops"):
        dp.simulate(table([[0, "x", 0, 0.5, 1], [0, "x", 0, 0.5, -1]]), dp.Total(), ["x"])


@pytest.mark.parametrize("name", ["cost", "duration", "probability", "state"])
def test_a_metric_may_have_any_name(name):
    mdp = dp.MDP.from_functions(0, ["a"], lambda s, a: {0: 1}, reward=1, metrics={name: 5})
    again = dp.solve(dp.MDP.from_table(mdp.to_frame()), dp.Average())
    assert (mdp.metrics[name][0], again.objective, again.metrics[f"{name}_metric"]) == (5, 1, 5)


def given_and_covering(mdp, criterion, **options):
    solution = dp.solve(mdp, criterion, start=0)
    rows = pd.DataFrame(
        dp.simulate(solution, seed=seed, **options).estimates.iloc[0] for seed in range(30)
    )
    return rows["low"].count(), (
        (rows["low"] <= solution.objective) & (solution.objective <= rows["high"])
    ).sum()


def test_an_interval_sees_rare_gains_and_losses_that_balance():
    chances = {1e6: 5e-5, -0.95e6: 5e-5, 1: 0.49995, 0: 0.49995}
    mdp = table([[0, "x", 1, chance, paid] for paid, chance in chances.items()], terminal=[1])
    given, covering = given_and_covering(mdp, dp.Total())
    assert given == 30
    assert covering >= 26


def test_an_interval_sees_a_rare_loss_among_many_outcomes():
    mdp = dp.MDP.from_equation(
        states={"x": range(1)},
        actions=["a"],
        noise={
            "u": stats.randint(0, 2000),
            "v": stats.randint(0, 2000),
            "r": stats.bernoulli(1e-8),
        },
        next_state=lambda x: x,
        cost=[lambda u: u, lambda v: v, lambda r: 1e11 * r],
    )
    assert "Rare" in dp.simulate(dp.solve(mdp, dp.FiniteHorizon(1))).doubts["cost"]


def test_an_interval_sees_the_bias_of_random_times():
    frame = pd.DataFrame([[0, "x", 0, 2, 5]], columns=[*COLUMNS[:3], "rate", "cost"])
    assert given_and_covering(dp.MDP.from_table(frame), dp.Average(), periods=20, runs=1000)[0] == 0
    assert min(given_and_covering(dp.MDP.from_table(frame), dp.Average(), periods=5000)) >= 26
