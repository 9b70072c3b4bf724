"""`lt.bayesglm_many`: one design, and thousands of outcomes."""
