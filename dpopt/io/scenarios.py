"""Scenario files: a model, its parameters and a criterion, in TOML. Reading one runs no code."""

import inspect
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import scipy.stats

from dpopt.core import labels
from dpopt.core.builders.noise import rounded
from dpopt.core.constraints import Limit, Objective
from dpopt.core.criteria import Average, Criterion, Discounted, FiniteHorizon, Total
from dpopt.core.files import SAVED, Location, as_path, reading
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.io.reading import read, saved_goals, saved_model
from dpopt.io.storage import load
from dpopt.models import LIBRARY
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.solution import Solution
from dpopt.solvers.solve import solve

KEYS = (
    "model",
    "table",
    "parameters",
    "criterion",
    "start",
    "limits",
    "objective",
    "deterministic",
)
CRITERION_KEYS = ("discount", "rate", "durations", "horizon", "terminal_value", "must_stop")
CRITERIA = (
    'The criterion is "average", "total", { must_stop = true }, { discount = 0.95 }, '
    "{ rate = 0.05 } or { horizon = 12 }."
)


@dataclass(frozen=True, eq=False)
class Scenario:
    """What `read_scenario` returns: a question about a model, which is built on first use.

    If its table is a saved result, it asks that result's question, but for what it sets itself.

    Attributes:
        path: the file, which the names of its tables are relative to.
        settings: its contents, with any changes.
    """

    path: Path
    settings: Mapping[str, Any]

    def __post_init__(self) -> None:
        settings = self.settings
        with self._naming_the_file():
            _check_keys(settings, KEYS, "A scenario")
            if ("model" in settings) == ("table" in settings):
                raise ModelError('Give either model = "..." or table = "...", but not both.')
            for key, kind, example in (
                ("model", str, '"periodic_review"'),
                ("table", str | list, '"machine.csv"'),
                ("parameters", dict, "{ holding_cost = 1 }"),
                ("objective", str, '"min blocking"'),
                ("limits", list, '["blocking <= 0.05"]'),
                ("deterministic", bool, "true"),
            ):
                if key in settings and not isinstance(settings[key], kind):
                    raise ModelError(f"Write {key} as in {key} = {example}.")
            if "model" in settings:
                library_model(settings["model"])
            for key in settings.get("parameters", {}).keys() & set(KEYS) - self.accepted:
                raise ModelError(f"Move {key} above the line [parameters].")
            if "start" in settings and "start" in settings.get("parameters", {}):
                raise ModelError("start is set both above and below [parameters]. Keep one.")

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            raise type(error)(f"{self.path}: {error}") from None

    @property
    def accepted(self) -> set[str]:
        """The names that `parameters` may have."""
        if self._is_saved:
            return {"start"}
        build = LIBRARY[self.settings["model"]] if "model" in self.settings else read
        return set(inspect.signature(build).parameters) - {"path"}

    @property
    def _is_saved(self) -> bool:
        return [table.suffix.lower() for table in self.tables] == [SAVED]

    @cached_property
    def _saved(self) -> MDP | Evaluation | None:
        return load(self.tables[0]) if self._is_saved else None

    @property
    def parameters(self) -> dict[str, Any]:
        """The library model's arguments, or those of `dp.read`, as they were written."""
        return deepcopy(self.settings.get("parameters", {}))

    @property
    def limits(self) -> list[str | Limit]:
        """The constraints, as in "blocking <= 0.05", after those of a saved solution."""
        return [*saved_goals(self._saved).get("subject_to", []), *self.settings.get("limits", [])]

    @property
    def objective(self) -> str | Objective | None:
        """As in "min blocking"; None for the model's own reward or cost."""
        return self.settings.get("objective", saved_goals(self._saved).get("objective"))

    @property
    def goals(self) -> dict[str, Any]:
        """Whichever of `subject_to`, `objective` and `deterministic` it sets, for `dp.solve`."""
        goals = {"subject_to": self.limits, "objective": self.objective}
        goals["deterministic"] = (saved_goals(self._saved) | {**self.settings}).get("deterministic")
        return {name: value for name, value in goals.items() if value}

    @property
    def tables(self) -> list[Path]:
        """The files that the model is read from; none for a library model."""
        return [self.path.parent / str(f) for f in labels.one_or_many(self.settings.get("table"))]

    @cached_property
    def mdp(self) -> MDP:
        """The model."""
        with self._naming_the_file():
            if "model" in self.settings:
                given = {name: _with_distributions(v, name) for name, v in self.parameters.items()}
                return LIBRARY[self.settings["model"]](**given)
            _check_keys(self.parameters, sorted(self.accepted), "A table's [parameters]")
            files = self.tables
            if self._saved is not None:
                return saved_model(self._saved, files[0], **self.parameters)
            return read(files[0] if len(files) == 1 else files, **self.parameters)

    @cached_property
    def criterion(self) -> Criterion | None:
        """None if the file leaves it to the command line."""
        given = self.settings.get("criterion")
        if given is None and isinstance(self._saved, Evaluation):
            return self._saved.question.as_asked.criterion
        if isinstance(given, dict) and isinstance(last := given.get("terminal_value"), dict):
            given = given | {"terminal_value": self._matched(last)}
        with self._naming_the_file():
            return None if given is None else _criterion(given)

    @cached_property
    def start(self) -> Any:
        """A state, a mapping of states to probabilities, or None for the model's own start."""
        given = self.settings.get("start")
        if isinstance(given, dict) and given.keys() == set(names := self.mdp.states.names):
            given = [given[name] for name in names] if len(names) > 1 else given[names[0]]
        return None if given is None else self._matched(_hashable(given))

    def _matched(self, given: Any) -> Any:
        match = labels.matcher(self.mdp.states)
        with self._naming_the_file():
            return labels.matched(match, given)

    def with_parameters(self, changes: Mapping[str, Any] | None = None, **more: Any) -> "Scenario":
        """A new scenario with other values.

        Args:
            changes: by name. That is a parameter, such as "fixed_cost"; a part of one, such as
                "demand.mean" or "service_rates.0"; or a part of the criterion, such as "discount".
            **more: the same, as keywords.

        Raises:
            ModelError: the scenario has no such setting.
        """
        settings, accepted = deepcopy(dict(self.settings)), self.accepted
        changes, of_criterion = {**(changes or {}), **more}, set(CRITERION_KEYS) - accepted
        for name, value in changes.items():
            first, *rest = name.split(".")
            section = "criterion" if first in of_criterion else "parameters"
            with self._naming_the_file():
                if section == "parameters":
                    _check_keys([first], [*sorted(accepted), "discount", "horizon"], "A change")
                if not isinstance(settings.get(section), dict):
                    settings[section] = _written(self.criterion) if first in of_criterion else {}
                if first == "start":
                    settings.pop("start", None)
                _assign(settings[section], [first, *rest], value)
        changed = replace(self, settings=settings)
        if "mdp" in vars(self) and changes.keys() <= of_criterion:
            vars(changed)["mdp"] = self.mdp  # only the criterion differs
        return changed

    def check_changes(self, names: Iterable[str], criterion: bool, start: bool) -> None:
        """Refuse changes that a criterion or a start, given apart from this file, would undo."""
        undone = {"start"} if start else set()
        undone |= set(CRITERION_KEYS) - self.accepted if criterion else set()
        for name in undone.intersection(name.partition(".")[0] for name in names):
            raise ModelError(
                f"Changing {name} would do nothing, since the "
                f"{'start' if name == 'start' else 'criterion'} that you gave takes the place of "
                f"that in {self.path}. Leave out one of the two."
            )

    def check_horizon(self, criterion: Criterion, limits: Iterable[Any]) -> None:
        """A limit on each period is saved as one limit for each, so it fits no other horizon."""
        periods = self._saved.criterion.horizon if isinstance(self._saved, Evaluation) else None
        for limit in limits if periods and periods != criterion.horizon else ():
            if isinstance(limit, Limit) and limit.period is not None:
                raise ModelError(
                    f"{self.tables[0]} has limits such as {limit} for its own {periods:,} periods. "
                    "For another criterion, save the model alone and give the limits again."
                )

    def solve(self, **options: Any) -> Solution:
        """The solution for this scenario's criterion, start, constraints and objective.

        Args:
            **options: for `dp.solve`. They take the place of the scenario's own.
        """
        if self.criterion is None:
            raise ModelError(f"{self.path} has no criterion. {CRITERIA}")
        self.check_horizon(self.criterion, () if "subject_to" in options else self.limits)
        return solve(self.mdp, self.criterion, **{"start": self.start} | self.goals | options)


def read_scenario(path: Location, **changes: Any) -> Scenario:
    """Read a TOML file that names a model, its parameters and a criterion.

    Args:
        path: the file; or one from `save`, for the question that a saved result answered.
        **changes: values in place of the file's, as for `Scenario.with_parameters`.

    Returns:
        The scenario, with its `mdp`, its `criterion` and `solve()`.

    Raises:
        ModelError: naming the file and the setting at fault.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     _ = Path(folder, "toy.toml").write_text('model = "toymaker"')
        ...     scenario = read_scenario(Path(folder, "toy.toml"), discount=0.9)
        >>> round(scenario.solve().objective, 1)
        22.2
    """
    path = as_path(path)
    with reading(path, "TOML"):
        saved = path.suffix.lower() == SAVED
        settings = {"table": path.name} if saved else tomllib.loads(path.read_text("utf-8-sig"))
    return Scenario(path, settings).with_parameters(changes)


def library_model(name: str) -> Any:
    if name not in LIBRARY:
        advice = labels.suggestion(name, LIBRARY) or " `dpopt models` lists them."
        raise ModelError(f"The library has no model {name!r}.{advice}")
    return LIBRARY[name]


def _check_keys(given: Collection[str], known: Collection[str], what: str) -> None:
    for key in given:
        if key not in known:
            raise ModelError(
                f"{what} has {key!r}, but may have only {', '.join(known)}."
                + labels.suggestion(key, known)
            )


def _assign(container: Any, keys: list[str], value: Any) -> None:
    try:
        for depth, key in enumerate(keys, 1):
            at = int(key) if isinstance(container, list) else key
            if depth == len(keys):
                container[at] = value
            container = container[at]
    except (LookupError, TypeError, ValueError):
        raise ModelError(f"The scenario has no setting {'.'.join(keys)!r} to change.") from None


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _criterion(given: Any) -> Criterion:
    if given in ("average", "total"):
        return Average() if given == "average" else Total()
    if isinstance(given, dict):
        _check_keys(given, CRITERION_KEYS, "The criterion")
        if "horizon" in given and given.keys() <= {"horizon", "discount", "terminal_value"}:
            last = given.get("terminal_value", 0.0)
            return FiniteHorizon(given["horizon"], given.get("discount", 1.0), last)
        if given.keys() == {"must_stop"} and isinstance(given["must_stop"], bool):
            return Total(given["must_stop"])
        if given and given.keys() <= {"discount", "rate", "durations"}:
            return Discounted(**given)
    raise ModelError(f"{CRITERIA} It cannot be {given!r}.")


def _written(criterion: Criterion | None) -> dict[str, Any]:
    """A criterion's settings, less those that are not set."""
    held = vars(criterion).items() if criterion else ()
    given = {name: value for name, value in held if value is not None and value is not False}
    return {"horizon" if name == "periods" else name: value for name, value in given.items()}


def _with_distributions(value: Any, name: str) -> Any:
    """A parameter, with each table that describes a distribution turned into it."""
    if isinstance(value, list):
        return [_with_distributions(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    if "distribution" in value:
        return _scipy_distribution(name, **value)
    if name in ("demand", "demands", "wear") and all(str(key).isdecimal() for key in value):
        return {int(key): chance for key, chance in value.items()}
    return value


def _scipy_distribution(what: str, /, distribution: Any, **given: Any) -> Any:
    """A discrete distribution of scipy.stats, or a continuous one rounded to 0, 1, 2, ..."""
    kinds = scipy.stats.rv_discrete | scipy.stats.rv_continuous
    known = {name: one for name, one in vars(scipy.stats).items() if isinstance(one, kinds)}
    known["geometric"] = lambda mean: scipy.stats.geom(1 / (1 + mean), loc=-1)
    if str(distribution) not in known:
        advice = labels.suggestion(distribution, known)
        raise ModelError(f"{what}: scipy.stats has no distribution {distribution!r}.{advice}")
    if distribution == "poisson" and "mean" in given and "mu" not in given:
        given["mu"] = given.pop("mean")
    family = known[distribution]
    continuous = isinstance(family, scipy.stats.rv_continuous)
    try:
        frozen = family(**{name: float(value) for name, value in given.items()})
    except (TypeError, ValueError, ZeroDivisionError):
        shapes = [getattr(family, "shapes", "mean"), *["loc", "scale"] * continuous]
        raise ModelError(
            f"{what}: {distribution} takes a number for {', '.join(filter(None, shapes))}; "
            f"it was given {given}."
        ) from None
    return rounded(frozen, lowest=0) if continuous else frozen
