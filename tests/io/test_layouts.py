"""The pump, in every layout and with everything that people keep around a table."""

import csv
import random
from itertools import pairwise

import pandas as pd
import pytest

import dpopt as dp

HEADER = ["state", "action", "next_state", "probability", "cost"]
PUMP = [
    ["good", "run", "good", 0.8, 0],
    ["good", "run", "worn", 0.2, 0],
    ["worn", "run", "worn", 0.6, 100],
    ["worn", "run", "broken", 0.4, 100],
    ["worn", "repair", "good", 1, 300],
    ["broken", "repair", "good", 1, 900],
]
LIST, MOVES = [HEADER, *PUMP], [row[:4] for row in [HEADER, *PUMP]]
STATES = ["good", "worn", "broken"]
ACROSS = [
    ["state", "action", *STATES, "cost"],
    ["good", "run", 0.8, 0.2, 0, 0],
    ["worn", "run", 0, 0.6, 0.4, 100],
    ["worn", "repair", 1, 0, 0, 300],
    ["broken", "repair", 1, 0, 0, 900],
]
RUN = [[None, *STATES], ["good", 0.8, 0.2, 0], ["worn", 0, 0.6, 0.4]]
REPAIR = [[None, *STATES], ["worn", 1, 0, 0], ["broken", 1, 0, 0]]
COSTS = [[None, "run", "repair"], ["good", 0, None], ["worn", 100, 300], ["broken", None, 900]]
MATRICES = {"run": RUN, "repair": REPAIR, "costs": COSTS}
PAIRS = [[*row[:2], row[-1]] for row in ACROSS]
BY_STATE = [["state", "cost"], ["good", 0], ["worn", 60], ["broken", 900]]


def rows_of(mdp):
    table = mdp.to_frame()
    return list(table.columns), sorted(table.round(12).to_numpy().tolist())


def model(rows, header=HEADER, **options):
    return rows_of(dp.MDP.from_table(pd.DataFrame(rows, columns=header), **options))


def refusal(*args, **options):
    with pytest.raises(dp.ModelError) as caught:
        dp.read(*args, **options)
    return str(caught.value)


def beside(rows, extra):
    width = max(map(len, rows))
    rows, extra = rows + [[]] * (len(extra) - len(rows)), extra + [[]] * (len(rows) - len(extra))
    return [[*r, *[None] * (width - len(r)), *more] for r, more in zip(rows, extra, strict=True)]


def turned(rows):
    return [list(column) for column in zip(*rows, strict=True)]


def each(rows, change):
    return [[change(cell) for cell in row] for row in rows]


def percent(rows, columns):
    body = [[100 * c if k in columns else c for k, c in enumerate(row)] for row in rows[1:]]
    return [rows[0], *body]


def pivoted(rows):
    """With no label that repeats the one above."""
    repeats = [sum(a[:k] == b[:k] for k in (1, 2)) for a, b in pairwise([[], *rows])]
    return [[None] * count + row[count:] for row, count in zip(rows, repeats, strict=True)]


@pytest.fixture(params=["xlsx", "ods", "csv"])
def saved(request, workbook, tmp_path):
    """Saves sheets as a workbook of either kind, or as a folder of CSV files."""

    def save(**sheets):
        if request.param == "xlsx":
            return workbook(**sheets)
        if request.param == "ods":
            with pd.ExcelWriter(path := tmp_path / "model.ods") as book:
                for name, rows in sheets.items():
                    frame = pd.DataFrame(beside(rows, []), dtype=object)
                    frame.to_excel(book, sheet_name=name, header=False, index=False)
            return path
        for name, rows in sheets.items():
            with (tmp_path / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(beside(rows, []))
        return tmp_path

    return save


LAYOUTS = {
    "list": {"pump": LIST},
    "across": {"pump": ACROSS},
    "across, costs first": {"pump": [[*r[:2], r[-1], *r[2:-1]] for r in ACROSS]},
    "across, costs apart": {"pump": [row[:-1] for row in ACROSS], "money": PAIRS},
    "matrices": MATRICES,
    "actions down": MATRICES | {"costs": turned(COSTS)},
    "costs in the matrices": {
        "run": beside(RUN, [["Cost"], [0], [100]]),
        "repair": beside(REPAIR, [["Cost"], [300], [900]]),
    },
    "a list for each action": {
        action: [[r[0], *r[2:]] for r in LIST if r[1] in (action, "action")]
        for action in ("run", "repair")
    },
}
TWO_ROWS = [["State", "Action", "Next state", None, None, "Cost"], [None, None, *STATES, None]]
KEPT = {
    "percent": {"p": [[*HEADER[:3], "Probability (%)", "Cost (k€)"], *percent(LIST, [3])[1:]]},
    "percent format": {"p": [[*HEADER[:3], "Probability (%)", "Cost in EUR"], *PUMP]},
    "percent across": {"p": percent(ACROSS, [2, 3, 4])},
    "one matrix in percent": MATRICES | {"run": percent(RUN, [1, 2, 3])},
    "dashes": {name: each(rows, lambda c: c or "-") for name, rows in MATRICES.items()},
    "dashes in a list": {"p": each(LIST, lambda c: c or "–")},
    "n/a": MATRICES | {"costs": each(COSTS, lambda c: "n/a" if c is None else c)},
    "empty cells": {"p": [[*(c or None for c in r[:-1]), r[-1]] for r in ACROSS]},
    "a lacking action": {"p": [*ACROSS, ["good", "repair", "-", "-", "-", "-"]]},
    "two header rows": {"p": [*TWO_ROWS, *ACROSS[1:]]},
    "a group above": {"p": [[None, None, "To", None, None, "Cost"], ACROSS[0][:-1], *ACROSS[1:]]},
    "split words": {
        "p": [["Current", None, "Next"], ["state", "action", "state", "prob.", "cost"], *PUMP]
    },
    "units below": {"p": [HEADER, [None, None, None, "(%)", "(EUR)"], *percent(LIST, [3])[1:]]},
    "bare units": {
        "p": [ACROSS[0], ["-", "-", "%", "%", "%", "euros"], *percent(ACROSS, [2, 3, 4])[1:]]
    },
    "a name above its unit": {"p": [[None] * 4 + ["Cost"], [*HEADER[:4], "euros"], *PUMP]},
    "a title like a name": {"p": [["Costs"], *([None, *row] for row in LIST)]},
    "a state that nothing reaches": MATRICES | {"run": beside(RUN, [["scrap"], [0], [0]])},
    "a word in the corner": MATRICES | {"run": [["Action", *STATES], *RUN[1:]]},
    "a group on each column": {
        "p": [["state", "action", *["To"] * 3, "cost"], *TWO_ROWS[1:], *ACROSS[1:]]
    },
    "a group above the actions": MATRICES | {"costs": [[None, "Cost"], *COSTS]},
    "minus zero": {
        "p": MOVES,
        "c": [PAIRS[0], ["good", "run", "-0.0"], *PAIRS[2:], ["good", "repair", "-"]],
    },
    "n/a for a lacking action": MATRICES | {"repair": [*REPAIR, ["good", *["n/a"] * 3]]},
    "a summary row": MATRICES | {"run": [*RUN, ["Average", 0.4, 0.4, 0.2]]},
    "a group of actions": MATRICES | {"costs": [["State", "Action"], *COSTS]},
    "units under the states": {"p": [ACROSS[0], [None, None, *["prob"] * 3, "EUR"], *ACROSS[1:]]},
    "times beside": {"p": beside(LIST, [[None, "Task", "Duration"], *[[None, "oil", 2]] * 6])},
    "years beside": {"p": beside(LIST, [[None, "Period", "Budget"], *[[None, 1, 2]] * 4])},
    "a note with commas": {"p": [*LIST, ["Note: EUR", "2020 prices", "net", "plant 2", "line 3"]]},
    "a caption": MATRICES | {"run": [["To (columns) / From (rows)", *STATES], *RUN[1:]]},
    "backwards": {"p": [row[::-1] for row in ACROSS]},
    "as pandas names its axes": MATRICES | {"run": [["next_state", *STATES], ["state"], *RUN[1:]]},
    "to down, from across": MATRICES | {"run": turned([["to \\ from", *STATES], *RUN[1:]])},
    "prefixes": {"p": [["state", "action", "P(good)", "to worn", "p_broken", "cost"], *ACROSS[1:]]},
    "capitals across": {"p": [[cell.title() for cell in ACROSS[0]], *ACROSS[1:]]},
    "capitals in the costs": MATRICES
    | {"costs": [COSTS[0], *([r[0].upper(), *r[1:]] for r in COSTS[1:])]},
    "pivot table": {"p": pivoted(LIST)},
    "pivot table across": {"p": pivoted(ACROSS)},
    "subtotals": {
        "p": [*LIST[:3], ["good", "run", "Total", 1], *PUMP[2:], [None, None, None, 4, 1400]]
    },
    "header again": {"p": [*LIST[:3], [], HEADER, *PUMP[2:]]},
    "a gap in the table": {"p": [[*row[:4], None, row[4]] for row in LIST]},
    "a legend": {"p": [*LIST, [], ["worn", "vibration above 3 mm/s"], ["run", "do nothing"]]},
    "check column": {"p": beside(LIST, [["Check sum"], [1], [], [1], [], [1], [1]])},
    "costs beside": {"p": beside(MOVES, [[None, *row] for row in PAIRS])},
    "a policy": MATRICES | {"now": [COSTS[0], ["good", 1, 0], ["worn", 0.5, 0.5]]},
    "a trace": MATRICES | {"trace": [["cycle", *STATES], [0, 1, 0, 0], [1, 0.8, 0.2, 0]]},
}


@pytest.mark.parametrize("name", LAYOUTS | KEPT)
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_same_model(saved, name):
    assert rows_of(dp.read(saved(**(LAYOUTS | KEPT)[name]))) == model(PUMP)


def numbers(cells):
    return [cell for cell in cells if isinstance(cell, int | float)]


def surrounded(rows, rng):
    """With some of what people keep around a table."""
    width, parameters = len(rows[0]), [["Parameter", "Value"], ["wage", 40], ["discount", 0.9]]
    if rng.random() < 0.5:
        sums = [[sum(numbers(row))] for row in rows[1:]]
        if STATES[0] in rows[0] and "run" not in rows[1][:1]:
            at = rows[0].index(STATES[0])
            sums = [[sum(numbers(row[at : at + 3]))] for row in rows[1:]]
            rows = beside(rows, [[rng.choice(["Row total", "Check", "Sum"])], *sums])
    if rng.random() < 0.5:
        rows = beside(rows, [["Notes"], [], ["a guess"]])
    if rng.random() < 0.5:
        sums = [sum(numbers(c)) if numbers(c) else None for c in turned(beside(rows, []))[1:width]]
        rows = [*rows, *[[]] * rng.randrange(2), [rng.choice(["Total", "Grand total"]), *sums]]
    if rng.random() < 0.5:
        rows = [*rows, [], ["Source: the plant's logs"], *parameters[rng.randrange(2) :]]
    if rng.random() < 0.5:
        rows = beside(rows, [[None, *row] for row in parameters * rng.choice([1, 4])])
    if rng.random() < 0.3:
        rows = beside([[*row, None] for row in parameters], rows)
    if rng.random() < 0.5:
        rows = [
            ["Pumps, 2024"],
            *parameters[1 : rng.choice([1, 3])],
            *[[]] * rng.randrange(2),
            *rows,
        ]
    return [[None, *row] for row in rows] if rng.random() < 0.3 else rows


@pytest.mark.parametrize("name", LAYOUTS)
def test_whatever_surrounds_it(workbook, name):
    for seed in range(20):
        sheets = {k: surrounded(v, random.Random(f"{seed}{k}")) for k, v in LAYOUTS[name].items()}
        assert rows_of(dp.read(workbook(**sheets))) == model(PUMP), seed


@pytest.mark.parametrize("note", [[], ["Notes"]])
def test_a_unit_below_its_name(saved, note):
    timed = [[*row, 2] for row in PUMP]
    path = saved(p=[[*HEADER, "Duration"], [None, None, None, "-", "$", "hours", *note], *timed])
    assert rows_of(dp.read(path)) == model(timed, [*HEADER, "duration"])


def test_a_header_merged_over_two_rows(workbook):
    tall = workbook(merged=[f"{c}1:{c}2" for c in "ABCDE"], p=[HEADER, [], *PUMP])
    assert rows_of(dp.read(tall)) == model(PUMP)
    wide = workbook(merged=["A1:A2", "B1:B2", "C1:E1", "F1:F2"], p=[*TWO_ROWS, *ACROSS[1:]])
    assert rows_of(dp.read(wide)) == model(PUMP)


@pytest.mark.parametrize(
    "costs",
    [
        {"costs": BY_STATE},
        {"states": BY_STATE},
        {"costs": turned(BY_STATE)},
        {"costs": [["Condition", "Per year"], *BY_STATE[1:], ["Total", 960]]},
    ],
)
def test_costs_by_state_alone(saved, costs):
    paid = dict(BY_STATE)
    assert rows_of(dp.read(saved(run=RUN, repair=REPAIR, **costs))) == model(
        [[*row[:4], paid[row[0]]] for row in PUMP]
    )


WORK = [["action", "cost"], ["run", 5], ["repair", 70]]


@pytest.mark.parametrize(
    "costs",
    [
        {"states": BY_STATE, "actions": WORK},
        {"costs": BY_STATE, "actions": WORK},
        {"costs": beside(BY_STATE, [[None, *row] for row in WORK])},
    ],
)
def test_costs_by_state_and_by_action_are_added(saved, costs):
    paid = dict(BY_STATE) | dict(WORK)
    assert rows_of(dp.read(saved(moves=MOVES, **costs))) == model(
        [[*row[:4], paid[row[0]] + paid[row[1]]] for row in PUMP]
    )


def test_costs_by_next_state(saved):
    paid, path = dict(BY_STATE), saved(moves=MOVES, costs=[["To", "Cost"], *BY_STATE[1:]])
    assert rows_of(dp.read(path)) == model([[*row[:4], paid[row[2]]] for row in PUMP])


def test_payoffs_and_metrics_by_state(saved):
    ends, hours = [["state", "terminal_payoff"], ["gone", 500]], [["state", "hours"], ["well", 3]]
    path = saved(p=beside(CHAIN[:2], [["cost"], [10]]), ends=ends, metrics=hours)
    solution = dp.solve(dp.read(path, terminal="gone", start="well"), dp.Total())
    assert (solution.objective, solution.metrics["hours"]) == pytest.approx((600, 30))
    assert "only a terminal state" in refusal(path)


def test_one_sheet_of_several_as_a_chain(workbook):
    path = workbook(**MATRICES | {"rewards": COSTS})
    assert dp.read(path, sheet="run", terminal="broken", cost="cost").amounts.tolist() == [0, 100]


def test_a_matrix_beside_a_list_is_left_out(workbook):
    with pytest.warns(UserWarning, match="'old' has a matrix, which is left out"):
        assert rows_of(dp.read(workbook(p=LIST, old=RUN))) == model(PUMP)


def test_a_folder_of_workbooks(tmp_path):
    for name, rows in MATRICES.items():
        pd.DataFrame(rows).to_excel(tmp_path / f"{name}.xlsx", header=False, index=False)
    assert rows_of(dp.read(tmp_path)) == model(PUMP)


def test_a_generator(saved):
    rates = [[None, "up", "down", "gone"], ["up", -1, 1, 0], ["down", 9, -10, 1], ["gone", 0, 0, 0]]
    path = saved(q=beside(rates, [["cost_rate"], [1], [1], [0]]))
    assert dp.solve(dp.read(path, start="up"), dp.Total()).objective == pytest.approx(11)


def test_a_list_to_look_up_is_not_added_again(workbook):
    with pytest.warns(UserWarning, match="'inputs' has a list of costs, which is left out"):
        assert rows_of(dp.read(workbook(p=LIST, inputs=BY_STATE))) == model(PUMP)


@pytest.mark.parametrize(
    ("costs", "average"),
    [
        ([["action \\ state", 1, 2], [1, 0, 100], [2, 300, 350]], 40),
        ([["Actions", 1, 2], [1, 0, 100], [2, 300, 350]], 40),
        ([[None, "State"], [None, 1, 2], [1, 0, 100], [2, 300, 350]], 40),
        ([["State → Action ↓", 1, 2], [1, 0, 100], [2, 300, 350]], 40),
        ([["state \\ action", 1, 2], [1, 0, 300], [2, 100, 350]], 40),
        ([["State (columns), action (rows)", 1, 2], [1, 0, 100], [2, 300, 350]], 40),
        ([["Cost per action and state", 1, 2], [1, 0, 300], [2, 100, 350]], 40),
        ([[None, 1, 2], [1, 0, 300], [2, 100, 350]], 40),
    ],
)
def test_words_tell_numbered_states_from_numbered_actions(saved, costs, average):
    one, two = [[None, 1, 2], [1, 0.8, 0.2], [2, 0.3, 0.7]], [[None, 1, 2], [1, 1, 0], [2, 1, 0]]
    mdp = dp.read(saved(**{"1": one, "2": two, "costs": costs}))
    assert dp.solve(mdp, dp.Average()).objective == pytest.approx(average)


HEALTH = [["well", "well", 0.9, 10], ["well", "gone", 0.1, 10], ["gone", "gone", 1, 0]]
CHAIN = [["From \\ To", "well", "gone"], ["well", 0.9, 0.1], ["gone", 0, 1]]


@pytest.mark.parametrize(
    "sheets",
    [
        {"chain": [["state", "next_state", "probability", "cost"], *HEALTH]},
        {"chain": beside(CHAIN, [["Cost"], [10], [0]])},
        {"chain": CHAIN, "states": [["state", "cost"], ["well", 10], ["gone", 0]]},
    ],
)
def test_a_chain(saved, sheets):
    solution = dp.solve(dp.read(saved(**sheets)), dp.Discounted(0.9))
    assert solution.value["well"] == pytest.approx(10 / 0.19)
    assert solution.policy["well"] == "continue"


def test_a_next_state_with_no_row_is_no_metric(saved):
    path = saved(chain=[["state", "well", "gone", "cost", "QALY"], ["well", 0.97, 0.03, 10, 0.8]])
    assert "Next state 'gone'" in refusal(path, normalize=True)
    solution = dp.solve(dp.read(path, terminal="gone", reward="QALY"), dp.Total())
    assert solution.value["well"] == pytest.approx(0.8 / 0.03)


def test_a_chain_of_rates(saved):
    rates = [["from", "to", "Rate (1/h)", "event"], ["up", "down", 1, "fails"], ["down", "up", 9]]
    down = [["state", "cost_rate"], ["up", 0], ["down", 50]]
    assert dp.solve(dp.read(saved(r=rates, s=down)), dp.Average()).objective == pytest.approx(5)
    assert "name it cost_rate" in refusal(saved(r=rates, s=[["state", "cost"], *down[1:]]))


@pytest.mark.parametrize("weight", ["probability", "rate"])
def test_a_column_of_actions_is_not_overlooked(saved, weight):
    path = saved(p=[["state", "Aktion", "next_state", weight, "cost"], *PUMP])
    assert "Column 'action' is missing" in refusal(path)
    assert dp.read(path, columns={"action": "Aktion"}).actions("worn") == ["run", "repair"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_labels_may_look_like_totals_or_headers(workbook, name):
    words = {"good": "Total knee", "worn": "reward", "broken": "total", "repair": "check"}

    def renamed(cell):
        return words.get(cell, cell)

    sheets = {renamed(title): each(rows, renamed) for title, rows in LAYOUTS[name].items()}
    assert rows_of(dp.read(workbook(**sheets))) == model(each(PUMP, renamed))


def test_sheet_names_are_cut_short(workbook):
    long, other = "repair on site / with the day crew", "repair on site / with the day crane"
    sheets = {"run": RUN, long[:31].replace("/", "_"): REPAIR}
    path = workbook(**sheets, costs=[[None, "run", long], *COSTS[1:]])
    assert dp.read(path).actions("broken") == [long]
    path = workbook(**sheets, costs=[[None, other, long], *COSTS[1:]])
    assert "at most 31 characters" in refusal(path)


def test_a_sparse_column_is_taken_for_notes(saved):
    with pytest.warns(UserWarning, match="'hours' is mostly empty"):
        assert rows_of(dp.read(saved(p=beside(LIST, [["hours"], [3]])))) == model(PUMP)


def test_a_total_that_varies_is_a_metric(saved):
    hours = [["Total hours"], *([k / 1000] for k in range(6))]
    assert list(dp.read(saved(p=beside(LIST, hours))).metrics) == ["Total hours"]


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [
        ({"p": PUMP}, "has no header"),
        ({"p": [[0, 0, 1, 1, 5], [1, 0, 0, 1, 2]]}, "has no header"),
        ({"p": [row[1:] for row in CHAIN[1:]]}, "has no header"),
        ({"p": [["Minutes of the meeting"], ["Nothing was decided"]]}, "holds no table"),
        ({"p": [*LIST[:5], [None, *PUMP[4][1:]], PUMP[5]]}, "Row 6 has no state"),
        ({"p": [*LIST, ["worn", "check", None, 1, 50]]}, "Row 8 has no next_state"),
        ({"p": [*LIST, ["worn", "total overhaul", "good", 1]]}, "the cost is missing"),
        ({"p": [HEADER, ["up", "run", "up", None, 1]]}, "the probability is missing"),
        ({"p": [*LIST, ["worn", "oil", "good"]]}, "Row 8 (state 'worn', action 'oil')"),
        ({"p": [*ACROSS, ["worn", "oil", "1-p", "p"]]}, "the probability is '1-p'"),
        ({"p": [*ACROSS, ["worn", "oil", None, None, None, 50]]}, "has a cost but no"),
        ({"p": [*ACROSS, ["worn", "oil", None, 0, 0]]}, "row 6 adds to 0"),
        ({"p": [*RUN, [], *BY_STATE]}, "a sheet of its own"),
        ({"p": MOVES, "costs": [*BY_STATE, [], ["action", "cost"], ["run", 5]]}, "another table"),
        (
            {"p": MOVES, "costs": [["state", "Cost"], [None, "parts", "work"], ["good", 1, 2]]},
            "one column",
        ),
        (
            {"run": RUN, "fix": [r[1:] for r in REPAIR], "costs": BY_STATE},
            "no states down its side",
        ),
        ({"run": RUN, "fix": [["note"]] * 60 + REPAIR, "costs": BY_STATE}, "below row 50"),
        (
            {"p": beside(CHAIN, [[None, "Name", "Cost"], [None, "gone", 0], [None, "well", 1]])},
            "is missing",
        ),
        ({"p": [["from", "to", "Rate (%/year)", "cost"], ["up", "up", 10, 1]]}, "is missing"),
        ({"p": [*LIST, ["worn", "repair"]]}, "Row 8 has no next_state"),
        ({"p": [*ACROSS, ["good", "repair", None, None, None, 300]]}, "row 6 has a cost but no"),
        ({"p": [*ACROSS[:4], ["broken", "repair", 0.9, 0, 0, 900]]}, "add to 0.9"),
        ({"p": beside(LIST, [[None, *row] for row in LIST])}, "two tables"),
        ({"p": beside(RUN, [[None, *row] for row in REPAIR]), "costs": BY_STATE}, "two matrices"),
        ({"p": [*RUN, [], *REPAIR], "costs": BY_STATE}, "a sheet of its own"),
        ({"p": [*CHAIN, ["Cost", 10, 0]]}, "'reward' or 'cost' is missing"),
        (MATRICES | {"costs": [COSTS[0], ["good", 0], ["worn", 100, "-"], COSTS[3]]}, "a dash for"),
        (MATRICES | {"costs": BY_STATE[:-1]}, "no amount for state 'broken'"),
        (
            MATRICES | {"costs": [["action", "cost"], ["run", 1], ["repair", 2], ["sell", 3]]},
            "sell",
        ),
        ({"run": RUN, "repair": [[None, *"GWB"], *REPAIR[1:]], "costs": BY_STATE}, "'G'"),
        ({"run": RUN, "repair": [*REPAIR, [], ["wron", 1, 0, 0]], "costs": BY_STATE}, "'wron'"),
    ],
)
def test_what_is_unclear_is_refused(saved, sheets, cause):
    assert cause in refusal(saved(**sheets))


@pytest.mark.parametrize("slip", ["Worn", "WORN", "worn_", "worn.", "wron", "wörn", "worrn"])
def test_a_slip_makes_no_new_state(saved, slip):
    path = saved(p=[*LIST[:5], [slip, *PUMP[4][1:]], PUMP[5]])
    assert f"State '{slip}' (row 6) is spelt almost like 'worn'" in refusal(path)
    assert len(dp.read(path, start=slip).states) == 4


@pytest.mark.parametrize(
    "rows",
    [
        [["a", "left", "A", 1, 1], ["A", "right", "a", 1, 2]],
        [["A", "go", "a", 1, 1], ["a", "go", "a", 1, 2]],
    ],
)
def test_states_that_differ_by_case_stay_apart(saved, rows):
    assert set(dp.read(saved(p=[HEADER, *rows])).states) == {"a", "A"}


@pytest.mark.parametrize(
    "names", [("phase I", "phase II"), ("stageA", "stageB"), ("s1", "s2"), ("atypical", "typical")]
)
def test_stages_are_no_slips(names):
    rows = [[names[0], "begin", names[1], 1, 1], [names[1], "finish", "done", 1, 1]]
    assert len(model(rows, terminal=["done"])[1]) == 2


def test_a_slip_of_case_makes_no_new_action():
    rows = [["up", "Run", "down", 1, 5], ["up", "run", "off", 2, 5], ["down", "fix", "up", 3, 0]]
    with pytest.raises(dp.ModelError, match=r"'run' \(row 1\) is spelt almost like"):
        model(rows, [*HEADER[:3], "rate", "cost"], terminal=["off"])


@pytest.mark.parametrize("engine", ["xlsxwriter", "openpyxl"])
def test_a_formula_that_was_never_calculated(tmp_path, engine):
    def written(rows):
        frame = pd.DataFrame(beside(rows, []))
        frame.to_excel(tmp_path / "m.xlsx", header=False, index=False, engine=engine)
        return tmp_path / "m.xlsx"

    for rows in (LIST, ACROSS):
        for column in range(len(rows[0])):
            last = [*rows[-1][:column], "=A1", *rows[-1][column + 1 :]]
            assert "'=A1', a formula that was never calculated" in refusal(
                written([*rows[:-1], last])
            )
    checked = beside(LIST, [["Check"], *[["=SUM(D2:D3)"]] * 6])
    assert rows_of(dp.read(written([*checked, ["Total", None, None, "=SUM(D2:D7)"]]))) == model(
        PUMP
    )
