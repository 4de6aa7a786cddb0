"""Answers in the user's labels, sign and units."""
