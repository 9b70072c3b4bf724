"""Multiple imputation by chained equations, on the NumPy solver."""
