# The model that check_a_colleague.py looks at. Run this to write colleague.rds again.
housing <- MASS::housing
housing$Infl <- relevel(housing$Infl, "High")
model <- MASS::polr(Sat ~ Infl + Cont, housing, weights = Freq, Hess = TRUE)
saveRDS(model, "colleague.rds")
