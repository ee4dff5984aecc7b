"""Machines described in TOML: the files in this folder, or a user's own."""

import tomllib
from dataclasses import MISSING, fields
from importlib.resources import files
from pathlib import Path
from typing import Any

from gramstep.core.errors import InputError, check_choice, check_count, check_number, suggestion
from gramstep.fitting.sgd.machine import Machine
from gramstep.simulation.dpus import Dpus

NAMES = ("ethernet", "cpu-cluster", "gpu-cluster", "upmem")

_KINDS: dict[str, type[Machine | Dpus]] = {"cluster": Machine, "pim": Dpus}
_MAY_BE_ZERO = ("latency", "call", "step", "launch", "scaling", "widening")


def load_profile(name: str) -> Machine | Dpus:
    if name not in NAMES and not Path(name).is_file():
        known = ", ".join(NAMES)
        raise InputError(f"the machine {name!r} is neither a TOML file nor one of {known}.{suggestion(name, NAMES)}")
    source = files(__name__) / f"{name}.toml" if name in NAMES else Path(name)
    try:
        return _machine(tomllib.loads(source.read_text("utf-8-sig")))
    except (InputError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"the machine profile {name}: {error}") from None


def _machine(document: dict[str, Any]) -> Machine | Dpus:
    kind = document.pop("kind", "cluster")
    check_choice("kind", kind, _KINDS)
    document.pop("sources", None)
    defaults = {field.name: field.default for field in fields(_KINDS[kind])}
    for key, value in document.items():
        if key not in defaults:
            raise InputError(f"{key!r} is not one of {', '.join(defaults)}.{suggestion(key, defaults)}")
        if key == "node_size":
            check_count(key, value)
        check_number(key, value, "[0, inf)" if key.endswith(_MAY_BE_ZERO) else "(0, inf)")
    if missing := [key for key, default in defaults.items() if default is MISSING and key not in document]:
        raise InputError(f"add {', '.join(missing)}, in seconds, bytes and multiply-adds")
    return _KINDS[kind](**document)
