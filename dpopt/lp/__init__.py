"""The primal and dual linear programs. Importing a module of this package loads cvxpy."""
