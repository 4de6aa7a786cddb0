"""Duality and the algorithms, written out for a small model."""

from dpopt.teaching.complementarity import slackness
from dpopt.teaching.improvement import evaluation
from dpopt.teaching.iterations import iteration_table
from dpopt.teaching.lesson import explain
from dpopt.teaching.optimum import exact
from dpopt.teaching.pivoting import pivots
from dpopt.teaching.writing import programs

__all__ = ["evaluation", "exact", "explain", "iteration_table", "pivots", "programs", "slackness"]
