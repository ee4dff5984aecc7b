"""Logistic regression and the linear support vector machine."""

import math
from copy import copy
from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, check_choice, check_flag, check_number, warn
from gramstep.core.precision import Precision
from gramstep.core.settings import ADMM, SGD
from gramstep.data.encoding.arrays import as_score_weights
from gramstep.estimators.dask import from_margins, lazily
from gramstep.estimators.inference import LikelihoodModel
from gramstep.estimators.streaming import StreamingModel
from gramstep.fitting.options import Specification
from gramstep.model.model import log_probabilities, probabilities


class _Classifier(StreamingModel):
    C: float
    class_weight: Any
    dual: bool | str
    intercept_scaling: float

    def _classifying(self, family: str, **own: Any) -> Specification:
        if not (isinstance(self.dual, str) and self.dual == "auto"):
            check_flag("dual", self.dual)
        return self._specifying(family, True, class_weight=self.class_weight, **own)

    @lazily
    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """Compute the margins, ``X @ coef_.T + intercept_ + offset``.

        Parameters
        ----------
        $X
        $offset

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            Those of the greater class if there are two, and otherwise a column for each of `classes_`.

        Examples
        --------
        >>> import gramstep as gs
        >>> X, y = [[0], [0], [1], [1]], ["no", "yes", "no", "yes"]
        >>> model = gs.LogisticRegression(C=float("inf")).fit(X, y, sample_weight=[3, 1, 1, 4])
        >>> model.decision_function([[0], [1]]).round(3)
        array([-1.099,  1.386])
        """
        margins = self._model().margins(X, offset)
        return margins[0] if len(margins) == 1 else margins.T

    @lazily
    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the class of each row.

        Parameters
        ----------
        $X
        $offset

        Returns
        -------
        ndarray of shape (n_samples,)
            The label with the largest margin; of two classes, the greater where the margin is positive.

        Examples
        --------
        >>> import gramstep as gs
        >>> X, y = [[0], [0], [1], [1]], ["no", "yes", "no", "yes"]
        >>> model = gs.LogisticRegression(C=float("inf")).fit(X, y, sample_weight=[3, 1, 1, 4])
        >>> model.predict([[0], [1]]).tolist()
        ['no', 'yes']
        """
        model = self._model()
        return model.predictions(model.margins(X, offset))

    @from_margins
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Compute the accuracy.

        Parameters
        ----------
        $X
        $y
        $sample_weight
        $offset

        Returns
        -------
        float
            The weighted share of the rows whose label is predicted.

        Examples
        --------
        >>> import gramstep as gs
        >>> X, y = [[0], [0], [1], [1]], ["no", "yes", "no", "yes"]
        >>> model = gs.LogisticRegression(C=float("inf")).fit(X, y, sample_weight=[3, 1, 1, 4])
        >>> model.score([[0], [1], [1], [1]], ["no", "no", "yes", "yes"])
        0.75
        """
        from sklearn.metrics import accuracy_score

        predicted, y = self.predict(X, offset=offset), self._model().target(X, y, sample_weight=sample_weight)
        return float(accuracy_score(y, predicted, sample_weight=as_score_weights(sample_weight, len(predicted))))


class LogisticRegression(_Classifier, LikelihoodModel):
    """Logistic regression, and softmax from three classes up.

    The objective is scikit-learn's: C times the weighted sum of the log losses, plus
    ``l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2``. The intercept is not penalised.

    Parameters
    ----------
    C : float, default=1.0
        The inverse strength of the penalty; ``np.inf`` means none.
    l1_ratio : float, default=0.0
        The share of the penalty that is L1, from 0 to 1.
    class_weight : dict or "balanced", default=None
        A factor on the weights of each class's rows. "balanced" gives every class the same total weight.
    penalty : {"l1", "l2", "elasticnet", None}, default="deprecated"
        scikit-learn's older way to say `l1_ratio`, which only "elasticnet" then reads. None means no penalty.
    $dual
    $intercept_scaling
    $terms
    $parameters
    $warm_start
    $running

    Attributes
    ----------
    $classifier_attributes
    intercept_ : ndarray of shape (1,) or (n_classes,)
        One for each row of `coef_`.
    n_iter_ : ndarray of shape (1,)
        The solver's steps.
    $attributes

    See Also
    --------
    LinearSVC : A classifier with the hinge loss.
    GLMRegressor : Its binomial family fits proportions.

    Examples
    --------
    >>> import gramstep as gs
    >>> model = gs.LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5], [2.5]]).tolist()
    ['no', 'yes']
    >>> model.predict_proba([[1.5]]).round(3)
    array([[0.5, 0.5]])
    """

    l1_ratio: float
    penalty: str | None

    def __init__(
        self,
        C: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        class_weight: Any = None,
        penalty: str | None = "deprecated",
        dual: bool = False,
        intercept_scaling: float = 1,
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
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self._set_parameters(locals())

    def _specification(self) -> Specification:
        check_number("C", self.C, "(0, inf]")
        if self.penalty is None and self.C not in (1, math.inf):
            warn(f"penalty=None overrides C={self.C:g}; leave out penalty to use it")
        return self._classifying("logistic", C=math.inf if self.penalty is None else self.C, l1_ratio=self._l1_ratio())

    def _l1_ratio(self) -> float:
        if self.penalty not in (None, "deprecated"):
            check_choice("penalty", self.penalty, ("l1", "l2", "elasticnet"))
        if self.l1_ratio is None and self.penalty == "elasticnet":
            raise InputError('penalty="elasticnet" needs an l1_ratio, such as 0.5')
        check_number("l1_ratio", given := 0.0 if self.l1_ratio is None else self.l1_ratio, "[0, 1]")
        ratio = float(self.penalty == "l1") if self.penalty in ("l1", "l2") else given
        if given not in (0, ratio):
            warn(f'penalty="{self.penalty}" overrides l1_ratio={given:g}; leave out penalty to use it')
        return ratio

    def _untuned(self) -> "LogisticRegression":
        if self.penalty is None:
            raise InputError("penalty=None cannot be combined with path, which varies the penalty; leave it out")
        plain = copy(self)
        plain.l1_ratio, plain.penalty = self._l1_ratio(), "deprecated"
        return plain

    @lazily
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the logarithm of the probability of each class.

        It stays accurate where the probability itself would round to 0 or 1.

        Parameters
        ----------
        $X
        $offset

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.

        Examples
        --------
        >>> import gramstep as gs
        >>> X, y = [[0], [0], [1], [1]], ["no", "yes", "no", "yes"]
        >>> model = gs.LogisticRegression(C=float("inf")).fit(X, y, sample_weight=[3, 1, 1, 4])
        >>> model.predict_log_proba([[1]]).round(3)
        array([[-1.609, -0.223]])
        """
        return log_probabilities(self._model().margins(X, offset))

    @lazily
    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        $X
        $offset

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`. Each row sums to 1.

        Examples
        --------
        >>> import gramstep as gs
        >>> X, y = [[0], [0], [1], [1]], ["no", "yes", "no", "yes"]
        >>> model = gs.LogisticRegression(C=float("inf")).fit(X, y, sample_weight=[3, 1, 1, 4])
        >>> model.predict_proba([[0], [1]]).round(3)
        array([[0.75, 0.25],
               [0.2 , 0.8 ]])
        """
        return probabilities(self._model().margins(X, offset))


class LinearSVC(_Classifier):
    """A linear support vector machine, one class against the rest.

    The objective is LIBLINEAR's: C times the weighted sum of the losses, plus ``|w|^2 / 2`` or ``|w|_1``, where w
    includes the intercept's weight.

    Parameters
    ----------
    C : float, default=1.0
        The inverse strength of the penalty; positive and finite.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The hinge is the slower to fit.
    penalty : {"l2", "l1"}, default="l2"
        With "l1", some coefficients are exactly 0.
    intercept_scaling : float, default=1
        The intercept is penalised as the weight of a column of this value, so a larger one penalises it less.
    class_weight : dict or "balanced", default=None
        A factor on the weights of each class's rows. "balanced" gives every class the same total weight. From three
        classes up, as in scikit-learn, a class's weight counts only in its own fit.
    dual : bool or "auto", default="auto"
        The optimum is the same either way, so `solver` decides how it is found.
    multi_class : {"ovr"}, default="ovr"
        One class against the rest. scikit-learn's "crammer_singer" is refused.
    $terms
    $parameters
    $warm_start
    $running

    Attributes
    ----------
    $classifier_attributes
    intercept_ : ndarray of shape (1,) or (n_classes,), or float
        One for each row of `coef_`, or 0.0 if `fit_intercept` is False.
    n_iter_ : int
        The solver's steps; the most that any class took.
    $attributes

    See Also
    --------
    LogisticRegression : A classifier that gives probabilities.

    Examples
    --------
    >>> import gramstep as gs
    >>> model = gs.LinearSVC().fit([[-1], [1]], ["no", "yes"])
    >>> model.coef_.round(3)
    array([[0.8]])
    >>> model.predict([[-2], [3]]).tolist()
    ['no', 'yes']
    """

    loss: str
    penalty: str
    multi_class: str

    def __init__(
        self,
        C: float = 1.0,
        *,
        loss: str = "squared_hinge",
        penalty: str = "l2",
        intercept_scaling: float = 1,
        class_weight: Any = None,
        dual: bool | str = "auto",
        multi_class: str = "ovr",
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
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self._set_parameters(locals())

    def _specification(self) -> Specification:
        check_number("C", self.C, "(0, inf)")
        check_choice("multi_class", self.multi_class, ("ovr",))
        check_choice("loss", self.loss, ("squared_hinge", "hinge"))
        check_choice("penalty", self.penalty, ("l2", "l1"))
        own = {"l1_ratio": float(self.penalty == "l1"), "intercept_scaling": self.intercept_scaling}
        return self._classifying(self.loss, C=self.C, **own)
