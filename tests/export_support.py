"""Tables, and models of them, that every format is tried on."""

import warnings

import numpy as np
import pandas as pd

import gramstep as gs

ODD_LEVELS = ["=1+1", "@x", "-a", "007", "1e5", "1-5", "'q", 'a,"b";c', "two\nlines", "Zürich", "a:b", "None"]
FORMULAS = {
    "categories": "C(zone, base='B2') + C(power) + C(share) + garage + C(insured) + `odd level`",
    "numbers": "log(density) + log1p(age / 1e12) + sqrt(age) + clip(age, 25, None) + I(-age * 0.1) + `engine size`",
    "arithmetic": "I((age - 40) %% 7) + I((age - 40) %/% -3) + I(share %/% 0.1) + I(density^0.3 / age) + I(2 + 1)",
    "conditions": "I(age < 30 & zone %in% c('A', 'B2')) + I(!(age >= 50) | power != 5) + I(age * (zone == 'A'))",
    "computed levels": "C(clip(power, 5, 7)) + C(log(power)) + C(age %/% 20):garage",
    "a column in two roles": "C(power) + power:age + C(share):log(share) + I(power == '5')",
    "polynomials": "poly(age, 4) + poly(share, 2, raw=True)",
    "b-splines": "bs(age, df=6) + bs(log(density), knots=[3, 3, 5], degree=2) + bs(`engine size`, df=3, degree=0)",
    "bounded b-splines": "0 + bs(age, knots=[30, 40, 60], lower_bound=30, upper_bound=60, include_intercept=True)",
    "natural splines": "cr(age, df=4) + cr(log(density), df=3, constraints='center')",
    "bands": "cut(age, [25, 40, 60]) + cut(power, [5, 7], right=False) + cut(log(density), 3)",
    "steps": "steps(age, [30, 45]) + steps(log(density), 9) + steps(density^0.3, 9)",
    "crossed categories": "zone * C(power) + garage:zone:cut(age, [40]) + `odd level`:garage",
    "crossed numbers": "zone * bs(age, df=4) + poly(age, 2):C(power):cr(share, df=3) + steps(age, [30]):log(density)",
    "missing numbers": "isna(income) + isna(zone) + log(income):zone + bs(income, df=4) + cut(income, [2]) "
    "+ I(income > 2 | age > 50) + I(income < 2 & age > 50) + steps(income, [1.5]) + C(income %/% 1)",
    "offsets": "zone + offset(log(years)) + offset(age / 100)",
    "only an offset": "offset(log(years))",
}


def policies(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "zone": rng.choice(np.array(["A", "B2", "B10", None], object), rows),
            "power": rng.integers(4, 9, rows),
            "share": rng.choice([0.00001, 0.3, 0.7, 2.0], rows),
            "garage": rng.random(rows) < 0.4,
            "insured": pd.array(rng.choice(np.array([True, False, None], object), rows), "boolean"),
            "odd level": rng.choice(ODD_LEVELS, rows),
            "age": rng.integers(18, 80, rows),
            "density": rng.integers(2, 2000, rows).astype(float),
            "engine size": rng.normal(size=rows),
            "income": np.where(rng.random(rows) < 0.2, np.nan, rng.uniform(1, 4, rows)),
            "years": rng.uniform(0.1, 1, rows),
        }
    )


def later_policies():
    """The training rows, which lie on the knots, and others with new levels and numbers beyond the old range."""
    new = policies(40, seed=1)
    new.loc[:9, "zone"], new.loc[5:14, "power"], new.loc[10:19, "share"] = "new", 12, 0.5
    new.loc[20:24, "age"], new.loc[25:29, "age"], new.loc[30:32, "density"] = 3, 110, 1e5
    return pd.concat([policies(), new], ignore_index=True)


def scrambled(model):
    """Every coefficient then matters, and differs from the others."""
    model.coef_ = np.random.default_rng(2).uniform(0.001, 0.01, np.shape(model.coef_))
    return model


def counts(rows=200):
    return np.random.default_rng(3).poisson(2, rows)


def quietly(function, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments, **keywords)


def formula_model(name, **parameters):
    """An unpenalised model has reference levels, and one step is enough to learn them."""
    model = gs.GLMRegressor("poisson", formula=FORMULAS[name], max_iter=1, **parameters)
    return scrambled(quietly(model.fit, policies(), counts()))


def with_margins(name, link):
    """A model whose margin is its one column."""
    model = gs.GLMRegressor(name, link=link, theta=2.0 if name == "negative-binomial" else None)
    model.coef_, model.intercept_ = np.ones(1), 0.0
    return model


def several_targets():
    frame = policies()[["zone", "age"]]
    return gs.Ridge().fit(frame, policies()[["years", "density"]]), frame
