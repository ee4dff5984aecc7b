"""From a frame to a printed summary: beside glum and statsmodels, with a factor of 5,000 levels, and beside pyfixest.

    python benchmarks/summaries.py [claims] [levels] [panel]

Each peer gets the input that it is quickest on, made before the clock starts: glum a frame of categories, statsmodels a
dense array, pyfixest whole numbers. Under a formula, glum too starts from the raw frame. Every peer's estimates and
standard errors must be within a hundredth of a standard error of ours. glum and pyfixest are timed at the loosest
tolerance that does that, and gramstep at its default.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import best_seconds, describe_machine, heading, row, timed
from table_to_model import policies
from workloads import wages

import gramstep as gs

AGREEMENT = 1e-2
FORMULA = "Area + bs(DrivAge, df=6) + log(Density) + VehGas:VehPower"
LEVELS, RIDGE = 5000, 1e-4


def printed(model, X, y, offset=None, **how):
    summary = model.fit(X, y, offset=offset).summary(X, y, offset=offset, **how)
    str(summary)
    return summary


def distance(coef, std_error, summary, places=slice(None)):
    """The greatest, in standard errors."""
    return np.abs([summary.coef[places] - coef, summary.std_error[places] - std_error] / np.array(std_error)).max()


def frequency():
    """The table's name, its columns as they come, the claims and the offset. Levels are in our order, for the peers."""
    name, table = policies()
    table = table.to_pandas()
    X = table.drop(columns=["IDpol", "ClaimNb", "Exposure"])
    for column in X.select_dtypes(exclude="number"):
        X[column] = pd.Categorical(X[column], sorted(X[column].unique(), key=lambda level: (len(level), level)))
    return name, X, table.ClaimNb.to_numpy(float), np.log(table.Exposure.to_numpy())


def banded(X):
    """As a tariff has them."""
    edges = {"VehPower": range(5, 10), "VehAge": [1, 11], "DrivAge": [21, 26, 31, 41, 51, 71]}
    bands = {name: pd.Categorical(np.digitize(X[name], list(cuts))) for name, cuts in edges.items()}
    return X.assign(**bands, Density=np.log1p(X.Density))


def by_glum(X, y, offset, formula, tol):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, formula=formula, gradient_tol=tol)
    how = {"robust": False, "expected_information": True, "dispersion": 1.0}
    table = model.fit(X, y, offset=offset).coef_table(X, y, offset=offset, **how)
    table.to_string()
    return table["coef"], table["se"]


def by_statsmodels(U, y, offset):
    import statsmodels.api as sm

    fitted = sm.GLM(y, U, sm.families.Poisson(), offset=offset).fit()
    str(fitted.summary())
    return fitted.params, fitted.bse


def loosest(peer, summary, places=slice(None)):
    """The peer at the loosest tolerance that arrives, and how far from us it is."""
    for tol in 10.0 ** -np.arange(1, 9):
        if (apart := distance(*(run := partial(peer, tol))(), summary, places)) <= AGREEMENT:
            return run, f"{apart:.0e}"
    raise RuntimeError(f"the peer's numbers are {apart:.1e} standard errors from ours")


def claims():
    from formulaic import model_matrix

    name, given, y, offset = frequency()
    columns = "gramstep", "glum", "ratio", "apart", "statsmodels", "ratio", "apart"
    heading(f"Seconds from a frame to a printed summary: {name}", "columns", "coefficients", *columns)
    cases = {"as they come": (given, None), "in bands": (banded(given), None), "four terms": (given, FORMULA)}
    for label, (X, formula) in cases.items():
        summary = (ours := partial(printed, gs.GLMRegressor("poisson", formula=formula), X, y, offset))()
        glum, apart = loosest(partial(by_glum, X, y, offset, formula), summary)
        mine, glums = best_seconds({"ours": ours, "glum": glum}, 5).values()
        dense = np.ascontiguousarray(model_matrix(formula or " + ".join(X), X), float)
        slow, theirs = timed(partial(by_statsmodels, dense, y, offset))
        if not (off := distance(*theirs, summary)) <= AGREEMENT:
            raise RuntimeError(f"statsmodels' numbers are {off:.1e} standard errors from ours")
        row(
            label,
            len(summary.coef),
            mine,
            glums,
            f"{glums / mine:.1f}x",
            apart,
            slow,
            f"{slow / mine:.0f}x",
            f"{off:.0e}",
        )


def levels():
    """The towns are drawn at random, the largest 250 times as often as the smallest."""
    name, X, y, offset = frequency()
    sizes = 1 / np.arange(20, LEVELS + 20)
    towns = X.assign(Town=pd.Categorical(np.random.default_rng(0).choice(LEVELS, len(y), p=sizes / sizes.sum())))
    shrunk = gs.GLMRegressor("poisson", alpha=RIDGE, penalty_factor=dict.fromkeys(X, 0))
    runs = {
        "without": partial(printed, gs.GLMRegressor("poisson"), X, y, offset),
        "with": partial(printed, shrunk, towns, y, offset),
    }
    heading(f"The same, and a penalised factor of {LEVELS:,} levels: {name}", "without it", "with it", "ratio")
    seconds = best_seconds(runs, 6)
    row(*seconds.values(), f"{seconds['with'] / seconds['without']:.1f}x")


def by_pyfixest(table, numbers, tol):
    """By LSMR: its default, alternating projections, takes minutes here. Its degrees of freedom count every level."""
    import pyfixest as pf

    correction, lean = pf.ssc(k_fixef="full"), {"copy_data": False, "store_data": False, "lean": True}
    terms = f"y ~ {' + '.join(numbers)} | worker + firm"
    demeaner = pf.LsmrDemeaner(fixef_atol=tol, fixef_btol=tol)
    fitted = pf.feols(terms, table, vcov={"CRV1": "worker"}, ssc=correction, fixef_rm="none", demeaner=demeaner, **lean)
    fitted.tidy().to_string()
    return fitted.coef(), fitted.se()


def panel():
    work = wages()
    X, numbers = work.frame, list(work.frame.select_dtypes("number"))
    table = X.assign(worker=X.worker.cat.codes, firm=X.firm.cat.codes, y=work.y)
    ours = partial(printed, gs.GLMRegressor(), X, work.y, cov="cluster", clusters=X.worker)
    summary = ours()
    theirs, apart = loosest(partial(by_pyfixest, table, numbers), summary, list(map(summary.names.index, numbers)))
    heading(
        "Errors clustered by worker, with effects for workers and firms",
        "rows",
        "coefficients",
        "gramstep",
        "pyfixest",
        "ratio",
        "apart",
    )
    seconds = best_seconds({"ours": ours, "theirs": theirs}, 3)
    row(
        f"{len(X):,}", f"{len(summary.coef):,}", *seconds.values(), f"{seconds['theirs'] / seconds['ours']:.1f}x", apart
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    describe_machine("glum", "statsmodels", "pyfixest")
    for table in (claims, levels, panel):
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table()
