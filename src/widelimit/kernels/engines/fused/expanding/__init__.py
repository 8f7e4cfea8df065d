"""Activations without a closed form, as sums of products of functions of one variance. It is NumPy, and runs once."""
