"""Models that change from one period to the next."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

from dpopt.core.builders.data import ModelData
from dpopt.errors import ModelError


@dataclass(frozen=True, eq=False, repr=False)
class PeriodData(ModelData):
    """A model for each period. The inherited fields are those of period 0."""

    periods: tuple[ModelData, ...] = ()
    repeat: bool = False


def by_period(models: Iterable[ModelData], *, repeat: bool = False) -> ModelData:
    """Join one model per period, for a finite horizon. All must have the same states.

    Actions, rewards and transitions may differ. A model that appears twice is stored once. With
    `repeat=True` the list starts again when it ends, as seasons do.

    Raises:
        ModelError: the models differ in their states, their sense or the names of their metrics.
    """
    periods = tuple(models) if isinstance(models, Iterable) else ()
    if not periods or not all(
        isinstance(m, ModelData) and not getattr(m, "periods", ()) for m in periods
    ):
        raise ModelError("by_period needs a list of models, each of them for a single period.")
    first = periods[0]
    for period, model in enumerate(periods):
        for differs, what in (
            (not model.states.equals(first.states), "states, or their order"),
            (model.sense != first.sense, "sense: one has rewards and the other costs"),
            (model.metrics.keys() != first.metrics.keys(), "metrics"),
        ):
            if differs:
                raise ModelError(f"The models of periods 0 and {period} differ in their {what}.")
    shared = {field.name: getattr(first, field.name) for field in fields(ModelData)}
    return PeriodData(**shared, periods=periods, repeat=repeat)
