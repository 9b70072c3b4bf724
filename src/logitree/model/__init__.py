"""The fitted record: parameters, their uncertainty and the rule that makes predictions."""
