"""From a question to a `Solution`. Start at `solve.py`."""
