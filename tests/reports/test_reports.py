import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import dpopt as dp
from dpopt.cli.template import template
from dpopt.io.answers import read_answer
from dpopt.reports import workbook

MACHINE = Path(__file__).parents[2] / "models" / "machine_maintenance.csv"
HOSTILE = pd.DataFrame(
    [
        ("=1+1", "<b>", "=1+1", 0.5, 4, 2),
        ("=1+1", "<b>", "#N/A", 0.5, 4, 2),
        ("=1+1", "@stop", "$x_$ & </td>", 1, 1, 0),
        ("#N/A", "-A1", "=1+1", 1, 0, 1),
    ],
    columns=["state", "action", "next_state", "probability", "reward", "<i>fuel"],
)


@pytest.fixture(scope="module")
def hostile():
    mdp = dp.MDP.from_table(HOSTILE, terminal=["$x_$ & </td>"])
    return dp.solve(mdp, dp.Discounted(0.5))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert all(value.startswith("data:") for k, value in attributes if k in ("src", "href"))

    def handle_data(self, data):
        self.text += data + " "


def test_csv_is_inert_and_reads_back(tmp_path, hostile):
    dp.write(hostile, path := tmp_path / "out.csv")
    assert not re.search(r"(^|,)[=+@-]", path.read_text("utf-8-sig"), re.MULTILINE)
    table = read_answer(path, hostile.mdp, "value")
    assert dict(zip(table["state"], table["value"], strict=True)) == hostile.value.to_dict()
    table = read_answer(path, hostile.mdp, "action")
    assert dp.evaluate(hostile.mdp, hostile.criterion, table).policy == hostile.policy


def test_workbook_keeps_text_as_text(tmp_path, hostile):
    dp.write(hostile, path := tmp_path / "out.xlsx")
    book = openpyxl.load_workbook(path)
    assert {cell.data_type for page in book for row in page for cell in row} <= {"s", "n", "b"}
    assert [cell.value for cell in book["policy"][2]] == ["=1+1", "<b>", 1, pytest.approx(6.4)]
    assert dict(book["summary"].values)["objective"] == pytest.approx(hostile.objective)


def test_any_text_survives_in_a_workbook(tmp_path):
    texts = ["<r><t>x</t></r>", "{=1+1}", "https://example.org", "007", " é "]
    dp.write(pd.DataFrame({texts[0]: texts}), tmp_path / "out.xlsx")
    column = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.hyperlink) for cell in column] == [
        (t, None) for t in [texts[0], *texts]
    ]


def test_a_mixture_shows_each_policy(tmp_path):
    rows = [("a", "stay", "a", 1, 1, 1), ("a", "go", "b", 1, 0, 0), ("b", "stay", "b", 1, 0, 0)]
    mdp = dp.MDP.from_table(pd.DataFrame(rows, columns=[*HOSTILE.columns[:5], "noise"]), start="a")
    dp.write(dp.solve(mdp, dp.Average(), subject_to=["noise <= 0.25"]), tmp_path / "out.html")
    text = Page(tmp_path / "out.html").text
    assert "With probability 0.25" in text
    assert "With probability 0.75" in text


def test_page_escapes_labels_and_stands_alone(tmp_path, hostile):
    dp.write(hostile, tmp_path / "out.html")
    page = Page(tmp_path / "out.html")
    assert not {"b", "i", "script", "link"}.intersection(page.tags)
    assert "img" in page.tags
    for words in ("Choose <b> in state =1+1.", "<i>fuel", "& </td>", "Certificate", "@stop 5.4"):
        assert words in page.text


def test_infinite_values(tmp_path):
    solution = dp.solve(dp.read(MACHINE), dp.Total())
    for suffix in ("json", "xlsx", "csv", "html"):
        dp.write(solution, tmp_path / f"out.{suffix}")
    document = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)
    assert document["objective"] == "inf"
    assert openpyxl.load_workbook(tmp_path / "out.xlsx")["values"]["B2"].value == "inf"
    assert np.isinf(pd.read_csv(tmp_path / "out.csv")["value"]).all()


def test_cross_check(tmp_path):
    methods = ["policy_iteration", "dual_lp"]
    report = dp.crosscheck(dp.read(MACHINE), dp.Average(), methods=methods)
    for suffix in ("json", "xlsx", "csv", "html", "dpopt"):
        dp.write(report, tmp_path / f"out.{suffix}")
    sheets = pd.read_excel(tmp_path / "out.xlsx", None, engine="openpyxl")
    assert (
        " ".join(sheets) == "summary policy values occupancies constraints cross-check certificate"
    )
    assert sheets["cross-check"]["objective"].tolist() == pytest.approx([5000 / 3] * 2)
    assert sheets["occupancies"]["occupancy"].sum() == pytest.approx(1)
    assert "PASSED" in Page(tmp_path / "out.html").text
    assert dp.load(tmp_path / "out.dpopt").objective == report.reference.objective


def test_prices_and_rule(tmp_path):
    mdp = dp.models.admission_control(arrival_rate=4, service_rate=5, reward=3, holding_cost=2)
    solution = dp.solve(mdp, dp.Average(), subject_to=["blocking <= 0.05"])
    dp.write(solution, tmp_path / "out.html")
    dp.write(solution, tmp_path / "out.xlsx")
    assert dp.policy_rule(solution) in (text := Page(tmp_path / "out.html").text)
    assert f"{solution.constraints['shadow_price'][0]:.6g}" in text
    limits = pd.read_excel(tmp_path / "out.xlsx", "constraints", engine="openpyxl")
    assert limits["shadow_price"].tolist() == pytest.approx([25.369], abs=1e-3)


def test_each_period_has_its_own_values(tmp_path):
    solution = dp.solve(dp.read(MACHINE), dp.FiniteHorizon(3))
    dp.write(solution, tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv").set_index(["period", "state"])
    assert table["value"][2, "major_wear"] == 3000
    assert table["value"][0].to_dict() == solution.value.to_dict()


def test_no_file_is_harmed(tmp_path, hostile, monkeypatch):
    (source := tmp_path / "model.csv").write_bytes(MACHINE.read_bytes())
    (link := tmp_path / "link.csv").symlink_to(source)
    (old := tmp_path / "old.xlsx").write_text("precious")
    solution = dp.solve(dp.read(source), dp.Average())
    monkeypatch.setattr(workbook, "MAX_ROWS", 3)
    for path, cause in (
        (source, "where the model came from"),
        (link, "where the model came from"),
        (old, "more than Excel allows"),
        (tmp_path / "no" / "out.csv", "no folder"),
        (tmp_path / "out.docx", "must end in"),
    ):
        with pytest.raises(dp.ModelError, match=cause):
            dp.write(solution, path)
    with pytest.raises(dp.ModelError, match="where the model came from"):
        dp.write(HOSTILE, source, inputs=[tmp_path])
    assert (source.read_bytes(), old.read_text()) == (MACHINE.read_bytes(), "precious")
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("matrices", [False, True])
def test_the_template_solves_as_it_is(tmp_path, matrices):
    template(path := tmp_path / "model.xlsx", matrices)
    assert dp.solve(dp.read(path), dp.Average()).objective == pytest.approx(50)
    with pytest.raises(dp.ModelError, match="already exists"):
        template(path)
