"""Seeded models of some hundred states with several limits, and their optima by scipy's HiGHS."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

import dpopt as dp

KINDS = ["discounted", "average", "total", "finite"]
DISCOUNT, PERIODS, METRICS = 0.97, 6, 3


def draw(kind, seed, states=80):
    """Moves are near or far, certain or not; whole amounts make ties, and some are huge."""
    rng = np.random.default_rng([seed, 7])
    state, action = np.divmod(np.arange(3 * states), 3)
    width, reach = rng.choice([1, 2, 5]), rng.choice([3, states])
    successors = (state[:, None] + rng.integers(-reach, reach + 1, (len(state), width))) % states
    moves = np.zeros((len(state), states + (kind == "total")))
    np.add.at(
        moves, (np.arange(len(state))[:, None], successors), rng.dirichlet([1] * width, len(state))
    )
    if kind in ("average", "total"):  # every policy gets to the last state
        moves *= 0.95
        moves[:, -1] += 0.05
    amounts = rng.random((1 + METRICS, len(state))) * 4 + action
    amounts[1] *= action > 0
    amounts = amounts.round() if seed % 3 == 0 else amounts
    amounts[0] -= 1e6 * (rng.random(len(state)) < 0.1) * (action == 2) * (seed % 5 == 0)
    metrics = {f"m{k}": amounts[1 + k] for k in range(METRICS)}
    ends = [states] if kind == "total" else None
    mdp = dp.MDP.from_pairs(
        state, action, sp.csr_array(moves), rewards=amounts[0], metrics=metrics, terminal=ends
    )
    start = np.zeros(len(mdp.states))
    start[: 1 if seed % 2 else states] = 1 if seed % 2 else 1 / states
    criterion = {
        "discounted": dp.Discounted(DISCOUNT),
        "average": dp.Average(),
        "total": dp.Total(),
        "finite": dp.FiniteHorizon(PERIODS),
    }[kind]
    program = Program(kind, np.eye(states)[state], moves[:, :states], amounts, start[:states])
    return mdp, criterion, start, program, program.limits(rng)


class Program:
    """The textbook dual. Row 0 of `rows` is the reward, and `names` are those of the others."""

    def __init__(self, kind, own, moves, amounts, start):
        self.names, self.rows = [f"m{k}" for k in range(METRICS)], amounts
        self.balance, self.supply = (
            (own - (DISCOUNT if kind == "discounted" else 1) * moves).T,
            start,
        )
        if kind == "average":
            self.balance[0], self.supply = 1.0, np.eye(len(start))[0]
        if kind == "finite":
            now, before = sp.eye_array(PERIODS), sp.eye_array(PERIODS, k=-1)
            self.balance = sp.kron(now, own.T) - sp.kron(before, moves.T)
            self.supply = np.append(start, np.zeros((PERIODS - 1) * len(start)))
            self.names = [f"{name}[{t}]" for t in range(PERIODS) for name in self.names]
            self.rows = np.vstack(
                [np.tile(amounts[0], PERIODS), np.kron(np.eye(PERIODS), amounts[1:])]
            )

    def solved(self, reward, limits=()):
        sides = {"<=": [1], ">=": [-1], "==": [1, -1]}
        rows = [(side * self.rows[k], side * rhs) for k, how, rhs in limits for side in sides[how]]
        left, right = map(np.array, zip(*rows, strict=True)) if rows else (None, None)
        tight = {f"{side}_feasibility_tolerance": 1e-10 for side in ("primal", "dual")}
        return linprog(-reward, left, right, self.balance, self.supply, options=tight)

    def optimum(self, limits):
        """None if the limits are infeasible."""
        found = self.solved(self.rows[0], limits)
        assert found.status in (0, 2)
        return -found.fun if found.success else None

    def limits(self, rng):
        """Mostly what a mixture of two policies uses; sometimes none at all, or far too little."""
        frugal = self.solved(self.rows[0] - rng.random(len(self.names)) * 3 @ self.rows[1:]).x
        used = self.rows @ (0.6 * frugal + 0.4 * self.solved(self.rows[0]).x)
        chosen = [k for k in range(1, len(used)) if k == 1 or rng.random() < 0.7]
        relations = rng.choice(["<=", ">=", "=="], len(chosen), p=[0.8, 0.1, 0.1])
        limits = [(k, str(how), used[k].round(3)) for k, how in zip(chosen, relations, strict=True)]
        if (chance := rng.random()) < 0.2:
            limits = [(1, "<=", 0.0), *((k, "<=", 1.3 * rhs) for k, _, rhs in limits[1:])]
        elif chance < 0.35:
            limits = [(k, "<=", 0.5 * rhs) for k, _, rhs in limits]
        return limits

    def as_text(self, limits):
        return [f"{self.names[k - 1]} {how} {float(rhs)!r}" for k, how, rhs in limits]
