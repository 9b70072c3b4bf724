"""Work that takes many fits: imputation and cross-validation."""
