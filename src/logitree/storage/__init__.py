"""Saved fits, and writing any file safely."""
