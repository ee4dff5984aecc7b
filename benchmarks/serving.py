"""The time to predict one row, beside scikit-learn's for an array; and the size of a sparse model's file.

Every call gets another row, so that no cache of ours or of the processor's sees the same one twice running.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from common import describe_machine, heading, row
from sklearn import linear_model

import gramstep as gs

ROWS, TURN = 3000, 50
rng = np.random.default_rng(0)


def microseconds(*contenders):
    """Of each (method, rows), the CPU time in its best run of `TURN` calls. They take turns."""
    best = [np.inf] * len(contenders)
    for first in range(0, ROWS, TURN):
        for at, (method, rows) in enumerate(contenders):
            some, start = rows[first : first + TURN], time.thread_time()
            for each in some:
                method(each)
            best[at] = min(best[at], (time.thread_time() - start) / TURN * 1e6)
    return best


def holding(model, frame, y):
    """Fitted, and then given coefficients everywhere, so that all its memory is real."""
    model.set_params(tol=1e-3).fit(frame, y)
    model.coef_ = rng.normal(0, 0.01, model.coef_.shape)
    return model


def codes(levels, rows=ROWS):
    return np.char.add("v", rng.integers(0, levels, rows).astype(str))


def cases():
    X, y = rng.normal(size=(ROWS, 30)), rng.integers(0, 2, ROWS)
    arrays, five = list(X[:, None]), rng.integers(0, 5, ROWS)
    ridge, poisson = linear_model.Ridge().fit(X, y).predict, linear_model.PoissonRegressor().fit(X, y).predict
    binary, softmax = linear_model.LogisticRegression().fit(X, y), linear_model.LogisticRegression().fit(X, five)
    yield "array of 30, least squares", gs.GLMRegressor().fit(X, y).predict, arrays, ridge, arrays
    yield "array of 30, Poisson", gs.GLMRegressor("poisson").fit(X, y).predict, arrays, poisson, arrays
    for name, labels, peer in (("2 classes", y, binary), ("5 classes", five, softmax)):
        model = gs.LogisticRegression().fit(X, labels)
        for method in ("decision_function", "predict", "predict_proba"):
            yield f"array of 30, {name}, `{method}`", getattr(model, method), arrays, getattr(peer, method), arrays

    def of_dicts(name, model, frame, peer):
        records = frame.iloc[:ROWS].to_dict("records")
        return f"dict, {name}", getattr(model, peer.__name__), records, peer, arrays

    numbers = pd.DataFrame(X).add_prefix("x")
    yield of_dicts("30 numbers", gs.GLMRegressor().fit(numbers, y), numbers, ridge)
    for count in (10, 39):
        clicks = pd.DataFrame({f"c{at}": codes(10**6) for at in range(count)})
        model = holding(gs.LogisticRegression(hash_bits=24), clicks[:100], y[:100])
        yield of_dicts(f"{count} fields hashed into 2^24", model, clicks, binary.predict_proba)
    wide = gs.LogisticRegression().fit(X, y)
    wide.coef_ = model.coef_
    rows = [sp.csr_array((np.ones(39), np.sort(rng.choice(2**24, 39)), [0, 39]), (1, 2**24)) for _ in range(ROWS)]
    yield "sparse row, 39 of 2^24", wide.predict_proba, rows, binary.predict_proba, arrays

    count = 100_000
    policies = pd.DataFrame({"town": pd.Categorical(rng.permutation(count).astype(str)), "brand": codes(12, count)})
    policies["age"], policies["fuel"] = rng.integers(18, 90, count), codes(2, count)
    policies["density"], policies["years"] = rng.lognormal(5, 1, count), rng.uniform(0.1, 1, count)
    claims = rng.poisson(0.5, count)
    yield of_dicts("100,000 levels", holding(gs.GLMRegressor("poisson", alpha=1), policies, claims), policies, poisson)
    for terms in (
        "brand * fuel + bs(age, df=6) + log(density) + offset(log(years))",
        "brand + bs(age, df=6):fuel + bs(density, df=5)",
    ):
        model = holding(gs.GLMRegressor("poisson", alpha=1, formula=terms), policies, claims)
        yield of_dicts(f"`{terms}`", model, policies, poisson)


def file_sizes():
    heading("An L1 model of hashed columns in a file", "columns", "not zero", "bytes")
    clicks = pd.DataFrame({"site": codes(1000), "ad": codes(300)})
    model = gs.LogisticRegression(l1_ratio=1, hash_bits=22).fit(clicks, rng.integers(0, 2, ROWS))
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.safetensors")
        row(model.coef_.size, np.count_nonzero(model.coef_), path.stat().st_size)


if __name__ == "__main__":
    describe_machine("numpy", "scikit-learn")
    heading("Microseconds for one row", "row", "gramstep", "scikit-learn, array of 30", "share")
    for name, *arguments in cases():
        ours, theirs = microseconds(arguments[:2], arguments[2:])
        row(name, ours, theirs, ours / theirs)
    file_sizes()
