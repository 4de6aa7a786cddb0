"""What to optimise. Each criterion reduces a model to an array problem and to a linear program."""

from dpopt.core.criteria.average import Average
from dpopt.core.criteria.criterion import Criterion
from dpopt.core.criteria.discounted import Discounted
from dpopt.core.criteria.finite import FiniteHorizon
from dpopt.core.criteria.total import Total

__all__ = ["Average", "Criterion", "Discounted", "FiniteHorizon", "Total"]
