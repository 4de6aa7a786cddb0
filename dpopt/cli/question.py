"""The arguments that say which model to solve, and for what. Every such command shares them."""

import inspect
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import dpopt as dp
from dpopt.core.files import SAVED
from dpopt.core.labels import matched, matcher, one_or_many
from dpopt.io.cells import as_number

CRITERION, GOALS, MODEL, FILE = "Criterion", "Limits and objective", "Model", "Reading a table"
FILE_OPTIONS = ("terminal", "normalize", "reward", "cost", "sheet", "decimal", "encoding")

Texts = list[str] | None


def number(text: str) -> float:
    """As one would type it in a table: 0.8, 4/5, 80% or 0,8."""
    if not isinstance(read := as_number(text, None, ","), float):
        raise BadParameter(f"Expected a number such as 0.8 or 4/5, not {read!r}.")
    return read


NUMBER = {"parser": number, "metavar": "NUMBER"}


def _option(text: str, panel: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


@dataclass
class Asked:
    file: Annotated[
        Path,
        Argument(
            help="A table, a .toml scenario, or a saved model or solution.", show_default=False
        ),
    ]
    discount: Annotated[
        float | None, _option("Discount factor per period, as 0.8 or 4/5.", CRITERION, **NUMBER)
    ] = None
    rate: Annotated[float | None, _option("Continuous discount rate.", CRITERION, **NUMBER)] = None
    durations: Annotated[
        str | None, _option("'fixed' or 'exponential', to discount durations.", CRITERION)
    ] = None
    average: Annotated[bool, _option("Long-run average.", CRITERION, "--average")] = False
    total: Annotated[bool, _option("Total without discounting.", CRITERION, "--total")] = False
    must_stop: Annotated[
        bool, _option("Total over policies that reach a terminal state.", CRITERION, "--must-stop")
    ] = False
    horizon: Annotated[int | None, _option("Number of periods; may be discounted.", CRITERION)] = (
        None
    )
    limit: Annotated[Texts, _option('As in "blocking <= 0.05"; repeatable.', GOALS)] = None
    objective: Annotated[str | None, _option('Another objective, as in "min blocking".', GOALS)] = (
        None
    )
    deterministic: Annotated[
        bool | None, _option("Meet the limits without randomising, in solve and sweep.", GOALS)
    ] = None
    terminal: Annotated[
        Texts, _option("A state where the process ends; repeatable.", MODEL, metavar="STATE")
    ] = None
    start: Annotated[str | None, _option("The starting state.", MODEL, metavar="STATE")] = None
    changes: Annotated[
        Texts,
        _option("Change a scenario's parameter; repeatable.", MODEL, "--set", metavar="NAME=VALUE"),
    ] = None
    normalize: Annotated[bool, _option("Rescale rounded probabilities.", FILE, "--normalize")] = (
        False
    )
    reward: Annotated[str | None, _option("The column, or PRISM label, to maximise.", FILE)] = None
    cost: Annotated[str | None, _option("The column, or PRISM label, to minimise.", FILE)] = None
    columns: Annotated[
        Texts, _option("The file's header for a column; repeatable.", FILE, metavar="NAME=HEADER")
    ] = None
    sheet: Annotated[str | None, _option("The sheet of transitions.", FILE)] = None
    decimal: Annotated[str | None, _option("The decimal mark, if it is ambiguous.", FILE)] = None
    encoding: Annotated[str | None, _option("The text encoding, if it is unusual.", FILE)] = None

    def __post_init__(self) -> None:
        if self.durations and not self._discounted:
            raise dp.ModelError("--durations goes with --discount or --rate, and no --horizon.")

    @property
    def _discounted(self) -> bool:
        return self.rate is not None or (self.discount is not None and self.horizon is None)

    @property
    def criteria_given(self) -> int:
        total = self.total or self.must_stop
        return self._discounted + self.average + total + (self.horizon is not None)

    @property
    def _reading(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in FILE_OPTIONS}
        given["columns"] = assignments(self.columns, "--columns")
        return {name: value for name, value in given.items() if value}

    @cached_property
    def scenario(self) -> Any:
        """None unless the file is a scenario, or comes from `save`."""
        changes = {
            key: toml_value(text) for key, text in assignments(self.changes, "--set").items()
        }
        if self.file.suffix.lower() not in (".toml", SAVED):
            if changes:
                raise dp.ModelError(f"--set changes a .toml scenario, but {self.file} is not one.")
            return None
        scenario, reading = dp.read_scenario(self.file, **changes), self._reading
        scenario.check_changes(changes, bool(self.criteria_given), self.start is not None)
        own = scenario.parameters  # which the repeatable options add to
        if self.terminal:
            ends = [*one_or_many(listed := own.get("terminal")), *self.terminal]
            reading["terminal"] = (
                dict.fromkeys(ends, 0) | listed if isinstance(listed, dict) else ends
            )
        if self.columns and isinstance(own.get("columns"), dict):
            reading["columns"] = own["columns"] | reading["columns"]
        return scenario.with_parameters(reading)

    @property
    def inputs(self) -> list[Path]:
        """The files that are read, which no output may replace."""
        return [self.file, *(self.scenario.tables if self.scenario else [])]

    @cached_property
    def mdp(self) -> dp.MDP:
        if self.scenario:
            return self.scenario.mdp
        return dp.read(self.file, start=self.start, **self._reading)

    @property
    def start_state(self) -> Any:
        if self.start is None:
            return self.scenario.start if self.scenario else None
        return matcher(self.mdp.states)(self.start)

    def start_or_weights(self, weights: Texts) -> dict[str, Any]:
        """The start, or the states' weights. A bare number is for all states not named."""
        if not weights:
            return {"start": self.start_state}
        parts = [text.rpartition("=") for text in weights]
        named = {name: number(size) for name, equals, size in parts if equals}
        named = matched(matcher(self.mdp.states), named)
        others = [0.0, *(number(size) for _, equals, size in parts if not equals)][-1]
        return {"start": self.start, "weights": dict.fromkeys(self.mdp.states, others) | named}

    @cached_property
    def criterion(self) -> dp.Criterion:
        """The one on the command line, else the scenario's."""
        own = self.scenario and self.scenario.criterion
        if own and not self.criteria_given:
            return own
        if self.criteria_given != 1:
            raise dp.ModelError(
                "Choose one criterion: --discount G, --average, --total or --horizon N."
            )
        if self.horizon is not None:  # no option gives a terminal value, so the scenario's stays
            discount = 1.0 if self.discount is None else self.discount
            return dp.FiniteHorizon(self.horizon, discount, own.terminal_value if own else 0.0)
        if self._discounted:
            durations: Any = self.durations
            return dp.Discounted(self.discount, rate=self.rate, durations=durations)
        return dp.Average() if self.average else dp.Total(self.must_stop)

    @property
    def given_goals(self) -> dict[str, Any]:
        """The scenario's goals, with the limits given here added, and the rest replaced."""
        goals = self.scenario.goals if self.scenario else {}
        goals["subject_to"] = [*goals.get("subject_to", []), *(self.limit or [])]
        given = {"objective": self.objective, "deterministic": self.deterministic}
        goals |= {name: value for name, value in given.items() if value is not None}
        return {name: value for name, value in goals.items() if value}

    def goals(self, deterministic: bool = False) -> dict[str, Any]:
        """`given_goals` for one criterion. Say whether the command takes `deterministic`."""
        goals = self.given_goals
        if self.scenario:
            self.scenario.check_horizon(self.criterion, goals.get("subject_to", []))
        if not deterministic and goals.pop("deterministic", False) and "subject_to" in goals:
            raise dp.ModelError(
                f"{'--deterministic' if self.deterministic else self.file} asks for a policy that "
                "does not randomise, which only solve and sweep can find. Give --no-deterministic "
                "to allow randomising."
            )
        return goals


def assignments(texts: Texts, flag: str) -> dict[str, str]:
    parts = [text.partition("=") for text in texts or []]
    for name, equals, _ in parts:
        if not equals:
            raise dp.ModelError(f"{flag} takes NAME=VALUE, not {name!r}.")
    return {name.strip(): value.strip() for name, _, value in parts}


def toml_value(text: str) -> Any:
    """The number, list or table that the text spells, or else the text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text


def asking(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, an `Asked`, by that class's arguments and options."""
    shared = inspect.signature(Asked).parameters
    _, *others = inspect.signature(command).parameters.values()
    own = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in others]

    @wraps(command)
    def run(**given: Any) -> None:
        command(Asked(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*shared.values(), *own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
