"""From a formula and pandas columns to the matrices that engines fit."""
