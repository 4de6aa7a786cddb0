"""Constrained optima by a plain linear program over the mixtures of all deterministic policies."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.optimize import linprog

import dpopt as dp
from tests import oracle

NAMES = ["fuel", "wear"]


def with_metrics(mdp, seed, values=(0, 0, 1, 2, 3, -1)):
    rng = np.random.default_rng([seed, 1])
    return replace(mdp, metrics={n: rng.choice(values, len(mdp.owner)) * 1.0 for n in NAMES})


def policy_totals(mdp, criterion, start):
    """A row for each deterministic policy: its reward, and then its metrics."""
    amounts = np.array([mdp.amounts, *mdp.metrics.values()]).T
    amounts = np.vstack([amounts, np.zeros(amounts.shape[1])])
    rules = [(list(pairs), P, amounts[list(pairs)]) for pairs, P, _ in oracle.policies(mdp)]
    if isinstance(criterion, dp.FiniteHorizon):
        totals = []
        for plan in product(rules, repeat=criterion.periods):
            value = np.outer(criterion.terminal_value, np.eye(amounts.shape[1])[0])
            for _, P, paid in plan:
                value = paid + criterion.discount * P @ value
            totals.append(start @ value)
        return np.array(totals)
    totals = []
    for pairs, P, paid in rules:
        time = np.ones(len(P)) if mdp.durations is None else np.append(mdp.durations, 1)[pairs]
        if isinstance(criterion, dp.Average):
            limit = oracle.limit_matrix(P)
            totals.append(start @ limit @ (limit @ paid / (limit @ time)[:, None]))
        else:
            carry = criterion.discount**time
            totals.append(start @ np.linalg.solve(np.eye(len(P)) - carry[:, None] * P, paid))
    return np.array(totals).round(12)


def best_mixture(totals, limits, sign=1.0):
    """`limits` are (column, relation, bound). None if they are infeasible."""
    rows, bounds = [], []
    for column, relation, bound in limits:
        for side in {"<=": [1], ">=": [-1], "==": [1, -1]}[relation]:
            rows.append(side * totals[:, column])
            bounds.append(side * bound)
    options = {"primal_feasibility_tolerance": 1e-9, "presolve": False}
    whole = np.ones((1, len(totals)))
    found = linprog(-sign * totals[:, 0], rows, bounds, whole, [1], options=options)
    return -sign * found.fun if found.success else None


def random_limits(totals, seed):
    """Often at a policy's own usage, and so at a breakpoint or at the edge of the feasible."""
    rng, limits = np.random.default_rng([seed, 2]), []
    for column in (1, 2)[: 1 + seed % 2]:
        first, second = rng.choice(totals[:, column], 2)
        share = rng.choice([0, 0.25, 0.5, 0.6, 1.1])
        bound = first + share * (second - first)
        limits.append((column, str(rng.choice(["<=", ">=", "=="], p=[0.5, 0.3, 0.2])), bound))
    return limits


def as_text(limits):
    return [
        f"{NAMES[column - 1]} {relation} {float(bound)!r}" for column, relation, bound in limits
    ]
