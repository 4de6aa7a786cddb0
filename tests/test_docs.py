"""The code in the docs runs, and so does every example, from an empty folder."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

from dpopt.cli.app import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page(page, tmp_path):
    """A page's Python blocks share one namespace; its `dpopt` commands must exit with 0."""
    shutil.copytree(ROOT / "models", tmp_path / "models")
    namespace = {"__name__": "page"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            assert page.name == "index.md" or '"models/' not in code, "it must run from any folder"
            exec(compile(code, str(page), "exec"), namespace)
            continue
        for line in re.findall(r"^dpopt (.*)", code, re.MULTILINE):
            with pytest.raises(SystemExit) as ending:
                run(shlex.split(line, comments=True))
            assert ending.value.code == 0, line


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_example(script, tmp_path):
    assert "assert " in script.read_text("utf-8"), "an example checks its own result"
    runpy.run_path(str(script), run_name="__main__")
    assert list(tmp_path.iterdir()) == [], "an example leaves no file behind"
