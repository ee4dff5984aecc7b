"""`gramstep show`"""

import inspect
from dataclasses import asdict
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gramstep.cli import options
from gramstep.cli.summary import as_json, stored_estimates
from gramstep.cli.terminal import emit, emit_facts, emit_json, emit_table, figure

if TYPE_CHECKING:
    from gramstep.model.model import Model

_MOST_ROWS, _LARGEST_ROWS, _MOST_CLASSES = 500, 50, 20  # more would not be read
_VALUE_CHARACTERS = 200  # of a parameter, which may be a long grid


def show(
    model: options.Model,
    json: options.Json = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw each term's effect to a .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Print how a model was fitted, and its summary or else its coefficients.

    \b
    Example:
      gramstep show model.safetensors --plot effects.png
    """
    from gramstep.display.figures import check_can_draw
    from gramstep.model.attributes import fitted_attributes
    from gramstep.model.file import load
    from gramstep.model.summary import Summary

    options.check_outputs([plot], [model])
    if plot:
        check_can_draw(plot)
    estimates = stored_estimates(fitted := load(model), model)
    if plot:
        from gramstep.cli.effects import draw_effects

        draw_effects(plot, fitted, estimates)
    if json:
        attributes, names = fitted_attributes(fitted), _names(fitted, range(fitted.width))
        coefficients = {"coef": attributes["coef_"], "intercept": attributes["intercept_"], "features": names}
        further = theta_of(fitted) | ({"summary": as_json(estimates, fitted)} if estimates else {})
        emit_json(coefficients | {"classes": fitted.classes, "result": asdict(fitted.result)} | further)
        return
    emit_facts(facts_of(fitted) | theta_of(fitted))
    emit("")
    if estimates:
        emit(str(Summary(estimates, fitted.schema)))
    else:
        _emit_coefficients(fitted)


def theta_of(model: "Model") -> dict[str, float]:
    return {} if model.family.theta is None else {"theta": model.family.theta}


def facts_of(model: "Model") -> dict[str, Any]:
    import numpy as np

    from gramstep.estimators.kinds import KINDS

    signature, result = inspect.signature(KINDS[model.estimator]), model.result
    changed = [
        f"{name}={shorten(repr(value), _VALUE_CHARACTERS, placeholder=' ...')}"
        for name, parameter in signature.parameters.items()
        if not _is_default(value := model.parameters.get(name, parameter.default), parameter.default)
    ]
    facts: dict[str, Any] = {"model": f"{model.estimator}({', '.join(changed)})"}
    for role in ("target", "weight", "exposure", "offset"):
        if column := getattr(model.schema, role, None):
            facts[role] = column
    if model.classes is not None:
        more = ", ..." if len(model.classes) > _MOST_CLASSES else ""
        facts["classes"] = ", ".join(map(str, model.classes[:_MOST_CLASSES])) + more
    for name in ("alpha_", "C_", "l1_ratio_"):
        if name in model.tuning:
            facts[f"chosen_{name[:-1]}"] = np.ravel(model.tuning[name]).tolist()[0]
    facts |= {"features": model.width, "objective": result.objective}
    if result.gap is not None:
        facts |= {"gap": f"{result.gap:.1e}", "converged": result.converged}
    facts["seconds"] = f"{result.seconds:.3f}"
    if result.plan.ranks > 1:
        facts |= {"collectives": result.collectives, "bytes_sent": result.bytes_sent}
    return facts | {"plan": str(result.plan)}


def _is_default(value: Any, default: Any) -> bool:
    import numpy as np

    return value is None if default is None else np.array_equal(value, default)


def _names(model: "Model", positions: Any) -> list[str]:
    from gramstep.data.schema import feature_names

    return list(map(feature_names(model.schema), positions))


def _emit_coefficients(model: "Model") -> None:
    import numpy as np

    from gramstep.data.terms import terms_of
    from gramstep.objective.links import LOG, LOGIT

    coef, (outputs, width), link = model.coef, model.coef.shape, model.family.link
    terms = terms_of(model.schema)
    ordered = (
        [at for term in terms for at in term.positions or term.coefficients if at is not None]
        if width <= _MOST_ROWS
        else []
    )
    shown = (
        np.array(ordered or range(width))
        if width <= _MOST_ROWS
        else np.argsort(-np.abs(coef).max(axis=0))[:_LARGEST_ROWS]
    )
    table = np.column_stack([model.intercept, coef[:, shown]])
    kind, labels = ("target", range(outputs)) if model.classes is None else ("class", model.classes)
    heads = ["coefficient"] if outputs == 1 else [f"{kind} {label}" for label in labels]
    if link in (LOG, LOGIT):
        with np.errstate(over="ignore"):
            table = np.vstack([table, np.exp(table)])
        heads.append("factor" if link is LOG else "odds ratio")
    names = ["(intercept)", *_names(model, shown.tolist())]
    rows = [[name, *map(figure, values)] for name, values in zip(names, table.T.tolist(), strict=True)]
    emit_table([["feature", *heads], *rows])
    if width > _MOST_ROWS:
        emit(f"\nThese are the {_LARGEST_ROWS} largest of {width:,}; --json gives them all.")
    if references := [(term.name, term.reference) for term in terms if term.reference]:
        emit("")
        emit_table([("column", "reference level"), *references], align_right=False)
