"""The fitting functions: from a formula, data and arguments to a `Fit`."""
