"""Arrays in, arrays out. The methods are here; below them lie equations, chains and kernels."""
