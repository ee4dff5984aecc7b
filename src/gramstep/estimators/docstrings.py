"""The text that the estimators' docstrings share. Each block takes the place of its `$name`, there or in a block.

$fit_intercept
fit_intercept : bool, default=True
    Whether to add a constant to the margin, which is the linear predictor.

$parameters
$fit_intercept
solver : str, SGD or ADMM, default="auto"
    "auto" picks from "newton" (smooth losses with no L1), "prox-newton" (L1 and elastic net), "dual-cd" (wide data
    with an L2 penalty) and "multipliers" (the hinge). These and "admm" go to the optimum. "sgd", "ca-sgd", "ga-sgd",
    "fedavg", "ma-sgd" and "hybrid-sgd" run a fixed number of epochs. An `SGD` or an `ADMM` also gives the settings.
    scikit-learn's names mean "auto", but "liblinear" also penalises the intercept.
precision : {"auto", "fp64", "fp32", "bf16", "bf16-wire", "fp16"} or Precision, default="auto"
    The formats of the data and of SGD's arithmetic; "auto" takes the data as given. The other solvers work in fp64,
    and find the optimum of the data as rounded.
device : {"cpu", "cuda"}, default="cpu"
    Where to fit. "cuda" needs the extra of that name.
tol : float, default=1e-8
    The relative gap between the objective and its minimum at which to stop. SGD ignores it.
max_iter : int, default=None
    The most steps to take; None is the solver's own limit. A step of SGD is an epoch. A fit that stops short warns.

$link
link : {"identity", "log", "logit", "probit", "cloglog", "inverse"}, default=None
    The function from the mean to the margin. None is the identity for "gaussian", the logit for "binomial", and
    otherwise the logarithm.
theta : float, default=None
    The negative binomial's variance is ``mu + mu^2 / theta``. None estimates it.

$terms
formula : str, default=None
    The terms to make of a frame's columns, as in R: ``"y ~ C(zone, base='B') + bs(age, df=5) + offset(log(years))"``.
    It knows C, log, log1p, sqrt, I, clip, isna, poly, bs, cr, cut, steps and offset, and is never run as Python.
reference : dict, "largest" or "declared", default=None
    The level of each category that gets no coefficient, even under a penalty. A dict maps columns to levels.
    "largest" takes the level with the most weight, and "declared" the first in a categorical's own order. None takes
    the first in natural order (B2 before B10) if there is no penalty, and otherwise gives every level a coefficient.
penalty_factor : array-like of shape (n_coefficients,) or dict, default=None
    Multiplies each coefficient's penalty. A dict goes by the name of a column, a term or a coefficient, and leaves
    the others at 1. The factors are not rescaled.
bounds : array-like of shape (n_coefficients, 2) or dict, default=None
    ``(low, high)`` for each coefficient, or one pair for all, with None for an open end. A dict goes by name, as for
    `penalty_factor`.
hash_bits : int, default=None
    Hash the levels of a frame's categories into ``2 ** hash_bits`` shared coefficients, and keep no list of them.
impute : bool, default=False
    Fill each missing number with its column's mean in training, when predicting too.

$n_jobs
n_jobs : int, default=None
    The number of threads. None is every core that this process may use, and -2 is all but one.

$running
$n_jobs
random_state : int, RandomState, Generator or None, default=0
    Seeds the order of rows in SGD and "dual-cd", and folds that are shuffled.
$verbose

$verbose
verbose : int, default=0
    If not 0, show a progress bar on a terminal or in a notebook, and elsewhere print each step to standard error.

$dual
dual : bool, default=False
    Accepted for scikit-learn's sake, and ignored: the optimum is the same either way.

$intercept_scaling
intercept_scaling : float, default=1
    Under `solver` "liblinear", which takes two classes, the intercept is penalised as the weight of a column of this
    value.

$warm_start
warm_start : bool, default=False
    Start from the last fit's coefficients. A frame's are matched by column and level, and new ones start at zero.
    Paths and cross-validation ignore it.

$attributes
coef_names_ : ndarray of shape (n_coefficients,)
    The coefficients' names, such as "zone=B10". Those of a matrix are the positions of its columns.
n_features_in_ : int
    The number of columns of X. A categorical column counts once here, and has a coefficient for each level, less
    the reference level if there is no penalty.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The names of those columns. Present only if X was a frame with names.
result_ : Result
    What the fit reports: `converged`, `objective`, `gap`, `seconds`, `collectives`, `bytes_sent`, `plan` and
    `history`. ``help(model.result_)`` describes them.

$classifier_attributes
classes_ : ndarray of shape (n_classes,)
    The labels, sorted.
coef_ : ndarray of shape (1, n_coefficients) or (n_classes, n_coefficients)
    One row, for the greater class, if there are two classes, and otherwise a row for each.

$X
X : array-like, sparse matrix, tensor, frame, dict or list of dicts
    The rows; a dict is one row. Named columns are matched by name, and encoded as they were in `fit`. Predictions
    for a Dask array or frame are a lazy Dask array.

$rows
X : array-like, sparse matrix, tensor or frame of shape (n_samples, n_features)
    The rows. In a pandas, Polars or Arrow frame, text and categories become a feature for each level. A Dask
    array or frame is fitted on the current client's workers that hold it, or with no client in this process's
    memory. The other arguments may then be Dask collections too, partitioned in any way.
y : array-like of shape (n_samples,), default=None
    The labels of a classifier, or the targets of a regressor. None takes the left side of `formula`.

$y
y : array-like of shape (n_samples,), default=None
    The true labels or targets. None takes the left side of `formula`.

$fit_keywords
offset : float or array-like of shape (n_samples,) or (n_samples, n_classes), default=None
    Added to each row's margin, such as the logarithm of an exposure. Under softmax it has a column for each
    class. The model then expects an offset when it predicts or is scored.
comm : mpi4py communicator or torch process group, default=None
    The ranks that fit together. Each passes its own rows and gets the whole model.
checkpoint : str or path, default=None
    A folder, which all ranks can see, in which to keep the fit's state. The same fit resumes from it. A folder
    that another fit is using is refused, and so is one that holds a fit of other data or settings.

$rule
rule : {"min", "1se"}, default="min"
    "1se" takes the strongest penalty within one standard error of the best, at the best L1 ratio.

$sample_weight
sample_weight : array-like of shape (n_samples,), default=None
    The weight of each row, at least 0.

$offset
offset : float or array-like of shape (n_samples,) or (n_samples, n_classes), default=None
    Added to each row's margin. A model fitted with an offset warns if it gets none; pass 0 to say that none is
    meant. A model from ``gramstep train --exposure`` or ``--offset`` first looks for that column in a frame.
"""

import inspect
import re
from string import Template
from typing import Any

from gramstep.estimators.scikit import docstrings as scikit

_BLOCKS = dict(re.findall(r"\n\n\$(\w+)\n((?:.+\n)*.+)", f"{__doc__}\n{scikit.__doc__}"))  # none under python -OO
_SHARED = {name: Template(text).safe_substitute(_BLOCKS) for name, text in _BLOCKS.items()}


def completed(estimator: type) -> str:
    """The class's docstring with the shared text in it. Those of its methods are completed in place."""
    for _, method in inspect.getmembers(estimator, inspect.isfunction):
        method.__doc__ = method.__doc__ and _filled(method)
    return _filled(estimator)


def _filled(owner: Any) -> str:
    return Template(inspect.getdoc(owner) or "").safe_substitute(_SHARED) + "\n"
