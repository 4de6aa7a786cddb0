"""A model's bare arrays, their graph, and the linear systems of one policy's Markov chain."""
