"""Benchmark problems, and the float64 objective that judges every answer.

The generated ones need nothing. The real ones are read from $GRAMSTEP_DATA, and are left out where it lacks them:

    libsvm/covtype.libsvm.binary.xz, news20.xz, a9a.xz   the LIBSVM data sets page (multi-class news20), packed with xz
    libsvm/dorothea_train.svm.xz                         the UCI repository's Dorothea, written as LIBSVM text
    tables/freMTPL2freq.parquet, freMTPL2sev.parquet     the R package CASdatasets, saved as Parquet
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_softmax, xlogy
from sklearn.preprocessing import OneHotEncoder, normalize, scale

import gramstep as gs


@dataclass
class Workload:
    """`frame` has the same features as X, in the same order, for those who take categories."""

    X: object
    y: np.ndarray
    C: float = 1.0
    l1: bool = False
    family: str = "logistic"
    weight: np.ndarray | None = None
    frame: object = None

    @property
    def alpha(self):
        return 1 / (self.C * (len(self.y) if self.weight is None else self.weight.sum()))

    @property
    def best_input(self):
        return self.X if self.frame is None else self.frame

    def model(self, **settings):
        if self.family in ("poisson", "tweedie", "gaussian"):
            return gs.GLMRegressor(self.family, alpha=self.alpha, **settings)
        if "hinge" in self.family:
            return gs.LinearSVC(C=self.C, loss=self.family, **settings)
        return gs.LogisticRegression(C=self.C, l1_ratio=float(self.l1), **settings)

    def objective(self, coef, intercept):
        w, b = np.reshape(coef, (-1, self.X.shape[1])).astype(float), np.ravel(intercept)
        blocks = (self.X[at : at + 10_000].astype(float) @ w.T for at in range(0, len(self.y), 10_000))
        size = np.abs(w).sum() if self.l1 else (np.square(w).sum() + ("hinge" in self.family) * (b @ b)) / 2
        return np.average(self._losses(np.vstack(list(blocks)) + b), weights=self.weight) + self.alpha * size

    def _losses(self, z):
        y = (self.y[:, None] if z.shape[1] == 1 else self.y[:, None] == np.arange(z.shape[1])).astype(float)
        match self.family:
            case "logistic":
                terms = np.logaddexp(0, (1 - 2 * y) * z)
            case "softmax":
                terms = -y * log_softmax(z, axis=1)
            case "poisson":
                terms = xlogy(y, y) - y * (z + 1) + np.exp(z)
            case "tweedie":  # of power 1.5
                terms = 2 * np.square(np.sqrt(y) - np.exp(z / 2)) / np.exp(z / 2)
            case "gaussian":
                terms = np.square(z - y) / 2
            case _:
                terms = (1 + (1 - 2 * y) * z).clip(min=0) ** (1 if self.family == "hinge" else 2)
        return terms.sum(axis=1)

    def every(self, step):
        some = {name: getattr(self, name) for name in ("X", "y", "weight", "frame")}
        return replace(self, **{name: rows[:: max(step, 1)].copy() for name, rows in some.items() if rows is not None})


def _with_labels(rng, X, signal, bias=0.0):
    score = X @ rng.standard_normal(X.shape[1], np.float32)
    chance = expit((score - score.mean()) * (signal / score.std()) + bias)
    return Workload(X, (rng.random(len(chance)) < chance).astype(np.float32))


def _factor_model(rng, rows, columns):
    """Noise plus a few common factors of falling strength."""
    factors = max(4, columns // 10)
    loadings = (
        rng.standard_normal((factors, columns), np.float32) / np.sqrt(np.arange(factors, dtype="f4") + 1)[:, None]
    )
    X = rng.standard_normal((rows, columns), np.float32)
    X *= 0.5
    X += rng.standard_normal((rows, factors), np.float32) @ loadings
    return X


def narrow(rows=4_000_000):
    """The shape of HIGGS, with every fourth column log-normal."""
    X = _factor_model(rng := np.random.default_rng(1), rows, 28)
    X[:, ::4] = np.exp(0.5 * X[:, ::4])
    return _with_labels(rng, X, signal=1)


def wide(rows=100_000):
    """The shape of epsilon, with rows of unit length."""
    X = _factor_model(rng := np.random.default_rng(2), rows, 2000)
    X /= np.sqrt(np.einsum("ij,ij->i", X, X))[:, None]
    return _with_labels(rng, X, signal=4)


def _levels(rng, rows, counts):
    """A code for each row and field, the low codes far commoner than the high."""
    return np.exp(rng.random((rows, len(counts))) * np.log(counts)).astype(np.int64)


def _one_hot(columns, width, value):
    starts = np.arange(len(columns) + 1, dtype=np.int32) * columns.shape[1]
    X = sp.csr_matrix(
        (np.full(columns.size, value, np.float32), columns.astype(np.int32).ravel(), starts), (len(columns), width)
    )
    X.sum_duplicates()
    return X


def clicks(rows=1_000_000, bits=20):
    """The shape of Criteo: 39 fields, hashed."""
    codes = _levels(rng := np.random.default_rng(3), rows, np.geomspace(4, 400_000, 39))
    buckets = rng.integers(2**bits, size=1 << 24)[(codes * 39 + np.arange(39))]
    return _with_labels(rng, _one_hot(buckets, 2**bits, 39**-0.5), signal=1.5, bias=-1.5)


def raw_clicks():
    """The same with entries of 1, so that the ridge is far weaker beside them."""
    work = clicks()
    work.X.data = np.round(work.X.data * 39**0.5)
    return work


def embeddings(rows=50_000, classes=100):
    """The shape of a classifier on a network's last layer: 384 columns, and rows of unit length."""
    X = _factor_model(rng := np.random.default_rng(6), rows, 384)
    y = rng.integers(classes, size=rows)
    X += rng.normal(0, 0.13, (classes, 384)).astype(np.float32)[y]
    return Workload(normalize(X), y, C=10, family="softmax")


def spectra():
    """Ridge on forty times as many columns as rows."""
    X = _factor_model(rng := np.random.default_rng(7), 500, 20_000).astype(float)
    return Workload(X, X[:, ::400].sum(axis=1) + rng.normal(size=500), C=1 / 500, family="gaussian")


def tiny():
    """What a fit costs when there is next to nothing to do."""
    return _with_labels(rng := np.random.default_rng(8), rng.uniform(-1, 1, (270, 13)), signal=2)


def _of_frame(frame, numbers, y, **fields):
    """Every column but `numbers` becomes a category."""
    frame = frame.drop(columns=numbers).astype("category").join(frame[numbers].astype(float))
    codes = np.column_stack([frame[name].cat.codes for name in frame.columns[: -len(numbers)]])
    X = sp.hstack([OneHotEncoder().fit_transform(codes), frame[numbers].to_numpy()], format="csr")
    return Workload(X, y, frame=frame, **fields)


def wages(workers=100_000, years=10, firms=5000):
    """An effect for each worker and each firm. A tenth of the workers move once, to a firm nearby."""
    import pandas as pd

    rng, year = np.random.default_rng(9), np.arange(years)
    moves = rng.integers(1, 50, (workers, 1)) * (rng.random((workers, 1)) < 0.1) * (year >= years // 2)
    firm = ((rng.integers(firms, size=(workers, 1)) + moves) % firms).ravel()
    frame = pd.DataFrame(rng.normal(size=(len(firm), 4)), columns=list("abcd"))
    y = rng.normal(size=workers).repeat(years) + rng.normal(size=firms)[firm] + rng.normal(frame["a"], 0.3)
    frame = frame.assign(worker=np.arange(workers).repeat(years), firm=firm)
    return _of_frame(frame, list("abcd"), y, C=100, family="gaussian")


def pixels(rows=60_000):
    """The shape of MNIST: smooth strokes of raw intensities from 0 to 255, with borders that are seldom inked."""
    rng, axis = np.random.default_rng(4), np.arange(28)
    blur = np.exp(-((axis[:, None] - axis) ** 2) / 6).astype(np.float32)
    centre = np.sin(np.pi * (axis + 0.5) / 28).astype(np.float32)
    ink = blur @ rng.standard_normal((rows, 28, 28), np.float32) @ blur * np.outer(centre, centre)
    return _with_labels(rng, np.clip(80 * ink - 80, 0, 255).round().reshape(rows, -1), signal=4)


def ledger(rows=400_000):
    """About 3,900 one-hot columns beside three raw numbers of very different scales."""
    counts = np.array([5, 12, 30, 90, 250, 1000, 2500])
    codes = _levels(rng := np.random.default_rng(5), rows, counts) + np.cumsum(counts) - counts
    numbers = rng.standard_normal((rows, 3), np.float32)
    work = _with_labels(rng, sp.hstack([_one_hot(codes, counts.sum(), 1), numbers], format="csr"), signal=1.5, bias=-1)
    raw = numbers * [8, 2e4, 0.01] + [2000, 6e4, 0]
    return replace(work, X=sp.hstack([work.X[:, :-3], raw], format="csr"))


def _real(*parts):
    path = Path(os.environ.get("GRAMSTEP_DATA", "data"), *parts)
    if not path.is_file():
        raise FileNotFoundError(f"needs {path}; benchmarks/workloads.py says where to get it")
    return path


def covtype():
    """Blackard, Dean and Anderson's forest cover, dense and unscaled."""
    X, y = gs.read_libsvm(_real("libsvm", "covtype.libsvm.binary.xz"))
    return Workload(X.toarray(), (y == 2).astype(float))


def claims():
    """Dutang and Charpentier's motor claims: frequency weighted by exposure."""
    from pyarrow import parquet

    table = parquet.read_table(_real("tables", "freMTPL2freq.parquet")).to_pandas()
    numbers, years = ["BonusMalus", "Density"], table.Exposure.to_numpy(float)
    frame = table.drop(columns=["IDpol", "ClaimNb", "Exposure", *numbers]).apply(lambda cells: cells.factorize()[0])
    rates = table.ClaimNb.to_numpy(float) / years
    return _of_frame(frame.join(table[numbers]), numbers, rates, C=1e4 / years.sum(), family="poisson", weight=years)


def premium():
    """The same policies' cost a year, by Tweedie. A policy's claims are capped at 100,000."""
    import pandas as pd

    policies = pd.read_parquet(_real("tables", "freMTPL2freq.parquet")).IDpol.astype(int)
    amounts = pd.read_parquet(_real("tables", "freMTPL2sev.parquet"))
    cost = amounts.ClaimAmount.groupby(amounts.IDpol.astype(int)).sum().reindex(policies, fill_value=0)
    work = claims()
    return replace(work, y=np.minimum(cost.to_numpy(), 1e5) / work.weight, C=work.C / 100, family="tweedie")


def _sparse(name):
    X, y = gs.read_libsvm(_real("libsvm", name))
    return sp.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape), y


def census():
    """a9a, by Becker and Kohavi and prepared by Platt, under the hinge."""
    X, y = _sparse("a9a.xz")
    return Workload(X, (y > 0) * 1.0, family="hinge")


def word_counts():
    """Lang's twenty newsgroups."""
    X, y = _sparse("news20.xz")
    return Workload(X, y - 1, family="softmax")


def topics():
    """The same with rows of unit length."""
    work = word_counts()
    return replace(work, X=normalize(work.X), C=100)


def topics_svm():
    return replace(topics(), C=1, family="squared_hinge")


def news():
    """The first ten groups against the rest."""
    work = topics()
    return replace(work, y=(work.y >= 10) * 1.0, family="logistic")


def news_l1():
    return replace(news(), C=10, l1=True)


def molecules():
    """DuPont's compounds that bind to thrombin, as Guyon prepared them."""
    X, y = _sparse("dorothea_train.svm.xz")
    return Workload(X, (y > 0) * 1.0)


def tall(rows=200_000):
    return _with_labels(rng := np.random.default_rng(10), _factor_model(rng, rows, 200).astype(float), signal=2)


def standardised_claims():
    """So that the two numbers do not own the top of a path."""
    work, numbers = claims(), ["BonusMalus", "Density"]
    frame = work.frame.assign(**{name: scale(work.frame[name]) for name in numbers})
    return _of_frame(frame, numbers, work.y, family=work.family, weight=work.weight)


_DENSE = narrow, covtype, pixels, wide, embeddings, spectra, tiny
_SPARSE = ledger, clicks, raw_clicks, news, news_l1, topics, word_counts, topics_svm, census
WORKLOADS = {make.__name__: make for make in (*_DENSE, claims, premium, wages, *_SPARSE)}
