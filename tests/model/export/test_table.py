"""The CSV table gives the predictions to a reader who has only docs/exports.md."""

import csv
import json
import math
import operator
import re

import numpy as np
import pandas as pd
import pytest
from export_support import (
    FORMULAS,
    ODD_LEVELS,
    counts,
    formula_model,
    later_policies,
    policies,
    quietly,
    scrambled,
    several_targets,
    with_margins,
)
from glm_support import PAIRS
from numpy.testing import assert_allclose
from scipy import interpolate, special

import gramstep as gs

SIGNS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
FUNCTIONS = {"log": math.log, "log1p": math.log1p, "sqrt": math.sqrt, "clip": np.clip, "isna": pd.isna, "inf": math.inf}
MEANS = {"identity": np.positive, "log": np.exp, "inverse": np.reciprocal, "logit": special.expit}
MEANS |= {"probit": special.ndtr, "cloglog": lambda margin: -np.expm1(-np.exp(margin))}


@pytest.fixture
def exported(tmp_path):
    def exported(model):
        model.export(tmp_path / "model.csv")
        with open(tmp_path / "model.csv", encoding="utf-8-sig", newline="") as file:
            return [{key: cell.removeprefix("'") for key, cell in row.items()} for row in csv.DictReader(file)]

    return exported


def values_of(variable, fills, records):
    """None where it is missing. The expressions are this test's own, and their spelling is Python's."""
    code = compile(re.sub(r"`(.*?)`", r"row['\1']", variable), "variable", "eval")

    def value(record, stand_in):
        row = record | {
            name: stand_in if fill is None else fill for name, fill in fills.items() if pd.isna(record[name])
        }
        return eval(code, FUNCTIONS | row | {"row": row})

    return [
        low if (low := value(each, 0.5)) is (high := value(each, 99.0)) or low == high else None for each in records
    ]


def level_text(value):
    if pd.isna(value):
        return "(missing)"
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return value if isinstance(value, str) else np.format_float_positional(value, trim="-")


def part(values, level, function):
    if not function:
        return np.array([level_text(value) == level for value in values] if level else values, float)
    x, given = np.array(values, float), json.loads(function)
    if "powers" in given:
        return np.polynomial.polynomial.polyval(x - given["origin"], given["powers"])
    if "knots" not in given:
        return np.all([SIGNS[sign](x, end) for sign, end in given.items()], axis=0)
    inside = np.clip(x, given["knots"][0], given["knots"][-1])
    if "values" in given:
        curve = interpolate.make_interp_spline(given["knots"], given["values"], bc_type="natural")
        return curve(inside) + (x - inside) * curve(inside, 1)
    chosen = np.arange(len(given["knots"]) - given["degree"] - 1) == given["b_spline"]
    return interpolate.splev(inside, (given["knots"], chosen.astype(float), given["degree"]))


def rebuilt_margins(table, frame, offset=None):
    records, margins, known = frame.to_dict("records"), np.zeros(len(frame)), {}
    for row in table:
        fills = json.loads(row.get("if_missing") or "{}")
        product = offset if row["term"] == "(offset)" else 1.0
        for suffix in ("", "_2", "_3"):
            if variable := row.get(f"variable{suffix}"):
                if (key := (variable, str(fills))) not in known:
                    known[key] = values_of(variable, fills, records)
                product = product * np.nan_to_num(
                    part(known[key], row.get(f"level{suffix}"), row.get(f"function{suffix}"))
                )
        margins += float(row["coefficient"]) * product
    return margins


def rebuilt(table, frame, offset=None):
    ends = json.loads(table[0].get("range") or "{}")
    margins = np.clip(rebuilt_margins(table, frame, offset), ends.get("lower", -np.inf), ends.get("upper", np.inf))
    return MEANS[table[0]["link"]](margins)


@pytest.mark.parametrize("name", FORMULAS)
def test_every_term_of_a_formula(exported, name):
    model, frame = formula_model(name), later_policies()[150:]
    table = exported(model)
    if name == "a column in two roles":  # a formula compares levels, and Python does not
        table = [row | {"variable": row["variable"].replace("power in", "str(power) in")} for row in table]
    assert_allclose(rebuilt(table, frame), quietly(model.predict, frame), rtol=1e-12)
    own = [float(row["coefficient"]) for row in table[1:] if not row.get("base") and row["relativity"]]
    assert sorted(own) == sorted(model.coef_)


@pytest.mark.parametrize("name", ["crossed categories", "missing numbers"])
def test_a_penalised_formula_that_imputes(exported, name):
    model, frame = formula_model(name, alpha=0.1, impute=True), later_policies()[150:]
    assert_allclose(rebuilt(exported(model), frame), quietly(model.predict, frame), rtol=1e-12)


def test_a_frame_with_no_formula(exported):
    frame, offset = policies().astype({"power": "category"}), np.log(policies().years.to_numpy())
    model = scrambled(gs.GLMRegressor("poisson", impute=True).fit(frame, counts(), offset=offset))
    assert_allclose(rebuilt(exported(model), frame, offset), model.predict(frame, offset=offset), rtol=1e-12)


def test_levels_with_their_base_and_relativities(exported):
    frame = pd.DataFrame({"zone": ["B10", "B2", None, "A"]})
    table = exported(gs.GLMRegressor("poisson", reference={"zone": "B2"}).fit(frame, [6, 2, 8, 1]))
    assert list(table[0])[:4] == ["term", "level", "coefficient", "relativity"]
    assert [(row["term"], row["level"], round(float(row["relativity"]), 3), row["base"]) for row in table] == [
        ("(intercept)", "", 2, ""),
        ("zone", "A", 0.5, ""),
        ("zone", "B2", 1, "yes"),
        ("zone", "B10", 3, ""),
        ("zone", "(missing)", 4, ""),
    ]


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_every_family_and_link(exported, name, link):
    model, X = with_margins(name, link), np.linspace(-2, 2, 10)[:, None]
    table = exported(model)
    assert_allclose(rebuilt(table, pd.DataFrame(X, columns=["0"])), model.predict(X), rtol=1e-12)
    assert bool(table[1]["relativity"]) == (link in ("log", "logit"))


def test_an_array_that_imputes(exported):
    X = policies()[["income", "share"]].to_numpy()
    model = gs.GLMRegressor(impute=True).fit(X, counts())
    assert_allclose(rebuilt(exported(model), pd.DataFrame(X, columns=["0", "1"])), model.predict(X), rtol=1e-12)


@pytest.mark.parametrize("kind", [gs.LogisticRegression, gs.LinearSVC])
def test_classifiers(exported, kind):
    frame = policies()[["zone", "age"]]
    two = kind().fit(frame, np.where(frame.age > 40, "old", "young"))
    table = exported(two)
    labels = np.where(rebuilt_margins(table, frame) > 0, table[0]["class"], table[0]["against"])
    assert labels.tolist() == two.predict(frame).tolist()
    many = kind().fit(frame, counts() % 3 + 5)
    table = exported(many)
    margins = [rebuilt_margins([row for row in table if row["class"] == label], frame) for label in "567"]
    assert_allclose(np.transpose(margins), many.decision_function(frame), atol=1e-13)


def test_several_targets(exported):
    model, frame = several_targets()
    table = exported(model)
    found = [rebuilt([row for row in table if row["target"] == target], frame) for target in "01"]
    assert_allclose(np.transpose(found), model.predict(frame), rtol=1e-12)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    frame = pd.DataFrame({"=name": [*ODD_LEVELS, "MAR1", "1234567890123456", "-3", "Market1"]})
    gs.LogisticRegression().fit(frame, ["+yes", "@no"] * 8).export(tmp_path / "model.csv")
    assert (tmp_path / "model.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    table = pd.read_csv(tmp_path / "model.csv", dtype=str, keep_default_na=False)[1:]
    assert {*table.term, *table["class"], *table.against} == {"'=name", "'@no", "'+yes"}
    guarded = {"'=1+1", "'@x", "'-a", "'007", "'1e5", "'1-5", "''q", "'MAR1", "'1234567890123456"}
    assert set(table.level) == guarded | {'a,"b";c', "two\nlines", "Zürich", "a:b", "None", "-3", "Market1"}


def test_a_level_that_would_read_as_the_missing_one_is_refused(tmp_path):
    model = gs.Ridge().fit(pd.DataFrame({"zone": ["(missing)", None, "n"]}), [1, 2, 4])
    with pytest.raises(ValueError, match=r"csv format cannot express the level '\(missing\)' of zone"):
        model.export(tmp_path / "model.csv")
    assert not list(tmp_path.iterdir())
