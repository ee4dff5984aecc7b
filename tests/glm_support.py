"""Data for each family and link, and statsmodels' view of them."""

import warnings

import numpy as np
from statsmodels.genmod import families
from statsmodels.genmod.families import links

_OF_AMOUNTS = "gaussian", "poisson", "gamma", "tweedie", "inverse-gaussian", "negative-binomial"
PAIRS = [
    *(("binomial", link) for link in ("logit", "probit", "cloglog", "log", "identity")),
    *((name, link) for name in _OF_AMOUNTS for link in ("log", "identity", "inverse")),
]
_LINKS = {"identity": links.Identity, "log": links.Log, "inverse": links.InversePower}
_LINKS |= {"logit": links.Logit, "probit": links.Probit, "cloglog": links.CLogLog}


def peer_family(name, link, theta=2.0):
    kind, shape = {
        "tweedie": (families.Tweedie, {"var_power": 1.5}),
        "negative-binomial": (families.NegativeBinomial, {"alpha": 1 / theta}),
        "inverse-gaussian": (families.InverseGaussian, {}),
    }.get(name) or (getattr(families, name.title()), {})
    with warnings.catch_warnings(action="ignore"):  # that a link does not respect the domain
        return kind(_LINKS[link](), check_link=False, **shape)


def counts_or_amounts(name, link, rows=300, seed=0):
    """X, y, weights and an offset, whose optimum lies inside the link's range."""
    rng = np.random.default_rng(seed)
    X, level = rng.uniform(-1, 1, (rows, 3)), 0.4 if name == "binomial" else 3.0
    mean = level * np.exp(X @ [0.2, -0.15, 0.05])
    y = {
        "gaussian": lambda: mean + rng.normal(size=rows),
        "binomial": lambda: rng.binomial(3, mean) / 3,
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(2, mean / 2),
        "tweedie": lambda: rng.gamma(2, mean / 2) * (rng.random(rows) < 0.9),
        "inverse-gaussian": lambda: rng.wald(mean, 8),
        "negative-binomial": lambda: rng.negative_binomial(2, 2 / (2 + mean)),
    }[name]()
    return X, y.astype(float), rng.uniform(0.5, 2, rows), rng.normal(0, 0.01, rows)
