"""Further questions about a model and a policy."""
