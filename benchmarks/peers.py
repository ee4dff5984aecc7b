"""The libraries that gramstep is timed beside, each with the input and the methods that it is quickest with.

Each function takes a workload, converts its data off the clock, and returns `fit(setting) -> (coef, intercept)`.
"""

import os
from functools import partial

import numpy as np
import scipy.sparse as sp

CORES = os.cpu_count()
MOST_GRAM_COLUMNS = 4000  # past it, peers that form the whole Hessian cannot finish in time
TOLERANCES = 10 ** -np.arange(1, 9, 0.5)
DUAL_TOLERANCES = np.r_[np.geomspace(10, 2, 8), 1, 0.3, TOLERANCES]  # on the dual's gradient, where 3 may suffice
EPOCHS = np.geomspace(3, 300, 17).round().astype(int)
TWEEDIE_POWERS = {"poisson": 1, "tweedie": 1.5}


def fitted(model, work, X):
    model.fit(X, work.y, **({} if work.weight is None else {"sample_weight": work.weight}))
    return model.coef_, model.intercept_


def gramstep(work):
    return lambda tol: fitted(work.model(tol=tol), work, work.best_input)


def scikit_learn(solver, work):
    from sklearn import linear_model, svm

    common = {"solver": solver, "max_iter": 50_000}
    if "hinge" in work.family:
        make = partial(svm.LinearSVC, C=work.C, loss=work.family, max_iter=10**6)
    elif work.family == "gaussian":
        make = partial(linear_model.Ridge, 1 / work.C, **common)
    elif work.family in TWEEDIE_POWERS:
        make = partial(linear_model.TweedieRegressor, power=TWEEDIE_POWERS[work.family], alpha=work.alpha, **common)
    else:
        make = partial(linear_model.LogisticRegression, C=work.C, **common)
    return lambda tol: fitted(make(tol=tol), work, work.X)


def sag(work):
    """By epochs, since its own test stops it late."""
    from sklearn.linear_model import LogisticRegression

    make = partial(LogisticRegression, C=work.C, solver="sag", tol=0, random_state=0)
    return lambda epochs: fitted(make(max_iter=int(epochs)), work, work.X)


def glum(work):
    from glum import GeneralizedLinearRegressor

    family = {"logistic": "binomial", "tweedie": "tweedie(1.5)"}.get(work.family, work.family)
    make = partial(GeneralizedLinearRegressor, family=family, alpha=work.alpha)
    return lambda tol: fitted(make(gradient_tol=tol), work, work.best_input)


def skglm(work):
    from skglm import SparseLogisticRegression

    by_columns = work.X.tocsc()
    return lambda tol: fitted(SparseLogisticRegression(alpha=work.alpha, tol=tol, max_iter=200), work, by_columns)


def snap_ml(work):
    from snapml import LogisticRegression

    make = partial(LogisticRegression, regularizer=1 / work.C, dual=True, fit_intercept=True, tol=0, n_jobs=CORES)
    return lambda epochs: fitted(make(max_iter=int(epochs)), work, work.X)


def liblinear(method, work):
    """`method` is its flag -s."""
    from liblinear import liblinearutil

    labels = work.y if work.y.max() > 1 else 2.0 * work.y - 1
    rows = liblinearutil.problem(labels, sp.csr_matrix(work.X, dtype=float))
    rows.set_bias(1)
    flags = f"-q -s {method} -c {work.C} -B 1"
    flags += " -R" * (method in (0, 6))  # no penalty on the intercept, which its dual methods cannot offer
    flags += f" -m {CORES}" * (method != 7 and len(labels) > 1000)

    def fit(tol):
        model = liblinearutil.train(rows, f"{flags} -e {tol}")
        classes = np.argsort(model.get_labels()) if model.nr_class > 2 else [0]
        weights = np.ctypeslib.as_array(model.w, (model.nr_feature + 1, len(classes)))[:, classes]
        coef = np.zeros((len(classes), work.X.shape[1]))  # it leaves out empty columns at the end
        coef[:, : model.nr_feature] = weights[:-1].T
        return coef, weights[-1]

    return fit


def peers(work):
    """Each one's name, function and ever tighter settings. The likely winner is first, which cuts the others short."""

    def of_scikit_learn(*solvers):
        return [(f"scikit-learn {solver}", partial(scikit_learn, solver), TOLERANCES) for solver in solvers]

    if work.l1:
        return [("LIBLINEAR", partial(liblinear, 6), TOLERANCES), ("skglm", skglm, TOLERANCES)]
    if "hinge" in work.family:
        own = "LIBLINEAR", partial(liblinear, 3 if work.family == "hinge" else 1), DUAL_TOLERANCES
        primal = [("LIBLINEAR primal", partial(liblinear, 2), TOLERANCES)] * (work.family == "squared_hinge")
        return [own, *primal, ("scikit-learn LinearSVC", partial(scikit_learn, None), DUAL_TOLERANCES)]
    if work.family == "gaussian":
        return of_scikit_learn(*["cholesky"] * (not sp.issparse(work.X)), "lsqr", "sparse_cg")
    if work.family == "softmax":
        return [("scikit-learn sag", sag, EPOCHS)] * sp.issparse(work.X) + of_scikit_learn("newton-cg", "lbfgs")
    newton = [("glum", glum, TOLERANCES), *of_scikit_learn("newton-cholesky")]
    logistic = [
        ("Snap ML", snap_ml, EPOCHS),
        ("LIBLINEAR dual", partial(liblinear, 7), DUAL_TOLERANCES),
        ("LIBLINEAR primal", partial(liblinear, 0), TOLERANCES),
    ]
    width = work.X.shape[1]
    newton, logistic = newton * (width <= MOST_GRAM_COLUMNS), logistic * (work.family == "logistic")
    return [*(newton + logistic if width <= 1000 else logistic + newton), *of_scikit_learn("lbfgs")]
