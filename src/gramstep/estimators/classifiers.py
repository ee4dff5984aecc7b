"""Logistic regression and the linear support vector machine."""

from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.errors import check_choice, check_number
from gramstep.core.precision import Precision
from gramstep.core.settings import ADMM, SGD
from gramstep.estimators.base import LinearModel
from gramstep.fitting.options import Specification
from gramstep.model.model import log_probabilities, probabilities


class _Classifier(LinearModel):
    C: float
    class_weight: Any

    def _classifying(self, family: str, l1_ratio: float, intercept_scaling: float | None = None) -> Specification:
        shared = {"fit_intercept": self.fit_intercept, "class_weight": self.class_weight}
        return Specification(family, True, self.C, l1_ratio=l1_ratio, intercept_scaling=intercept_scaling, **shared)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The margins: of the greater class if there are two, and otherwise a column for each."""
        margins = self._model().margins(X, offset)
        return margins[0] if len(margins) == 1 else margins.T

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        model = self._model()
        return model.predictions(model.margins(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy."""
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(y, self.predict(X, offset=offset), sample_weight=sample_weight))


class LogisticRegression(_Classifier):
    """Logistic regression, and softmax from three classes up, with scikit-learn's objective.

    C: the inverse strength of the penalty; `np.inf` means none.
    l1_ratio: the share of the penalty that is L1.
    class_weight: None, "balanced", or a dict from class to weight.

    The other parameters are common to all estimators; see docs/api.md.
    """

    l1_ratio: float

    def __init__(
        self,
        C: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        class_weight: Any = None,
        fit_intercept: bool = True,
        solver: str | SGD | ADMM = "auto",
        precision: str | Precision = "auto",
        device: str = "cpu",
        tol: float = 1e-8,
        max_iter: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self._set_parameters(locals())

    def _specification(self) -> Specification:
        check_number("C", self.C, "(0, inf]")
        check_number("l1_ratio", self.l1_ratio, "[0, 1]")
        return self._classifying("logistic", self.l1_ratio)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        return log_probabilities(self._model().margins(X, offset))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """A column for each of `classes_`."""
        return probabilities(self._model().margins(X, offset))


class LinearSVC(_Classifier):
    """A linear support vector machine, one class against the rest, with LIBLINEAR's objective.

    C: the inverse strength of the penalty.
    loss: "squared_hinge" or "hinge".
    penalty: "l2" or "l1".
    intercept_scaling: the intercept is penalised as the weight of a column of this value.
    class_weight: None, "balanced", or a dict. From three classes up, a weight counts only in its class's own fit.

    The other parameters are common to all estimators; see docs/api.md.
    """

    loss: str
    penalty: str
    intercept_scaling: float

    def __init__(
        self,
        C: float = 1.0,
        *,
        loss: str = "squared_hinge",
        penalty: str = "l2",
        intercept_scaling: float = 1,
        class_weight: Any = None,
        fit_intercept: bool = True,
        solver: str | SGD | ADMM = "auto",
        precision: str | Precision = "auto",
        device: str = "cpu",
        tol: float = 1e-8,
        max_iter: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self._set_parameters(locals())

    def _specification(self) -> Specification:
        check_number("C", self.C, "(0, inf)")
        check_number("intercept_scaling", self.intercept_scaling, "(0, inf)")
        check_choice("loss", self.loss, ("squared_hinge", "hinge"))
        check_choice("penalty", self.penalty, ("l2", "l1"))
        return self._classifying(self.loss, float(self.penalty == "l1"), self.intercept_scaling)
