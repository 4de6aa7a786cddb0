"""Running a named method on a model: the one table of methods, and their options."""
