"""Every model, result and error can be sent to another process, and used there."""

import pickle
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle
import cvxpy as cp
import gymnasium
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, poisson

import dpopt as dp
from dpopt import approximate as ap

MODELS = Path(__file__).parents[1] / "models"
AVERAGE, DISCOUNTED = dp.Average(), dp.Discounted(0.8)
MACHINE = dp.models.machine_maintenance()
RARE = [dp.time_in(lambda state: state == "inoperable") <= 0.08]
STOCK = {
    "states": {"stock": range(4), "due": range(3)},
    "actions": {"order": range(3)},
    "noise": {"good": lambda due: binom(due, 0.9), "demand": poisson(1)},
    "next_state": lambda stock, good, demand, order: (np.clip(stock + good - demand, 0, 3), order),
    "cost": lambda stock, demand: stock + 4 * np.maximum(demand - stock, 0),
    "start": (0, 0),
}
ROADS = nx.DiGraph([("a", "b", {"cost": 1}), ("b", "z", {"cost": 2}), ("a", "z", {"cost": 3})])


@cache
def stock():
    return dp.MDP.from_equation(**STOCK)


def system():
    return dp.SystemEquation(**STOCK)


def base(state, level=3):
    return np.clip(level - state.stock - state.due, 0, 2)


def queue():
    events = {
        "arrival": {"rate": 1, "when": lambda n: n < 5, "change": {"n": 1}},
        "service": {"rate": lambda n, speed: speed * (n > 0), "change": {"n": -1}},
    }
    return dp.MDP.from_events(
        states={"n": range(6)}, actions={"speed": [1, 2]}, events=events, cost=lambda n: n
    )


def rates():
    rows = [("up", "run", "down", 1, 0), ("down", "fix", "up", 3, 5)]
    columns = ["state", "action", "next_state", "rate", "cost"]
    return dp.MDP.from_table(pd.DataFrame(rows, columns=columns))


def walk(first=0, after=lambda state: 1 - state):
    return dp.MDP.from_functions(
        first, lambda state: ["go"], lambda state, action: [(after(state), 1)], cost=lambda s, a: 1
    )


def loaded(item):
    with TemporaryDirectory() as folder:
        dp.save(item, f"{folder}/saved.dpopt")
        return dp.load(f"{folder}/saved.dpopt")


def own_program():
    lp = dp.formulate(MACHINE, AVERAGE)
    return lp.solve(subject_to=[cp.sum(lp.where(state="inoperable")) <= 0.08])


def raised(function, *args, **options):
    with pytest.raises(dp.DpoptError) as caught:
        function(*args, **options)
    return caught.value


def solved(mdp):
    return dp.solve(mdp, DISCOUNTED).value


def solution(result):
    printed = [line for line in str(result).splitlines() if "method" not in line]
    return printed, result.occupancy, result.q_values, dp.simulate(result, runs=20).estimates


def saved(result):
    return solution(result), loaded(result).objective


def approximation(result):
    simulated = result.simulate(runs=4, periods=5).estimates
    return result.policy[1, 0], simulated, loaded(result.evaluation).objective


def error(caught):
    return type(caught).__name__, str(caught), vars(caught)


Job = namedtuple("Job", "size owner")
BUILDERS = {
    "arrays": lambda: dp.MDP.from_arrays([[[1.0]]], [[1]]),
    "pairs": lambda: dp.MDP.from_pairs([0], ["go"], [[1.0]], [1]),
    "file": lambda: dp.read(MODELS / "toymaker.csv"),
    "rates": rates,
    "functions": walk,
    "equation": stock,
    "events": queue,
    "graph": lambda: dp.MDP.from_graph(ROADS, terminal="z"),
    "truncated": lambda: dp.models.periodic_review(poisson(2), holding_cost=1, backorder_cost=4),
    "widened": lambda: dp.models.service_rate_control(1, [2, 3], [0, 1], 1),
    "loaded with named tuples": lambda: loaded(walk(Job(1, None), lambda job: job)),
}
SOLUTIONS = {
    "discounted": lambda: dp.solve(stock(), DISCOUNTED, "value_iteration", history=True),
    "average": lambda: dp.solve(stock(), AVERAGE, "dual_lp"),
    "total": lambda: dp.solve(BUILDERS["graph"](), dp.Total()),
    "by period": lambda: dp.solve(dp.MDP.by_period([MACHINE] * 2), dp.FiniteHorizon(2)),
    "terminal value": lambda: dp.solve(stock(), dp.FiniteHorizon(2, 1, lambda s: -s.stock)),
    "objective": lambda: dp.solve(MACHINE, AVERAGE, objective=RARE[0].quantity.minimised()),
    "decomposition": lambda: dp.solve(MACHINE, AVERAGE, "decomposition", subject_to=RARE),
    "whole program": lambda: dp.solve(MACHINE, AVERAGE, "dual_lp", subject_to=RARE),
    "deterministic": lambda: dp.solve(MACHINE, AVERAGE, subject_to=RARE, deterministic=True),
    "evaluation": lambda: dp.evaluate(stock(), AVERAGE, lambda state: base(state)),
}
APPROXIMATIONS = {
    "linear_program": lambda m: ap.linear_program(m, DISCOUNTED, lambda s: [1, s.stock]),
    "fitted_value_iteration": lambda m: ap.fitted_value_iteration(m, DISCOUNTED, ap.polynomial(1)),
    "fitted_q_iteration": lambda m: ap.fitted_q_iteration(m, DISCOUNTED, ap.aggregation()),
    "least_squares": lambda m: ap.least_squares_policy_iteration(m, DISCOUNTED, ap.aggregation()),
    "q_learning": lambda m: ap.q_learning(m, DISCOUNTED, steps=500),
    "actor_critic": lambda m: ap.actor_critic(m, DISCOUNTED, steps=500),
    "policy_search": lambda m: ap.policy_search(m, DISCOUNTED, base, {"level": [2, 3]}),
    "rollout": lambda m: ap.rollout(m, DISCOUNTED, base, runs=4, horizon=3),
    "tree_search": lambda m: ap.tree_search(m, DISCOUNTED, base, depth=1, runs=4, horizon=3),
    "alpha_zero": lambda m: ap.alpha_zero(m, DISCOUNTED, iterations=1, depth=1, samples=30),
}
LESSONS = ("explain", "exact", "programs", "slackness", "pivots", "iteration_table")

# How to make each thing, and what to ask of it.
CASES = {
    **{f"model: {name}": (build, solved) for name, build in BUILDERS.items()},
    **{f"solution: {name}": (make, saved) for name, make in SOLUTIONS.items()},
    **{
        f"{name} on {model.__name__}": (lambda f=method, m=model: f(m()), approximation)
        for name, method in APPROXIMATIONS.items()
        for model in (stock, system)
    },
    **{name: (lambda n=name: getattr(dp.teaching, n)(MACHINE, AVERAGE), str) for name in LESSONS},
    "exact evaluation": (lambda: dp.teaching.evaluation(stock(), AVERAGE, lambda s: 1), str),
    "own program": (own_program, solution),
    "formulation": (lambda: dp.formulate(MACHINE, AVERAGE), lambda lp: lp.solve().objective),
    "system": (system, lambda it: it.step(it.start_states(2), [1, 2], np.random.default_rng(0))),
    "scenario": (lambda: dp.read_scenario(MODELS / "admission.toml"), lambda s: solved(s.mdp)),
    "iterate": (lambda: next(dp.iterate(stock(), AVERAGE, "value_iteration")), lambda i: i.policy),
    "classes": (lambda: dp.solve(stock(), AVERAGE).recurrent_classes, lambda c: c[0][-1].stock),
    "rule": (lambda: dp.policy_rule(dp.solve(queue(), AVERAGE)), str),
    "plan": (
        lambda: dp.backward_induction(ROADS, source="a", target="z", cost="cost"),
        lambda plan: (str(plan), [route.path for route in plan.optimal_paths()]),
    ),
    "cross-check": (lambda: dp.crosscheck(stock(), AVERAGE), str),
    "cross-check under limits": (lambda: dp.crosscheck(MACHINE, AVERAGE, subject_to=RARE), str),
    "frontier": (lambda: dp.frontier(MACHINE, AVERAGE, RARE[0].quantity), str),
    "ranges": (lambda: dp.reward_ranges(dp.solve(stock(), DISCOUNTED)), str),
    "simulation": (lambda: dp.simulate(dp.solve(stock(), DISCOUNTED), runs=20), str),
    "study": (lambda: dp.sweep(lambda: stock(), {"discount": [0.5]}), lambda t: (t, t.attrs)),
    "log": (lambda: ap.collect(system(), 50), lambda log: log),
    "estimate": (lambda: ap.estimate_model(ap.collect(stock(), 999)), lambda e: solved(e.mdp)),
    "features": (
        lambda: ap.polynomial(2, of=lambda state: state.stock),
        lambda features: ap.linear_program(stock(), DISCOUNTED, features).bound,
    ),
    "rollout policy": (
        lambda: ap.rollout(system(), DISCOUNTED, base).policy,
        lambda p: p[0, 0],
    ),
    "learnt from a log": (
        lambda: ap.fitted_q_iteration(ap.collect(stock(), 999), DISCOUNTED),
        lambda result: result.policy[1, 0],
    ),
    "learnt in an environment": (
        lambda: ap.q_learning(gymnasium.make("FrozenLake-v1"), DISCOUNTED, steps=200),
        lambda result: result.loss,
    ),
    "unknown label": (lambda: raised(MACHINE.actions, "old"), error),
    "conflict": (lambda: raised(dp.solve, MACHINE, AVERAGE, subject_to="cost <= 0"), error),
    "not converged": (
        lambda: raised(dp.solve, stock(), DISCOUNTED, "value_iteration", max_iterations=2),
        lambda caught: (str(caught), caught.solution.value),
    ),
    "no exact answer": (lambda: raised(dp.teaching.exact, dp.models.car_rental(), AVERAGE), error),
}


@pytest.fixture(scope="module")
def elsewhere():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield pool


def ask(pickled, question):
    return repr(pickle.loads(question)(pickle.loads(pickled)))


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_same_answers_in_another_process(name, elsewhere):
    make, question = CASES[name]
    item = make()
    fresh, expected = pickle.dumps(item), repr(question(item))
    for pickled in (fresh, pickle.dumps(item)):  # use may fill a cache
        assert elsewhere.submit(ask, pickled, cloudpickle.dumps(question)).result() == expected
