"""`lt.table`: the coefficients of several models side by side, in the formats that papers use."""
