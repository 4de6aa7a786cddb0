"""The model and its policies."""
