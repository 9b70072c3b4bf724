"""Voting intentions before Chile's 1988 plebiscite (carData::Chile): regions, and real gaps."""

import logitree as lt

chile = lt.r_dataset("Chile", "carData")
chile["vote"] = chile.vote.cat.rename_categories(
    {"A": "abstain", "N": "no", "U": "undecided", "Y": "yes"}
)

imputed = lt.impute(chile, groups="region", iterations=5, seed=1988)
print(imputed)

fit = imputed.fit(
    "vote ~ statusquo + sex + education + (1 | region)",
    tree=[["yes", "no"], ["undecided", "abstain"]],
)
print(fit.summary())
print(fit.effects(["statusquo", "sex"]))
