"""Checking a fit against native R."""
