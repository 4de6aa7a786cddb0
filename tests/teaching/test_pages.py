"""What is printed is the program that is solved, in every format and with any label."""

import re
import shutil
import subprocess
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pytest

import dpopt as dp
from dpopt.cli.app import run
from dpopt.teaching import programs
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


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_document_compiles(awkward, tmp_path):
    (tmp_path / "lesson.tex").write_text(awkward.to_latex(document=True), "utf-8")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=batchmode", "lesson.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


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


@pytest.mark.parametrize(("flags", "mark"), [([], "2/21"), (["--latex"], r"\end{document}")])
def test_the_command(flags, mark, capsys):
    with pytest.raises(SystemExit) as ending:
        run(["explain", str(MODELS / "machine_maintenance.csv"), "--average", *flags])
    assert ending.value.code == 0
    assert mark in capsys.readouterr().out
