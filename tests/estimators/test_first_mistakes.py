"""Slips of a first use of the estimators, each of which must be named."""

import warnings

import numpy as np
import pandas as pd
import pytest

import gramstep as gs

AGE = np.arange(60) % 12 + 20
FRAME, Y = pd.DataFrame({"sex": pd.Categorical(np.arange(60) // 30 + 1), "age": AGE}), np.sin(np.arange(60.0))


@pytest.mark.parametrize("spelling", ["0,{}", "{}.5", "{} %", "$1,{}0.00", "-1 2{},5 €"])
def test_amounts_that_are_text_are_reported(spelling):
    text = pd.DataFrame({"amount": list(map(spelling.format, AGE))})
    with pytest.warns(UserWarning, match="'amount' seems to hold numbers as text"):
        gs.GLMRegressor().fit(text, Y)
    with warnings.catch_warnings(action="error"):
        gs.GLMRegressor().fit(text.astype("category"), Y)
        gs.GLMRegressor(formula="C(amount)").fit(text, Y)


def test_whole_numbers_that_are_text_are_codes_unless_another_cell_made_them_text():
    text = pd.DataFrame({"age": AGE.astype(str)})
    with warnings.catch_warnings(action="error"):
        gs.GLMRegressor().fit(text.mask(text == "20"), Y)
    with pytest.warns(UserWarning, match=r"'age' seems to hold numbers as text, such as '\?'"):
        gs.GLMRegressor().fit(text.replace("20", "?"), Y)


def test_an_array_of_raw_levels_is_not_taken_for_their_indicators_in_silence():
    with pytest.warns(UserWarning, match="feature names.*'sex' is not encoded"):
        gs.GLMRegressor().fit(FRAME, Y).predict(FRAME.to_numpy(float))
    with pytest.raises(ValueError, match=r"'sex' is a category.*give X as a frame"):
        gs.GLMRegressor(alpha=1).fit(FRAME, Y).predict(FRAME.to_numpy())


@pytest.mark.parametrize("formula", [None, "sex + age"])
def test_a_row_as_a_series_is_told_to_be_a_dict(formula):
    with pytest.raises(ValueError, match=r"X is a Series.*X.to_dict\(\)"):
        gs.GLMRegressor(formula=formula).fit(FRAME, Y).predict(FRAME.iloc[0])


def test_the_name_that_glum_has_for_least_squares_leads_to_gaussian():
    with pytest.raises(ValueError, match="Did you mean 'gaussian'"):
        gs.GLMRegressor("normal").fit(FRAME, Y)


def test_a_tuned_model_says_how_to_get_one_that_updates():
    with pytest.raises(AttributeError, match=r"fit the plain estimator.*alpha_ or C_"):
        gs.GLMRegressorCV().partial_fit(FRAME, Y)
