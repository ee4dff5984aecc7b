"""The search of `LogisticRegressionCV`, and its findings in scikit-learn's shapes."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.display.paths import Curve
from gramstep.estimators.scorers import fold_scores
from gramstep.fitting.job import Job
from gramstep.fitting.paths.held_out import mean_and_error
from gramstep.fitting.paths.jobs import results_of
from gramstep.fitting.paths.search import Outcome
from gramstep.fitting.paths.selection import chosen, least, warn_at_end
from gramstep.model.model import Model

_REMEDIES = "Give Cs that go lower", "Give Cs that go higher"


class LogisticSearch:
    """Its arrays have the axes (folds, L1 ratios, values of C), the last in the user's order."""

    def __init__(self, job: Job, X: Any, outcomes: list[Outcome], Cs: Array, ratios: list[float], scoring: Any) -> None:
        self._outcomes, self._Cs, self._ratios, self._scoring = outcomes, Cs, np.array(ratios), scoring
        self._order, self._fit_intercept = np.argsort(Cs, kind="stable"), job.specification.fit_intercept
        weight, held_out = job.shard.host.weight, outcomes[0].fold_rows
        (counts,) = summed(job.comm, [len(rows) if weight is None else weight[rows].any() for rows in held_out])
        self._scored, self._scores = counts > 0, np.full((len(held_out), len(ratios), len(Cs)), np.nan)
        for fold in np.flatnonzero(self._scored).tolist():
            for at, outcome in enumerate(outcomes):
                self._scores[fold, at, self._order] = fold_scores(scoring, job, X, outcome, fold)
        # Not `agreed`: scikit-learn's scorers use the BLAS with all its threads, so even like nodes may differ.
        self._scores = job.comm.allgather(None if job.comm.rank else self._scores)[0].copy()

    def conclusion(
        self, rule: str, refit: bool, given_ratios: Array | None, legacy: bool
    ) -> tuple[Model, dict[str, Any]]:
        """The model, and the attributes of the search."""
        results = results_of(self._outcomes, self._ratios.tolist())
        curve, paths = self._curve(results, rule), self._fold_paths()
        (row, place), ascending = curve.chosen, self._Cs[self._order]
        path = replace(self._outcomes[row].path, curve=curve)
        model, C, ratio = path.model(place), ascending[place], self._ratios[row]
        if not refit:
            folds = np.flatnonzero(self._scored)
            columns, rows = np.transpose([least(-self._scores[fold].T) for fold in folds])
            coef, C, ratio = (
                paths[folds, rows, columns].mean(axis=0),
                self._Cs[columns].mean(),
                self._ratios[rows].mean(),
            )
            model = replace(model, coef=coef[:, :-1], intercept=coef[:, -1])
        results |= {"C": np.tile(ascending, len(self._ratios)), "score": curve.values.ravel()}
        steps = np.stack([outcome.fold_steps for outcome in self._outcomes], axis=1)
        tuning = {
            "C_": float(C),
            "l1_ratio_": float(ratio),
            "Cs_": self._Cs,
            "l1_ratios_": np.array([None]) if given_ratios is None else given_ratios,
            "scores_": self._scores,
            "coefs_paths_": paths if self._fit_intercept else paths[..., :-1],
            "n_iter_": steps[..., np.argsort(self._order)],
            "path_": path,
            "cv_results_": results | {"score_std_error": curve.errors.ravel()},
        }
        return model, _in_legacy_shapes(tuning, model, given_ratios is not None, refit) if legacy else tuning

    def _curve(self, results: dict[str, Array], rule: str) -> Curve:
        """Of equal scores the first C wins, as in scikit-learn."""
        means, errors = mean_and_error(self._scores[..., self._order], 1.0 * self._scored)
        alphas, nonzero = (results[name].reshape(means.shape) for name in ("alpha", "nonzero"))
        column, row = least(-self._scores[self._scored].sum(axis=0).T)
        best = int(np.argmax(self._order == column))
        warn_at_end(alphas[row], best, not nonzero[row, best], f"C={self._Cs[column]:.3g}", _REMEDIES)
        measure = self._scoring if isinstance(self._scoring, str) else "score"
        return Curve(measure, self._ratios, alphas, means, errors, (row, chosen(-means[row], errors[row], best, rule)))

    def _fold_paths(self) -> Array:
        """With two more axes: the classes, and the coefficients and then the intercept."""
        first = self._outcomes[0].path
        outputs = first.intercepts.shape[1]
        paths = np.zeros((*self._scores.shape, outputs, first.coefs.shape[1] // outputs + 1))
        for at, outcome in enumerate(self._outcomes):
            for own in paths[:, at]:
                coefs, intercepts = outcome.fold_coefs.pop(0)  # or they would be held twice
                own[self._order, :, :-1] = (coefs.toarray() if sp.issparse(coefs) else coefs).reshape(
                    len(own), outputs, -1
                )
                own[self._order, :, -1] = intercepts
        return paths


def _in_legacy_shapes(tuning: dict[str, Any], model: Model, has_ratios: bool, refit: bool) -> dict[str, Any]:
    def by_C(values: Array) -> Array:
        return values.swapaxes(1, 2) if has_ratios else values[:, 0]

    outputs = len(model.coef)
    labels = np.asarray(model.classes)[-outputs:]
    return tuning | {
        "C_": np.full(outputs, tuning["C_"]),
        "l1_ratio_": np.full(outputs, tuning["l1_ratio_"] if has_ratios or not refit else None),
        "scores_": {label: by_C(tuning["scores_"]) for label in labels},
        "coefs_paths_": {label: by_C(tuning["coefs_paths_"][..., at, :]) for at, label in enumerate(labels)},
        "n_iter_": by_C(tuning["n_iter_"])[None],
    }
