"""Data files as people really save them, for the command line."""
