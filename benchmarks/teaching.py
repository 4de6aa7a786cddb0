"""Seconds for exact solutions, lessons and pictures: `python -m benchmarks.teaching`."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import dpopt as dp
from dpopt import models, plots, teaching

CRITERION = dp.Discounted(0.9)


def seconds(work, *arguments):
    started = time.process_time()
    str(work(*arguments))
    return time.process_time() - started


def grid(side):
    return models.gridworld("\n".join(["." * side] * side)[:-1] + "G", slip=0.2)


def main():
    str(teaching.explain(models.toymaker(), CRITERION))  # loads the compiled kernels
    small = {
        "machine maintenance": models.machine_maintenance(),
        "5x5 grid": grid(5),
        "10x10 grid": grid(10),
        "40 states, 15-digit data": models.random_model(states=40),
    }
    for name, mdp in small.items():
        exact, lesson = (seconds(f, mdp, CRITERION) for f in (teaching.exact, teaching.explain))
        print(f"{name:26} exact {exact:5.2f}  explain {lesson:5.2f}")
    with TemporaryDirectory() as folder:
        for mdp in (grid(4), grid(316), grid(1000), models.random_model(states=100_000)):
            drawn = seconds(plots.save_plot, dp.solve(mdp, CRITERION), Path(folder, "plot.png"))
            print(f"{len(mdp.states):9,} states{'':10} plot  {drawn:5.2f}")


if __name__ == "__main__":
    main()
