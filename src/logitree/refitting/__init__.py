"""Questions that take more than one fit, or a model without its outcome."""
