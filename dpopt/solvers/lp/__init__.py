"""The primal and dual linear programs. Importing `programs` or `solvers` loads cvxpy."""
