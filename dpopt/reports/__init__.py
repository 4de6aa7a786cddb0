"""Output for people: plots, web pages, workbooks, CSV and JSON."""
