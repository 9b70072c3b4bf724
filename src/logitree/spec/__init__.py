"""Frozen values that check themselves: trees, priors, links and families."""
