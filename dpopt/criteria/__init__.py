"""What to optimise. Each criterion reduces a model to an array problem and to a linear program."""

from dpopt.criteria.average import Average
from dpopt.criteria.criterion import Criterion
from dpopt.criteria.discounted import Discounted
from dpopt.criteria.finite import FiniteHorizon
from dpopt.criteria.total import Total

__all__ = ["Average", "Criterion", "Discounted", "FiniteHorizon", "Total"]
