"""What the commands say about the text that they read."""

from pathlib import Path

import pytest

from gramstep.cli import model_input

ROWS = "y,town\n1,Łódź\n3,Łódź\n5,Bern\n7,Bern\n"


def test_every_command_takes_an_encoding(run):
    Path("rows.csv").write_bytes(ROWS.encode("cp1250"))
    assert run("train rows.csv --target y --family gaussian --encoding cp1250 -o model").status == 0
    assert run("show model --json").json["features"] == ["town=Łódź"]
    predicted = run("predict model rows.csv --encoding cp1250")
    assert (list(map(float, predicted.out.split())), predicted.err) == (pytest.approx([2, 2, 6, 6]), "")
    assert run("evaluate model rows.csv --encoding cp1250 --json").json["deviance"] == pytest.approx(1)


@pytest.mark.parametrize("keep", ["", "--keep y"])
def test_a_picked_encoding_and_a_title_are_named_once_for_all_chunks(run, monkeypatch, keep):
    monkeypatch.setattr(model_input, "CHUNK_ROWS", 1)
    Path("rows.csv").write_bytes(("A title\n" + ROWS.replace("Łódź", "Genève")).encode("cp1252"))
    assert run("train rows.csv --target y --family gaussian -o model").status == 0
    said = run(f"predict model rows.csv {keep}").err
    assert (said.count("read as cp1252; --encoding"), said.count("for a title")) == (1, 1)
