"""What is printed is the program that is solved, in every format and with any label."""

import re
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import dpopt as dp
from dpopt.cli.app import run
from dpopt.teaching import programs, slides
from tests import oracle
from tests.teaching.conftest import MODELS
from tests.teaching.test_exact import CASES, small_models
from tests.test_cases import ANSWERED, load

AWKWARD = ["a_b%", "<b>&", r"$\input{x}#^"]


@pytest.fixture
def awkward():
    a, b, c = AWKWARD
    rows = [[a, b, c, 1 / 3, 1e-9], [a, b, a, 2 / 3, 1e-9], [a, "[~", a, 1, -1], [c, b, a, 1, 2]]
    return dp.explain(oracle.model(rows), dp.Average())


def read_back(page):
    """Each constraint of the printed primal: its coefficients by name, relation and right side."""
    body = re.split(r"\n-+\+-+\n", str(page))[2]
    left = "\n".join(line.split("|")[0].rstrip() for line in body.splitlines())
    for line in re.sub(r"\n +", " ", left).splitlines():
        terms, relation, right = re.split(" (<=|>=) ", line)
        found = re.findall(r"(-)? ?([\d./]+)? ?([vhg](?:\(.*?\))?)", terms)
        sizes = {name: float(Fraction(sign + (size or "1"))) for sign, size, name in found}
        yield sizes, relation, float(Fraction(right))


@pytest.mark.parametrize("case", CASES)
def test_the_printed_primal_reads_back_as_the_formulated_one(case):
    for mdp, criterion, _ in small_models(case, 3):
        lp, page = dp.formulate(mdp, criterion), programs(mdp, criterion, limit=None)
        names = re.findall(r"^(.*?) free", str(page), re.MULTILINE)
        rows = list(read_back(page))
        matrix = [[sizes.get(name, 0) for name in names] for sizes, _, _ in rows]
        assert matrix == pytest.approx(lp.matrix.toarray(), rel=1e-5)
        assert [right for _, _, right in rows] == pytest.approx(lp.amounts, rel=1e-5)


def test_costs_mirror_the_programs_and_the_sign_of_a_price(maintenance):
    page = str(programs(maintenance, dp.Average(), subject_to="time_in(inoperable) <= 0.05"))
    assert re.search(r"maximise g \+ 0.05 price +\| minimise 1000 x", page)
    assert re.search(r"- h\(new\) \+ g \+ price <= 6000 +\| x\(inoperable, replace\) >= 0", page)
    assert re.search(r"price <= 0 +\| x\(inoperable, replace\) <= 0.05", page)


def test_a_large_model_is_abridged():
    lesson = str(
        dp.explain(dp.models.random_model(states=5000, actions=2, successors=2), dp.Discounted(0.5))
    )
    assert "... 9,993 more ..." in lesson
    assert "too large for exact arithmetic" in lesson
    assert len(lesson.splitlines()) < 300


def test_labels_stay_text_in_html(awkward):
    html = re.sub(r"&(le|ge|hellip);", "", awkward._repr_html_())
    tree = ElementTree.fromstring(html)
    assert not tree.findall(".//b")
    assert all(label in "".join(tree.itertext()) for label in AWKWARD)


def test_labels_stay_text_in_latex(awkward):
    latex = awkward.to_latex()
    assert r"x_{\text{a\_b\%, \textless{}b\textgreater{}\&}}" in latex
    assert r"\input" not in latex


def has_latex(package):
    found = shutil.which("kpsewhich") and subprocess.run(
        ["kpsewhich", package], capture_output=True
    )
    return pytest.mark.skipif(not (found and found.stdout), reason=f"needs LaTeX's {package}")


def compiled(document, folder):
    """LaTeX's log."""
    (folder / "lesson.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=batchmode", "lesson.tex"]
    assert subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
    return (folder / "lesson.log").read_text("latin-1")


@has_latex("longtable.sty")
def test_the_document_compiles(awkward, tmp_path):
    compiled(awkward.to_latex(document=True), tmp_path)


@has_latex("pgfcore.sty")
def test_slides_and_single_tables_fit(awkward, tmp_path):
    wordy = oracle.model(
        [[f"{'long ' * 12}{s}", "go", f"{'long ' * 12}0", 1, s] for s in range(20)]
    )
    lessons = awkward, dp.explain(wordy, dp.Discounted(0.9))
    frames = [lesson.to_latex(slides=True) for lesson in lessons]
    frames += [rf"\begin{{frame}}{{Mine}}{t}\end{{frame}}" for t in lessons[1].tabulars()]
    document = slides.DOCUMENT % "\n".join(frames)
    assert "longtable" not in document
    assert not re.search(r"begin\{frame\}\{[^{}]*\}\s*\{", document)  # it would be a subtitle
    assert "Overfull" not in compiled(document, tmp_path)


def test_a_long_table_is_split_with_every_row_once():
    mdp = dp.MDP.from_arrays([[np.eye(40)[s]] for s in range(40)], rewards=np.arange(40)[:, None])
    parts = dp.teaching.exact(mdp, dp.Discounted(0.5)).tabulars()
    rows = [re.findall(r"^(\d+) & 0 & (\d+)", part, re.MULTILINE) for part in parts]
    assert list(map(len, rows)) == [14, 14, 12]
    assert [row for part in rows for row in part] == [(str(s), str(2 * s)) for s in range(40)]


@pytest.mark.parametrize("name", ANSWERED)
def test_every_hard_case_has_a_lesson(name):
    mdp, criterion = load(name)
    solution = dp.solve(mdp, criterion)
    if np.isinf(solution.value.drop(mdp.terminal)).all():
        with pytest.raises(dp.ModelError, match="No state has a finite value"):
            dp.explain(mdp, criterion)
        return
    assert "that proves both optimal" in " ".join(str(dp.explain(mdp, criterion)).split())
    error = oracle.error(dp.teaching.exact(mdp, criterion).value, solution.value)
    assert error <= solution.error_bound + 1e-9 * np.abs(solution.value).replace(np.inf, 0).max()


def explain(*arguments, model=MODELS / "machine_maintenance.csv"):
    """The exit code."""
    with pytest.raises(SystemExit) as ending:
        run(["explain", *map(str, (model, *arguments))])
    return ending.value.code


@pytest.mark.parametrize(
    ("flags", "mark"),
    [
        ("--average", "2/21"),
        ("--average --latex", r"\end{document}"),
        ("--average --slides", r"\documentclass{beamer}"),
        ("--average --weights 1", "maximise 4 g"),
        ("--discount 2/3", "discounted at 2/3."),
    ],
)
def test_the_command(flags, mark, capsys):
    assert explain(*flags.split()) == 0
    assert mark in capsys.readouterr().out


def test_the_command_writes_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = ["new,do_nothing", *(f"{s},replace" for s in ("minor_wear", "major_wear", "inoperable"))]
    Path("mine.csv").write_text("\n".join(["state,action", *rows]))
    files = "--out a.txt --out a.html --out a.tex --plot a.svg --policy mine.csv"
    assert explain("--average", *files.split()) == 0
    assert Path("a.txt").read_text("utf-8") == capsys.readouterr().out
    assert "the objective is 3000." in Path("a.txt").read_text("utf-8")
    assert Path("a.html").read_text("utf-8").startswith("<!DOCTYPE html>")
    assert r"\documentclass{article}" in Path("a.tex").read_text("utf-8")
    assert Path("a.svg").stat().st_size


@pytest.mark.parametrize(
    "bad", ["--out a.doc", "--out no/a.txt", "--out model.txt", "--plot a.gif"]
)
def test_one_bad_file_name_stops_them_all(bad, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = shutil.copy(MODELS / "toymaker.csv", tmp_path / "model.txt").read_text()
    assert explain("--average", "--out", "good.txt", *bad.split(), model="model.txt") == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.txt", text)]


def test_a_lesson_never_replaces_its_model(tmp_path):
    source = shutil.copy(MODELS / "toymaker.csv", tmp_path / "model.txt")
    with pytest.raises(dp.ModelError, match="where the model came from"):
        programs(dp.read(source), dp.Average()).write(source)


def test_dp_write_takes_a_lesson(tmp_path):
    lesson = dp.teaching.exact(dp.models.toymaker(), dp.Average())
    expected = {
        "txt": f"{lesson}\n",
        "html": lesson.to_html(document=True),
        "tex": lesson.to_latex(document=True),
    }
    for suffix, text in expected.items():
        dp.write(lesson, path := tmp_path / f"lesson.{suffix}")
        assert path.read_text("utf-8") == text
    with pytest.raises(dp.ModelError, match=r"must end in \.txt, \.html, \.tex"):
        dp.write(lesson, tmp_path / "lesson.csv")
    with pytest.raises(dp.ModelError, match="where the model came from"):
        dp.write(lesson, path, inputs=[path])
    with pytest.raises(dp.ModelError, match="Slides are LaTeX"):
        lesson.write(tmp_path / "slides.html", slides=True)


def test_a_lesson_says_why_a_part_is_left_out_without_the_advice():
    lesson = str(
        dp.explain(dp.models.random_model(states=31, actions=2, successors=2), dp.Discounted(0.5))
    )
    assert "it has 31 values, and the limit is 30.\n" in lesson
    assert "dp.solve" not in lesson


@pytest.mark.parametrize(
    ("criterion", "options", "message"),
    [
        (dp.Discounted(0.9), {"max_iterations": 3}, "no max_iterations"),
        (dp.Discounted(0.9), {"stop": "classical"}, "no stop"),
        (dp.FiniteHorizon(3), {"initial_value": 1}, "starts from the terminal value"),
    ],
)
def test_a_table_refuses_an_option_that_would_do_nothing(criterion, options, message):
    with pytest.raises(dp.ModelError, match=message):
        dp.teaching.iteration_table(dp.models.toymaker(), criterion, **options)
