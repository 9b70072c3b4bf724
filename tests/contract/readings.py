"""Every question that a fit can be asked, as a function that returns some numbers."""

import pandas as pd
from matplotlib.figure import Figure

import logitree as lt
from tests.support import fits


def drawn(name, *arguments, **options):
    def draw(fit):
        ax = Figure().subplots()
        assert getattr(fit.plot, name)(*arguments, **options, ax=ax) is ax
        assert ax.has_data()
        return ax.dataLim.get_points()

    return draw


def one_row():
    return fits.rows().query("offered").head(1)


def interaction(fit):
    others = {"g": ["p", "q"]} if "g" in fit.structure.source_columns else {}
    return drawn("curves", "x", at=others)(fit)


READINGS = {
    "diagnostics": lambda fit: fit.diagnostics.r_hat,
    "loo": lambda fit: fit.loo().pointwise.elpd,
    "arviz": lambda fit: fit.to_arviz().posterior["coefficient"].values,
    "plot trace": drawn("trace"),
    "table": lambda fit: lt.table(fit).to_frame()[["estimate", "std_error"]],
    "ratios": lambda fit: fit.tidy(exponentiate=True)[["estimate", "conf_low"]],
    "anova": lambda fit: fit.anova().p_value,
    "wald": lambda fit: fit.wald(fit.structure.labels[1][1]).p_value,
    "equal slopes": lambda fit: fit.equal_slopes().statistic,
    "effects": lambda fit: fit.effects("x")[["estimate", "std_error"]],
    "average": lambda fit: fit.average(by="g", versus="pairs")[["estimate", "conf_low"]],
    "predict draws": lambda fit: fit.predict_draws(n=5, by="g", seed=0),
    "proportions": lambda fit: fit.proportions("g")[["model", "std_error"]],
    "grid": lambda fit: pd.DataFrame(fit.predict(fit.grid("x"))),
    "link": lambda fit: pd.DataFrame(fit.predict_link(one_row())),
    "stages": lambda fit: fit.predict_stages(one_row()),
    "class": lambda fit: fit.predict_class(one_row()).cat.codes,
    "residuals": lambda fit: pd.DataFrame(fit.residuals("pearson")),
    "deviances": lambda fit: [fit.deviance, fit.null_deviance],
    "decompose": lambda fit: (
        fit.decompose("x", scores=range(len(fit.rule.categories))).contribution
    ),
    "check": lambda fit: fit.check("town", draws=50, seed=0).calibration.observed,
    "latent": lambda fit: fit.simulate(latent=True, seed=0).score,
    "sensitivity": lambda fit: fit.sensitivity(1).estimate,
    "prior influence": lambda fit: (
        fit.prior_influence(one_row()).query("source != 'data'").estimate
    ),
    "trees": lambda fit: fit.tree_sensitivity(one_row()).sd,
    "update": lambda fit: fit.update(". ~ . + I(z^2)").coef,
    "compare": lambda fit: lt.compare({"fit": fit}, folds=2, seed=0).estimate,
    "plot tree": drawn("tree"),
    "plot curves": drawn("curves", "x"),
    "plot interaction": interaction,
    "plot stacked": drawn("stacked", "x"),
    "plot coefficients": drawn("coefficients"),
    "plot effects": drawn("effects", "x"),
    "plot average": drawn("average", by="g"),
    "plot groups": drawn("group_effects"),
    "plot calibration": drawn("calibration"),
    "plot decomposition": lambda fit: drawn(
        "decomposition", "x", scores=range(len(fit.rule.categories))
    )(fit),
    "plot prior": drawn("prior_posterior", one_row()),
    "plot residuals": drawn("binned_residuals", "x"),
}
