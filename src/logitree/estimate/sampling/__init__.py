"""Draws from the exact posterior, by Hamiltonian Monte Carlo.

Throughout, an array has a row for each parameter or row of data, and a column for each chain.
"""
