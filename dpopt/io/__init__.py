"""Reading and saving files; one module per format."""

from dpopt.io.answers import read_answer
from dpopt.io.reading import read, read_states

__all__ = ["read", "read_answer", "read_states"]
