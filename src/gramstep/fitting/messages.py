"""The warnings of a fit, each with what to do about it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gramstep.core.arrays import Array
from gramstep.core.caching import cached
from gramstep.core.errors import option, warn, worded
from gramstep.core.result import Result
from gramstep.data.schema import Schema
from gramstep.data.terms import terms_of

if TYPE_CHECKING:
    from gramstep.fitting.diagnosis.missing_codes import Suspect
    from gramstep.fitting.diagnosis.unpenalised import Findings

_MOST_NAMED = 12  # more would not be read


class Messages:
    """`columns` says where each of the design's columns, and then the intercept, stands among the user's."""

    def __init__(self, schema: Schema | None, columns: Array) -> None:
        self._schema, self._columns = schema, columns

    @cached
    def _names(self) -> list[str] | None:
        return self._schema.coefficient_names() if self._schema else None

    def _name(self, at: int) -> str:
        if at == len(self._columns) - 1:
            return "the intercept"
        column, base = self._columns[at], self._schema is not None and self._schema.zero_based is False
        return repr(self._names[column]) if self._names else f"column {column + base}"

    def _listed(self, names: Sequence[str]) -> str:
        return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)

    def _separating(self, columns: list[int]) -> list[str]:
        """Where all of a category's levels move against the intercept, it is the reference level that moves."""
        with_intercept = len(columns) > 1 and columns[-1] == len(self._columns) - 1
        names = list(map(self._name, columns[: len(columns) - with_intercept]))
        for term in terms_of(self._schema) if with_intercept else ():
            levels = {repr(name) for name in (self._names or [])[term.coefficients.start : term.coefficients.stop]}
            if term.reference and levels and levels <= set(names):
                reference = f"{term.name}={term.reference}"
                names = [f"{reference!r} (the reference level)", *(name for name in names if name not in levels)]
        return names

    def of_rounding(self, columns: list[int], storage: str) -> None:
        if columns:
            lost = f"rounding to {storage} destroys {self._listed(list(map(self._name, columns)))}"
            warn(
                f"{lost}: the spread is too small beside the mean. Subtract the mean first, or use "
                f"{option('precision', 'auto')}"
            )

    def of_missing_codes(self, suspects: list["Suspect"], ranks: int) -> None:
        for found in suspects:
            place = (
                f"rank {found.rank}: " * (ranks > 1)
                + f"X, row {found.row}, {'column ' * bool(self._names)}{self._name(found.column)}"
            )
            others = f", here and in {found.count - 1:,} more row(s)" * (found.count > 1)
            warn(
                f"{place}: the extreme value {found.value:.15g}{others} looks like a missing-value code, "
                "and is fitted as a number. If it is one, drop those rows or fill them in"
            )

    def of_path(self, gaps: list[float], count: int, tol: float) -> None:
        """`gaps` are those of the fits that stopped short, of so many."""
        if gaps:
            from sklearn.exceptions import ConvergenceWarning

            message = (
                f"{len(gaps):,} of {count:,} fits stopped with a relative gap above {option('tol', tol)}, at worst "
                f"{max(gaps):.1e}. Raise {worded('max_iter or tol', '--tol')}, or leave out the weakest penalties"
            )
            warn(message, ConvergenceWarning)

    def of_solve(self, result: Result, findings: "Findings", tol: float, fell_back: bool) -> None:
        solver = result.plan.solver
        if findings.rows is not None:
            warn(
                f"aliased columns: there are more columns than rows ({len(self._columns) - 1:,} and {findings.rows:,}) "
                "and no penalty, so the coefficients are not determined. Add a penalty, or drop columns"
            )
        elif findings.aliased:
            warn(
                f"aliased columns: {self._listed(list(map(self._name, findings.aliased)))} are collinear, or too "
                "ill-conditioned to tell apart, so only the fitted means can be used, not their coefficients. "
                "Drop one, or add a penalty"
            )
        if findings.on_edge:
            warn(
                f"the optimum is on the edge of what the link allows: the fitted means of {findings.on_edge:,} row(s) "
                "are at the end of their range, so standard errors do not apply, and new rows may fall beyond it. "
                "The family's usual link has no such edge"
            )
        if not findings.overdispersed:
            warn(
                "no overdispersion: the counts vary no more than Poisson's do, so theta is infinite and this is the "
                f"Poisson fit. Use {option('family', 'poisson')}"
            )
        if findings.separating == [len(self._columns) - 1]:
            message = "separation: every target is 0, or every one is 1, so the intercept grows without bound. Check y"
        elif findings.separating:
            message = (
                f"separation: {self._listed(self._separating(findings.separating))} can fit some rows perfectly, "
                "so with no penalty those coefficients grow without bound and their size means nothing. "
                f"Add a penalty ({worded('a finite C, or alpha > 0', '-C or --alpha')}), or merge the rare levels"
            )
        elif fell_back:
            message = (
                f"{solver} did not converge: it ended worse than the null model, so its coefficients were shrunk until "
                f"they were not. Use {option('solver', 'auto')}, or transform the columns that have long tails"
            )
        elif result.converged:
            return
        elif result.gap is None:
            message = f"max_iter stopped {solver} after {len(result.history)} epochs; raise it, or ask for fewer"
        else:
            message = (
                f"{solver} stopped after {len(result.history)} steps with a relative gap of {result.gap:.1e}, "
                f"above {option('tol', tol)}. Raise {worded('max_iter or tol', '--tol')}, or strengthen the penalty"
            )
        from sklearn.exceptions import ConvergenceWarning

        warn(message, ConvergenceWarning)
