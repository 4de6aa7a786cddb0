"""`dpopt explain`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import dpopt as dp
from dpopt.cli import output
from dpopt.cli.question import Asked, asking
from dpopt.core.files import check_path
from dpopt.core.parsing import as_objective
from dpopt.io.answers import read_answer


@asking
def explain(
    asked: Asked,
    weights: output.Weights = None,
    policy: Annotated[
        Path | None, Option(help="A table of state, action to evaluate, and to start from.")
    ] = None,
    latex: Annotated[bool, Option("--latex", help="Print a LaTeX document.")] = False,
    slides: Annotated[bool, Option("--slides", help="Make the LaTeX beamer slides.")] = False,
    out: Annotated[
        list[Path] | None, Option(help="Write a .txt, .html or .tex file; repeatable.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Draw the transition diagram in a .png, .svg or .pdf file.")
    ] = None,
) -> None:
    """Write out both linear programs, solve them in fractions, and trace the algorithms."""
    from dpopt.teaching.page import FORMATS  # slow to import

    mdp, inputs, out = asked.mdp, [*asked.inputs, *filter(None, [policy])], out or []
    suffixes = [check_path(path, FORMATS, inputs) for path in out]
    output.check_files(None, plot, inputs)
    goals = asked.goals()
    if objective := as_objective(goals.pop("objective", None), mdp):
        raise dp.ModelError(
            f"explain works on a model's own {mdp.amount_name}, so it cannot {objective}. "
            f"Give --objective {mdp.amount_name}, or use dpopt solve."
        )
    goals |= asked.start_or_weights(weights)
    goals["policy"] = policy and read_answer(policy, mdp)
    lesson = dp.explain(mdp, asked.criterion, **goals)
    if plot:
        dp.plots.save_plot(mdp, plot)
    lesson.write(*out, slides=slides and ".tex" in suffixes, inputs=inputs)
    as_latex = latex or (slides and ".tex" not in suffixes)
    print(lesson.to_latex(document=True, slides=slides) if as_latex else lesson)
