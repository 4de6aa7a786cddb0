"""Small random models, and their optima by trying every policy in exact fractions."""

from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd

import dpopt as dp

COLUMNS = ["state", "action", "next_state", "probability"]


def table(rows, amount="reward", *extra):
    return pd.DataFrame(rows, columns=[*COLUMNS, amount, *extra])


def model(rows, amount="reward", *extra, **options):
    return dp.MDP.from_table(table(rows, amount, *extra), **options)


def random_model(seed, rewards=range(-5, 6), terminal=False, durations=False):
    """Up to five states with one or two successors: mostly multichain or periodic, with ties."""
    rng = np.random.default_rng(seed)
    states, rows = int(rng.integers(2, 6)), []
    for state in range(states - terminal):
        for action in "abc"[: rng.integers(1, 4)]:
            reward, first = rng.choice(list(rewards)), rng.choice([1, 1, 1, 0.5, 0.125])
            time = [rng.choice([0.5, 1, 3])] * durations
            for chance in (first, 1 - first):
                rows.append([state, action, int(rng.integers(states)), chance, reward, *time])
    frame = table(rows, "reward", *["duration"] * durations)
    return dp.MDP.from_table(frame, states=range(states), terminal=[states - 1] * terminal)


def policies(mdp):
    """Each deterministic policy as (pairs, P, r), with terminal states absorbing for free."""
    offsets, dense, count = mdp.dynamics.offsets, mdp.transitions.toarray(), len(mdp.states)
    for pairs in product(*(range(offsets[s], offsets[s + 1]) or [-1] for s in range(count))):
        rows = [dense[p] if p >= 0 else np.eye(count)[s] for s, p in enumerate(pairs)]
        yield pairs, np.array(rows), np.array([mdp.amounts[p] if p >= 0 else 0 for p in pairs])


def exact_value(chain, reward, discount):
    """Solve (I - discount·P)v = r by Gauss-Jordan elimination in fractions."""
    count = len(reward)
    rows = [
        [(i == j) - discount * Fraction(chain[i, j]) for j in range(count)] + [Fraction(reward[i])]
        for i in range(count)
    ]
    for i in range(count):
        rows[i] = [entry / rows[i][i] for entry in rows[i]]
        for k in set(range(count)) - {i}:
            rows[k] = [a - rows[k][i] * b for a, b in zip(rows[k], rows[i], strict=True)]
    return [row[-1] for row in rows]


ALMOST_ONE = 1 - Fraction(1, 10**40)


def limit_matrix(chain):
    lazy = (chain + np.eye(len(chain))) / 2
    for _ in range(40):
        lazy = lazy @ lazy
        lazy /= lazy.sum(axis=1, keepdims=True)
    return lazy


def policy_value(chain, reward, criterion, terminal=None):
    """Gain and total are limits of the discounted value."""
    if isinstance(criterion, dp.Discounted):
        return np.array(exact_value(chain, reward, Fraction(str(criterion.discount))), float)
    value = exact_value(chain, reward, ALMOST_ONE)
    if isinstance(criterion, dp.Average):
        return np.array([v * (1 - ALMOST_ONE) for v in value], float).round(25)
    total = np.array(value, float).round(25)
    total = np.where(np.abs(total) > 1e20, np.copysign(np.inf, total), total)
    if criterion.must_stop:
        total[limit_matrix(chain) @ terminal < 1 - 1e-9] = -np.inf
    return total


def optimum(mdp, criterion):
    terminal = mdp.states.isin(mdp.terminal)
    return np.max([policy_value(P, r, criterion, terminal) for _, P, r in policies(mdp)], axis=0)


def value_of(policy, criterion):
    mdp = policy.mdp
    chain, reward = next((P, r) for pairs, P, r in policies(mdp) if pairs == tuple(policy.choice))
    return policy_value(chain, reward, criterion, mdp.states.isin(mdp.terminal))


def error(found, exact):
    found, exact = np.asarray(found, float), np.asarray(exact, float)
    return np.abs(np.subtract(found, exact, out=np.zeros_like(found), where=found != exact)).max()
