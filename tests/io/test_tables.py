"""One model, kept in many ways, always reads the same."""

import datetime
import re

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dpopt as dp

HEADER = ["state", "action", "next_state", "probability", "cost"]
ROWS = [
    ["NA", "run", "NA", 0.75, 0],
    ["NA", "run", "usée", 0.25, 0],
    ["usée", "run", "usée", 0.5, 1250.5],
    ["usée", "run", "007", 0.5, 1250.5],
    ["usée", "fix", "NA", 1, 3000],
    ["007", "fix", "NA", 1, 6000],
]
MODEL = dp.MDP.from_table(pd.DataFrame(ROWS, columns=HEADER))
CSV = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *ROWS])
EUROPEAN = CSV.replace(",", ";").replace(".", ",")
MOVES = [row[:4] for row in [HEADER, *ROWS]]
COSTS = [["NA", "run", 0], ["usée", "run", 1250.5], ["usée", "fix", 3000], ["007", "fix", 6000]]
COST_LIST = [["State", "Action", "Cost"], *COSTS]
COST_GRID = [["", "run", "fix"], ["NA", 0], ["usée", 1250.5, 3000], ["007", None, 6000]]
RUN = [
    ["from/to", "NA", "USÉE", "007", "Remarks"],
    ["NA", 0.75, "25%", 0, "a guess"],
    ["usée", None, "1/2", 0.5],
    ["Sum", 0.75, 0.75, 0.5],
]
FIX = [["Fixing"], [], [None, None, "NA", "Total"], [None, "usée", 1, 1], [None, "007", 1, 1]]


def assert_same(mdp, expected=MODEL):
    assert mdp.to_frame().to_dict("records") == expected.to_frame().to_dict("records")


def refusal(*args, **options):
    with pytest.raises(dp.ModelError) as caught:
        dp.read(*args, **options)
    return str(caught.value)


SPELLINGS = {
    "plain": CSV,
    "tabs": CSV.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1250", "1.250").replace("000", ".000"),
    "thousands spaces": EUROPEAN.replace("1250", "1\xa0250"),
    "thousands commas": CSV.replace("3000", '"3,000"'),
    "money": CSV.replace("3000", '"$3,000.00"').replace("cost", "Cost ($)"),
    "accounts": CSV.replace(",0\n", ", $-  \n").replace("3000", "$ 3000"),
    "percent and fraction": CSV.replace("0.25", "25%").replace("0.75", "3/4"),
    "headers": CSV.replace("next_state,probability", " Next  State ,PROBABILITY"),
    "synonyms": CSV.replace("state,action,next_state,probability", "From,Decision,To,Prob"),
    "title": "Pumps; 2024, draft\n\n" + CSV,
    "separator line": "sep=;\n" + EUROPEAN,
    "empty rows": CSV.replace("\n", "\n\n,,,,\n  \n"),
    "spaces": CSV.replace(",", " , "),
    "old line ends": CSV.replace("\n", "\r"),
    "separate accents": CSV.replace("é", "e\u0301", 2),
    "notes": CSV.replace("\n", ",why not\n"),
}


@pytest.mark.parametrize("lead", [0, 47], ids=["short", "long"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(text_file, name, lead):
    assert_same(dp.read(text_file("\n" * lead + SPELLINGS[name])))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_encodings(text_file, encoding):
    assert_same(dp.read(text_file(EUROPEAN, encoding=encoding)))


def test_a_named_encoding(text_file):
    path = text_file(CSV.replace("usée", "износ"), encoding="cp1251")
    assert "износ" in dp.read(path, encoding="cp1251").states
    assert "nonsense" in refusal(path, encoding="nonsense")


def test_a_workbook_has_no_encoding(tmp_path):
    assert "only for text" in refusal(tmp_path / "model.xlsx", encoding="cp1251")


def test_parquet(tmp_path):
    pd.DataFrame(ROWS, columns=HEADER).set_index("state").to_parquet(tmp_path / "m.parquet")
    assert_same(dp.read(tmp_path / "m.parquet"))


@pytest.mark.parametrize(
    "sheets",
    [
        {"notes": [["Pumps"]], "model": [["Title"], [], HEADER, *ROWS]},
        {"moves": MOVES, "money": COST_LIST},
        {"moves": MOVES, "Costs": COST_GRID},
        {"moves": MOVES, "money": [[*row[:3], row[4]] for row in [HEADER, *ROWS]]},
        {"run": RUN, "fix": FIX, "costs": COST_GRID, "notes": [["Ask about", "NA"]]},
        {"run": RUN, "Fix": FIX, "money": COST_LIST},
    ],
)
def test_workbook_layouts(workbook, sheets):
    assert_same(dp.read(workbook(**sheets)))


@pytest.mark.parametrize(
    "sheets", [{"moves": MOVES, "costs": COST_LIST}, {"run": RUN, "fix": FIX, "costs": COST_GRID}]
)
def test_a_folder_stands_for_a_workbook(text_file, tmp_path, sheets):
    for name, rows in sheets.items():
        lines = (";".join("" if c is None else str(c) for c in row) for row in rows)
        text_file("\n".join(lines).replace(".", ","), f"{name}.csv")
    assert_same(dp.read(tmp_path))
    assert_same(dp.read([tmp_path / f"{name}.csv" for name in sheets]))


def test_merged_cells(workbook):
    assert_same(dp.read(workbook(merged=["A2:A3", "A4:A6"], model=[HEADER, *ROWS])))


def test_matrices_with_numbered_and_terminal_states(workbook):
    path = workbook(
        go=[[None, 0, 1, 2], [0, 0, 1, 0], [1, 0, 0.5, 0.5], [2, 0, 0, 1]],
        rewards=[["state", "go"], [0, 1], [1, 2]],
    )
    assert dp.solve(dp.read(path, terminal="2"), dp.Total()).value.tolist() == [5, 4, 0]


def test_integer_labels_and_typed_states(text_file):
    path = text_file("state,action,next_state,probability,reward\n1,5,-2,1,3\n")
    mdp = dp.read(path, terminal=["-2"], start="1")
    assert (mdp.states.tolist(), mdp.actions(1), mdp.start.tolist()) == ([-2, 1], [5], [0, 1])
    path = text_file("state,action,next_state,probability,reward\n1,5,01,1,3\n")
    assert dp.read(path, terminal="01").states.tolist() == ["1", "01"]


def test_columns_by_name(text_file):
    path = text_file(CSV.replace("state,action", "Zustand,Aktion").replace("cost", "Geld"))
    assert "--columns state=HEADER" in refusal(path)
    assert_same(dp.read(path, columns={"state": "zustand", "Aktion": "action"}, cost="Geld"))
    assert "no column 'Preis'" in refusal(text_file(CSV), cost="Preis")


def test_naming_the_objective_makes_the_cost_a_metric(text_file):
    mdp = dp.read(text_file(CSV.replace("\n", ",7\n").replace(",7", ",profit", 1)), reward="profit")
    assert (mdp.sense, set(mdp.amounts)) == ("max", {7})
    assert mdp.metrics["cost_metric"].tolist() == MODEL.amounts.tolist()


def test_single_precision_probabilities():
    table = pd.DataFrame([[0, 0, 0, 0.1, 1]] * 10, columns=HEADER).astype(
        {"probability": "float32"}
    )
    assert dp.MDP.from_table(table).transitions.sum() == 1


def test_metrics_come_from_either_sheet(workbook):
    moves = [[*row, "wear" if at == 0 else 2] for at, row in enumerate(MOVES)]
    costs = [["state", "action", "cost", "hours", "note"], *([*row, "1,5", "x"] for row in COSTS)]
    mdp = dp.read(workbook(moves=moves, costs=costs))
    assert {name: set(values) for name, values in mdp.metrics.items()} == {
        "wear": {2},
        "hours": {1.5},
    }


def test_an_ambiguous_number_is_refused_until_the_mark_is_given(text_file):
    path = text_file("state;action;next_state;probability;cost\na;x;a;1;1.234\n")
    assert re.search(r"Row 2 .* may mean 1.234 or 1234", refusal(path))
    assert [dp.read(path, decimal=mark).amounts[0] for mark in ".,"] == [1.234, 1234]


@pytest.mark.parametrize("lead", [0, 47])
def test_all_faults_at_once(text_file, lead):
    text = CSV.replace("usée,0.25", "usee,0.25").replace("3000", "3k").replace("0.75", "0.7")
    message = refusal(text_file("\n" * lead + text + "007,,NA,1,1\n007,run,007,x,1\n"))
    for fault in (
        f"Row {lead + 8} has no action",
        f"'usee' (row {lead + 3}) has no rows of its own. Did you mean 'usée'?",
        f"Row {lead + 6} (state 'usée', action 'fix'): the cost is '3k'",
        "the probability is 'x'",
        f"(rows {lead + 2}, {lead + 3}) add to 0.95",
    ):
        assert fault in message
    assert message.count("add to") == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (CSV[: CSV.index("\n")], "no rows"),
        (CSV.replace("3000", "3,000"), "more cells than the header's 5 in row 6"),
        ("\n" * 47 + CSV.replace("3000", "3,000"), "in row 53"),
        (CSV.replace("3000", '"3000'), "quote left open"),
        (CSV.replace("\n", ',"why\n'), "row 1: ',' expected"),
        (CSV.replace("3000", '"2,5"'), "decimal mark is a point"),
        (CSV.replace("3000", "$3").replace("6000", "€6"), "mixes currencies"),
        (CSV.replace("3000", ""), "the cost is missing"),
        (CSV.replace("0.25", "1 1/4"), "the probability is '1 1/4'"),
        (CSV.replace("cost", "Probability"), "appears twice"),
        (CSV + "007,,,1,50\n", "Row 8 has no action or next_state"),
    ],
)
def test_refused_text(text_file, text, cause):
    assert cause in refusal(text_file(text))


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [
        ({"a": [HEADER, *ROWS], "b": [HEADER, *ROWS]}, "sheets 'a', 'b' all list transitions"),
        ({"a": [HEADER, *ROWS], "costs": COST_LIST}, "given here and on another sheet"),
        ({"a": MOVES, "costs": COST_LIST[:-1]}, "no amount for action 'fix' in state '007'"),
        ({"a": MOVES, "costs": [*COST_LIST, COSTS[0]]}, "sheet 'costs': Row 6 lists"),
        ({"run": RUN, "costs": COST_GRID}, "'fix' in state '007', which has no transitions"),
        ({"run": RUN, "fix": FIX, "sell": RUN, "costs": COST_GRID}, "no amount for action 'sell'"),
        ({"run": [*RUN, RUN[1]], "fix": FIX, "costs": COST_GRID}, "heads more than one row"),
        (
            {"run": [*RUN[:2], ["usée", 0.1]], "fix": FIX, "costs": COST_GRID},
            "(row 3 of sheet 'run') add to 0.1",
        ),
        ({"run": RUN, "fix": FIX}, "is missing"),
        ({"a": [HEADER, ["s", "x", "s", datetime.date(2024, 1, 4), 1]]}, "typed as =1/4"),
        ({"a": [HEADER, ["s", "x", "s", 1, "#DIV/0!"]]}, "sheet 'a': Row 2"),
    ],
)
def test_refused_workbooks(workbook, sheets, cause):
    assert cause in refusal(workbook(**sheets))


def test_choosing_a_sheet(workbook):
    path = workbook(old=[HEADER, *ROWS[:2]], new=[HEADER, *ROWS])
    assert_same(dp.read(path, sheet="new"))
    assert "no sheet 'newer'" in refusal(path, sheet="newer")


def test_unreadable_files(text_file, tmp_path):
    assert "Did you mean 'model.csv'" in refusal(text_file(CSV).with_name("modle.csv"))
    for name in ("m.xlsx", "m.parquet", "m.xls"):
        assert "Cannot read" in refusal(text_file(CSV, name))
    assert "name of a file" in refusal(pd.DataFrame)


@settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    lead=st.sampled_from([0, 47]),
    edits=st.lists(
        st.tuples(
            st.integers(0, len(CSV)), st.integers(0, 9), st.text(',;"\n\r 0.%/e-é(', max_size=3)
        ),
        max_size=4,
    ),
)
def test_any_text_gives_a_model_or_an_error(text_file, lead, edits):
    text = CSV
    for at, cut, added in edits:
        text = text[:at] + added + text[at + cut :]
    try:
        mdp = dp.read(text_file("\n" * lead + text))
    except dp.ModelError:
        return
    assert mdp.transitions.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("label", ["007", "0.5", "0x"])
def test_a_label_that_only_starts_like_a_whole_number_stays_text(text_file, label):
    mdp = dp.read(text_file(f"{','.join(HEADER)}\n{label},go,7,1,1\n7,go,{label},1,2\n"))
    assert mdp.states.tolist() == [label, "7"]
