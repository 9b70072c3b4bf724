"""The R runtime, its worker processes and the wire between them and us."""
