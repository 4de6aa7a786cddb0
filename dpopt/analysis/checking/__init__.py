"""The cross-check: every method on the same model, and the conditions for optimality."""
