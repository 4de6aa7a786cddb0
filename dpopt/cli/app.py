"""The `dpopt` command. It exits with 1 for no solution or disagreement, and 2 for bad input."""

import atexit
import gc
import io
import signal
import sys
import warnings
from typing import Annotated

import typer

import dpopt as dp
from dpopt.cli.check import check
from dpopt.cli.explain import explain
from dpopt.cli.formulate import formulate
from dpopt.cli.frontier import frontier
from dpopt.cli.models import models
from dpopt.cli.solve import solve
from dpopt.cli.sweep import sweep
from dpopt.cli.template import template

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (solve, check, explain, frontier, formulate, sweep, models, template):
    app.command()(command)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"dpopt {dp.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    """Solve Markov decision processes, and prove the answers."""


def run(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="dpopt")
    except dp.DpoptError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, dp.ModelError) else 1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then works inside an LP solver too
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a label's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *where, **more: f"warning: {message}\n"
    # The libraries' objects last as long as the process: searching them for garbage wastes 0.3 s.
    gc.freeze()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    run()
