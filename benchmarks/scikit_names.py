"""The regressors that have scikit-learn's names, beside scikit-learn's own. Both run at their defaults.

    OMP_NUM_THREADS=1 taskset -c 0 python benchmarks/scikit_names.py [NAME ...]

Times are CPU milliseconds, the best of a few fits. The last column is the largest difference of two predictions, over
the standard deviation of y: scikit-learn's iterative solvers stop short of the optimum.
"""

import sys
import time
import warnings

import numpy as np
import scipy.sparse as sp
from common import describe_machine, heading, row
from sklearn import linear_model

import gramstep as gs

SHAPES = [(442, 10), (5_000, 50), (50_000, 100), (200, 2_000), (10_000, 1_000)]
SPARSE = {(10_000, 1_000): 0.01}
MODELS = {
    "LinearRegression": {},
    "Ridge": {},
    "RidgeCV": {},
    "Lasso": {"alpha": 0.01},
    "LassoCV": {"eps": 0.01},
    "PoissonRegressor": {"alpha": 0.01},
    "GammaRegressor": {"alpha": 0.01},
}
SECONDS = 0.3  # for the repeats of one fit


def problem(shape):
    """Neighbouring dense columns are correlated, as measured ones are."""
    rng = np.random.default_rng(0)
    if shape in SPARSE:
        X = sp.random_array(shape, density=SPARSE[shape], format="csr", rng=rng) * 10
    else:
        X = rng.normal(size=shape)
        for column in range(1, shape[1]):
            X[:, column] = 0.8 * X[:, column - 1] + 0.6 * X[:, column]
    margins = X @ (rng.normal(size=shape[1]) * (np.arange(shape[1]) % max(shape[1] // 20, 2) == 0))
    return X, margins / margins.std() + rng.normal(size=shape[0])


def milliseconds(model, X, y):
    times = []
    while len(times) < 2 or sum(times[1:]) < SECONDS:
        start = time.process_time()
        model.fit(X, y)
        times.append(time.process_time() - start)
    return 1000 * min(times)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    describe_machine("scikit-learn")
    heading("One fit", "class", "X", "gramstep", "scikit-learn", "ratio", "difference")
    for shape in SHAPES:
        X, margins = problem(shape)
        for name in sys.argv[1:] or MODELS:
            y = np.exp(margins / 2) if name.endswith("Regressor") else margins
            ours, theirs = (getattr(module, name)(**MODELS[name]) for module in (gs, linear_model))
            times = [milliseconds(model, X, y) for model in (ours, theirs)]
            difference = float(np.abs(ours.predict(X) - theirs.predict(X)).max() / y.std())
            size = f"{shape[0]:,} x {shape[1]:,}" + ", sparse" * (shape in SPARSE)
            row(name, size, *times, times[1] / times[0], difference)
