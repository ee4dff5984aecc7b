"""From the options of `gramstep train` to an estimator."""

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from gramstep.core.errors import InputError, check_choice, check_number
from gramstep.core.settings import SGD, SGD_NAMES, SOLVER_NAMES

if TYPE_CHECKING:
    from gramstep.data.request import Dataset, Request
    from gramstep.fitting.options import Specification

CLASSIFIERS = ("logistic", "svm", "hinge")
LOG_LINKS = ("poisson", "gamma", "tweedie", "inverse-gaussian", "negative-binomial")
FAMILIES = (*CLASSIFIERS, "gaussian", "binomial", *LOG_LINKS)


@dataclass(frozen=True)
class ModelFlags:
    """A family and its penalty, whose strength is given as C or as alpha = 1 / (C * total weight)."""

    family: str
    C: float | None
    alpha: float | None
    l1_ratio: float
    link: str | None = None
    power: float | None = None
    theta: float | None = None

    def __post_init__(self) -> None:
        check_choice("--family", self.family, FAMILIES)
        check_number("--l1-ratio", self.l1_ratio, "[0, 1]")
        if self.C is not None and self.alpha is not None:
            raise InputError("-C and --alpha both set the penalty's strength; give one")
        if self.C is not None:
            check_number("-C", self.C, "(0, inf]")
        if self.alpha is not None:
            check_number("--alpha", self.alpha, "[0, inf)")
        if self.family in ("svm", "hinge") and self.l1_ratio not in (0, 1):
            raise InputError(f"--family {self.family} takes an --l1-ratio of 0 or 1")
        for flag, value, family, interval in (
            ("--power", self.power, "tweedie", "[1, inf)"),
            ("--theta", self.theta, "negative-binomial", "(0, inf]"),
        ):
            if value is not None and self.family != family:
                raise InputError(f"{flag} is for --family {family}, not {self.family}")
            if value is not None:
                check_number(flag, value, interval)
        if self.link is not None and self.classifies:
            raise InputError(
                f"--link is not for --family {self.family}; for a target of 0 and 1, use --family binomial"
            )
        if self.link is not None:
            self.specification().family_of()  # which checks that the link suits it

    @property
    def has_log_link(self) -> bool:
        return self.link == "log" if self.link else self.family in LOG_LINKS

    @property
    def _shape(self) -> dict[str, Any]:
        """The regressors' parameters that were given."""
        return {name: value for name in ("link", "power", "theta") if (value := getattr(self, name)) is not None}

    @property
    def classifies(self) -> bool:
        return self.family in CLASSIFIERS

    @property
    def is_unpenalised(self) -> bool:
        is_default = self.C is None and self.alpha is None
        return math.isinf(self.C or 0) or self.alpha == 0 or (is_default and not self.classifies)

    def specification(self) -> "Specification":
        """As `train` would fit it."""
        from gramstep.fitting.options import Specification

        C = (self.C or (1.0 if self.classifies else None)) if self.alpha is None else None
        family, scaling = {"svm": ("squared_hinge", 1.0), "hinge": ("hinge", 1.0)}.get(self.family, (self.family, None))
        return Specification(
            family, self.classifies, C, self.alpha or 0.0, self.l1_ratio, intercept_scaling=scaling, **self._shape
        )

    def read(self, paths: list[str], request: "Request") -> "Dataset":
        from gramstep.comm.single import Single
        from gramstep.data.dataset import read_dataset

        request = replace(request, classes=self.classifies, signed=self.family == "gaussian")
        return read_dataset(paths, request, Single())

    def estimator(self, total_weight: float, **settings: Any) -> Any:
        from gramstep.estimators.classifiers import LinearSVC, LogisticRegression
        from gramstep.estimators.regressor import GLMRegressor

        def converted(strength: float) -> float:
            return 1 / (strength * total_weight) if strength * total_weight else math.inf

        if not self.classifies:
            alpha = (self.alpha or 0.0) if self.C is None else converted(self.C)
            return GLMRegressor(family=self.family, alpha=alpha, l1_ratio=self.l1_ratio, **self._shape, **settings)
        C = (self.C or 1.0) if self.alpha is None else converted(self.alpha)
        if self.family == "logistic":
            return LogisticRegression(C=C, l1_ratio=self.l1_ratio, **settings)
        loss = "hinge" if self.family == "hinge" else "squared_hinge"
        return LinearSVC(C=C, loss=loss, penalty="l1" if self.l1_ratio else "l2", **settings)


def grid_of(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d{1,9})[xX](\d{1,9})", text)):
        raise InputError(f"--grid {text!r} must be teams by ranks in a team, such as 2x4")
    return int(sides[1]), int(sides[2])


def choose_solver(name: str | None, grid: str | None, **counts: int | None) -> tuple[str | SGD, str | None]:
    """The estimator's `solver`, and the name that its settings must agree with, if there are both."""
    if name is not None:
        check_choice("--solver", name, SOLVER_NAMES)
    settings: dict[str, Any] = {setting: count for setting, count in counts.items() if count is not None}
    if grid is not None:
        settings["grid"] = grid_of(grid)
    if not settings:
        return name or "auto", None
    if name is not None and name not in SGD_NAMES:
        flag = "--" + next(iter(settings)).replace("_", "-")
        raise InputError(f"{flag} is for SGD, not --solver {name}; leave it out, or use one of {', '.join(SGD_NAMES)}")
    return SGD(**settings), name
