"""Logistic regression that chooses its own penalty, with the parameters and attributes of scikit-learn's."""

import numbers
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, check_choice, check_flag, warn
from gramstep.core.precision import Precision
from gramstep.core.protocols import Communicator
from gramstep.core.settings import ADMM, SGD
from gramstep.data.encoding.arrays import as_score_weights, as_vector
from gramstep.data.encoding.classes import class_positions
from gramstep.data.encoding.frames import GivenRows
from gramstep.estimators.base import job_of, with_origin
from gramstep.estimators.classifiers import LogisticRegression
from gramstep.estimators.dask import from_margins
from gramstep.estimators.tuned import TunedModel
from gramstep.fitting.options import Specification
from gramstep.fitting.paths.grid import Grid, checked_count, checked_values
from gramstep.fitting.paths.selection import RULES
from gramstep.fitting.paths.splits import FOLDS, Splitting


class LogisticRegressionCV(TunedModel, LogisticRegression):
    """Logistic regression, or softmax, whose penalty is chosen by cross-validation.

    It has the parameters, folds and attributes of scikit-learn 1.9's, and the objective of `LogisticRegression`. A
    warning says when the best penalty is at an end of the grid.

    Parameters
    ----------
    Cs : int or array-like, default=10
        The values of C to try, or a count of them from 1e-4 to 1e4. C is the same in every fold.
    l1_ratios : array-like, default=None
        The shares of the penalty that are L1, to try. None is a ridge.
    cv : int, splitter or iterable, default=None
        A count of stratified folds, which are not shuffled; a scikit-learn splitter; or (train, test) pairs of
        indices. None is 5. With `groups`, a count deals out shuffled groups by the rarest class in each.
    scoring : str or callable, default=None
        The name of a scikit-learn scorer, or ``scorer(estimator, X, y)``, whose mean over the folds decides. None
        is the accuracy; "neg_log_loss" is steadier. A callable cannot be combined with `offset` or `comm`.
    $rule
    refit : bool, default=True
        Whether the model is the fit to all the rows. If not, it is the mean of each fold's own best, while
        `result_` still describes that fit.
    penalty : {"l1", "l2", "elasticnet"}, default=None
        The older way to say `l1_ratios`, which only "elasticnet" then reads.
    $dual
    $intercept_scaling
    class_weight : dict or "balanced", default=None
        A factor on the weights of each class's rows in training. "balanced" is worked out on all the rows.
    use_legacy_attributes : bool, default=True
        Which of the two shapes below the attributes have; the first is for True.
    $terms
    $parameters
    $running

    Attributes
    ----------
    C_ : ndarray with an entry for each row of `coef_`, or float
        The chosen C.
    l1_ratio_ : ndarray with an entry for each row of `coef_`, or float
        The chosen L1 ratio.
    Cs_ : ndarray of shape (n_cs,)
        The values that were tried.
    l1_ratios_ : ndarray of shape (n_l1_ratios,)
        Likewise; ``[None]`` if none were given.
    scores_ : dict of ndarray of shape (n_folds, n_cs, n_l1_ratios), or ndarray of shape (n_folds, n_l1_ratios, n_cs)
        The held-out scores. A dict has the same for each class, and no last axis if `l1_ratios` is None.
    coefs_paths_ : dict of ndarray, or ndarray
        Each fold's coefficients, with the intercept last: the axes of `scores_`, then that of the classes unless it is
        a dict, then that of the coefficients.
    n_iter_ : ndarray
        The solver's steps, in the shape of `scores_`; in place of a dict, with a first axis of length 1.
    path_ : Path
        Of all the rows, at the chosen L1 ratio. Its `plot` also draws the held-out curve.
    cv_results_ : dict of ndarray
        Those of `GLMRegressorCV`, whose deviance is twice the log loss, and "C", "score" and "score_std_error".
    $classifier_attributes
    intercept_ : ndarray of shape (1,) or (n_classes,)
        One for each row of `coef_`.
    $attributes

    See Also
    --------
    LogisticRegression : One penalty, or a path of them.
    GLMRegressorCV : The same for regression.

    Examples
    --------
    >>> import numpy as np
    >>> import gramstep as gs
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 20))
    >>> y = X[:, 0] + rng.logistic(size=200) > 0
    >>> gs.LogisticRegressionCV(Cs=[1e-3, 0.1, 10], scoring="neg_log_loss").fit(X, y).C_
    array([0.1])
    """

    Cs: Any
    l1_ratios: Any
    cv: Any
    scoring: Any
    rule: str
    refit: bool
    use_legacy_attributes: Any
    warm_start = False
    C_: Any
    l1_ratio_: Any

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = None,
        cv: Any = None,
        scoring: Any = None,
        rule: str = "min",
        refit: bool = True,
        penalty: str | None = None,
        dual: bool = False,
        intercept_scaling: float = 1.0,
        class_weight: Any = None,
        use_legacy_attributes: bool = True,
        formula: str | None = None,
        reference: Any = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        hash_bits: int | None = None,
        impute: bool = False,
        fit_intercept: bool = True,
        solver: str | SGD | ADMM = "auto",
        precision: str | Precision = "auto",
        device: str = "cpu",
        tol: float = 1e-8,
        max_iter: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self._set_parameters(locals())

    def _given_ratios(self) -> Array | None:
        """scikit-learn 1.9's own defaults, "warn" and "deprecated", mean that nothing was given."""
        if self.penalty not in (None, "deprecated"):
            check_choice("penalty", self.penalty, ("l1", "l2", "elasticnet"))
        if not (self.l1_ratios is None or (isinstance(self.l1_ratios, str) and self.l1_ratios == "warn")):
            return checked_values("l1_ratios", self.l1_ratios, "[0, 1]")
        if self.penalty == "elasticnet":
            raise InputError('penalty="elasticnet" needs l1_ratios, such as [0.5]')
        return None

    def _l1_ratios(self) -> list[float]:
        given = self._given_ratios()
        if given is not None and self.penalty in ("l1", "l2") and (given != (self.penalty == "l1")).any():
            warn(f'penalty="{self.penalty}" overrides l1_ratios; leave out penalty to try them')
        if given is None or self.penalty in ("l1", "l2"):
            return [float(self.penalty == "l1")] * (1 if given is None else len(given))
        return given.tolist()

    def _untuned(self) -> LogisticRegression:
        return self._at_ratio(self._only(self._l1_ratios()))

    def _at_ratio(self, l1_ratio: float) -> LogisticRegression:
        return self._as(LogisticRegression, l1_ratio=l1_ratio, penalty="deprecated")

    def _specification(self) -> Specification:
        return self._at_ratio(0.0)._specification()

    def _fitted_specification(self) -> Specification:
        C, l1_ratio = np.ravel(self.C_)[0], np.ravel(self.l1_ratio_)[0]
        return replace(self._specification(), C=float(C), l1_ratio=float(l1_ratio or self.penalty == "l1"))

    def _values_of_C(self) -> Array:
        if isinstance(self.Cs, numbers.Integral):
            return np.logspace(-4, 4, checked_count("Cs", self.Cs))
        return checked_values("Cs", self.Cs, "(0, inf]")

    def _splitting(self, X: Any, groups: Any) -> Splitting:
        from sklearn.model_selection import StratifiedKFold

        cv = FOLDS if self.cv is None else self.cv
        cv = StratifiedKFold(cv) if isinstance(cv, numbers.Integral) and groups is None and int(cv) > 1 else cv
        return Splitting(cv, groups, X, stratified=True)

    def _search(self, rows: GivenRows, groups: Any, comm: Communicator, checkpoint: Any, observer: Any) -> Self:
        from gramstep.estimators.logistic_search import LogisticSearch
        from gramstep.estimators.scorers import checked_scoring
        from gramstep.fitting.paths.jobs import search

        X, _, _, offset = rows
        with same_error_everywhere(comm):
            Cs, ratios, scoring = self._values_of_C(), self._l1_ratios(), checked_scoring(self.scoring)
            check_choice("rule", self.rule, RULES)
            legacy = self.use_legacy_attributes == "warn" or self.use_legacy_attributes
            for name, flag in (("refit", self.refit), ("use_legacy_attributes", legacy)):
                check_flag(name, flag)
            if self.rule != "min" and not self.refit:
                raise InputError('rule="1se" cannot be combined with refit=False, where each fold has its own best')
            if callable(scoring) and (offset is not None or comm.size > 1):
                raise InputError(
                    "a callable scoring cannot be combined with offset or comm, or with data on several Dask "
                    "workers; name a scorer instead"
                )
        grid = Grid(len(Cs), 1 / np.sort(Cs), of_C=True)
        job = job_of(self, rows, comm, checkpoint, grid=grid)
        outcomes = search(job, grid, ratios, observer, self._splitting(X, groups))
        outcomes = [
            replace(outcome, path=with_origin(outcome.path, self._at_ratio(ratio)))
            for ratio, outcome in zip(ratios, outcomes, strict=True)
        ]
        found = LogisticSearch(job, X, outcomes, Cs, ratios, scoring)
        return self._fitted(*found.conclusion(self.rule, self.refit, self._given_ratios(), legacy))

    @from_margins
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Compute the score that `scoring` names.

        Parameters
        ----------
        $X
        $y
        $sample_weight
        $offset

        Returns
        -------
        float
            Greater is better.

        Examples
        --------
        >>> import numpy as np
        >>> import gramstep as gs
        >>> X, y = [[0], [1]] * 10, ["no", "yes"] * 10
        >>> gs.LogisticRegressionCV(Cs=[1]).fit(X, y).score(X, y)
        1.0
        """
        from gramstep.estimators.scorers import called, checked_scoring, score_of

        if (scoring := checked_scoring(self.scoring)) == "accuracy":
            return super().score(X, y, sample_weight, offset=offset)
        model = self._model()
        y = model.target(X, y)
        if callable(scoring):
            if offset is not None:
                raise InputError("a callable scoring cannot be combined with offset; name a scorer instead")
            return called(scoring, self, X, y, sample_weight)
        margins, classes = model.margins(X, offset), np.asarray(model.classes)
        codes = class_positions(as_vector(y, margins.shape[1], model.estimator), classes)
        return score_of(scoring, classes, margins, codes, as_score_weights(sample_weight, len(codes)))
