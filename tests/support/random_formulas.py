"""Seeded random formulas over every allowed function, and rows to evaluate them on."""

import random
import re

import numpy as np
import pandas as pd

from logitree.formula.functions.catalogue import FUNCTIONS
from logitree.formula.functions.operators import INFIX_OPERATORS


def rows(count, seed):
    """Seeds above zero spread wider, so that new rows fall outside the knots."""
    rng = np.random.default_rng(seed)
    spread = 1.5 if seed else 1.0

    def balanced(values):
        return rng.permutation(np.resize(values, count))

    return pd.DataFrame(
        {
            "y": rng.normal(size=count),
            "x": rng.normal(size=count) * spread,
            "z": rng.uniform(1, 5 * spread, count),
            "cents": rng.integers(-300, 300, count) / 200,
            "odd name": rng.normal(size=count),
            "größe": rng.normal(170, 10, count),
            "gap": np.where(np.arange(count) % 11 == 3, np.nan, rng.normal(size=count)),
            "k": balanced([1, 2, 3, 100_000]),
            "tied": balanced([0, 0, 0, 0, 1, 2, 3, 5, 8, 8, 8, 8]),
            "g": balanced(["p", "Q", "r s"]),
            "h": pd.Categorical(balanced(["lo", "hi"]), ["lo", "never", "hi"]),
            "o": pd.Categorical(balanced(["low", "mid", "top"]), ["top", "mid", "low"], True),
            "flag": balanced([True, False, False]),
        }
    )


# Each <kind> in a rule stands for one of that kind's rules. Those before the first "" are the
# simple ones, which alone are used below a certain depth. Rules are separated by semicolons.
_GRAMMAR = {
    "column": "x; z; cents; `odd name`; größe; tied",
    "smooth": """x; z; `odd name`; ; log(z); (<smooth> + z); scale(<column>); atan(x); x / 3;
        (x - mean(x)); rescale(<column>); größe""",
    "constant": "1; 2; 0.5; 3L; 1e-4; 1e5; .25; 0x10; 1.23456789; 12.50; TRUE",
    "unit": "z / 9; ; plogis(<small>); pnorm(<small> / 3); (tied + 1) / 10",
    "small": """x; cents; `odd name`; gap; ; sin(<small>); cos(<small>); atan(<number>);
        tanh(<number>); sinpi(cents); cospi(<small>); -<small>; <unit>; sign(<column>);
        asin(<unit>); acos(<unit>); tan(<unit>); pmin(<small>, 1); pmax(x, gap, na.rm = TRUE);
        pmax(<small>, <small>, -0.5); ifelse(<logical>, <small>, <small>)""",
    "number": """<column>; gap; ; <small>; (<number> + <number>); (<number>-<constant>);
        <number>*<constant>; <small> * <number>; <number> / z; (<small>)^2; z**<small>; -z^2; 2^-x;
        (<number> - <summary>); <number> / sd(<column>); (<summary>)^2 * x; median(x)^2 * z;
        abs(<number>); sqrt(abs(<column>)); exp(<small>); expm1(<small>); log(z); log(z, <constant> + 1);
        log(base = 10, größe); log1p(<unit>); log2(z); log10(z); sinh(<small>); cosh(<small>);
        asinh(<number>); floor(<column>); ceiling(<column>); trunc(<column>); round(<column>);
        round(<column>, <digits>); round(cents, dig = 2); signif(<column>, 2); signif(<column>);
        (<column> %% 2); (<column> %/% 0.5); (tied %% -3); as.integer(<column>); as.numeric(<levels>);
        as.double(<logical>); as.integer(<levels>); as.numeric(as.character(k)); (flag + <logical>);
        qlogis(<unit>); qlogis(<unit>, 1, 2, lower.tail = FALSE); qlogis(-z, log.p = TRUE);
        qnorm(<unit>); qnorm(<unit>, sd = 2, lower = FALSE); qnorm(-z, log.p = TRUE); qt(<unit>, 4);
        qt(<unit>, df = z, lower.tail = FALSE); pnorm(<small>, 1, 2, FALSE, TRUE);
        plogis(<small>, scale = 2, log.p = TRUE); ifelse(<logical>, <number>, 0);
        ifelse(is.na(gap), 0, gap); ifelse(x > 1.5, NA, z); ifelse(flag, h, 0); I(<number>);
        cut(<column>, c(-Inf, 1, 2, Inf), labels = FALSE); rescale(<rescaled>); arm::rescale(<column>);
        as.numeric(scale(<column>)); as.numeric(as.ordered(h))""",
    "digits": "0; 1; 2; -1; 3",
    "rescaled": """<column>; gap; g; h; o; flag; flag, "full"; flag * 3 + 2, "0/1";
        as.numeric(flag), binary.inputs = "-0.5,0.5"; flag, "-0.5,0.5"; as.numeric(h)""",
    "summary": """mean(<column>); median(<column>); sd(<column>); var(<column>); var(x, z);
        min(<column>); max(x, z); sum(flag); mean(gap, na.rm = TRUE); mean(z, trim = 0.1);
        quantile(<column>, 0.3); quantile(<column>, 0.25, type = <type>); max(range(<column>));
        mean(g == 'p'); sum(1:4); mean(x - median(x))""",
    "type": "1; 2; 3; 4; 5; 6; 7; 8; 9",
    "logical": """flag; x > 0; g == "p"; ; (<column> <comparison> median(z)); (tied <comparison> 3);
        (cents >= quantile(cents, 0.5)); (!<logical>); (<logical> & <logical>); (<logical> | gap < 0);
        xor(<logical>, <logical>); is.na(gap); g %in% c('p', "r s"); k %in% 1:2; (h != "lo");
        (o <comparison> "mid"); (g <comparison> "p"); as.logical(tied); (k == "2"); (flag == TRUE);
        (as.ordered(k) > 2); tied %in% range(tied); (gap > 0 & flag); (factor(k) == 3);
        (!x > 0 & flag); gap %in% NA""",
    "comparison": "<; <=; >; >=; ==; !=",
    "levels": """h; o; factor(g); ; factor(h); as.factor(h); as.factor(k); ordered(g);
        factor(k, levels = 3:1); factor(g, labels = c("one", "two", "one")); factor(k, labels = "L");
        factor(o, c("low", "top"), c("L", "T")); factor(k, exclude = 2); factor(flag);
        relevel(h, "hi"); relevel(factor(g), ref = "p"); relevel(factor(k), ref = 3);
        interaction(g, h); interaction(flag, factor(g), sep = "_", lex.order = TRUE);
        interaction(list(h, flag), drop = TRUE); cut(<column>, c(-Inf, 0.5, 2, 170, Inf));
        cut(tied, c(0, 2, 8), include.lowest = TRUE); cut(tied, c(8, 0, 2), right = FALSE, include.lowest = TRUE);
        cut(z, quantile(z), include.lowest = TRUE); cut(größe, c(0, 169.95, 170.01, 1e4));
        cut(z, c(0, 2.34567, Inf), dig.lab = 5); cut(x, -3:3 * 2, ordered_result = TRUE);
        cut(x, c(-9, 0, 9), c("down", "up"))""",
    "factor": """g; h; o; flag; <levels>; <levels>; I(<logical>); (x > 0); (!flag); ordered(k); ordered(tied);
        ordered(h); as.ordered(k); factor(tied / 3); factor(sign(x)); as.character(k); I(factor(g));
        ifelse(<logical>, "yes", 'n\\'o"'); ifelse(flag, g, 1); factor(as.integer(k))""",
    "basis": """poly(<smooth>, <degree>); poly(<smooth>, degree = <degree>, simple = TRUE);
        poly(<column>, <degree>, raw = TRUE); poly(x, z, degree = 2); poly(cbind(x, z), degree = 2);
        poly(x, z, cents, degree = 2, raw = TRUE); poly(tied, 5); scale(<number>); scale(<column>, FALSE);
        scale(<column>, scale = FALSE); scale(cbind(x, z)); scale(z, 2, <constant> + 0); I(scale(x)^2);
        cbind(x, z); cbind(x, log(z), c = cents, 1); cbind(x + 1, z / 2); I(poly(x, 2) * z); log(cbind(z, größe));
        ns(<smooth>, <degree>); splines::ns(<smooth>, df = 4, intercept = TRUE); ns(gap, 3); ns(tied, 4);
        ns(z, knots = c(2, 3)); ns(z, 3, Boundary.knots = c(1.5, 4)); ns(x); ns(z, knots = median(z));
        bs(<smooth>); bs(<smooth>, df = 6); splines::bs(<smooth>, 5, degree = <degree>); bs(tied, 7);
        bs(z, knots = c(3, 2, 3), intercept = TRUE); bs(x, df = 5, Bound = c(-1, 1)); bs(gap, degree = 1)""",
    "degree": "1; 2; 3; 4",
    "variable": "x; z; g; h; flag; <column>; <factor>; <factor>; <basis>; I(<number>); I(<number>)",
    "term": """<variable>; <variable>; ; <variable>; <term>:<variable>; <term> * <variable>; (<sum>);
        <term>/<variable>; <variable> %in% <term>; (<variable> + <sum>)^2; (x + g + h + flag)^3;
        (<sum>):(<sum>); <variable>/(<sum>); (<sum>) %in% h""",
    "sum": """<term>; <term> + <term>; ; <sum> + <term>; <sum> + <term>; <sum> - <plain>; <sum> - 1;
        0 + <sum>; <sum> + 1; -1 + <sum>; <sum> + offset(<small>); <sum> - (<plain> - 1)""",
    "plain": "x; g; h; x:g; h:g; flag; g * h",
    "right": "<sum>; <sum>; <sum>; <sum>; <sum>; <sum>; <variable>; <variable>; . - k + <term>; . - <plain>",
}
# Each kind may hold itself this many times over.
_DEPTH = 2


def _rules(text):
    rules = [rule.strip() for rule in text.split(";")]
    simple = rules[: rules.index("")] if "" in rules else rules
    return simple, [rule for rule in rules if rule]


_RULES = {kind: _rules(text) for kind, text in _GRAMMAR.items()}


def random_formula(seed):
    rng = random.Random(seed)

    def draw(kind, outer):
        simple, every = _RULES[kind]
        rule = rng.choice(simple if outer.count(kind) >= _DEPTH else every)
        return re.sub(r"<([a-z]+)>", lambda slot: draw(slot[1], [*outer, kind]), rule)

    return f"y ~ {draw('right', [])}"


_SCRAPS = [
    *"~+-*/:^()|,.=!<>&%`'\"\\#;$[]{}@?_\n\t\0 ", "%in%", "%%", "%o%", "||", "&&", "::", "<-", "**", "...", "..1",
    "0", "1", "2", "1e999", "0x", "0x1p99999", "1L", "1i", "99999999999999999999", "NA", "NULL", "TRUE", "Inf",
    "x", "g", "y", "é", "\u00a0", "\u2212", "\ud800", "😀", "\\u", "\\x80", "\\0", "function", "if",
    "offset(", "cbind(", "log(", "c(", "(1 | g)",
]  # fmt: skip
_ARGUMENTS = [
    "x", "x", "z", "g", "h", "o", "flag", "gap", "k", "x / 0", "x * NA", "x * 0", "x * 1e300", "cbind(x, z)",
    "scale(x)", "cbind(x, z) > 0", "0", "1", "2", "-1", "0.5", "1e308", "Inf", "NaN", "NA", "NULL", "TRUE", "FALSE",
    "'p'", "''", "NA_character_", "c()", "1:3", "c(0, NA)", "c(3, 3)", "c('p', 'Q')", "c(-Inf, Inf)", "list()",
    "list(x, g)", "list(alpha = 1, norm2 = 1:3)", "factor('a')", "36028797018963969", "factor(g, 'none')",
]  # fmt: skip


def random_text(seed):
    """Scraps of R strung together, or a good formula with some cut out or put in."""
    rng = random.Random(seed)
    if rng.random() < 0.4:
        return rng.choice(["", "y ~ ", "y ~ x"]) + "".join(rng.choices(_SCRAPS, k=rng.randrange(9)))
    text = random_formula(seed)
    for _ in range(rng.randrange(1, 4)):
        start = rng.randrange(len(text) + 1)
        text = text[:start] + rng.choice(["", *_SCRAPS]) + text[start + rng.randrange(3) :]
    return text


def random_misuse(seed):
    """A formula that parses, but calls functions and operators with arguments of any kind."""
    rng = random.Random(seed)

    def argument(depth):
        return misuse(depth + 1) if depth < 2 and rng.random() < 0.2 else rng.choice(_ARGUMENTS)

    def misuse(depth):
        if rng.random() < 0.2:
            return f"(({argument(depth)}) {rng.choice([*INFIX_OPERATORS])} ({argument(depth)}))"
        name = rng.choice([*FUNCTIONS])
        parts = [
            f"{parameter.rstrip('=')} = {argument(depth)}".removeprefix("... = ")
            for parameter in FUNCTIONS[name].signature.replace("... ", "... ...= ").split()
            if not parameter.endswith("=") or rng.random() < 0.35
        ]
        return f"{name}({', '.join(parts)})"

    return "y ~ " + rng.choice(["{}", "I({})", "I(z * {})"]).format(misuse(0))
