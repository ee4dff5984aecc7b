"""A message advises a parameter in Python and a flag on the command line, through `option` and `worded`."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

import gramstep as gs
from gramstep.cli import app, main

SOURCE = Path(gs.__file__).parent
FLAGS = {
    flag
    for command in typer.main.get_command(app).commands.values()
    for parameter in command.params
    for flag in (*parameter.opts, *parameter.secondary_opts)
    if flag.startswith("--")
}
A_FLAG = re.compile(rf"({'|'.join(FLAGS)})(?![\w-])")
A_PARAMETER = re.compile(rf"\b({'|'.join(flag[2:].replace('-', '_') for flag in FLAGS)})=")

ONLY_COMMANDS_REACH = re.compile(r"cli/|simulation/|display/figures|data/(cache|dataset|kept|roles|readers/(?!libsvm))")
ONLY_PYTHON_REACHES = re.compile(r"estimators/|model/|display/|data/encoding/frames")
CHECKED_EARLIER_BY_COMMANDS = ("grid=", "reference=", "cov=", "l1_ratio=", "alpha=")


def texts(node):
    """Each string but the docstrings, and whether Python and the command line may show it."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "worded":
        for side, argument in zip(("python", "commands"), node.args, strict=True):
            yield from ((line, text, side) for line, text, _ in texts(argument))
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value, None
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def test_no_message_names_what_its_reader_cannot_give():
    faults = []
    for path in SOURCE.rglob("*.py"):
        name = path.relative_to(SOURCE).as_posix()
        for line, text, side in texts(ast.parse(path.read_text(encoding="utf-8"))):
            if side != "commands" and A_FLAG.search(text) and not ONLY_COMMANDS_REACH.match(name):
                faults.append(f"{name}:{line} shows a flag in Python")
            named = {found[0] for found in A_PARAMETER.finditer(text)}.difference(CHECKED_EARLIER_BY_COMMANDS)
            if side != "python" and named and not ONLY_PYTHON_REACHES.match(name):
                faults.append(f"{name}:{line} shows {named} on the command line")
    assert not faults


def test_one_fault_gets_the_advice_of_each_interface(tmp_path, capsys):
    frame = pd.DataFrame({"x": [0, 1, np.nan], "y": [1, 3, 4]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(SystemExit):
        main(["train", str(tmp_path / "a.csv"), "--family", "gaussian", "--target", "y", "-o", str(tmp_path / "m")])
    assert "train with --impute to" in capsys.readouterr().err
    with pytest.raises(ValueError, match="train with impute=True to"):
        gs.GLMRegressor().fit(frame[["x"]], frame.y)
