"""The NumPy twins of polr, bayespolr and multinom, beside R's own, with standard errors."""

import logitree as lt
from benchmarks.measure import ALL_CORES, duration, header, r_seconds, ratio, row, seconds
from benchmarks.shapes import numeric
from tests.support.stock_r import StockR

IN_R = {
    lt.polr: "vcov(MASS::polr(y ~ ., d, Hess = TRUE))",
    lt.bayespolr: "arm::bayespolr(y ~ ., d, Hess = TRUE)",
    lt.multinom: "vcov(nnet::multinom(y ~ ., d, Hess = TRUE, trace = FALSE, maxit = 1000))",
}
SHAPES = ((500, 5), (10_000, 10), (60_000, 16))


def run(wanted):
    header(
        "Five categories",
        "Function",
        "Shape",
        "NumPy engine",
        "R, over it",
        "R engine",
        "R, over it",
    )
    with StockR(ALL_CORES) as r:
        r("for (package in c('arm', 'nnet')) loadNamespace(package)")
        for function, code in IN_R.items():
            for rows, columns in SHAPES:
                if not wanted(f"{function.__name__} {rows}"):
                    continue
                frame, cells = numeric(rows, columns), []
                native = r_seconds(r, code, d=frame)
                for engine in ("numpy", "r"):
                    ours = seconds(lambda f=function, d=frame, e=engine: f("y ~ .", d, engine=e).se)
                    cells += [duration(ours), ratio(native, ours)]
                row(function.__name__, f"{rows:,} x {columns}", *cells)
