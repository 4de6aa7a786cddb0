"""`dpopt sweep`."""

import signal
import sys
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from typer import Exit, Option

import dpopt as dp
from dpopt.cli import output
from dpopt.cli.question import Asked, asking, assignments, toml_value
from dpopt.core.files import SAVED
from dpopt.reports.json import table_json
from dpopt.solvers.results.summary import number

MAX_STEPS = 1_000_000
ROWS_SHOWN = 60


@asking
def sweep(
    asked: Asked,
    vary: Annotated[
        list[str] | None,
        Option(help="NAME=1,2,5 or NAME=FIRST:LAST:STEP; repeatable.", metavar="NAME=VALUES"),
    ] = None,
    method: output.Method = "auto",
    tol: output.Tolerance = None,
    time_limit: Annotated[float | None, Option(help="Seconds for each point.")] = None,
    workers: Annotated[int, Option(help="The number of processes.")] = 1,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    checkpoint: Annotated[
        Path | None, Option(help="Keep finished points here; by default beside --out, until done.")
    ] = None,
    json: output.Json = False,
    out: output.Out = None,
    plot: output.Plot = None,
) -> None:
    """Solve over a grid of parameters: a scenario's, discount, horizon, or a {name} in a limit."""
    output.check_files(out, plot, asked.inputs)
    if any(path.suffix.lower() == SAVED for path in out or []):
        raise dp.ModelError("A study is a table: write it to .csv, .json, .xlsx or .html.")
    grid = {name: _values(text) for name, text in assignments(vary, "--vary").items()}
    if not vary or len(grid) < len(vary):
        raise dp.ModelError("Say what to vary, each name once, as in --vary discount=0.9,0.95.")
    options = {"deterministic": False} | asked.given_goals
    options |= {"start": asked.start_state} if asked.start else {}
    kept = checkpoint or (out[0].with_name(f"{out[0].name}.checkpoint") if out else None)
    if workers > 1 or scheduler:  # so that Ctrl-C first stops the workers
        signal.signal(signal.SIGINT, signal.default_int_handler)
    with ExitStack() as stack:
        table = dp.sweep(
            asked.scenario or asked.mdp,
            grid,
            asked.criterion if asked.criteria_given else None,
            workers=workers,
            executor=stack.enter_context(_client(scheduler)) if scheduler else None,
            checkpoint=kept,
            method=method,
            tol=tol,
            time_limit=time_limit,
            **options,
        )
    print(table_json(table) if json else _printed(table))
    output.write_files(table, out, plot, asked.inputs)
    if failures := table["error"].count():
        print(f"error: {failures:,} of {len(table):,} points failed.", file=sys.stderr)
        raise Exit(1)
    if kept and not checkpoint:
        kept.unlink()


def _values(text: str) -> list[Any]:
    if text.count(":") == 2:
        try:
            first, last, step = map(Decimal, text.split(":"))  # so that 0:0.3:0.1 ends on 0.3
            if 0 <= (steps := (last - first) / step) < MAX_STEPS:
                kind = float if first % 1 or step % 1 else int
                return [kind(first + count * step) for count in range(int(steps) + 1)]
        except ArithmeticError:
            pass
        raise dp.ModelError(f"{text!r} is not FIRST:LAST:STEP with at most {MAX_STEPS:,} steps.")
    if isinstance(values := toml_value(f"[{text}]"), list):
        return values
    return [_word(word.strip()) for word in text.split(",")]


def _word(word: str) -> float | str:
    try:
        return float(word)
    except ValueError:
        return word


def _client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address)
    except ImportError:
        raise dp.ModelError("--scheduler needs Dask: install dpopt with its dask extra.") from None
    except (OSError, ValueError) as error:
        raise dp.ModelError(f"Cannot reach a Dask scheduler at {address}: {error}") from None


def _printed(table: pd.DataFrame) -> str:
    """Numbers in columns, and then each point's rule or error."""
    figures = table.drop(columns=["error_bound", "rule", "seconds", "error"]).head(ROWS_SHOWN)
    for name in figures.columns.difference(table.attrs["parameters"]):
        figures[name] = ["-" if pd.isna(v) else number(v, abs(v)) for v in figures[name]]
    failed = table["error"].map("FAILED: {}".format, "ignore")
    words = ["rule", *failed.combine_first(table["rule"]).fillna("")]
    lines = figures.astype(str).to_string(index=False).splitlines()
    rows = [f"{line}  {' '.join(text.split())}" for line, text in zip(lines, words, strict=False)]
    more = [f"... and {len(table) - ROWS_SHOWN:,} more points; --out writes them all."]
    return "\n".join([table.attrs["goal"], *rows, *more * (len(table) > ROWS_SHOWN)])
