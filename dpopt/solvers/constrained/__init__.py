"""Limits on metrics: the best policy under them, their prices, and the trade-off curve."""
