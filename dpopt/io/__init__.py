"""Reading models from files; one module per format."""

from dpopt.io.reading import read

__all__ = ["read"]
