"""`gramstep compare`"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

from gramstep.cli import options
from gramstep.cli.summary import fitted_job, stored_estimates
from gramstep.cli.terminal import emit, emit_facts, emit_json, emit_table, say
from gramstep.core.errors import InputError, deferring_warnings

if TYPE_CHECKING:
    from gramstep.data.request import Request
    from gramstep.fitting.job import Job
    from gramstep.model.model import Model
    from gramstep.model.summary import Estimates

_SAME_SUM = 1e-9  # relative: sums over the same rows differ by less on other ranks or threads
_DATA_HELP = "The rows that both were fitted to. Without them, both need train's --summary."
_RIDGE = "a ridge shrinks the coefficients, so this test is only approximate; it counts effective degrees of freedom"
_ROBUST = "this test trusts the family's variance, unlike the summaries' robust errors; their Wald tests do not"


class _Fit(NamedTuple):
    path: Path
    model: "Model"
    estimates: "Estimates"
    job: "Job | None" = None


def compare(
    first: options.Model,
    second: options.Model,
    data: Annotated[list[str] | None, Argument(metavar="[DATA]", help=_DATA_HELP, show_default=False)] = None,
    quasi: Annotated[bool, Option("--quasi", help="Estimate the dispersion, whatever the family.")] = False,
    target: options.Target = None,
    weight: options.Weight = None,
    exposure: options.Exposure = None,
    offset: options.Offset = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Test a model against a larger one that contains it.

    It is the likelihood-ratio test, or its F form where the dispersion is estimated. The order does not matter.

    \b
    Example:
      gramstep compare small.safetensors large.safetensors policies.csv
    """
    from gramstep.comm.launch import world

    if world().rank:
        return

    from gramstep.data.request import Request
    from gramstep.fitting.inference.comparison import ratio_test
    from gramstep.model.file import load

    _check_families(*((path, load(path)) for path in (first, second)))
    request = Request(
        target=target,
        weight=weight,
        exposure=exposure,
        offset=offset,
        header=header,
        decimal=decimal,
        encoding=encoding,
    )
    if not data and (quasi or request != Request()):
        raise InputError("these options are about the rows, so they need DATA")
    if data and "-" in data:
        raise InputError("compare reads DATA once for each model, so it needs files and not standard input")
    fits = [_on_rows(path, data, request, quasi) if data else _as_stored(path) for path in (first, second)]
    smaller, larger = sorted(fits, key=lambda fit: fit.estimates.parameters)
    _check_valid(smaller, larger)
    test, table = ratio_test(smaller.estimates, larger.estimates), [_facts(fit) for fit in (smaller, larger)]
    if json:
        emit_json({"models": table, "dispersion": larger.estimates.dispersion, **test._asdict()})
        return
    rows = [[str(path), *(f"{round(value, 2):,.12g}" for value in values)] for path, *values in map(dict.values, table)]
    emit_table([["model", "coefficients", "residual df", "deviance", "AIC", "BIC"], *rows])
    emit("")
    emit_facts(test._asdict() | ({"dispersion": larger.estimates.dispersion} if larger.estimates.is_scaled else {}))


def _facts(fit: _Fit) -> dict:
    from gramstep.model.summary import Summary

    summary = Summary(fit.estimates, fit.model.schema)
    own = {name: getattr(summary, name) for name in ("df_residual", "deviance", "aic", "bic")}
    return {"model": str(fit.path), "coefficients": fit.estimates.parameters} | own


def _check_families(*models: tuple[Path, "Model"]) -> None:
    from gramstep.model.summary import refuse_softmax

    kinds = []
    for path, model in models:
        if (family := model.family).loss.hinged:
            raise InputError(f"{path} is a support vector machine, which has no likelihood")
        refuse_softmax(model, f"{path}: the test")
        name, theta = family.name.replace("logistic", "binomial"), model.parameters.get("theta")
        shape = f", power {family.power:.12g}" if name == "tweedie" else ""
        if name == "negative-binomial":
            shape = ", theta estimated" if theta is None else f", theta {theta:.12g}"
        kinds.append(f"{name} ({family.link.name} link{shape})")
    if kinds[0] != kinds[1]:
        raise InputError(
            f"the test needs one family and link, but {models[0][0]} is {kinds[0]} and {models[1][0]} is {kinds[1]}"
        )


def _as_stored(path: Path) -> _Fit:
    from gramstep.model.file import load

    if (estimates := stored_estimates(model := load(path), path)) is None:
        raise InputError(f"{path} holds no summary; give the DATA that it was fitted to, or train it with --summary")
    return _Fit(path, model, estimates)


def _on_rows(path: Path, data: list[str], request: "Request", quasi: bool) -> _Fit:
    from gramstep.cli.model_input import load_with_data
    from gramstep.comm.single import Single
    from gramstep.fitting.inference.summarise import SummaryOptions, summarise

    model, rows = load_with_data(path, data, request)
    weights_are = model.summary.get("weights_are", "precisions")
    try:
        with deferring_warnings():  # other rows are an error here
            job = fitted_job(model, rows, Single())
            estimates = summarise(job, model, SummaryOptions("quasi" if quasi else "model", None, weights_are))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _Fit(path, model, estimates, job)


def _check_valid(smaller: _Fit, larger: _Fit) -> None:
    for fit in (smaller, larger):
        if fit.estimates.is_off_optimum:
            raise InputError(
                f"{fit.path} is not at the optimum of these rows: it was fitted to others, or with other weights or "
                "offsets, or it stopped short. The test needs the rows that both were fitted to"
            )
    if not _have_same_rows(smaller, larger):
        raise InputError(f"{smaller.path} and {larger.path} differ in their rows, targets, weights or offsets")
    if not _is_nested(smaller, larger):
        hint = "" if smaller.job else ", by its terms' names; with DATA their columns are compared"
        raise InputError(
            f"{smaller.path} is not nested in {larger.path}{hint}. Models that are not can be ranked by AIC"
        )
    if larger.estimates.parameters <= smaller.estimates.parameters:
        raise InputError(f"{smaller.path} and {larger.path} have as many coefficients, so there is nothing to test")
    if smaller.estimates.has_ridge or larger.estimates.has_ridge:
        say(f"warning: {_RIDGE}")
    if {smaller.estimates.cov, larger.estimates.cov} & {"robust", "cluster"}:
        say(f"warning: {_ROBUST}")
    for fit in (smaller, larger):
        if not fit.model.result.converged:
            say(f"warning: {fit.path} did not converge, so the test may not hold")


def _have_same_rows(smaller: _Fit, larger: _Fit) -> bool:
    import numpy as np

    one, other = smaller.estimates, larger.estimates
    if smaller.job and larger.job:
        ours, theirs = ((job.shard.host.y, np.asarray(job.shard.host.weight)) for job in (smaller.job, larger.job))
        return all(map(np.array_equal, ours, theirs)) and one.weights_are == other.weights_are
    return all(math.isclose(a, b, rel_tol=_SAME_SUM) for a, b in zip(one.row_sums, other.row_sums, strict=True))


def _is_nested(smaller: _Fit, larger: _Fit) -> bool:
    from gramstep.data.terms import terms_of
    from gramstep.fitting.inference.comparison import is_nested

    if smaller.job and larger.job:
        return is_nested((smaller.job, smaller.model), (larger.job, larger.model))
    inner, outer = ({(term.name, term.levels) for term in terms_of(fit.model.schema)} for fit in (smaller, larger))
    is_named = bool(inner) or not smaller.model.width
    return is_named and inner <= outer and smaller.estimates.has_intercept <= larger.estimates.has_intercept
