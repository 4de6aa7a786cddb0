"""What to solve at each point of a grid, and what to keep of the answer."""

import inspect
import os
import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from dpopt.algorithms.kernels.base import THREAD_LIMIT
from dpopt.analysis.studies.digests import digest
from dpopt.core import labels
from dpopt.core.criteria import Criterion, Discounted, FiniteHorizon, Total
from dpopt.core.mdp import MDP
from dpopt.core.policy import Policy, TimedPolicy
from dpopt.core.rules import policy_rule
from dpopt.errors import DpoptError, ModelError
from dpopt.io.scenarios import Scenario, read_scenario
from dpopt.solvers.options import Options
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.solve import solve

Point = Mapping[str, Any]
Row = dict[str, Any]
Kept = Mapping[Any, Row] | None  # a point's earlier rows by digest; None without a checkpoint
PLACEHOLDER = re.compile(r"\{(\w+)\}")
QUESTION = ("start", "subject_to", "objective", "deterministic")  # not options of a method
LISTED_STATES = 12  # a policy with no rule is spelt out up to this size


@dataclass(frozen=True)
class Study:
    model: MDP | Scenario | Callable[..., Any]
    criterion: Criterion | None  # the user's, which takes the place of a scenario's
    options: Mapping[str, Any]

    @staticmethod
    def of(model: Any, criterion: Criterion | None, options: Mapping[str, Any]) -> "Study":
        if isinstance(model, str | os.PathLike):
            model = read_scenario(model)
        if not (isinstance(model, MDP | Scenario) or callable(model)):
            raise ModelError(
                "Sweep a function that returns a model, a scenario file or a dp.MDP, "
                f"not a {type(model).__name__}."
            )
        if not isinstance(criterion, Criterion | None):
            raise ModelError(f"The criterion must be one like dp.Average(), not {criterion!r}.")
        options = {**(model.goals if isinstance(model, Scenario) else {}), **options}
        if "subject_to" in options:  # an iterator would be used up by the first point
            options["subject_to"] = labels.one_or_many(options["subject_to"])
        return Study(model, criterion, options)

    @property
    def _limits(self) -> list[Any]:
        return self.options.get("subject_to", [])

    def _for_model(self, names: Collection[str]) -> list[str]:
        """The names that are not the criterion's or a limit's, or that the model takes too."""
        texts = " ".join(limit for limit in self._limits if isinstance(limit, str))
        elsewhere = {"discount", "horizon", *PLACEHOLDER.findall(texts)}
        taken: Collection[str] = self.model.accepted if isinstance(self.model, Scenario) else ()
        if callable(self.model):
            taken = inspect.signature(self.model).parameters
        return [name for name in names if name not in elsewhere or name in taken]

    def _usual(self, model: Any) -> Criterion | None:
        """The criterion before the grid's discount and horizon are set."""
        return self.criterion or (model.criterion if isinstance(model, Scenario) else None)

    def check(self, point: Point) -> None:
        """Refuse at once what would fail at every point, such as a misspelt name."""
        given = {name: point[name] for name in self._for_model(point)}
        for limit in (limit for limit in self._limits if isinstance(limit, str)):
            for name in set(PLACEHOLDER.findall(limit)).difference(point):
                raise ModelError(f"The limit {limit!r} needs a parameter {name!r} in the grid.")
        if isinstance(self.model, Scenario):
            self.model.with_parameters(given)
            self.model.check_changes(given, self.criterion is not None, "start" in self.options)
        elif isinstance(self.model, MDP):
            for name in given:
                raise ModelError(
                    f"This model is already built, so {name!r} cannot vary: only discount, horizon "
                    "and a {name} in a limit can. Sweep a function or a scenario file instead."
                )
        else:
            signature = inspect.signature(self.model)
            try:
                signature.bind_partial(**given)
                signature.bind(**given)
            except TypeError as error:
                odd = given.keys() - signature.parameters.keys()
                hint = "".join(labels.suggestion(name, signature.parameters) for name in odd)
                raise ModelError(f"The grid does not fit the model: {error}.{hint}") from None
        usual = self._usual(self.model)
        if "discount" in point.keys() - given and "horizon" not in point:
            if usual and not usual.takes_discount:
                raise ModelError(f"{usual} has no discount to vary.")
        elif not (usual or callable(self.model) or "horizon" in point):
            raise ModelError("Give a criterion, or vary the discount or the horizon.")
        self._check_options(point, usual)

    def _check_options(self, point: Point, usual: Criterion | None) -> None:
        options = {name: value for name, value in self.options.items() if name not in QUESTION}
        method, tol = options.pop("method", "auto"), options.pop("tol", None)
        # The kind of criterion is all that matters, and a bad value fails only its own point.
        samples = {"horizon": 1, "discount": 0.5}
        spare = {name: samples[name] for name in samples if name in self._spare(point)}
        if criterion := _criterion_at(spare, usual):
            Options.checked(criterion, method, tol, options, bool(self._limits))

    def _spare(self, point: Point) -> Point:
        """The parameters that the criterion may take."""
        given = self._for_model(point)
        return {k: v for k, v in point.items() if k not in given or self.criterion is None}

    def _row(self, point: Point, kept: Kept) -> Row:
        given = {name: point[name] for name in self._for_model(point)}
        model, options = self.model, dict(self.options)
        if isinstance(model, Scenario):
            model = model.with_parameters(given) if given else model
        elif callable(model):
            model = model(**given)
        if isinstance(model, Evaluation):
            if self.criterion or self.options or given.keys() != point.keys():
                raise ModelError(
                    "The function returned a solution, so the sweep's criterion, limits and "
                    "options cannot apply. Return the model, or give them to the function."
                )
            return self._figures(model)
        criterion = _criterion_at(self._spare(point), self._usual(model))
        if isinstance(model, Scenario):
            model.check_horizon(criterion, self._limits)
            model, options = model.mdp, {"start": model.start} | options
        if not isinstance(model, MDP):
            raise ModelError(f"The function returned a {type(model).__name__}, not a dp.MDP.")
        if self._limits:
            fill = partial(PLACEHOLDER.sub, lambda name: str(point[name[1]]))
            options["subject_to"] = [fill(c) if isinstance(c, str) else c for c in self._limits]
        key = None if kept is None else digest((model, criterion, sorted(options.items())))
        if kept and key in kept:
            return kept[key] | {"resumed": True}
        return self._figures(solve(model, criterion, progress=False, **options)) | {"digest": key}

    def run(self, point: Point, kept: Kept, alone: bool) -> Row:
        """One point's figures, or its error. Unless `alone`, it keeps to one thread."""
        started, token = time.perf_counter(), THREAD_LIMIT.set(THREAD_LIMIT.get() if alone else 1)
        try:
            with nullcontext() if alone else threadpool_limits(1):
                row = self._row(point, kept)
        except Exception as error:
            row = failure(error)
        finally:
            THREAD_LIMIT.reset(token)
        return {"seconds": time.perf_counter() - started} | row

    def _figures(self, result: Evaluation) -> Row:
        figures = {"objective": result.objective, "error_bound": result.error_bound}
        prices = list(result.constraints["shadow_price"]) if hasattr(result, "constraints") else []
        for at, price in enumerate(prices):
            figures["shadow_price" + f"_{at}" * (len(prices) > 1)] = float(price)
        metrics = {name: float(value) for name, value in result.metrics.items()}
        words = {"rule": _rule(result.policy), "goal": result.question.goal}
        return {"figures": figures, "metrics": metrics, **words}


def _criterion_at(point: Point, criterion: Criterion | None) -> Any:
    if "horizon" in point:
        usual = criterion or Total()
        criterion = FiniteHorizon(point["horizon"], usual.period_discount, usual.terminal_value)
    if "discount" not in point:
        return criterion
    return (criterion or Discounted(0.0)).with_discount(point["discount"])


def _rule(policy: Policy) -> str | None:
    """A recognised rule, or else a small policy in full."""
    if rule := policy_rule(policy):
        return str(rule)
    if isinstance(policy, TimedPolicy):
        return (first := _rule(policy.at(0))) and f"in period 0, {first}"
    if type(policy) is not Policy or len(policy) > LISTED_STATES:
        return None
    steps = policy.to_frame().astype(object).to_numpy()
    return "; ".join(f"{state}: {action}" + f" ({p:.3g})" * (p < 1) for state, action, p in steps)


def failure(error: BaseException) -> Row:
    return {"error": str(error) if isinstance(error, DpoptError) else repr(error)}


class Task:
    """A point to run. It travels by cloudpickle, so a lambda reaches any executor's workers."""

    def __init__(self, study: Study, point: Point, kept: Kept) -> None:
        self.run = partial(study.run, point, kept, alone=False)

    def __call__(self) -> Row:
        return self.run()

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(self.run),)
