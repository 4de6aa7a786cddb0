"""Deterministic dynamic programming on networkx graphs."""
