"""Pictures show the result's own numbers, with labels that do not collide."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from matplotlib import pyplot
from matplotlib.text import Text

import dpopt as dp
from dpopt import models, plots
from dpopt.cli.app import run
from dpopt.core.policy import MixedPolicy
from tests import oracle
from tests.teaching.conftest import MODELS
from tests.teaching.test_exact import CASES, small_models
from tests.teaching.test_rates import REPAIR

DISCOUNTED, MACHINE, TOYS = dp.Discounted(0.9), models.machine_maintenance(), models.toymaker()
GRID, QUEUE = (
    models.gridworld("...\n.#.\n..G"),
    models.admission_control(4, 5, reward=3, holding_cost=2, capacity=8),
)
JOBS = {"processing_times": [4, 2, 6], "due_dates": [6, 3, 11]}
ROADS = nx.DiGraph(
    [(a, b, {"cost": c}) for a, b, c in [("a", "b", 1), ("b", "z", 2), ("a", "z", 4)]]
)


def staying(states):
    """Each state has two ways to stay put, and the second is better in the later half."""
    count = len(states)
    owner = np.arange(count).repeat(2)
    rewards = np.where(np.arange(2 * count) % 2, owner + 0.5, count / 2)
    moves = sp.eye_array(count, format="csr")
    mdp = dp.MDP.from_pairs(
        owner, [0, 1] * count, moves, rewards=rewards, rows=owner, states=states
    )
    return dp.solve(mdp, dp.Discounted(0.5))


def line(ax, label):
    return next(np.array(drawn.get_xydata()) for drawn in ax.lines if drawn.get_label() == label)


def collisions(ax):
    ax.figure.draw_without_rendering()
    texts = [*ax.texts, *(ax.get_legend().get_texts() if ax.get_legend() else ())]
    for axis in (ax.xaxis, ax.yaxis) if ax.axison else ():
        low, high = sorted(axis.get_view_interval())
        ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
        texts += [text for at, text in ticks if low <= at <= high]
    boxes = [(t.get_text(), t.get_window_extent().padded(-1)) for t in texts if t.get_text()]
    return [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)]


DEFAULTS = {
    "Transition probabilities": models.taxicab,
    "Transition rates": lambda: QUEUE,
    "where it flows": lambda: dp.solve(MACHINE, dp.Average()),
    "by period": lambda: dp.solve(MACHINE, dp.FiniteHorizon(5)),
    "admit when": lambda: dp.solve(QUEUE, dp.Average(), subject_to="blocking <= 0.1"),
    "expected reward": lambda: staying([f"_state ${k}^$" for k in range(20)]),
    "at state[2] = ": lambda: staying(
        [(i, j, k) for i in range(5) for j in range(4) for k in "ab"]
    ),
    "Optimal policy": lambda: dp.solve(GRID, dp.Total()),
    "Policy": lambda: dp.solve(MACHINE, DISCOUNTED).policy,
    "Schedule": lambda: dp.solve(models.single_machine(**JOBS), dp.Total()),
    "Convergence": lambda: dp.solve(TOYS, dp.Average(), "value_iteration", history=True).history,
    "methods agree": lambda: dp.crosscheck(TOYS, DISCOUNTED),
    "Best path": lambda: dp.backward_induction(ROADS, "a", "z"),
    "trade-off": lambda: dp.frontier(QUEUE, dp.Average(), "blocking"),
    "Sample paths": lambda: dp.simulate(dp.solve(MACHINE, DISCOUNTED), runs=5),
}


@pytest.mark.parametrize("title", DEFAULTS)
def test_each_result_picks_its_picture(title):
    given = pyplot.subplots(layout="constrained")[1]
    ax = dp.plot(DEFAULTS[title](), given)
    assert ax is given
    assert title in ax.get_title("left").replace("\n", " ")
    assert not ax.axison or (ax.get_xlabel() and ax.get_ylabel())
    assert not collisions(ax)


@pytest.mark.parametrize("label", [int, "state number {}".format, lambda k: divmod(k, 250)])
def test_many_states_stay_readable(label):
    assert not collisions(dp.plot(staying(list(map(label, range(100_000))))))


@pytest.mark.parametrize("case", CASES)
def test_odd_models_have_pictures(case):
    for mdp, criterion, start in small_models(case, 2):
        solution = dp.solve(mdp, criterion, start=start)
        for picture in (plots.policy, plots.value, plots.flow):
            assert picture(solution).has_data()


def test_the_staircase_is_the_policy_in_order_of_state():
    solution = staying([3, 1, 2, 0])
    steps = plots.policy(solution).lines[0].get_xydata()
    assert steps.tolist() == [[state, solution.policy[state]] for state in range(4)]


def test_a_slice_has_the_values_of_its_states():
    solution = staying([(i, j, k) for i in range(2, 5) for j in range(4) for k in "ab"])
    ax = plots.value(solution, over=[1, 0], where={2: "b"})
    assert ax.images[0].get_array().data == pytest.approx(solution.value[:, :, "b"].unstack())
    assert ax.images[0].get_extent() == [-0.5, 3.5, 1.5, 4.5]


def test_arrows_point_where_the_policy_goes():
    solution = dp.solve(GRID, dp.Total())
    arrows = plots.gridworld(solution).collections[0]
    for x, y, across, down in zip(arrows.X, arrows.Y, arrows.U, arrows.V, strict=True):
        here, there = (round(y), x), (round(y) + np.sign(down), x + np.sign(across))
        assert solution.value[there] == pytest.approx(solution.value[here] + 1)


def test_snapshots_share_one_scale():
    panels = plots.snapshots(dp.iterate(GRID, DISCOUNTED), iterations=[1, 4])
    assert [ax.images[0].get_array().min() for ax in panels] == pytest.approx([-1, -3.439])
    assert panels[0].images[0].norm is panels[1].images[0].norm


def test_the_true_error_is_below_the_bound_and_the_contraction():
    ax = plots.convergence(dp.solve(MACHINE, DISCOUNTED, "value_iteration", history=True))
    error, bound, contraction = (ax.lines[k].get_ydata() for k in (0, 1, -1))
    assert (error <= np.minimum(bound, contraction) * (1 + 1e-9)).all()


@pytest.mark.parametrize("criterion", [DISCOUNTED, dp.Average()])
@pytest.mark.parametrize("mdp", [TOYS, TOYS.with_amounts(costs=10 - TOYS.amounts)])
def test_all_three_paths_end_at_the_region_s_corner(mdp, criterion):
    ax, lp = plots.feasible_region(mdp, criterion), dp.formulate(mdp, criterion)
    lp.primal.solve()
    for name in ("simplex", "policy iteration", "value iteration"):
        assert line(ax, name)[-1] == pytest.approx(lp.value.value)
    corners = ax.patches[0].get_xy()
    assert (mdp.sign * (corners @ lp.matrix.T - lp.amounts) > -1e-9).all()
    assert np.abs(corners - lp.value.value).sum(axis=1).min() < 1e-9


def test_a_limit_cuts_the_polytope_at_the_optimum():
    limit = "time_in(in_favour) <= 0.7"
    ax = plots.polytope(TOYS, dp.Average(), subject_to=limit)
    flow = dp.solve(TOYS, dp.Average(), subject_to=limit).occupancy
    (best,) = line(ax, "optimum")
    assert best == pytest.approx(flow.iloc[[1, 3]].to_numpy())
    assert np.abs(line(ax, limit) - best).sum(axis=1).min() < 1e-9
    assert len(line(ax, "deterministic policy")) == 4
    assert not collisions(ax)
    assert not collisions(plots.polytope(models.taxicab(), DISCOUNTED))
    assert "none meets" in plots.polytope(TOYS, dp.Average(), subject_to="reward >= 3").get_title(
        "left"
    )


def test_flows_are_labelled_with_the_occupancies():
    texts = [text.get_text() for text in plots.flow(dp.solve(MACHINE, dp.Average())).texts]
    assert {"0.714", "0.536", "0.00595", "minor_wear"} <= set(texts)


def test_a_mixture_is_drawn_as_its_flow():
    parts = [dp.evaluate(TOYS, DISCOUNTED, lambda s, k=k: TOYS.actions(s)[k]) for k in (0, 1)]
    mixture = dp.evaluate(TOYS, DISCOUNTED, MixedPolicy([(0.5, part.policy) for part in parts]))
    assert len(dp.plot(mixture).get_legend().get_texts()) == 3
    assert not collisions(dp.plot(mixture))


def test_a_schedule_is_drawn_to_scale_by_default():
    ax = dp.plot(dp.solve(models.single_machine([5, 2, 3], 1, [0, 0, 0]), dp.Total()))
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(0, 2), (2, 3), (5, 5)]


def test_a_gantt_chart_adds_up_the_times():
    ax = plots.gantt([1, 0, 2], setup_times=np.eye(3), **JOBS)
    bars = {c.get_label(): [(b.get_x(), b.get_width()) for b in c] for c in ax.containers}
    assert bars == {"on time": [(1, 2)], "late": [(3, 4), (7, 6)], "setup": [(0, 1)]}


def test_sample_paths_are_the_simulated_ones():
    simulation = dp.simulate(dp.solve(QUEUE, dp.Average()), periods=50)
    first = simulation.to_frame(1)[["time", "state"]][:30].to_numpy()
    assert line(dp.plot(simulation), "run 0") == pytest.approx(first)


def test_an_infinite_value_is_named():
    rows = [[0, "go", 2, 1, 1], [1, "stay", 1, 1, 1]]
    solution = dp.solve(oracle.model(rows, "cost", terminal=[2]), dp.Total())
    assert "1 infinite" in plots.value(solution).get_title("left")


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: dp.plot(DISCOUNTED), "no picture of a Discounted"),
        (lambda: dp.plot(models.automobile()), "can show 10 states, and this one would have 40"),
        (lambda: plots.convergence(dp.solve(TOYS, DISCOUNTED)), "history=True"),
        (lambda: plots.gridworld(dp.solve(TOYS, DISCOUNTED)), "row, column"),
        (lambda: plots.feasible_region(MACHINE, DISCOUNTED), "two states"),
        (lambda: plots.policy(dp.solve(GRID, DISCOUNTED), over="rows"), "there are: row, column"),
        (lambda: plots.policy(dp.solve(TOYS, DISCOUNTED), period=1), "Only a finite horizon"),
        (lambda: plots.gridworld(dp.solve(GRID, DISCOUNTED), period=1), "Only a finite horizon"),
        (lambda: plots.diagram(TOYS, period=1), "same in every period"),
        (lambda: plots.flow(TOYS), "needs a solution or an evaluation, not a MDP"),
        (lambda: plots.gantt([0, 5], **JOBS), "an entry for each"),
        (lambda: plots.save_plot(dp.solve(TOYS, DISCOUNTED), "model.csv"), "must end in"),
        (lambda: plots.save_plot(dp.solve(TOYS, DISCOUNTED), "no/such/a.png"), "Cannot write"),
    ],
)
def test_a_wrong_request_says_what_to_do(draw, message):
    with pytest.raises(dp.ModelError, match=message):
        draw()


@pytest.mark.parametrize("command", ["solve", "check"])
def test_the_command_line_writes_a_picture(command, tmp_path):
    with pytest.raises(SystemExit) as ending:
        run([command, str(MODELS / "toymaker.csv"), "--average", "--plot", str(tmp_path / "a.png")])
    assert ending.value.code == 0
    assert pyplot.imread(tmp_path / "a.png").std() > 0


def test_an_approximate_policy_is_drawn_with_its_own_estimate():
    result = dp.approximate.linear_program(MACHINE, DISCOUNTED, np.eye(4))
    ax = dp.plot(result)
    assert ax.get_xlabel() == "estimated value"
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(result.value.tolist())


def sizes(ax):
    ax.figure.draw_without_rendering()
    return {t.get_fontsize() for t in ax.figure.findobj(Text) if t.get_text() and t.get_visible()}


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")  # of old libraries' own
@pytest.mark.parametrize("title", DEFAULTS)
def test_text_follows_the_font_size(title):
    result = DEFAULTS[title]()
    usual = sizes(dp.plot(result))
    with pyplot.rc_context({"font.size": 18}):
        ax = dp.plot(result)
        assert min(sizes(ax)) > 1.3 * min(usual)
        assert max(sizes(ax)) == pytest.approx(1.8 * max(usual))
        assert not collisions(ax)


def test_other_settings_are_followed():
    settings = {"figure.figsize": (9, 5), "legend.fontsize": 7, "text.color": "white"}
    with pyplot.rc_context(settings):
        ax = plots.polytope(TOYS, DISCOUNTED)
    assert ax.figure.get_size_inches().tolist() == [9, 5]
    assert ax.get_legend().get_texts()[0].get_fontsize() == 7
    assert ax.lines[0].get_color() == "white"


def words(ax):
    return sorted(text.get_text() for text in ax.texts)


def test_a_diagram_has_every_action_and_transition():
    rows = [
        ["s", "try", "s", 2 / 3, 4],
        ["s", "try", "$end$", 1 / 3, 1],
        ["s", "quit", "$end$", 1, 7],
    ]
    ax = dp.plot(oracle.model(rows, "cost", terminal=["$end$"]))
    assert words(ax) == ["1", "1/3", "2/3", r"\$end\$", "quit: 7", "s", "terminal", "try: 3"]


def test_rates_are_drawn_as_typed_with_no_waiting_loops():
    assert words(dp.plot(REPAIR)) == [
        "1",
        "1/3",
        "3",
        "down",
        "fast: 24",
        "run: 0",
        "slow: 10",
        "up",
    ]
    slow = dp.evaluate(REPAIR, dp.Average(), ["run", "slow"])
    assert words(plots.flow(slow)) == ["0.25", "0.25", "0.25", "0.75", "down", "up"]


def test_a_part_of_a_diagram_says_what_is_missing():
    title = plots.diagram(QUEUE, states=range(3)).get_title("left").replace("\n", " ")
    assert "3 of 9 states, without 1 arrow to the others" in title


@pytest.mark.parametrize("seed", range(8))
def test_odd_models_have_diagrams(seed):
    mdp = oracle.random_model(seed, terminal=seed % 2, durations=seed % 3 == 0)
    assert not collisions(dp.plot(mdp))
