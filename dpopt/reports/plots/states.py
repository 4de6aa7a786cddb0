"""Policy and value over one or two state variables, or over a variable and the period."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core.policy import Policy, TimedPolicy
from dpopt.core.rules import policy_rule
from dpopt.reports.plots import style
from dpopt.reports.plots.layout import (
    StateLayout,
    Valued,
    Variable,
    check_period,
    headline,
    is_numeric,
    lay_out,
    policy_of,
    values_of,
)
from dpopt.solvers.results.iterate import Estimate

MAX_BARS = 25
MAX_DOTS = 120
MAX_WORDS = 130  # characters of a rule in a title
MAX_PERIODS = 1000  # a longer horizon is sampled evenly


def policy(
    result: "Valued | Policy",
    ax: Axes | None = None,
    *,
    over: str | int | Sequence[str | int] | None = None,
    where: Mapping[str | int, Hashable] | None = None,
    period: int | None = None,
) -> Axes:
    """The action in each state: a staircase over one variable, a map over two or by period.

    Args:
        result: a solution, an evaluation, an iterate or a policy.
        ax: the axes to draw on; by default those of a new figure.
        over: the one or two state variables to draw, by name or position; by default the first two.
        where: the values of the others; by default those of the most visited state.
        period: for a finite horizon, show this period alone.

    Returns:
        The axes.

    Raises:
        ModelError: the model has no such variable, state or period.

    Examples:
        >>> import dpopt as dp
        >>> solution = dp.solve(dp.models.toymaker(), dp.Average())
        >>> [label.get_text() for label in dp.plots.policy(solution).get_yticklabels()]
        ['advertise', 'research']
    """
    check_period(result, period)
    rule, layout = policy_of(result), lay_out(result, over, where)
    title, first = headline(result) + layout.held, layout.variables[0]
    timed = isinstance(rule, TimedPolicy)
    if isinstance(rule, TimedPolicy) and period is None and len(layout.variables) == 1:
        periods = _periods(len(rule.rules))
        actions, codes = _actions([rule.at(t) for t in periods.values], layout.states)
        cells = codes[:, np.argsort(first.codes)].astype(float)
        ax = _action_map(style.axes(ax), rule, cells, actions, periods, first)
        return style.describe(ax, f"{title} by period")
    rule, ax = rule.at(period or 0), style.axes(ax)
    actions, (codes,) = _actions([rule], layout.states)
    if len(layout.variables) == 1:
        _staircase(ax, rule, layout, actions, codes)
    else:
        by_state = np.zeros(len(rule.choice))
        by_state[layout.states] = codes
        mixed = _mixing(rule)[layout.states]
        spots = [v.codes[mixed] + (_first_of_run(v.values) or 0) for v in layout.variables]
        _action_map(ax, rule, layout.grid(by_state), actions, first, layout.variables[1], spots)
    return style.describe(ax, title + f" in period {period or 0}" * timed + _in_words(rule))


def value(
    result: Valued,
    ax: Axes | None = None,
    *,
    over: str | int | Sequence[str | int] | None = None,
    where: Mapping[str | int, Hashable] | None = None,
    period: int | None = None,
) -> Axes:
    """The value of each state: bars, a curve or a heat map.

    Under `Average` it shows the bias, unless the gain differs by state.

    Args:
        result: a solution, an evaluation or an iterate.
        ax: the axes to draw on; by default those of a new figure.
        over: the one or two state variables to draw, by name or position; by default the first two.
        where: the values of the others; by default those of the most visited state.
        period: for a finite horizon, show this period alone.

    Returns:
        The axes.

    Raises:
        ModelError: the result has no values, or the model has no such variable, state or period.

    Examples:
        >>> import dpopt as dp
        >>> solution = dp.solve(dp.models.toymaker(), dp.Discounted(0.9))
        >>> [f"{bar.get_width():.1f}" for bar in dp.plots.value(solution).patches]
        ['22.2', '12.3']
    """
    layout, (values, name) = lay_out(result, over, where), values_of(result, period)
    rule, first, ax = policy_of(result), layout.variables[0], style.axes(ax)
    title = f"{headline(result)}: {name}{layout.held}"
    if isinstance(rule, TimedPolicy) and isinstance(result, Estimate):
        if period is None and len(layout.variables) == 1:
            periods = _periods(len(rule.rules) + 1)
            shown = np.ix_(periods.values, layout.states[np.argsort(first.codes)])
            _heat_map(ax, result.value_by_period.to_numpy()[shown], name, periods, first)
            return style.describe(ax, f"{title} from each period on")
        title += f" from period {period or 0} on"
    if len(layout.variables) == 2:
        _heat_map(ax, layout.grid(values), name, *layout.variables)
    elif len(first.values) <= _bars_that_fit(ax) and not is_numeric(first.values):
        _bars(ax, rule.at(period or 0), layout, values[layout.states], name)
        return style.describe(ax, title)
    elif not is_numeric(first.values):
        _ranking(ax, rule.at(period or 0), layout, values[layout.states], name)
    else:
        order = np.argsort(first.positions)
        shape = "o-" if len(order) <= MAX_DOTS else "-"
        ax.plot(first.positions[order], values[layout.states][order], shape, c=style.BLUE, ms=3)
        first.mark(ax.xaxis)
        ax.set_ylabel(name)
    for blank, why in ((np.isinf, "infinite"), (np.isnan, "near the truncation")):
        count = np.count_nonzero(blank(values[layout.states]))
        title += f" ({count:,} {why}, left blank)" * bool(count)
    return style.describe(ax, title)


def _bars_that_fit(ax: Axes) -> float:
    return min(MAX_BARS, 73 * style.inches(ax)[1] / style.points(rcParams["ytick.labelsize"]))


def _in_words(rule: Policy) -> str:
    words = policy_rule(rule)
    if words and words.kind == "switching curve":  # the picture already shows its points
        return ": a switching curve"
    return f": {style.text(words, MAX_WORDS)}" if words and len(words) <= MAX_WORDS else ""


def _periods(count: int) -> Variable:
    return Variable.of("period", pd.RangeIndex(0, count, -(-count // MAX_PERIODS)))


def _actions(rules: list[Policy], states: Ints) -> tuple[pd.Index, Ints]:
    """The actions taken, and rules x states positions among them; -1 where a state is terminal."""
    choice = np.stack([rule.choice[states] for rule in rules])
    known, codes = rules[0].mdp.action_labels, np.empty_like(choice)
    for row, rule in enumerate(rules):
        own = rule.mdp.action_labels
        known = known.append(own[~own.isin(known)]) if own is not known else known
        codes[row] = known.get_indexer(own)[rule.mdp.action_codes[choice[row]]]
    taken = np.flatnonzero(np.bincount(codes[choice >= 0]))
    if is_numeric(known[taken]):
        taken = taken[known[taken].argsort()]
    place = np.zeros(len(known), int)
    place[taken] = np.arange(len(taken))
    return known[taken], np.where(choice >= 0, place[codes], -1)


def _mixing(rule: Policy) -> np.ndarray:
    """The states in which the rule randomises."""
    return (rule.choice >= 0) & (rule.weights[rule.choice] < 1)


def _staircase(ax: Axes, rule: Policy, layout: StateLayout, actions: pd.Index, codes: Ints) -> None:
    (variable,), mdp = layout.variables, rule.mdp
    mixed = np.flatnonzero(_mixing(rule)[layout.states])[:MAX_DOTS]
    chances = [
        (variable.positions[at], action, chance)
        for at, choice in zip(mixed, rule.actions_at(layout.states[mixed]), strict=True)
        for action, chance in choice.items()
    ]
    known = [*actions, *(action for _, action, _ in chances)]
    height = Variable.of("action", pd.Index(known, tupleize_cols=False))
    order, heights = np.argsort(variable.positions), np.append(height.positions, np.nan)
    x, y = variable.positions[order], heights[codes][order]
    if is_numeric(variable.values):
        ax.plot(x, y, drawstyle="steps-mid", color=style.BLUE)
    if len(x) <= MAX_DOTS or not is_numeric(variable.values):
        ax.plot(x, y, "o", color=style.BLUE, markersize=4 if len(x) <= MAX_DOTS else 1)
    for (at, _, chance), level in zip(chances, height.positions[len(actions) :], strict=True):
        ax.plot(at, level, "D", color=style.ORANGE)
        if len(chances) <= 8:
            style.annotate(
                ax, f"probability {chance:.3g}", (at, level), (2, 8), bbox=style.label_box()
            )
    variable.mark(ax.xaxis)
    if len(height.values):
        height.mark(ax.yaxis)
    ax.set_ylabel(style.text(mdp.action_labels.name or "action"))
    changes = np.concatenate([np.flatnonzero(np.diff(codes[order])), np.argsort(order)[mixed]])
    if len(changes) and 2 * (end := max(2 * changes.max(), 12)) < len(x):  # a long, flat tail
        ax.set_xlim(x[0] - 0.04 * (x[end] - x[0]), x[end])
        last = style.text(variable.values[-1])
        ax.set_xlabel(f"{ax.get_xlabel()} (no change from here to {last})")
    ax.margins(y=0.12)
    ax.grid(color=style.PALE)


def _image(ax: Axes, cells: Floats, across: Variable, up: Variable, **options: Any) -> Any:
    firsts = [_first_of_run(variable.values) for variable in (across, up)]
    ends = [
        (first or 0) + np.array([0, n]) - 0.5 for first, n in zip(firsts, cells.shape, strict=True)
    ]
    options |= {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
    image = ax.imshow(cells.T, extent=tuple(np.concatenate(ends)), **options)
    for axis, variable, first in zip((ax.xaxis, ax.yaxis), (across, up), firsts, strict=True):
        variable.mark(axis)
        if first is None:
            style.name_ticks(axis, variable.values)
    return image


def _first_of_run(values: pd.Index) -> int | None:
    """The first value, if they are consecutive whole numbers; else None."""
    consecutive = values.inferred_type == "integer" and values[-1] - values[0] + 1 == len(values)
    return int(values[0]) if consecutive else None


def _heat_map(ax: Axes, cells: Floats, name: str, across: Variable, up: Variable) -> Any:
    return ax.figure.colorbar(_image(ax, cells, across, up, cmap=style.RAMP), ax=ax, label=name)


def _swatches(rule: Policy, actions: pd.Index, codes: Ints) -> tuple[Ints, list[Patch]]:
    """A colour for each common action; the rare ones share one, and so do terminal states."""
    room = len(style.COLOURS) - 1
    counts = np.bincount(codes[codes >= 0], minlength=len(actions))
    common = np.sort(np.argsort(-counts, kind="stable")[:room])
    colours = style.colours_of(actions[common], rule.mdp.action_labels)
    patches = [
        Patch(color=colour, label=style.text(action))
        for action, colour in zip(actions[common], colours, strict=True)
    ]
    swatch = np.full(len(actions) + 1, len(common))
    swatch[common] = np.arange(len(common))
    if len(actions) > room:
        patches.append(Patch(color=style.GREY, label=f"{len(actions) - room:,} others"))
    if (codes < 0).any():
        swatch[-1] = len(patches)
        patches.append(Patch(color=style.PALE, label="(terminal)"))
    return swatch[codes], patches


def _action_map(
    ax: Axes,
    rule: Policy,
    cells: Floats,
    actions: pd.Index,
    across: Variable,
    up: Variable,
    spots: Any = None,
) -> Axes:
    """`cells` holds positions in `actions`, -1 for a terminal state and NaN for no state."""
    there, handles = ~np.isnan(cells), list[Any]()
    codes = cells[there].astype(int)
    if is_numeric(actions) and len(actions) > 4:
        cells[there] = np.append(actions.to_numpy(float), np.nan)[codes]
        bar = _heat_map(ax, cells, style.text(actions.name or "action"), across, up)
        if actions.inferred_type == "integer":
            style.whole_ticks(bar.ax.yaxis)
    else:
        cells[there], handles = _swatches(rule, actions, codes)
        colours = ListedColormap([patch.get_facecolor() for patch in handles])
        _image(ax, cells, across, up, cmap=colours, vmin=-0.5, vmax=len(handles) - 0.5)
    if spots and len(spots[0]):
        marks = ax.plot(*spots, "D", color="white", mec=style.INK, label="randomises")
        handles = handles and [*handles, *marks]
    if handles:
        style.legend(ax, style.text(actions.name or "action"), handles)
    return ax


def _bars(ax: Axes, rule: Policy, layout: StateLayout, values: Floats, name: str) -> None:
    actions, (codes,) = _actions([rule], layout.states)
    (swatch, patches), (variable,) = _swatches(rule, actions, codes), layout.variables
    bars = ax.barh(
        variable.codes,
        np.where(np.isfinite(values), values, 0.0),
        color=[patches[k].get_facecolor() for k in swatch],
    )
    notes = np.where(_mixing(rule)[layout.states], " (randomises)", "")
    texts = [style.short(v) + note for v, note in zip(values, notes, strict=True)]
    ax.bar_label(bars, texts, padding=3, fontsize="small")
    ax.set_yticks(variable.codes, map(style.text, variable.values))
    ax.invert_yaxis()
    ax.margins(x=0.015 * style.points())
    ax.set(xlabel=name, ylabel=style.text(variable.name))
    style.legend(ax, "action", patches)


def _ranking(ax: Axes, rule: Policy, layout: StateLayout, values: Floats, name: str) -> None:
    """Too many names to list: the states in order of value, in the colour of their action."""
    order = np.argsort(values, kind="stable")
    actions, (codes,) = _actions([rule], layout.states[order])
    swatch, patches = _swatches(rule, actions, codes)
    kept = slice(None, None, 1 + len(order) // 2000)
    colours = [patches[k].get_facecolor() for k in swatch[kept]]
    ax.scatter(np.arange(1, len(order) + 1)[kept], values[order][kept], s=14, c=colours, lw=0)
    ax.set(xlabel=f"the {len(order):,} states, in order of value", ylabel=name)
    style.legend(ax, "action", patches)
