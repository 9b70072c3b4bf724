"""The R functions that a formula may call, written on NumPy arrays."""
