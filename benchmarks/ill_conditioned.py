"""Models on which some policy takes astronomically long to stop or to mix.

`python -m benchmarks.ill_conditioned [family ...]` solves seeded members of each family, reads all
that a solution offers, and lists those that are refused or that disagree with themselves.
"""

import argparse
import time

import numpy as np

import dpopt as dp
from benchmarks.workloads import all_pairs, pack

DOWN, RIGHT = np.array([-1, 0, 1, 0]), np.array([0, 1, 0, -1])


def _model(work, amounts="rewards", **options):
    options[amounts] = work.reward
    return dp.MDP.from_pairs(work.state, work.action, work.transitions, **options)


def _slips(side):
    """Each pair's state and action, and where it leads: ahead, or to either side."""
    state, action = all_pairs(side * side, 4)
    row, column = np.divmod(state[:, None], side)
    way = (action[:, None] + [0, 1, 3]) % 4
    ahead = np.ravel_multi_index((row + DOWN[way], column + RIGHT[way]), (side, side), "clip")
    return state, action, ahead


def line(costs, left=(0.9, 0.1), **options):
    """A walk. Costs are by state or by pair, and chances of a step left by action or by pair."""
    costs, left = np.broadcast_arrays(np.reshape(costs, (len(costs), -1)), left)
    state, action = all_pairs(*costs.shape)
    ahead = np.clip(state[:, None] + [-1, 1], 0, len(costs) - 1)
    chance = left.ravel()
    work = pack(state, action, costs.ravel(), ahead, np.stack([chance, 1 - chance], 1), 1)
    return _model(work, "costs", metrics={"action": 1.0 * action}, **options)


def field(costs, side, slip=0.1):
    """The same on a square."""
    state, action, ahead = _slips(side)
    return _model(pack(state, action, costs[state], ahead, [1 - 2 * slip, slip, slip], 1), "costs")


def lake(side, holes=0.05, slip=0.1, seed=0, pays="goal", sign=1, shuffled=False):
    """A slippery grid that pays on reaching its far corner, or on falling into a hole.

    With `pays="staying"` the corner pays for ever, so that the gain is the chance of reaching it.
    """
    rng, count, chances = np.random.default_rng(seed), side**2, [1 - 2 * slip, slip, slip]
    (state, action, ahead), hole = _slips(side), rng.random(count) < holes
    hole[[0, 1, side, -2, -1 - side, -1]] = False
    goal = np.arange(count) == count - 1
    ahead[-4:] = count - 1
    reward = (
        goal[state] if pays == "staying" else (goal if pays == "goal" else hole)[ahead] @ chances
    )
    name = rng.permutation(count) if shuffled else np.arange(count)
    rows = np.argsort(name[state], kind="stable")
    work = pack(state, action, sign * reward[rows], name[ahead[rows]], chances, 1)
    return _model(work, terminal=name[hole | (goal & (pays != "staying"))].tolist(), start=name[0])


def walks(rng):
    size, left = rng.choice([30, 100, 150, 200, 400, 1500]), rng.choice([0.6, 0.7, 0.8, 0.9, 0.99])
    chances = [(left, 1 - left), (left, 0.3), (left, 0.5, 1 - left)][rng.integers(3)]
    return line(rng.random(size), chances), dp.Average()


def tied_walks(rng):
    """Whole costs, so that places far apart are equally good, or nearly."""
    size, left = rng.choice([100, 200, 400, 1000]), rng.choice([0.7, 0.8, 0.9, 0.99])
    costs = rng.integers(rng.choice([2, 3, 5]), size=size) + rng.choice([0.0, 1.0])
    return line(np.repeat(costs, rng.choice([1, 3]))[:size], (left, 1 - left)), dp.Average()


def timed_walks(rng):
    size, left = rng.choice([60, 120, 200, 500]), rng.choice([0.7, 0.9, 0.97])
    durations = rng.uniform(0.2, 3, 2 * size) ** rng.choice([1, 3])
    return line(rng.random(size), (left, 1 - left), durations=durations), dp.Average()


def wells(rng):
    """The drift is set by the place, and an action changes it only a little, at a cost."""
    size, count = rng.choice([40, 100, 300]), rng.integers(2, 7)
    drift = np.repeat(rng.uniform(0.25, 0.75, count), -(-size // count))[:size, None]
    costs, effort = rng.random((size, 1)), np.arange(2)
    return line(costs + 0.1 * effort, drift + rng.uniform(-0.2, 0.2) * effort), dp.Average()


def fields(rng):
    side = rng.choice([10, 14, 25, 40, 70])
    return field(rng.random(side**2), side, rng.choice([0.01, 0.05, 0.1, 0.2])), dp.Average()


def _some_lake(rng, **options):
    side, holes = rng.choice([12, 30, 60, 100]), rng.choice([0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3])
    slip, seed = rng.choice([0.02, 0.1, 0.1, 1 / 3]), rng.integers(1000)
    return lake(side, holes, slip, seed, shuffled=rng.random() < 0.3, **options)


def crossings(rng):
    return _some_lake(rng), dp.Total()


def drownings(rng):
    """The least chance of a hole on the way to an end, and the greatest."""
    sign = rng.choice([-1, -1, 1])
    return _some_lake(rng, pays="hole", sign=sign), dp.Total(must_stop=bool(rng.random() < 0.6))


def landings(rng):
    return _some_lake(rng, pays="staying"), dp.Average()


def ruins(rng):
    """The greatest or least chance that a walk ends at its left end, and not its right."""
    size, actions = rng.choice([30, 100, 300, 2000]), rng.integers(1, 4)
    left = rng.uniform(0.1, 0.9, (rng.choice([1, size]), actions)) + np.zeros((size, 1))
    costs = rng.choice([-1, 1]) * left * (np.arange(size) == 1)[:, None]
    return line(costs, left, terminal=[0, size - 1]), dp.Total()


def patient(rng):
    """Any of the above, hardly discounted."""
    mdp, _ = (walks, wells, fields, crossings, landings)[rng.integers(5)](rng)
    return mdp, dp.Discounted(1 - 10.0 ** -rng.integers(5, 12))


WALKS = walks, tied_walks, timed_walks, wells, fields, ruins
FAMILIES = {family.__name__: family for family in (*WALKS, crossings, drownings, landings, patient)}


def examine(mdp, criterion, method="auto", **options):
    """Raises unless the solution, its policy's evaluation and its occupancies agree."""
    solution = dp.solve(mdp, criterion, method, **options)
    followed = dp.evaluate(mdp, criterion, solution.policy)
    allowed = 2 * solution.error_bound + followed.error_bound + 1e-14
    assert (abs(followed.value - solution.value).fillna(0) <= allowed).all(), "evaluation"
    paid = mdp.dynamics.reward != 0
    rates = criterion.per_occupancy(mdp, mdp.dynamics.reward)
    total = mdp.sign * solution.flows[paid] @ rates[paid]
    assert abs(total - solution.objective) <= allowed + 1e-7 * abs(total), "occupancy"
    solution.summary()
    return solution


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--method", default="auto")
    arguments = parser.parse_args()
    for name in arguments.families:
        failed, started = 0, time.process_time()
        for seed in range(arguments.seeds):
            mdp, criterion = FAMILIES[name](np.random.default_rng(seed))
            try:
                examine(mdp, criterion, arguments.method, time_limit=60)
            except (dp.DpoptError, AssertionError) as error:
                failed += 1
                print(f"  {name} {seed}, {len(mdp.states):,} states: {error!s:.110}", flush=True)
        seconds = time.process_time() - started
        print(f"{name}: {failed} of {arguments.seeds} failed, in {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
