"""The arguments that say which model to solve, and for what. Every such command shares them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dpopt as dp
from dpopt.builders import labels

CRITERION = "Criterion"
MODEL = "Model"


def _option(text: str, panel: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


@dataclass
class Asked:
    file: Annotated[Path, Argument(help="The model.", show_default=False)]
    discount: Annotated[float | None, _option("Discount factor per period.", CRITERION)] = None
    rate: Annotated[float | None, _option("Continuous discount rate.", CRITERION)] = None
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
    terminal: Annotated[
        list[str] | None,
        _option("A state where the process ends; repeatable.", MODEL, metavar="STATE"),
    ] = None
    start: Annotated[str | None, _option("The starting state.", MODEL, metavar="STATE")] = None
    normalize: Annotated[bool, _option("Rescale rounded probabilities.", MODEL, "--normalize")] = (
        False
    )

    @cached_property
    def mdp(self) -> dp.MDP:
        return dp.read(self.file, terminal=self.terminal, normalize=self.normalize)

    @property
    def start_state(self) -> Any:
        return None if self.start is None else typed(self.start, self.mdp.states)

    @cached_property
    def criterion(self) -> dp.Criterion:
        discounted = self.rate is not None or (self.discount is not None and self.horizon is None)
        total = self.total or self.must_stop
        if discounted + self.average + total + (self.horizon is not None) != 1:
            raise dp.ModelError(
                "Choose one criterion: --discount G, --average, --total or --horizon N."
            )
        if self.horizon is not None:
            return dp.FiniteHorizon(self.horizon, 1.0 if self.discount is None else self.discount)
        if discounted:
            durations: Any = self.durations
            return dp.Discounted(self.discount, rate=self.rate, durations=durations)
        return dp.Total(self.must_stop) if total else dp.Average()


def typed(text: Any, known: Any) -> Any:
    """The label that this text spells, such as the number 3 for "3"; else the text itself."""
    return {str(label): label for label in labels.flat(known)}.get(str(text), text)


def asking(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, an `Asked`, by that class's arguments and options."""
    shared = inspect.signature(Asked).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @wraps(command)
    def run(**given: Any) -> None:
        command(Asked(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*shared.values(), *own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
