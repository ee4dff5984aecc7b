"""The parameters that all the estimators take, turned from names into objects."""

import hashlib
import numbers
import os
import re
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gramstep.core.errors import InputError, check_choice, check_count, check_flag, check_number
from gramstep.core.precision import PRESETS, Precision
from gramstep.core.settings import ADMM, DEVICES, SGD, SGD_NAMES, SOLVER_NAMES
from gramstep.data.limits import INDEX_BITS
from gramstep.fitting.checkpoints.request import CheckpointRequest
from gramstep.fitting.options import Options
from gramstep.fitting.paths.grid import Grid

_LISTED = 8  # numbers that a message shows; a longer array is known by its hash
_THEIR_SOLVERS = [
    "cholesky",
    "lbfgs",
    "liblinear",
    "lsqr",
    "newton-cg",
    "newton-cholesky",
    "sag",
    "saga",
    "sparse_cg",
    "svd",
]
"""scikit-learn's. They are ways to the optimum that "auto" finds."""


def options_of(estimator: Any, solver_name: str | None) -> Options:
    """`solver_name` names the method when `solver` is an object, as on the command line."""
    solver, precision = estimator.solver, estimator.precision
    settings: SGD | ADMM | None
    if isinstance(solver, SGD | ADMM):
        name, settings = "admm" if isinstance(solver, ADMM) else solver_name, solver
    else:
        check_choice("solver", solver, (*SOLVER_NAMES, *_THEIR_SOLVERS))
        name, settings = "auto" if solver in _THEIR_SOLVERS else solver, SGD() if solver in SGD_NAMES else None
    if not isinstance(precision, Precision):
        check_choice("precision", precision, ("auto", *PRESETS))
        precision = PRESETS.get(precision)
    check_choice("device", estimator.device, DEVICES)
    check_number("tol", estimator.tol, "[0, inf)")
    if estimator.max_iter is not None:
        check_count("max_iter", estimator.max_iter)
    for flag in ("fit_intercept", "warm_start"):
        check_flag(flag, getattr(estimator, flag))
    jobs = estimator.n_jobs
    if jobs is not None and (not isinstance(jobs, numbers.Integral) or jobs == 0):
        raise InputError(f"n_jobs={jobs!r} must be None or a whole number other than 0")
    scaling = float(getattr(estimator, "intercept_scaling", 1.0))
    seed, tol = _seed(estimator.random_state), float(estimator.tol)
    return Options(name, settings, precision, tol, estimator.max_iter, seed, scaling, device=estimator.device)


def check_encoding(hash_bits: Any, impute: Any) -> None:
    check_flag("impute", impute)
    if hash_bits is not None:
        check_count("hash_bits", hash_bits)
        check_number("hash_bits", hash_bits, f"[1, {INDEX_BITS}]")


def _seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes((random_state or np.random.default_rng()).bytes(4))
    check_count("random_state", random_state, least=0)
    return int(random_state)


def checkpoint_of(
    estimator: Any, checkpoint: Any, solver_name: str | None, grid: Grid | None
) -> CheckpointRequest | None:
    if checkpoint is None:
        return None
    if not isinstance(checkpoint, str | os.PathLike | CheckpointRequest):
        raise InputError(f"checkpoint={checkpoint!r} must be the path of a folder")
    request = checkpoint if isinstance(checkpoint, CheckpointRequest) else CheckpointRequest(Path(checkpoint))
    may_change = "device", "max_iter", "n_jobs", "verbose", "warm_start", "scoring", "rule", "refit"
    settings = _as_text(estimator, _stored_text, may_change)
    settings |= {name: exact_text(getattr(estimator, name)) for name in ("reference", "penalty_factor", "bounds")}
    return replace(
        request, settings=_with_grid(settings, grid) | {"solver": solver_name or settings.get("solver", "auto")}
    )


def shared_settings(
    estimator: Any, checkpoint: CheckpointRequest | None, grid: Grid | None, ranks: int
) -> dict[str, str]:
    """What must be the same on every rank, or they would wait for different messages."""
    warm = ranks > 1 and estimator.warm_start and hasattr(estimator, "coef_")
    start = f"from {exact_text(np.append(estimator.coef_, estimator.intercept_))}" if warm else "False"
    others = {"a warm start": start, "checkpoint": str(checkpoint and checkpoint.folder)}
    return _with_grid(_as_text(estimator, exact_text, ("n_jobs", "random_state", "verbose")), grid) | others


def _with_grid(settings: dict[str, str], grid: Grid | None) -> dict[str, str]:
    """The folds are not among the settings: one rank draws them, and a checkpoint knows them by their rows."""
    if grid is None:
        return settings
    replaced = ("alpha", "alphas", "C", "Cs", "cv")
    return {name: value for name, value in settings.items() if name not in replaced} | {"the grid": str(grid)}


def _as_text(estimator: Any, text: Callable[[Any], str], leaving_out: tuple[str, ...]) -> dict[str, str]:
    values = {name: value for name, value in vars(estimator).items() if "_" not in (name[0], name[-1])}
    if isinstance(solver := estimator.solver, SGD | ADMM):
        values |= vars(solver) | {"solver": type(solver).__name__}
    if not isinstance(estimator.random_state, numbers.Integral):
        values["random_state"] = None
    values["estimator"] = type(estimator).__name__
    return {name: text(value) for name, value in values.items() if name not in leaving_out}


def _stored_text(value: Any) -> str:
    """As checkpoints hold it. It is rounded, since a C that comes from a sum of weights varies with the ranks."""
    return f"{float(value):.12g}" if isinstance(value, numbers.Real) else str(value)


def exact_text(value: Any) -> str:
    """The same for equal values, whatever their types, order and addresses, and different for others."""
    if isinstance(value, numbers.Integral | np.bool_):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value) + 0.0).removesuffix(".0")
    if isinstance(value, Mapping):
        value = {f"{exact_text(key)}: {exact_text(item)}" for key, item in value.items()}
    if isinstance(value, Set):
        return f"{{{', '.join(sorted(map(exact_text, value)))}}}"
    if isinstance(value, list | tuple | range) or (hasattr(value, "ndim") and value.ndim):
        if len(value) > _LISTED:
            with suppress(TypeError, ValueError):
                digest = hashlib.sha256((np.asarray(value, np.float64) + 0.0).tobytes()).hexdigest()[:16]
                return f"{len(value):,} numbers (hash {digest})"
        return f"[{', '.join(map(exact_text, value))}]"
    return str(value) if isinstance(value, str) else re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
