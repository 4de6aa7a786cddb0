"""Every error that a user can cause."""

from typing import Any


class DpoptError(Exception):
    """Base class of all dpopt's errors."""


class ModelError(DpoptError, ValueError):
    """The model, its file, the criterion or an option is not valid."""


class LabelError(ModelError, KeyError):
    """A state, action or metric that the model does not have."""

    __str__ = Exception.__str__  # KeyError would wrap the message in quotes
    state: Any = None  # the missing state, which a wider truncation may have


class InfeasibleError(DpoptError):
    """No policy meets the constraints."""


class ConvergenceError(DpoptError):
    """A method stopped before it could prove the accuracy asked for.

    `solution` is the best answer so far, with its policy and an error bound that holds, or None
    if the method had nothing to show.
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution


class TooLargeError(ModelError):
    """The model, or the work asked for, is past a stated limit of size."""
