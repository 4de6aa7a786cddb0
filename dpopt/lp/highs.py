"""HiGHS itself, for what cvxpy does not offer: re-solving from a basis, and adding cuts."""

from typing import Any

import highspy
import numpy as np
import scipy.sparse as sp

from dpopt.kernels.base import Floats

Status = highspy.HighsModelStatus
VERDICTS = (Status.kOptimal, Status.kInfeasible, Status.kUnbounded, Status.kTimeLimit)

# By default HiGHS drops matrix entries up to 1e-9; these are nearly the tightest values it takes.
HIGHS_OPTIONS = {
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
}


def load(
    matrix: sp.sparray, lower: Floats, upper: Floats, caps: Floats, **options: Any
) -> highspy.Highs:
    """A maximisation, as yet of nothing, subject to lower <= matrix·x <= upper, 0 <= x <= caps."""
    highs = highspy.Highs()
    for name, value in ({"output_flag": False} | HIGHS_OPTIONS | options).items():
        highs.setOptionValue(name, value)
    highs.addVars(len(caps), np.zeros(len(caps)), caps)
    add_rows(highs, matrix, lower, upper)
    highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
    return highs


def add_rows(highs: highspy.Highs, matrix: Any, lower: Any, upper: Any) -> None:
    rows = sp.csr_array(matrix, dtype=float)
    count = rows.shape[0]
    lower, upper = np.full(count, lower, float), np.full(count, upper, float)
    highs.addRows(count, lower, upper, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)


def run(highs: highspy.Highs, objective: Floats, seconds: float = np.inf) -> Status:
    """Maximise this, over the first columns."""
    highs.changeColsCost(len(objective), np.arange(len(objective), dtype=np.int32), objective)
    highs.setOptionValue("time_limit", float(highs.getRunTime() + seconds))
    if highs.getBasis().valid:  # an old basis usually helps, but it can also stall the method
        highs.setOptionValue("simplex_iteration_limit", 1_000 + 2 * highs.getNumRow())
        highs.run()
        highs.setOptionValue("simplex_iteration_limit", highspy.kHighsIInf)
        if highs.getModelStatus() in VERDICTS:
            return highs.getModelStatus()
        highs.clearSolver()
    highs.run()
    return highs.getModelStatus()


def typical(amounts: Floats) -> float:
    """A scale for these; the median, unlike the maximum, is not set by one huge penalty."""
    sizes = np.abs(amounts[amounts != 0])
    return float(np.median(sizes)) if len(sizes) else 1.0
