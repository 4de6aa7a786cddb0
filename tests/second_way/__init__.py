"""Models written from the docstrings and the manual alone, with plain solvers to compare against.

`plain` holds the representation and its solvers, `library` each model of `dp.models`, and
`builders` random models stated both ways. Only `builders` imports dpopt.
"""
