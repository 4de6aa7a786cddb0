"""Duality and the algorithms, written out for a small model."""

from dpopt.teaching.complementarity import Slackness, slackness
from dpopt.teaching.improvement import ExactEvaluation, evaluation
from dpopt.teaching.iterations import IterationTable, iteration_table
from dpopt.teaching.lesson import explain
from dpopt.teaching.optimum import Exact, exact
from dpopt.teaching.page import Lesson
from dpopt.teaching.pivoting import Trace, pivots
from dpopt.teaching.writing import programs

__all__ = [
    "Exact",
    "ExactEvaluation",
    "IterationTable",
    "Lesson",
    "Slackness",
    "Trace",
    "evaluation",
    "exact",
    "explain",
    "iteration_table",
    "pivots",
    "programs",
    "slackness",
]
