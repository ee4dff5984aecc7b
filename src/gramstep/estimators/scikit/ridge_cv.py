"""A ridge that is chosen as scikit-learn chooses it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, check_choice, check_flag, warn
from gramstep.core.placement import in_row_order
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.frames import GivenRows
from gramstep.estimators.scikit.base import LeastSquaresModel, refuse_checkpoint
from gramstep.estimators.scikit.ridge import Ridge, as_C, checked_ridges
from gramstep.estimators.tuned import TunedModel, unshuffled
from gramstep.fitting.options import Specification
from gramstep.fitting.paths.selection import least
from gramstep.model.model import Model

if TYPE_CHECKING:
    from gramstep.fitting.least_squares.regression import Regression


class RidgeCV(TunedModel, LeastSquaresModel):
    """Ridge regression, with `alpha` chosen by leaving out each row in turn, as in scikit-learn.

    That has a closed form, so it costs about as much as a few fits.

    Parameters
    ----------
    alphas : array-like, default=(0.1, 1.0, 10.0)
        The strengths to try, as in `Ridge`. Leave-one-out needs them to be positive.
    $fit_intercept
    scoring : str or callable, default=None
        A scikit-learn scorer, or its name. None is the negative mean squared error, or with `cv` R squared.
    cv : int, splitter or iterable, default=None
        None leaves out each row. Otherwise a count of unshuffled folds, a scikit-learn splitter, or (train, test) pairs
        of indices.
    gcv_mode : {"auto", "svd", "eigen"}, default=None
        All are ways to the same errors, and mean "auto".
    store_cv_results : bool, default=False
        Keep `cv_results_`. It cannot be combined with `cv`.
    alpha_per_target : bool, default=False
        Choose a strength for each target. It cannot be combined with `cv`.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The chosen strength.
    best_score_ : float or ndarray of shape (n_targets,)
        Its score.
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        Each left-out row's weighted squared error, or with `scoring` its prediction. Present only if asked for.
    $target_attributes
    n_iter_ : int
        The solver's steps at the chosen strength; 1 for the closed form.
    $attributes

    See Also
    --------
    GLMRegressorCV : Folds for any family and penalty.

    Examples
    --------
    >>> import gramstep as gs
    >>> model = gs.RidgeCV().fit([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> model.alpha_, round(model.best_score_, 3)
    (0.1, -0.019)
    """

    alphas: Any
    scoring: Any
    cv: Any
    gcv_mode: str | None
    store_cv_results: bool
    alpha_per_target: bool
    alpha_: Any

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self._set_parameters(locals())

    def _untuned(self) -> Ridge:
        return self._as(Ridge)

    def _specification(self) -> Specification:
        if self.gcv_mode is not None:
            check_choice("gcv_mode", self.gcv_mode, ("auto", "svd", "eigen"))
        for flag in ("store_cv_results", "alpha_per_target"):
            check_flag(flag, getattr(self, flag))
            if getattr(self, flag) and self.cv is not None:
                raise InputError(f"{flag}=True cannot be combined with cv; leave one of them out")
        return self._squared_errors(C=1.0)

    def _fitted_specification(self) -> Specification:
        return self._squared_errors(C=as_C(np.max(self.alpha_)))

    def _search(self, rows: GivenRows, groups: Any, comm: Communicator, checkpoint: Any, observer: Any) -> Self:
        from gramstep.estimators.scorers import checked_scoring

        X, _, _, offset = rows
        with same_error_everywhere(comm):
            refuse_checkpoint(self, checkpoint)
            ridges = checked_ridges("alphas", self.alphas, "(0, inf)" if self.cv is None else "[0, inf)")
            if self.scoring is not None:
                checked_scoring(self.scoring)
            if self.cv is None and groups is not None:
                raise InputError("groups cannot be combined with leave-one-out; give cv=GroupKFold()")
            if self.cv is not None and callable(self.scoring) and (offset is not None or comm.size > 1):
                raise InputError("a callable scoring with cv cannot be combined with offset or comm; name a scorer")
            cv = unshuffled(self.cv, groups)
        regression, had_columns = self._regression(rows, comm, None, observer)
        if self.cv is None:
            return self._holding_each(*self._by_leaving_out(regression, ridges, had_columns), had_columns)
        return self._holding_each(*self._by_folds(regression, ridges, cv, groups, X), had_columns)

    def _by_leaving_out(
        self, regression: "Regression", ridges: Array, had_columns: bool
    ) -> tuple[list[Model], dict[str, Any]]:
        from gramstep.estimators.scorers import regression_score
        from gramstep.fitting.least_squares import ridge_search

        job, y = regression.job, regression.y
        apart = self.alpha_per_target and len(y) > 1
        with job.running():
            spectrum = ridge_search.spectrum_for_leaving_out(regression, ridges)
            if self.scoring is None:
                means, kept = ridge_search.squared_errors(regression, spectrum, ridges, self.store_cv_results)
                scores = -means.T if apart else -means.mean(axis=1)[None]
            else:
                kept = ridge_search.left_out_predictions(regression, spectrum, ridges)
                parts = [slice(at, at + 1) for at in range(len(y))] if apart else [slice(None)]
                scores = np.array(
                    [
                        [regression_score(self.scoring, own[part], y[part], job.shard.weight, job.comm) for own in kept]
                        for part in parts
                    ]
                )
            best = np.array([least(-own[None])[1] for own in scores])
            models = regression.in_closed_form(spectrum, np.broadcast_to(ridges[best], len(y)))
        found: dict[str, Any] = {"alpha_": ridges[best], "best_score_": scores[np.arange(len(best)), best]}
        found = found if apart else {name: value.item() for name, value in found.items()}
        if self.store_cv_results and kept is not None:
            found["cv_results_"] = np.ascontiguousarray(in_row_order(job.comm, kept if had_columns else kept[:, 0]).T)
        return models, found

    def _by_folds(
        self, regression: "Regression", ridges: Array, cv: Any, groups: Any, X: Any
    ) -> tuple[list[Model], dict[str, Any]]:
        from gramstep.estimators import scorers
        from gramstep.estimators.public import estimator_of
        from gramstep.fitting.least_squares.ridge_search import fold_scores
        from gramstep.fitting.paths.splits import Splitting

        job, y, offset = regression.job, regression.y, regression.offset
        scoring, weights = self.scoring or "r2", job.shard.weight
        if weights is not None and not scorers.takes_weights(scoring):
            warn("scoring takes no sample_weight, so the held-out rows count alike; give a scorer that takes it")
            weights = None

        def score(ridge: float, model: Model, rows: Array) -> float:
            weight = None if weights is None else weights[rows]
            if callable(scoring):
                parameters = {"alpha": ridge, "fit_intercept": self.fit_intercept}
                fitted = estimator_of(replace(model, estimator="Ridge", parameters=parameters))
                targets = scorers.as_columns(y[:, rows])
                return scorers.called(scoring, fitted, scorers.rows_of(X, rows), targets, weight)
            margins = job.shard.X.margins(model.stacked)
            predictions = (margins if offset is None else margins + offset)[:, rows]
            return scorers.regression_score(scoring, predictions, y[:, rows], weight, job.comm)

        splits = Splitting(cv, groups, X).splits(y[0], job.options.seed, job.comm)
        scores = fold_scores(regression, ridges, splits, score).mean(axis=0)
        if np.isnan(scores).all():
            warn("no alpha has a held-out score, so the first is taken; give each fold at least 2 rows")
        best = int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))
        found = {"alpha_": float(ridges[best]), "best_score_": float(scores[best])}
        return regression.with_ridges(np.full(len(y), ridges[best])), found
