"""Functions of a fitted record, written once for every kind of fit."""
