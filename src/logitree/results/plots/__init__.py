"""Plots of a fit, in matplotlib, which is imported only when one is drawn."""
