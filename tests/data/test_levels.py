"""Which spellings find a model's levels."""

import numpy as np
import pandas as pd
import pytest

import gramstep as gs
from gramstep.data.levels import LevelIndex


@pytest.mark.parametrize(
    ("levels", "found"),
    [
        (("2.5", "7.50", "x"), {"2.50": 0, "7.5": 1, "7.500": 1, "25": -1, "02.5": -1, "X": -1, "": -1, None: -1}),
        (("0.00001", "1e+05", "-0.5"), {"1e-05": 0, "100000": 1, "1.0E+5": 1, "-.5": 2, "1e5": -1, "1": -1}),
        (("7", "01"), {"07": -1, "1": -1, "001": -1}),
        (("1.1", "1.10", "1.2"), {"1.1": 0, "1.10": 1, "1.20": -1}),
        (("false", "TRUE"), {"False": 0, "true": 1, "1": -1}),
        (("true", "True"), {"true": 0, "True": 1}),
    ],
)
def test_spellings(levels, found):
    assert {level: LevelIndex(levels)[level] for level in found} == found


def test_any_fixed_number_of_decimals_finds_the_level():
    values = np.unique(np.random.default_rng(0).integers(-(10**5), 10**5, 300) * 2 + 1) / 8
    index = LevelIndex(list(map(str, values)))
    for decimals in (3, 4, 9):
        assert index.positions([f"{value:.{decimals}f}" for value in values]).tolist() == list(range(len(values)))


@pytest.mark.parametrize("formula", [None, "g"])
def test_frames_records_and_updates_match_alike(formula):
    model = gs.GLMRegressor(formula=formula, reference={"g": "7.5"})
    model.partial_fit(pd.DataFrame({"g": ["2.5", "7.50", "True"]}), [1.0, 5, 9])
    later = pd.DataFrame({"g": ["2.50", "7.5", "TRUE"]})
    assert model.predict(later) == pytest.approx([1, 5, 9])
    assert [model.predict({"g": level})[0] for level in later.g] == pytest.approx([1, 5, 9])
    model.partial_fit(later, [3.0, 7, 11])
    assert list(model.coef_names_) == ["g=2.5", "g=True"]
    assert model.predict(later) == pytest.approx([2, 6, 10])
