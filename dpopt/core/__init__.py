"""The question: a model, its labels, a criterion, policies and limits."""
