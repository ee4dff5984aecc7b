"""`gramstep evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gramstep.cli import options
from gramstep.cli.terminal import emit_facts, emit_json
from gramstep.core.errors import InputError

if TYPE_CHECKING:
    from gramstep.data.request import Dataset
    from gramstep.model.model import Model


def evaluate(
    model: options.Model,
    data: options.Data,
    json: options.Json = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw calibration and lift to a .png, .svg or .pdf.")
    ] = None,
    target: options.Target = None,
    exposure: options.Exposure = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
) -> None:
    """Measure a model on labelled rows.

    A regression gets its deviance and the share of it explained; a classifier gets log-loss, accuracy and AUC.

    \b
    Example:
      gramstep evaluate model.safetensors holdout.csv --plot report.png
    """
    from gramstep.comm.launch import world

    if world().rank:
        return

    from gramstep.cli.scoring import load_with_data
    from gramstep.data.request import Request
    from gramstep.display.figures import check_can_draw

    options.check_outputs([plot], [model, *data])
    if plot:
        check_can_draw(plot)
    request = Request(target=target, exposure=exposure, header=header, decimal=decimal)
    fitted, rows = load_with_data(model, data, request)
    if rows.weight is not None and not rows.weight.any():
        raise InputError("every weight is 0, so there is nothing to measure")
    measure = _measure_classifier if fitted.classes is not None else _measure_regressor
    facts = {"rows": len(rows.y), **measure(fitted, rows, plot)}
    (emit_json if json else emit_facts)(facts)


def _measure_regressor(model: "Model", data: "Dataset", plot: Path | None) -> dict[str, Any]:
    from gramstep.cli import plots, scoring
    from gramstep.data.encoding.arrays import as_offset, as_targets
    from gramstep.objective.targets import Targets

    offset, margins = as_offset(data.offset, len(data.y)), model.encoded_margins(data.X)
    targets = Targets(as_targets(data.y, model.family), data.weight, offset)
    explained = model.family.deviance_explained(targets, margins if offset is None else margins + offset)
    _, deviance = scoring.headline(model.family, False, data.y, margins, data)
    if plot:
        volume = data.weight
        observed, subject = data.y, data.schema.target or "target"
        if data.exposure is not None:
            volume = data.exposure if volume is None else volume * data.exposure
            observed, subject = data.y / data.exposure, f"{subject} per unit of exposure"
        plots.draw_fit(plot, model.predictions(margins), observed, volume, subject)
    return {"deviance": deviance, "deviance_explained": float(explained)}


def _measure_classifier(model: "Model", data: "Dataset", plot: Path | None) -> dict[str, Any]:
    from gramstep.cli import plots, scoring
    from gramstep.data.encoding.classes import class_positions
    from gramstep.model.model import probabilities

    assert model.classes is not None
    y, margins = class_positions(data.y, model.classes), model.encoded_margins(data.X)
    is_calibrated, is_binary = model.family.logistic, len(margins) == 1
    scores = probabilities(margins) if is_calibrated else margins.T
    if plot and is_binary:
        subject = f"share of class {model.classes[1]}"
        plots.draw_fit(plot, scores[:, -1], y == 1, data.weight, subject, is_calibrated=is_calibrated)
    elif plot:
        is_right, subject = scores.argmax(axis=1) == y, "share of right answers"
        plots.draw_fit(plot, scores.max(axis=1), is_right, data.weight, subject, is_calibrated=is_calibrated)
    name, value = scoring.headline(model.family, True, y, margins, data)
    return {
        name: value,
        "accuracy": scoring.accuracy(y, margins, data.weight),
        "auc": scoring.auc(y, margins.T if is_binary else scores, data.weight),
    }
