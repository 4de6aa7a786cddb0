"""Models that change from one period to the next."""

from collections.abc import Iterable
from dataclasses import replace

from dpopt.core.builders.data import ModelData
from dpopt.core.builders.truncation import SHORTLISTED, SMALLER
from dpopt.errors import ModelError


def by_period(models: Iterable[ModelData], repeat: bool = False) -> ModelData:
    """The first model, with all of them as its periods."""
    periods = tuple(models) if isinstance(models, Iterable) else ()
    if not periods or not all(isinstance(m, ModelData) and not m.periods for m in periods):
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
    if any(cap.shortlisted for model in periods for cap in model.truncations.values()):
        raise ModelError(f"{SHORTLISTED} {SMALLER}")
    caps = {name: cap.altered() for name, cap in first.truncations.items()}
    return replace(first, periods=periods, repeat=repeat, truncations=caps)
