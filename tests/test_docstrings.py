"""What `help` shows for each public name is complete, and its examples are true."""

import ast
import dataclasses
import doctest
import inspect

import numpy as np
import pandas as pd
import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import gramstep as gs
from gramstep.core.result import Plan, Result

ESTIMATORS = [getattr(gs, name) for name in gs.__all__ if hasattr(getattr(gs, name), "fit")]
REPORTS = {f"gramstep.core.result.{kind.__name__}": kind for kind in (Plan, Result)}
PUBLIC = {f"gramstep.{name}": getattr(gs, name) for name in gs.__all__} | REPORTS
PUBLIC |= {
    f"gramstep.{kind.__name__}.{name}": method
    for kind in (*ESTIMATORS, gs.Path, gs.Summary)
    for name, method in inspect.getmembers(kind, inspect.isfunction)
    if name[0] != "_" and not method.__module__.startswith("sklearn.")  # scikit-learn documents its own
}
ONE_NAME_EACH = {value: name for name, value in PUBLIC.items()}.values()  # estimators share methods

IGNORED = {
    "ES01": "an extended summary is optional in numpydoc, and some names need only a line",
    "SA01": "See Also is optional in numpydoc, and help() lists a method's siblings beside it",
}
NEVER_CONSTRUCTED = {*REPORTS, "gramstep.Path", "gramstep.Summary"}
IGNORED_IN_REPORTS = {"PR01": "users never construct them, so their fields are listed as attributes"}


def entries(owner, section):
    return NumpyDocString(inspect.getdoc(owner))[section]


@pytest.mark.parametrize("name", PUBLIC)
def test_numpydoc_finds_no_fault(name):
    ignored = IGNORED | (IGNORED_IN_REPORTS if name in NEVER_CONSTRUCTED else {})
    assert [error for error in validate(name)["errors"] if error[0] not in ignored] == []


@pytest.mark.parametrize("name", [name for name in ONE_NAME_EACH if name not in REPORTS])
def test_the_stated_defaults_are_the_signatures(name):
    stated = {
        entry.name: np.float64 if text == "np.float64" else ast.literal_eval(text)
        for entry in entries(PUBLIC[name], "Parameters")
        if (text := entry.type.partition("default=")[2])
    }
    parameters = inspect.signature(PUBLIC[name]).parameters.values()
    assert stated == {each.name: each.default for each in parameters if each.default is not each.empty}


@pytest.mark.filterwarnings("ignore:the best penalty")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_fitted_attribute_is_described(kind):
    own = {"family": "negative-binomial", "theta": 2, "store_cv_results": True}
    own = {name: value for name, value in own.items() if name in kind().get_params()}
    model = kind(**own).fit(pd.DataFrame({"age": np.arange(10.0)}), [1, 2] * 5)
    fitted = {name for name in dir(model) if name[0] != "_" and name[-1] == "_"}
    assert {entry.name for entry in entries(kind, "Attributes") if entry.desc} == fitted


@pytest.mark.parametrize("kind", REPORTS.values())
def test_every_field_of_a_report_is_described(kind):
    described = [entry.name for entry in entries(kind, "Attributes") if entry.desc]
    assert described == [field.name for field in dataclasses.fields(kind)]


@pytest.mark.parametrize("name", ONE_NAME_EACH)
def test_the_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, None)
    outcome = doctest.DocTestRunner(verbose=False).run(examples)
    assert outcome.attempted
    assert not outcome.failed
