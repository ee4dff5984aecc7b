"""The advice for a missing extra installs what pyproject.toml would, into the interpreter that lacks it."""

import pickle
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from gramstep.core import extras
from gramstep.core.errors import MissingExtraError

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
DECLARED = {extra: lines for extra, lines in PROJECT["optional-dependencies"].items() if extra not in ("dev", "docs")}
PYTHON = "/my projects/env/bin/python"


@pytest.fixture(autouse=True)
def on_linux(monkeypatch):
    monkeypatch.setattr(extras, "sys", type(sys)("sys"))
    extras.sys.platform, extras.sys.executable = "linux", PYTHON


@pytest.mark.parametrize(
    ("has_pip", "installer"),
    [(True, [PYTHON, "-m", "pip", "install"]), (False, ["uv", "pip", "install", "--python", PYTHON])],
)
@pytest.mark.parametrize("extra", DECLARED)
def test_the_command_names_the_extras_own_packages(extra, has_pip, installer, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: has_pip)
    command = str(MissingExtraError("it", extra)).partition("install it with: ")[2]
    assert shlex.split(command) == [*installer, *(line.partition(";")[0] for line in DECLARED[extra])]


@pytest.mark.parametrize(
    ("system", "machine"), [("linux", "x86_64"), ("darwin", "arm64"), ("darwin", "x86_64"), ("win32", "AMD64")]
)
def test_no_command_is_offered_for_what_a_marker_leaves_out(system, machine, monkeypatch):
    extras.sys.platform = system
    monkeypatch.setattr("platform.machine", lambda: machine)
    for extra, lines in DECLARED.items():
        markers = filter(None, (Requirement(line).marker for line in lines))
        is_whole = all(marker.evaluate({"sys_platform": system, "platform_machine": machine}) for marker in markers)
        assert ("install it with" in str(MissingExtraError("it", extra))) == is_whole, extra


def test_an_error_from_another_process_keeps_its_interpreter():
    sent = pickle.dumps(MissingExtraError("it", "dask"))
    extras.sys.executable = "/client/python"
    assert PYTHON in str(pickle.loads(sent))
