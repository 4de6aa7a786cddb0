"""Reading and saving files; one module per format."""

from dpopt.io.reading import read, read_states

__all__ = ["read", "read_states"]
