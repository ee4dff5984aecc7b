"""`gramstep evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gramstep.cli import arrow, options
from gramstep.cli.terminal import emit, emit_facts, emit_json, emit_table
from gramstep.core.errors import InputError

if TYPE_CHECKING:
    from gramstep.cli.scored import Scored
    from gramstep.model.model import Model


def evaluate(
    model: options.Model,
    data: options.Data,
    json: options.Json = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw calibration and lift, or --by: .png, .svg, .pdf.")
    ] = None,
    by: Annotated[str | None, Option(metavar="COL", help="Give actual against expected for its values.")] = None,
    target: options.Target = None,
    weight: options.Weight = None,
    exposure: options.Exposure = None,
    offset: options.Offset = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Measure a model on labelled rows.

    A regression gets its deviance, the share of it explained and Gini; a classifier gets log-loss, accuracy and AUC.

    \b
    Examples:
      gramstep evaluate model.safetensors holdout.csv --plot report.png
      gramstep evaluate model.safetensors holdout.csv --by age --plot age.png
    """
    from gramstep.comm.launch import world

    if world().rank:
        return

    from gramstep.cli.scored import Scored
    from gramstep.data.request import Request
    from gramstep.display.figures import check_can_draw
    from gramstep.model.file import load

    options.check_outputs([plot], [model, *data])
    if plot:
        check_can_draw(plot)
    request = Request(
        target=target,
        weight=weight,
        exposure=exposure,
        offset=offset,
        extra=(by,) if by else (),
        header=header,
        decimal=decimal,
        encoding=encoding,
    )
    fitted = load(model)
    if fitted.schema:
        arrow.start_without_pandas()
    if fitted.classes is None and len(fitted.coef) > 1:
        raise InputError(f"{model} has {len(fitted.coef)} targets, and evaluate measures one; call its score in Python")
    if by and fitted.classes is not None and (len(fitted.classes) > 2 or not fitted.family.logistic):
        raise InputError("--by needs expected values, so a regression or a logistic model of two classes")
    rows = Scored.of(fitted, data, request)
    if rows.weight is not None and not rows.weight.any():
        raise InputError("every weight is 0, so there is nothing to measure")
    measure = _measure_classifier if fitted.classes is not None else _measure_regressor
    facts = {"rows": len(rows.y), **measure(fitted, rows, None if by else plot)}
    groups = _by_column(fitted, rows, by, plot) if by else []
    if json:
        emit_json(facts | ({"by": by, "groups": groups} if by else {}))
        return
    emit_facts(facts)
    if by:
        emit("")
        _emit_groups(by, _subject(fitted, rows)[1], groups)


def _measure_regressor(model: "Model", data: "Scored", plot: Path | None) -> dict[str, Any]:
    from gramstep.cli import plots, scoring
    from gramstep.cli.groups import Outcomes
    from gramstep.data.encoding.arrays import as_offset, as_targets
    from gramstep.objective.targets import Targets

    offset, margins = as_offset(data.offset, len(data.y)), data.margins
    targets = Targets(as_targets(data.y, model.family), data.weight, offset)
    explained = model.family.deviance_explained(targets, margins if offset is None else margins + offset)
    _, deviance = scoring.headline(model.family, False, data.y, margins, data)
    outcomes = Outcomes.of(model, data)
    if plot:
        plots.draw_fit(plot, outcomes.expected, outcomes.actual, outcomes.volume, _subject(model, data)[0])
    return {"deviance": deviance, "deviance_explained": float(explained), "gini": outcomes.gini()}


def _subject(model: "Model", data: "Scored") -> tuple[str, str]:
    """What the rates are, and what they are averaged by."""
    target = data.target or "target"
    if data.offset is not None and model.family.link.name == "log":
        return f"{target} per unit of exposure", "exposure"
    subject = target if model.classes is None else f"share of class {model.classes[1]}"
    return subject, "rows" if data.weight is None else "weight"


def _by_column(model: "Model", data: "Scored", column: str, plot: Path | None) -> list[dict[str, Any]]:
    from gramstep.cli import plots
    from gramstep.cli.groups import Groups, Outcomes
    from gramstep.fitting.inference.likelihood import has_dispersion

    assert data.by
    outcomes = Outcomes.of(model, data)
    groups = Groups.of(outcomes, *data.by)
    if plot:
        dispersion = outcomes.dispersion() if has_dispersion(model.family) else 1.0
        plots.draw_groups(plot, groups, dispersion, column, *_subject(model, data))
    return groups.records()


def _emit_groups(column: str, volume: str, records: list[dict[str, Any]]) -> None:
    names = ["rows", *["exposure"] * (volume != "rows"), "actual", "expected"]
    total = {name: sum(record[name] for record in records) for name in names}
    ratio = total["actual"] / total["expected"] if total["expected"] else None
    records = [*records, {"level": "(all)", **total, "actual_over_expected": ratio}]
    decimals = max(5 - len(str(int(max(abs(total["actual"]), abs(total["expected"])) / len(records)))), 0)

    def cells(record: dict[str, Any]) -> list[str]:
        amounts = [
            f"{record[name]:,.{0 if name == 'rows' else 1 if name == 'exposure' else decimals}f}" for name in names
        ]
        return [record["level"], *amounts, "-" if (ratio := record["actual_over_expected"]) is None else f"{ratio:.3f}"]

    emit_table(
        [[column, *(volume if name == "exposure" else name for name in names), "actual/expected"], *map(cells, records)]
    )


def _measure_classifier(model: "Model", data: "Scored", plot: Path | None) -> dict[str, Any]:
    from gramstep.cli import plots, scoring
    from gramstep.model.model import probabilities

    assert model.classes is not None
    y, margins = data.y, data.margins if data.offset is None else data.margins + data.offset
    is_calibrated, is_binary = model.family.logistic, len(margins) == 1
    scores = probabilities(margins) if is_calibrated and (plot or not is_binary) else margins.T
    if plot and is_binary:
        subject = f"share of class {model.classes[1]}"
        plots.draw_fit(plot, scores[:, -1], y == 1, data.weight, subject, is_calibrated=is_calibrated)
    elif plot:
        is_right, subject = scores.argmax(axis=1) == y, "share of right answers"
        plots.draw_fit(plot, scores.max(axis=1), is_right, data.weight, subject, is_calibrated=is_calibrated)
    name, value = scoring.headline(model.family, True, y, margins, data)
    auc = scoring.auc(y, margins.T if is_binary else scores, data.weight)
    gini = {"gini": None if auc is None else 2 * auc - 1} if is_binary else {}
    return {name: value, "accuracy": scoring.accuracy(y, margins, data.weight), "auc": auc} | gini
