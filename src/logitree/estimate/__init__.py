"""From a posterior to estimates, by R or by NumPy."""
