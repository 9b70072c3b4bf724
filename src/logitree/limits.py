"""Size limits, set above real use so that a mistake is refused before it fills the memory."""

MAX_CATEGORIES = 200
# Also the numbers and dummies of a table to impute.
MAX_DESIGN_COLUMNS = 5_000
# A formula's terms, and the numbers or columns that one of its functions makes.
MAX_TERMS = 5_000
MAX_FORMULA_CHARACTERS = 50_000
# Function calls inside one another; a long sum of terms does not count.
MAX_FORMULA_DEPTH = 40
# The degree or df of poly(), ns() and bs().
MAX_BASIS_COLUMNS = 100
# Coefficients that share one dense covariance: of multinom, polr or tied stages.
MAX_JOINT_PARAMETERS = 5_000
# Those of all the yes/no models of an ensemble or a code.
MAX_COMBINED_PARAMETERS = 10_000
# Coefficients that vary by one grouping factor.
MAX_VARYING_COLUMNS = 12
# One group's effects, over all the stages or categories that are estimated together.
MAX_JOINT_EFFECTS = 100
# Quadrature nodes for each effect; in all for one group, and times that group's rows.
MAX_NODES = 100
MAX_GROUP_NODES = 20_000
MAX_NODE_VALUES = 20_000_000
# Group effects that crossing ties into one dense system, leaving out the largest factor's;
# and that number times the largest factor's own.
MAX_CROSSED_EFFECTS = 5_000
MAX_CROSSED_PAIRS = 100_000_000
# Draws times the parameters, or the predictions, that are held at once.
MAX_DRAWN_VALUES = 200_000_000
MAX_TREES = 1_000
MAX_PAIRED_CELLS = 200
# The rows times the levels of a grouping factor whose every contrast is asked for.
MAX_CONTRASTED_ROWS = 50_000_000
MAX_REPLICATES = 5_000
# The totals that check() simulates: cells times categories times draws.
MAX_CHECKED_VALUES = 50_000_000
