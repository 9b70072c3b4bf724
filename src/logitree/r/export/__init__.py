"""A fit as a folder for someone who has only R."""
