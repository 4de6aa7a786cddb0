"""How methods converge, and how closely they agree."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from dpopt.algorithms.kernels.base import EPSILON, Floats
from dpopt.analysis.checking.report import AGREES, DISAGREES, CrossCheck
from dpopt.errors import ModelError
from dpopt.reports.plots import style
from dpopt.solvers.results.iterate import Estimate, Iterate
from dpopt.solvers.solution import Solution
from dpopt.solvers.solve import solve

Iterates: TypeAlias = Solution | Iterable[Iterate]  # of one run
Runs: TypeAlias = Iterates | Sequence[Solution] | Mapping[str, Iterates]


def iterates_of(run: Any) -> list[Iterate]:
    given = getattr(run, "history", run)
    steps = list(given) if isinstance(given, Iterable) else []
    if not steps or not all(isinstance(step, Iterate) for step in steps):
        raise ModelError(
            "There are no iterates to draw. Use dp.solve(..., history=True) or dp.iterate(...)."
        )
    return steps


def convergence(runs: Runs, ax: Axes | None = None) -> Axes:
    """The true error and the error bound by iteration, beside the γᵏ of the contraction.

    Args:
        runs: a solution found with `history=True`, its history, or `dp.iterate(...)`; or a list of
            solutions; or a mapping from names to any of these.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ModelError: a run has no iterates.

    Examples:
        >>> import dpopt as dp
        >>> steps = dp.iterate(dp.models.toymaker(), dp.Discounted(0.9), "value_iteration")
        >>> errors = dp.plots.convergence(steps).lines[0].get_ydata()
        >>> print(errors[0].round(1))  # the first iterate is 6 where the optimum is 22.2
        16.2
    """
    named = _named(runs)
    histories = {name: iterates_of(run) for name, run in named.items()}
    ax, handles, optima = style.axes(ax), list[Any](), {}
    for k, (name, steps) in enumerate(histories.items()):
        mdp, criterion = steps[0].mdp, steps[0].criterion
        if (mdp, criterion) not in optima:
            capped = replace(mdp, truncations={})  # the model that the iterates approach
            optima[mdp, criterion] = solve(capped, criterion, "policy_iteration").answer.worth
        best, colour = optima[mdp, criterion], style.COLOURS[k % 8]
        counts, errors = [s.iteration for s in steps], [_error(s, best) for s in steps]
        marks: Any = {"marker": style.MARKERS[k % 8], "ms": 4, "markevery": 1 + len(steps) // 25}
        handles += ax.plot(counts, errors, color=colour, label=style.text(name, 34), **marks)
        bounds = np.maximum([step.error_bound for step in steps], _rounding(best))
        ax.plot(counts, bounds, "--", color=colour, lw=1)
        if isinstance(
            run := named[name], Solution
        ):  # `solve` shifts the last iterate, using Tv - v
            drop = [errors[-1], _error(run, best)]
            ax.plot([counts[-1]] * 2, drop, "*-", color=colour, lw=0.6, ms=10, markevery=[1])
    handles += [
        Line2D([], [], color=style.GREY, label="true error"),
        Line2D([], [], color=style.GREY, ls="--", lw=1, label="error bound"),
    ]
    if any(isinstance(run, Solution) for run in named.values()):
        handles.append(Line2D([], [], c=style.GREY, marker="*", ms=10, lw=0, label="final answer"))
    if criterion.discounts_for_ever and len(optima) == 1:
        steps = max(histories.values(), key=len)
        discount = float(np.max(criterion.clock(mdp).carry))
        counts = [step.iteration for step in steps]
        line = _error(steps[0], best) * discount ** np.subtract(counts, counts[0])
        line[line < _rounding(best)] = np.nan
        handles += ax.plot(counts, line, ":", c=style.ink(), label=rf"$\gamma^k$, γ = {discount:g}")
    ax.set_yscale("log")
    style.whole_ticks(ax.xaxis)
    ax.grid(color=style.PALE)
    style.legend(ax, handles=handles)
    return style.describe(ax, "Convergence", "iteration k", "largest error in any state")


def _rounding(best: Floats) -> float:
    return EPSILON * (float(np.abs(best[np.isfinite(best)]).max(initial=0.0)) or 1.0)


def _error(estimate: Estimate, best: Floats) -> float:
    """No less than rounding, so that a logarithmic axis can show it."""
    finite = np.isfinite(best)
    return float(np.abs(estimate.answer.worth[finite] - best[finite]).max(initial=_rounding(best)))


def _named(runs: Any) -> Mapping[Any, Any]:
    if isinstance(runs, Mapping) and runs:
        return runs
    if isinstance(runs, list | tuple) and runs and all(isinstance(r, Solution) for r in runs):
        names = [run.method.replace("_", " ") for run in runs]
        if len(set(names)) < len(names):
            names = [f"{k}: {name}" for k, name in enumerate(names, 1)]
        return dict(zip(names, runs, strict=True))
    return {getattr(runs, "method", "this run").replace("_", " "): runs}


def agreement(report: CrossCheck, ax: Axes | None = None) -> Axes:
    """Each method's distance from the reference solution, beside its error bound.

    Args:
        report: the result of `dp.crosscheck`.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ModelError: this is not a cross-check.

    Examples:
        >>> import dpopt as dp
        >>> methods = ["policy_iteration", "dual_lp"]
        >>> report = dp.crosscheck(dp.models.toymaker(), dp.Average(), methods=methods)
        >>> dp.plots.agreement(report).get_title("left")
        'Cross-check: the methods agree'
    """
    style.require(report, CrossCheck, "the result of dp.crosscheck")
    ax, table = style.axes(ax), report.table
    distance = table["difference"].fillna(table["policy_loss"]).to_numpy()
    bound, place = table["error_bound"].to_numpy(), np.arange(len(table))
    sizes = np.concatenate([distance, bound])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    low, high = (sizes.min() / 30, sizes.max() * 3) if len(sizes) else (EPSILON, 1.0)
    wrong, distance = (table["status"] == DISAGREES).to_numpy(), np.clip(distance, low, high)
    ax.barh(place, np.clip(bound, low, high) - low, 0.5, low, color=style.SKY, label="error bound")
    for rows, shape, colour, label in (
        (~wrong, "o", style.ink(), "actual distance"),
        (wrong, "X", style.RED, "disagrees"),
    ):
        if rows.any():
            ax.plot(distance[rows], place[rows], shape, c=colour, label=label, clip_on=False)
    names = []
    for name, row in table.iterrows():
        note = row["status"] if row["status"] != AGREES else f"{row['seconds']:.2g} s"
        names.append(f"{str(name).replace('_', ' ')} ({note})".replace(" (nan s)", ""))
    ax.set_yticks(place, names)
    ax.set(xscale="log", xlim=(low, high), ylim=(len(table) - 0.5, -0.5))
    style.legend(ax)
    verdict = "the methods agree" if report.agree else report.verdict.split(". ")[0]
    across = "largest error in any state (0 at the left edge)"
    return style.describe(ax, f"Cross-check: {verdict}", across, "method")
