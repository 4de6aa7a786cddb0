"""Redraw the pictures in this folder: `python docs/images/draw.py`."""

from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from PIL import Image
from scipy.stats import poisson

import dpopt as dp
from dpopt import models, plots

MAZE = """
    S....#......
    .###.#.####.
    ...#...#..#.
    ##.#####..#.
    ...#......#.
    .###.######.
    ...........G
"""


def panels(columns=2, rows=1):
    return plt.subplots(rows, columns, figsize=(6.4 * columns, 4 * rows), layout="constrained")[1]


def duality():
    rows = [
        ("good", "run", "good", 0.4, 10, 0),
        ("good", "run", "worn", 0.6, 10, 0),
        ("good", "service", "good", 1.0, 8, 2),
        ("worn", "run", "worn", 1.0, 2, 0),
        ("worn", "repair", "good", 0.9, -3, 5),
        ("worn", "repair", "worn", 0.1, -3, 5),
    ]
    columns = ["state", "action", "next_state", "probability", "reward", "spend"]
    mdp, criterion = dp.MDP.from_table(pd.DataFrame(rows, columns=columns)), dp.Discounted(0.7)
    left, right = panels()
    plots.feasible_region(mdp, criterion, left)
    return plots.polytope(mdp, criterion, right, subject_to="spend <= 6")


def diagrams():
    queue = models.admission_control(4, 5, reward=3, holding_cost=2, capacity=3)
    drawn = models.toymaker(), models.taxicab(), models.machine_maintenance(), queue
    return [dp.plot(mdp, ax) for mdp, ax in zip(drawn, panels(2, 2).ravel(), strict=True)][-1]


def policies():
    axes = panels(2, 2).ravel()
    stock = models.periodic_review(poisson(10), holding_cost=1, backorder_cost=9, fixed_cost=64)
    dp.plot(dp.solve(stock, dp.Average()), axes[0]).set(xlim=(-5, 25), ylim=(-3, 50))
    queues = models.parallel_queues(arrival_rate=2, service_rates=[1, 1.6], capacity=20)
    dp.plot(dp.solve(queues, dp.Average()), axes[1])
    dp.plot(dp.solve(models.machine_maintenance(), dp.FiniteHorizon(8)), axes[2])
    return dp.plot(dp.solve(models.gridworld(MAZE, slip=0.1), dp.Total()), axes[3])


def snapshots():
    grid = models.gridworld("....\n.#..\n....\n...G")
    return plots.snapshots(dp.solve(grid, dp.Discounted(0.99), "value_iteration", history=True))[0]


def methods():
    mdp, criterion, (left, right) = models.automobile(), dp.Discounted(0.9), panels()
    names = "value_iteration", "gauss_seidel", "modified_policy_iteration", "policy_iteration"
    dp.plot([dp.solve(mdp, criterion, name, history=True) for name in names], left)
    return dp.plot(dp.crosscheck(mdp, criterion), right)


def graphs():
    left, right = panels()
    plots.flow(dp.solve(models.machine_maintenance(), dp.Average()), left)
    demand = [1, 2, 1, 2]

    def moves(month, stock):
        for made in range(max(demand[month] - stock, 0), 4):
            if (left := stock + made - demand[month]) <= min(2, sum(demand[month + 1 :])):
                yield made, left, 5 * (made > 0) + left

    return dp.plot(dp.backward_induction(dp.staged_graph(0, moves, 4), (0, 0)), right)


def operations():
    axes = panels(2, 2).ravel()
    jobs = {"processing_times": [4, 2, 6, 3, 5, 2], "due_dates": [7, 4, 13, 10, 14, 24]}
    schedule = dp.solve(models.single_machine(weights=[2, 1, 3, 2, 1, 1], **jobs), dp.Total())
    plots.gantt(schedule, axes[0], **jobs)
    stock = models.periodic_review(poisson(10), holding_cost=1, backorder_cost=9, fixed_cost=64)
    dp.plot(dp.simulate(dp.solve(stock, dp.Average()), periods=100), axes[1])
    queue = models.admission_control(4, 5, reward=3, holding_cost=2, capacity=12)
    dp.plot(dp.frontier(queue, dp.Average(), "blocking"), axes[2])
    return dp.plot(dp.solve(queue, dp.Average(), subject_to="blocking <= 0.08"), axes[3])


if __name__ == "__main__":
    for draw in (duality, diagrams, policies, snapshots, methods, graphs, operations):
        draw().figure.savefig(picture := BytesIO(), dpi=110 if draw is duality else 85)
        small = Image.open(picture).convert("RGB").quantize(256)
        small.save(Path(__file__).with_name(f"{draw.__name__}.png"), optimize=True)
