"""How sure 185 tasters were that a soup was not the reference (ordinal::soup), on six points."""

from __future__ import annotations

import logitree as lt

soup = lt.r_dataset("soup", "ordinal")
formula = "SURENESS ~ PROD + DAY + (1 | RESP)"

# One effect for each taster, which shifts the whole scale.
cumulative = lt.polr(formula, soup)
print(cumulative.summary())
print(cumulative.equal_slopes())

# An effect at each step of the scale, which allows for tasters who avoid its middle.
stages = lt.nested(formula, soup, pooling="partial")
print(stages.scales)
print(stages.effects("PROD"))

fits = {"cumulative": cumulative, "stages": stages}
print(lt.compare(fits, folds=5, seed=0).query("metric == 'log_loss'"))
