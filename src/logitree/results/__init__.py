"""The `Fit` that users hold, with its plots and its report."""
