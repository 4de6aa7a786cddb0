"""The two linear programs as shapes in the plane."""

import textwrap
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.transforms import Bbox
from scipy.spatial import ConvexHull

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.criteria import Criterion
from dpopt.core.labels import ByState, Start
from dpopt.core.mdp import MDP
from dpopt.core.parsing import Limits
from dpopt.core.policy import Policy, PolicyLike
from dpopt.core.question import ask
from dpopt.errors import InfeasibleError, ModelError
from dpopt.reports.plots import style
from dpopt.solvers.formulation import weighted
from dpopt.teaching.exact_program import ExactProgram
from dpopt.teaching.iterations import iteration_table
from dpopt.teaching.optimum import Exact
from dpopt.teaching.pivoting import Trace

MAX_POLICIES = 1_000
MAX_NAMED = 9  # constraints
MARGIN = 0.35
BACKUPS = 200


def feasible_region(
    mdp: MDP,
    criterion: Criterion,
    ax: Axes | None = None,
    *,
    initial_policy: Policy | PolicyLike | None = None,
) -> Axes:
    """For two states, the primal's feasible region and three algorithms on their way to its corner.

    Each line is a state and an action, so two lines cross at the value of a policy. Simplex and
    policy iteration move between crossings, outside the region until the last.

    Args:
        mdp: a model with two states, besides terminal ones.
        criterion: what to optimise, such as `dp.Discounted(0.9)`.
        ax: the axes to draw on; by default those of a new figure.
        initial_policy: all three paths start at its value; by default as in `dp.teaching.pivots`.

    Returns:
        The axes.

    Raises:
        ModelError: the model does not have two non-terminal states, or there is a horizon.

    Examples:
        >>> import dpopt as dp
        >>> ax = dp.plots.feasible_region(dp.models.toymaker(), dp.Discounted(0.9))
        >>> ax.lines[-1].get_xydata().round(1).tolist()  # the optimal values
        [[22.2, 12.3]]
    """
    program = ExactProgram(ask(mdp, criterion))
    if program.width != 2 or program.timed:
        raise ModelError(
            "The feasible region can be drawn for two states, besides terminal ones, and no "
            f"horizon. This primal has {program.width} variables."
        )
    simplex, howard = (
        Trace(program, rule, initial_policy).values.to_numpy(float)
        for rule in ("dantzig", "howard")
    )
    iterates = _value_iterates(program, simplex[0])
    ax, seen = style.axes(ax), np.vstack([simplex, howard, iterates])
    size, reach = max(np.abs(seen).max(), np.abs(mdp.amounts).max()) or 1.0, np.ptp(seen, axis=0)
    moved = reach > 1e-9 * size
    reach = np.where(moved, reach, reach.max() if moved.any() else size)
    low, high = seen.min(axis=0) - 0.3 * reach, seen.max(axis=0) + 0.3 * reach
    low, high = (low, high + 0.3 * reach) if mdp.sign > 0 else (low - 0.3 * reach, high)
    box = region = np.array([low, [high[0], low[1]], high, [low[0], high[1]]])
    normals, rewards = mdp.sign * program.matrix.toarray(), program.lp_data.reward
    for normal, reward in zip(normals, rewards, strict=True):
        region = _clip(region, reward - region @ normal)
    ax.fill(*region.T, color=style.SKY, alpha=0.35, lw=0, label="feasible region")
    for at, row in enumerate(program.rows):
        ends = _crossings(box, rewards[at] - box @ normals[at])
        first = program.columns[0].state == row.state
        dashes = ["-", "--", ":", "-."][[r.state for r in program.rows[:at]].count(row.state) % 4]
        label = style.text(", ".join(program.dual_symbol(at).names), 32)
        look: Any = {"color": style.ink() if first else style.GREY, "ls": dashes, "lw": 0.9}
        ax.plot(*ends.T, label=label if program.height <= MAX_NAMED else None, **look)
    ax.plot(*iterates.T, ".-", color=style.GREEN, lw=1, label="value iteration", zorder=2.1)
    ax.plot(*simplex.T, "s-", color=style.ORANGE, lw=2, ms=9, label="simplex")
    ax.plot(*howard.T, "o-", color=style.BLUE, lw=2, ms=5, label="policy iteration")
    ax.plot(*howard[-1], "*", color=style.RED, mec="white", ms=18, label="optimum", zorder=3)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    style.legend(ax)
    names = (style.text(str(program.primal_symbol(at)), 40) for at in (0, 1))
    return style.describe(ax, "The primal: three ways to the best corner", *names)


def _value_iterates(program: ExactProgram, first: Floats) -> Floats:
    """Value iteration in the primal's variables."""
    mdp, initial = program.mdp, np.zeros(len(program.mdp.states))
    states = [column.state for column in program.columns if column.state >= 0]
    initial[states] = first[: len(states)]
    table = iteration_table(mdp, program.criterion, iterations=BACKUPS, initial_value=initial)
    values = table.values.to_numpy()
    if program.average:
        return np.vstack([first, np.c_[values[:, 0] - values[:, -1], table.progress.mean(axis=1)]])
    return np.vstack([first, values[:, states]])


def _crossings(polygon: Floats, excess: Floats) -> Floats:
    """Where an affine function, given at the corners, passes zero along the edges."""
    after, later = np.roll(polygon, -1, axis=0), np.roll(excess, -1)
    cut = (excess > 0) != (later > 0)
    return polygon[cut] + (excess[cut] / (excess - later)[cut])[:, None] * (after - polygon)[cut]


def _clip(polygon: Floats, excess: Floats) -> Floats:
    """The part of a convex polygon in which that function is at most zero."""
    return _hull(np.vstack([polygon[excess <= 0], _crossings(polygon, excess)]))


def _hull(points: Floats) -> Floats:
    if len(points) < 3:
        return points
    spread = np.ptp(points, axis=0)
    scaled = (points - points.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return points[ConvexHull(scaled, qhull_options="QJ").vertices]  # QJ copes with a flat one


def polytope(
    mdp: MDP,
    criterion: Criterion,
    ax: Axes | None = None,
    *,
    start: Start | None = None,
    subject_to: Limits = (),
    weights: ByState | None = None,
) -> Axes:
    """The dual's polytope, with a deterministic policy at each vertex and a constraint cutting it.

    For two states with two actions each, the axes are occupancies and the picture is the polytope
    itself. A larger one is projected on the objective and on the constrained quantity, or else on
    the occupancy of the first state.

    Args:
        mdp: a small model.
        criterion: what to optimise, such as `dp.Discounted(0.9)`.
        ax: the axes to draw on; by default those of a new figure.
        start: a state, or probabilities by state; by default as in `solve`.
        subject_to: constraints, such as "blocking <= 0.05".
        weights: in place of `start`, each state's weight in the objective, as in `formulate`.

    Returns:
        The axes.

    Raises:
        ModelError: there are over 1,000 deterministic policies, a gain for each state, or several
            constraints on a projection.

    Examples:
        >>> import dpopt as dp
        >>> ax = dp.plots.polytope(dp.models.toymaker(), dp.Average())
        >>> ax.lines[-1].get_xydata().round(3).tolist()  # the optimal occupancies, 7/9 and 2/9
        [[0.778, 0.222]]
    """
    program = ExactProgram(*weighted(mdp, criterion, start, weights), subject_to)
    flows, names = _vertices(program)
    axes, titles = _plane(program, flows)
    ax, points = style.axes(ax), flows @ axes.T
    shape = kept = _hull(points)
    ax.add_patch(Polygon(shape, fc=style.PALE, ec=style.GREY, label="all policies"))
    for side, colour in zip(program.sides, [style.RED, style.PINK, style.GREEN] * 34, strict=False):
        fit = np.linalg.lstsq(
            np.c_[points, np.ones(len(points))], flows @ side.weights - side.limit
        )
        slope, level = fit[0][:2], fit[0][2]
        ends = _crossings(shape, shape @ slope + level)
        ax.plot(*ends.T, color=colour, lw=2, label=style.text(side.name, 32))
        for sign in {"<=": [1], ">=": [-1], "=": []}[side.relation]:
            kept = _clip(kept, sign * (kept @ slope + level))
    if program.sides and all(side.relation != "=" for side in program.sides):
        ax.fill(*kept.T, color=style.SKY, alpha=0.5, lw=0, label="within the limits")
    ax.plot(*points.T, "o", color=style.ink(), ms=5, label="deterministic policy")
    title = "The dual: policies are vertices"
    try:
        best = np.array(Exact(program).flows[: program.height], float)
    except InfeasibleError:
        title += "; none meets the limits"
    else:
        ax.plot(*(axes @ best), "*", color=style.ORANGE, mec=style.ink(), ms=17, label="optimum")
        title += "; a limit adds more" * bool(program.sides)
    ax.margins(MARGIN)
    style.legend(ax)
    style.settle(style.describe(ax, title, *titles))
    _name_corners(ax, points, shape, names)
    return ax


def _vertices(program: ExactProgram) -> tuple[Floats, list[str]]:
    """The flow, and a label of actions and objective, for each policy that is a basis."""
    options: dict[Any, list[int]] = {}
    for at, row in enumerate(program.rows):
        options.setdefault(row[:3], []).append(at)
    count = np.prod([len(rows) for rows in options.values()], dtype=float)
    if count > MAX_POLICIES or program.multichain:
        fault = "a gain for each state" if program.multichain else f"{count:,.0f} policies"
        raise ModelError(
            f"The polytope can be drawn for up to {MAX_POLICIES:,} deterministic policies and, "
            f"under dp.Average, one gain. This model has {fault}."
        )
    matrix, flows, names = program.lp_data.matrix.toarray(), [], []
    for policy in map(list, product(*options.values())):
        if np.linalg.matrix_rank(matrix[policy]) == program.width:
            flows.append(flow := np.zeros(program.height))
            flow[policy] = np.linalg.solve(matrix[policy].T, program.supply[: program.width])
            chosen = (j for j in policy if len(options[program.rows[j][:3]]) > 1)
            actions = ", ".join(style.text(program.action(program.rows[j]), 12) for j in chosen)
            objective = style.short(program.mdp.sign * float(flow @ program.lp_data.reward))
            names.append(textwrap.fill(f"{actions}: {objective}", 18, max_lines=4))
    return np.array(flows), names


def _plane(program: ExactProgram, flows: Floats) -> tuple[Floats, list[str]]:
    """Two linear functions of the flow, and their names."""
    rows, spans = program.rows, flows - flows[0]
    later = [j for j in range(1, len(rows)) if rows[j][:3] == rows[j - 1][:3]]
    if len(later) == 2 == np.linalg.matrix_rank(spans[:, later]):
        return np.eye(len(rows))[later], [
            style.text(str(program.dual_symbol(j)), 44) for j in later
        ]
    if len(program.sides) > 1:
        raise ModelError("Two limits can be drawn only for two states with two actions each.")
    across = np.array([row.state == rows[0].state for row in rows], float)
    name = f"occupancy of state {style.text(program.states[rows[0].state])}"
    if program.sides:
        across, name = program.sides[0].weights, style.text(program.sides[0].quantity, 44)
    objective = program.mdp.sign * program.lp_data.reward
    return np.array([across, objective]), [name, program.goal]


def _name_corners(ax: Axes, points: Floats, shape: Floats, names: list[str]) -> None:
    """Outside the shape, leaving out any label that would touch an earlier one."""
    spread = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    em = style.points("small") / 72 * (1 + 2 * MARGIN) / np.array(style.inches(ax))  # of the spread
    letter = em * (0.66, 1.3)
    placed: list[Bbox] = []
    for before, corner, after in zip(
        np.roll(shape, 1, 0), shape, np.roll(shape, -1, 0), strict=True
    ):
        sides = (corner - [before, after]) / spread
        outward = (sides / (np.linalg.norm(sides, axis=1)[:, None] + 1e-12)).sum(axis=0)
        up = 1 if outward[1] >= 0 else -1
        # A label is centred unless a neighbour on its side of the corner is in the way.
        across = int(np.sign(outward[0])) if (sides[:, 1] * up < -0.05).any() else 0
        name = names[np.abs(points - corner).sum(axis=1).argmin()]
        size = letter * (max(map(len, name.splitlines()), default=0), name.count("\n") + 1.5)
        middle = corner / spread + size / 2 * (across, up)
        box = Bbox([middle - size / 2, middle + size / 2])
        if not box.count_overlaps(placed):
            placed.append(box)
            ha, va = ["center", "left", "right"][across], "bottom" if up > 0 else "top"
            style.annotate(ax, name, corner, (5 * across, 8 * up), ha=ha, va=va)
