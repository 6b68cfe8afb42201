"""Slow NumPy twins of the kernels, which share no code with the product.

Fields are global arrays with the axes (T, Z, Y, X, …), and `dims` are in the order x, y, z, t.
Directions 0..3 step forward in x, y, z, t and 4..7 step backward.
"""
