"""The warnings of a fit, each with what to do about it."""

import warnings
from collections.abc import Callable, Sequence

from gramstep.fitting.solve import Solution

Namer = Callable[[int], str]
_CALLER = 5  # frames up to the user's call of `fit`
_MOST_NAMED = 12  # more would not be read


def _listed(columns: Sequence[int], name_of: Namer) -> str:
    return ", ".join(map(name_of, columns[:_MOST_NAMED])) + (
        f" and {len(columns) - _MOST_NAMED} more" if len(columns) > _MOST_NAMED else ""
    )


def warn_of_rounding(columns: Sequence[int], storage: str, name_of: Namer) -> None:
    if columns:
        warnings.warn(
            f"rounding to {storage} destroys {_listed(columns, name_of)}: the spread is too small beside the mean. "
            'Subtract the mean first, or use precision="auto"',
            stacklevel=_CALLER + 1,
        )


def warn_of_solution(solution: Solution, tol: float, name_of: Namer) -> None:
    result = solution.result
    if solution.aliased:
        warnings.warn(
            f"aliased columns: {_listed(solution.aliased, name_of)} are collinear, or too ill-conditioned to tell "
            "apart, so only the fitted means can be used, not their coefficients. Drop one, or add a penalty",
            stacklevel=_CALLER,
        )
    if solution.separated:
        message = (
            "separation: some rows can be fitted perfectly, so with no penalty some coefficients grow without bound "
            "and their size means nothing. Add a penalty (a finite C, or alpha > 0), or merge the rare levels"
        )
    elif not result.converged and result.gap is None:
        message = (
            f"max_iter stopped {result.plan.solver} after {len(result.history)} epochs; raise it, or ask for fewer"
        )
    elif not result.converged:
        message = (
            f"{result.plan.solver} stopped after {len(result.history)} steps with a relative gap of {result.gap:.1e}, "
            f"above tol={tol:g}. Raise max_iter or tol, or strengthen the penalty"
        )
    else:
        return
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=_CALLER)
