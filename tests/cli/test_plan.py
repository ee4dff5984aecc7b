"""`gramstep plan`."""

import json
import tomllib
from importlib.resources import files

import numpy as np
import pytest
from support import make_case

from gramstep.cli import machines, main
from gramstep.core.errors import MissingExtraError
from gramstep.simulation.profiles import NAMES

LINK = "latency = {}\nbandwidth = 1e9\nmemory_bandwidth = 1e10\ngemm_rate = 3e10\n"


@pytest.fixture
def plan(tmp_path, capsys):
    case = make_case("logistic", 2000, 12)
    np.savetxt(tmp_path / "train.svm", np.column_stack([case.y, case.X]), ["%d", *(f"{j}:%g" for j in range(1, 13))])

    def command(arguments, profile=None):
        if profile:
            (tmp_path / "mine.toml").write_text(profile)
            arguments += f" --machine {tmp_path / 'mine.toml'}"
        with pytest.raises(SystemExit) as stop:
            main(["plan", str(tmp_path / "train.svm"), *arguments.split()])
        out, err = capsys.readouterr()
        assert stop.value.code == 0, err
        return json.loads(out) if "--json" in arguments else out

    return command


@pytest.mark.parametrize("name", NAMES)
def test_every_constant_of_a_profile_has_a_source(name, plan):
    document = tomllib.loads((files("gramstep.simulation.profiles") / f"{name}.toml").read_text())
    assert set(document.pop("sources")) == set(document) - {"kind"}
    assert "modelled" in plan(f"--ranks 256 --machine {name}")


def test_a_slow_link_favours_long_blocks_and_the_default_solver(plan):
    quick, slow = (plan("--ranks 4 --json", LINK.format(latency)) for latency in (0, 1e-2))
    blocks = [max(row["s"] for row in answer["candidates"] if row["grid"] == [1, 4]) for answer in (quick, slow)]
    assert blocks[0] < blocks[1]
    assert "default solver beats every SGD" in slow["advice"]
    assert {tuple(row["grid"]) for row in slow["candidates"]} == {(1, 4), (2, 2), (4, 1)}
    assert sum(row["chosen"] for row in slow["candidates"]) == 1
    free_link = LINK.format(0).replace("= 1e9", "= 1e15") + "call = 0\n"
    assert "beats every SGD" not in plan("--ranks 4 --epochs 1 --batch-size 2000", free_link)


def test_the_table_says_whether_gram_blocks_are_kept_and_memory_suffices(plan):
    def row(arguments, more=""):
        return next(line for line in plan(arguments, LINK.format(1e-3) + more).splitlines() if "ca-sgd " in line)

    assert " yes " in row("--ranks 4")
    assert " no " in row("--ranks 4 --epochs 1")
    assert "too much" in row("--ranks 4", "memory = 1000")


def test_this_machine_is_measured_on_two_ranks_or_the_assumption_is_stated(plan, monkeypatch):
    assert "2 local ranks" in plan("--ranks 4 --json")["machine"]

    def no_mpi():
        raise MissingExtraError("it", "mpich")

    monkeypatch.setattr(machines, "find_mpiexec", no_mpi)
    assert "assumed to be 10 Gb/s Ethernet" in plan("--ranks 4")
