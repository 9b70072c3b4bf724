"""Views on poverty policy in a small sample (carData::WVS): pooled slopes, and one belief."""

import logitree as lt

values = lt.r_dataset("WVS", "carData").sample(200, random_state=0)
formula = "poverty ~ age + gender + degree + country"
person = {"age": 40, "gender": "female", "degree": "no", "country": "Norway"}
belief = lt.Belief(person, {"Too Little": 0.6}, sd=0.08)

fit = lt.nested(formula, values, pooling="partial", beliefs=[belief])
print(fit.summary())
print(fit.prior_influence(person))

rivals = {"separate stages": lt.nested(formula, values), "polr": lt.polr(formula, values)}
print(lt.compare({"pooled": fit, **rivals}, seed=0).query("metric == 'log_loss'"))
