"""The primal and dual linear programs. Importing `programs` or `basis` loads cvxpy."""
