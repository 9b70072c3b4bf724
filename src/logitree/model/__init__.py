"""What a model is: its stages, its structure, its priors and, given data, its posterior."""
