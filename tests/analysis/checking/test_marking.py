"""A right answer passes in every form and rounding, and a wrong one is told its own fault."""

from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest

import dpopt as dp
from dpopt.analysis.checking.answers import rounding
from tests import oracle
from tests.analysis.checking.test_can_fail import BOTH, NINE, QUESTIONS
from tests.solvers.constrained.mixtures import as_text
from tests.solvers.constrained.test_against_mixtures import draw

check = partial(dp.crosscheck, methods=BOTH)
MACHINE, AVERAGE = dp.models.machine_maintenance(), dp.Average()
QUEUE, FEW_LOST = dp.models.admission_control(4, 5, 3, 2), "blocking <= 0.05"


def faults(report):
    assert report.verdict.startswith("FAILED: your"), report
    return " ".join(report.notes)


@pytest.mark.parametrize(
    ("numbers", "errors"),
    [
        ([22.2, 12.3], [0.05, 0.05]),
        ([22.25, 12.0, 0], [0.005] * 3),
        ([1234.5, 12.345], [0.05, 0.0005]),
        ([14900, 16300], [50, 50]),
        ([1700], [5]),
        ([0.095, 0.71], [0.0005, 0.005]),
        ([3, 2], [0.05, 0.05]),
        ([1 / 3, 2, np.inf], [0, 0, 0]),
    ],
)
def test_how_coarse_the_numbers_are(numbers, errors):
    assert rounding(np.array(numbers, float)).tolist() == pytest.approx(errors)


@pytest.mark.parametrize(
    "typed",
    [float, lambda x: round(x, 2), lambda x: float(f"{x:.3g}"), np.float32],
    ids=["whole", "decimals", "digits", "single"],
)
@pytest.mark.parametrize("name", QUESTIONS)
def test_right_answers_as_people_round_them(name, typed):
    mdp, criterion = QUESTIONS[name]
    best = dp.solve(mdp, criterion)
    given = {"value": best.value, "occupancy": best.occupancy}
    given |= {"bias": best.bias + 7} if criterion == AVERAGE else {}
    report = check(
        mdp, criterion, policy=best.policy, **{k: v.map(typed) for k, v in given.items()}
    )
    assert report.agree, report
    assert report.conditions["holds"].all()
    assert all(whose.startswith("your") for whose in report.conditions["measured_on"])


@pytest.mark.parametrize("name", QUESTIONS)
def test_one_wrong_digit_is_found(name):
    mdp, criterion = QUESTIONS[name]
    best = dp.solve(mdp, criterion)
    value, flow = best.value.round(2), best.occupancy.round(3)
    value["worn"] -= 0.02
    flow.iloc[flow.argmax()] += 0.004
    assert "In state 'worn'" in faults(check(mdp, criterion, value=value))
    assert faults(check(mdp, criterion, occupancy=flow))


def test_the_conditions_are_those_of_your_vector():
    best = dp.solve(MACHINE, NINE).value
    report = check(MACHINE, NINE, value=best + np.array([0, 0, 50, 0]))
    assert "action 'overhaul' in state 'major_wear' is broken by 50:" in faults(report)
    assert report.conditions.loc["primal feasibility", "violation"] == pytest.approx(50)
    assert not report.conditions.loc["primal feasibility", "holds"]
    report = check(MACHINE, NINE, value=best - 100)  # feasible, but 100 x (1 - 0.9) short
    assert report.conditions["holds"].tolist() == [True, False, False]
    assert "the best falls short by 10." in faults(report)
    assert "-1 times the right one" in faults(check(MACHINE, NINE, value=-best.round(1)))


def test_a_tolerance_takes_the_place_of_rounding():
    value = dp.solve(MACHINE, NINE).value.round(1)
    assert not check(MACHINE, NINE, value=value, tol=1e-3).agree
    assert check(MACHINE, NINE, value=value + 0.4, tol=0.5).agree


@pytest.mark.parametrize("period", [0, 2, 4])
def test_values_by_period(period):
    mdp, criterion = QUESTIONS["finite"]
    table = dp.solve(mdp, criterion).value_by_period
    assert check(mdp, criterion, value=table).agree
    table.loc[period, "worn"] += 1
    for given in (table, table.to_numpy(), table.stack()):
        said = faults(check(mdp, criterion, value=given))
        assert f"In state 'worn' in period {period} it is off by 1:" in said


def test_gain_and_bias():
    bias = np.array([-4333, -3000, -667, 0])  # -13000/3, -3000, -2000/3, 0
    assert check(MACHINE, AVERAGE, value=1666.67, bias=bias + 5000).agree
    said = faults(check(MACHINE, AVERAGE, bias=bias - [0, 100, 0, 0]))
    assert "In state 'minor_wear' it is off by 100" in said
    report = check(MACHINE, AVERAGE, value=1727.27, bias=bias)
    assert report.verdict == "FAILED: your value."
    assert not report.conditions.loc["primal feasibility", "holds"]


def test_each_class_has_a_constant_of_its_own():
    mdp = oracle.model(
        [[s, "go", t, 1, r] for s, t, r in zip("abcd", "badc", (1, 3, 5, 9), strict=True)]
    )
    assert check(mdp, AVERAGE, value=[2, 2, 7, 7], bias=[0, 1, 100, 102]).agree
    assert "state 'c'" in faults(check(mdp, AVERAGE, bias=[0, 1, 100, 102.5]))


def test_a_slow_chain_does_not_hide_a_wrong_bias():
    rows = [["a", "go", "a", 0.999, 1], ["a", "go", "b", 0.001, 1]]
    mdp = oracle.model([*rows, ["b", "go", "b", 0.999, 0], ["b", "go", "a", 0.001, 0]])
    assert check(mdp, AVERAGE, bias=[500, 0]).agree
    assert "off by 11" in faults(check(mdp, AVERAGE, bias=[511, 0]))


CRITERIA = [NINE, AVERAGE, dp.Total()]


@pytest.mark.parametrize("criterion", CRITERIA, ids=lambda c: type(c).__name__)
@pytest.mark.parametrize("seed", range(8))
def test_every_policy_and_its_occupancy_against_brute_force(seed, criterion):
    mdp = oracle.random_model(seed, (0, -1, -1, -2), terminal=seed % 2 or criterion == dp.Total())
    best, every = oracle.optimum(mdp, criterion), list(oracle.policies(mdp))
    for pairs, _, _ in every[:: len(every) // 6 + 1]:
        policy = dp.Policy(mdp, np.array(pairs, np.int32))
        value = oracle.value_of(policy, criterion)
        report = check(mdp, criterion, policy=policy)
        assert report.agree == (oracle.error(value, best) < 1e-9)
        assert report.agree or " it takes " in faults(report)
        if np.isfinite(value[0]):
            flow = dp.evaluate(mdp, criterion, policy, start=0).occupancy.round(4)
            assert check(mdp, criterion, start=0, occupancy=flow).agree == (
                best[0] - value[0] < 1e-9
            )


@pytest.mark.parametrize("criterion", [NINE, AVERAGE, dp.FiniteHorizon(1)], ids=repr)
def test_a_policy_that_is_wrong_in_one_state_is_blamed_there_alone(criterion):
    mdp = dp.models.random_model(states=8, actions=3, successors=8, seed=4)
    best = dp.solve(mdp, criterion).policy.at(0)
    for state in mdp.states:
        wrong = (best[state] + 1) % 3
        report = check(mdp, criterion, policy={**best, state: wrong})
        (blame,) = (note for note in report.notes if "In state" in note)
        assert f"In state {state} " in blame
        assert f"it takes {wrong}, but {best[state]} is better" in blame


def test_a_cycle_of_ties_that_never_collects():
    rows = [["a", "on", "b", 1, 0], ["b", "back", "a", 1, 0], ["b", "out", "end", 1, 5]]
    mdp = oracle.model(rows, terminal=["end"])
    said = faults(check(mdp, dp.Total(), policy={"a": "on", "b": "back"}))
    assert "In state 'b' it takes back, and the optimum takes out." in said
    assert not check(mdp, dp.Total(), value=[6, 6]).conditions.loc["duality gap", "holds"]


def test_matrices():
    best = dp.solve(MACHINE, NINE)
    wide = best.policy.to_frame().pivot(index="state", columns="action", values="probability")
    plain = wide.reindex(index=MACHINE.states, columns=MACHINE.action_labels).fillna(0).to_numpy()
    for policy in (wide, plain, plain.tolist()):
        assert check(MACHINE, NINE, policy=policy, occupancy=best.occupancy.unstack()).agree
    timed = dp.evaluate(MACHINE, dp.FiniteHorizon(4), plain)
    assert timed.policy == dp.evaluate(MACHINE, dp.FiniteHorizon(4), [plain] * 4).policy
    assert timed.policy.at(3) == best.policy
    ties = dp.MDP.from_arrays(np.ones((1, 3, 1)), rewards=[[1, 1, 1]])
    assert check(ties, NINE, policy=[[0.33, 0.33, 0.33]], occupancy=[[3.3, 3.3, 3.3]]).agree


def test_what_is_wrong_with_an_occupancy():
    flow = dp.solve(MACHINE, NINE).occupancy
    assert "0.1 times the right one" in faults(check(MACHINE, NINE, occupancy=flow / 10))
    elsewhere = dp.solve(MACHINE, NINE, start=[0.25] * 4).occupancy
    assert "state 'new' does not balance: 0.75 more starts" in faults(
        check(MACHINE, NINE, occupancy=elsewhere)
    )
    hasty = dp.evaluate(MACHINE, NINE, lambda state: MACHINE.actions(state)[-1]).occupancy
    report = check(MACHINE, NINE, occupancy=hasty)
    assert "'minor_wear' it takes 'replace', but 'do_nothing' is better" in faults(report)
    assert report.conditions["holds"].tolist() == [True, True, False, False]


def test_shares_that_the_start_cannot_reach():
    rows = [["s", action, "a", 1, 0] for action in "xy"] + [[s, "x", s, 1, 1] for s in "ab"]
    mdp = oracle.model(rows, start="s")
    assert check(mdp, AVERAGE, occupancy={("a", "x"): 1}).agree
    assert "no policy settles so" in faults(check(mdp, AVERAGE, occupancy={("b", "x"): 1}))


@pytest.mark.parametrize(
    ("chance", "said"),
    [(0.033, None), (0.03, None), (0.05, "the optimum takes admit (0.03295)"), (0.01, "breaks")],
)
def test_a_rounded_coin_under_a_limit(chance, said):
    def policy(queue):
        coin = {"admit": chance, "reject": 1 - chance}
        return "admit" if queue < 7 else coin if queue == 7 else "reject"

    report = check(QUEUE, AVERAGE, subject_to=FEW_LOST, policy=policy)
    assert said in faults(report) if said else report.agree


@pytest.mark.parametrize(
    ("limit", "said"), [(0.05, None), (0.045, "so it must bind"), (0.06, "breaks the limit")]
)
def test_an_occupancy_under_a_limit(limit, said):
    flow = dp.solve(QUEUE, AVERAGE, subject_to=f"blocking <= {limit}").occupancy.round(4)
    report = check(QUEUE, AVERAGE, subject_to=FEW_LOST, occupancy=flow)
    assert said in faults(report) if said else report.agree


@pytest.mark.parametrize("limits", [[], ["use <= 2"]])
def test_small_imbalances_do_not_add_up_to_a_wrong_flow(limits):
    moves = np.array([[0.99, 0.01, 0], [0.01, 0.98, 0.01], [0, 0.01, 0.99]])[:, None].repeat(2, 1)
    mdp = dp.MDP.from_arrays(
        moves, rewards=[[0, 0], [5, 5], [10, 10]], metrics={"use": np.ones((3, 2))}
    )
    marked = partial(check, mdp, AVERAGE, subject_to=limits)
    assert marked(occupancy=[[0.11, 0.22], [0, 0.33], [0.33, 0]]).agree
    assert "and the optimum 0.333" in faults(marked(occupancy=[[0.25, 0], [0.5, 0], [0.25, 0]]))


def test_the_turn_that_leads_to_the_wrong_class_is_named():
    rows = [
        ["fork", "bribe", "low", 1, 50],
        ["low", "stay", "low", 1, 1],
        ["high", "stay", "high", 1, 5],
    ]
    mdp = oracle.model(
        rows + [["fork", "toss", to, 0.5, 0] for to in ("low", "high")], start="fork"
    )
    assert "'bribe', but 'toss' is better" in faults(
        check(mdp, AVERAGE, occupancy={("low", "stay"): 1})
    )
    assert "is off by 0.5." in faults(check(mdp, AVERAGE, occupancy={("high", "stay"): 1}))


def test_neither_a_constant_nor_dropped_zeros_buy_any_rounding():
    assert faults(check(MACHINE, AVERAGE, bias=[1e6] * 4))
    assert check(dp.models.taxicab(), AVERAGE, value=13).agree  # for 13.3445
    assert faults(check(dp.models.taxicab(), AVERAGE, value=Decimal("13.00")))


def test_how_far_a_probability_may_be_off():
    mdp = oracle.model([["s", "a", "s", 1, 10, 1], ["s", "b", "s", 1, 0, 0]], "reward", "use")

    def coin(chance):
        return {"s": {"a": chance, "b": round(1 - chance, 9)}}

    timed = partial(check, mdp, dp.FiniteHorizon(2), subject_to="use <= [0.33333, 0.5]")
    assert timed(policy=[coin(0.33333), coin(0.5)]).agree
    assert "breaks the limit" in faults(timed(policy=[coin(0.33777), coin(0.5)]))
    marked = partial(check, mdp, AVERAGE, subject_to="use <= 0.337", policy=coin(0.34))
    assert [marked(tol=tol).agree for tol in (None, 1e-9, 0.01)] == [True, False, True]


def test_rounding_where_the_totals_are_far_from_linear_or_a_mixture():
    rows = [["s", "stay", "s", 1, 10, 1], ["s", "quit", "end", 1, 0, 0]]
    mdp = oracle.model(rows, "reward", "use", terminal=["end"], start="s")
    policy = {"s": {"stay": 0.99, "quit": 0.01}}  # for 1/151
    assert check(mdp, dp.Total(), subject_to="use <= 150", policy=policy).agree
    rows = [["s", "stay", "s", 1, 4, 3], ["s", "quit", "t", 1, 0, 0], ["t", "stay", "t", 1, 1, 0]]
    mdp = oracle.model(rows, "reward", "use", start="s")
    mixture = dp.solve(mdp, AVERAGE, subject_to="use <= 1").policy.to_frame().round(3)
    assert check(mdp, AVERAGE, subject_to="use <= 1", policy=mixture).agree


def test_policies_by_period():
    mdp, criterion = (
        dp.MDP.from_arrays(np.full((2, 2, 2), 0.5), rewards=[[0, 1]] * 2),
        dp.FiniteHorizon(2),
    )
    best = dp.solve(mdp, criterion).policy
    matrix = [[0.0, 1.0], [0.0, 1.0]]
    for policy in (np.ones((2, 2), int), matrix, np.array([matrix] * 2), best.to_series()):
        assert dp.evaluate(mdp, criterion, policy).policy == best
    with pytest.raises(dp.ModelError, match="periods must be 0, 1, 2"):
        dp.evaluate(mdp, criterion, best.to_frame().replace({"period": {1: 7}}))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"bias": [1, 2, 3, 4]}, "Only dp.Average"),
        ({"value": [1, 2, 3]}, "there are 4 states"),
        ({"policy": np.ones((3, 4))}, "a row for each of the 4 states"),
        ({"policy": np.eye(3)[[0, 0, 0, 1]] / 2}, "add to 0.5"),
        ({"occupancy": [1, 2]}, "each of the 7 pairs"),
        ({"occupancy": {("new", "replace"): 1}}, "'new' has no action 'replace'"),
        ({"occupancy": {("new", "do_nothing"): np.nan}}, "no number for action 'do_nothing'"),
    ],
)
def test_answers_that_do_not_fit(given, message):
    with pytest.raises(dp.ModelError, match=message):
        check(MACHINE, NINE, **given)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [("finite", 5086), ("average", 5079), ("average", 5199), ("average durations", 5027)],
)
def test_a_solution_s_own_policy_and_occupancy_pass_under_limits(kind, seed):
    """A policy by period; and round shares of time, spread over several recurrent classes."""
    mdp, criterion, start, _, limits = draw(kind, seed)
    question = {"start": start, "subject_to": as_text(limits)}
    best = dp.solve(mdp, criterion, **question)
    report = dp.crosscheck(mdp, criterion, **question, policy=best.policy, occupancy=best.occupancy)
    assert report.agree, report


def test_a_solution_s_own_mixture_passes():
    rows = [(0, "on", 1, 0, 0), (0, "stay", 0, 1, 1), (1, "stay", 1, 0, 0)]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state", "reward", "fuel"])
    mdp = dp.MDP.from_table(table.assign(probability=1), start=0)
    best = dp.solve(mdp, dp.Average(), subject_to="fuel <= 0.25")
    assert isinstance(best.policy, dp.MixedPolicy)
    assert dp.crosscheck(mdp, dp.Average(), subject_to="fuel <= 0.25", policy=best.policy).agree


def test_an_occupancy_may_settle_in_any_class_of_the_best_gain():
    rows = [(0, "left", 1, 5), (0, "right", 2, 0), (1, "stay", 1, 1), (2, "stay", 2, 1)]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state", "reward"])
    mdp = dp.MDP.from_table(table.assign(probability=1), start=0)
    for state in (1, 2):
        assert check(mdp, AVERAGE, occupancy={(state, "stay"): 1}).agree
    assert not check(mdp, AVERAGE, occupancy={(2, "stay"): 0.5}).agree


def test_likewise_if_the_classes_communicate():
    rows = [(0, "stay", 0, 1), (0, "move", 1, 0), (1, "stay", 1, 1), (1, "move", 0, 0)]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state", "reward"])
    mdp = dp.MDP.from_table(table.assign(probability=1))
    for state in (0, 1):
        assert check(mdp, AVERAGE, occupancy={(state, "stay"): 1}).agree
