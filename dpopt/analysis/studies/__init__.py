"""What-if studies: one model, solved over a grid of parameters."""

from dpopt.analysis.studies.sweeping import sweep

__all__ = ["sweep"]
