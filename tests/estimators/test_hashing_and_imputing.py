"""`hash_bits=` and `impute=`, against the flags of those names and scikit-learn's imputer."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from typer.testing import CliRunner

import gramstep as gs
from gramstep.cli import app
from gramstep.core.files.archive import read_archive

RNG = np.random.default_rng(0)
X = np.where(RNG.random((60, 3)) < 0.2, np.nan, RNG.poisson(1, (60, 3)))
Y = np.nansum(X, axis=1) + RNG.normal(size=60)
FRAME = pd.DataFrame({"site": RNG.choice(list("abcdefg"), 60), "age": X[:, 0]})


def test_the_parameters_do_what_the_flags_do(tmp_path):
    FRAME.assign(y=Y).to_csv(rows := tmp_path / "rows.csv", index=False)
    flags = ["--target", "y", "--family", "gaussian", "--alpha", "0.1", "--hash-bits", "3", "--impute"]
    assert CliRunner().invoke(app, ["train", str(rows), "-o", str(tmp_path / "m"), *flags]).exit_code == 0
    trained, ours = gs.load(tmp_path / "m"), gs.GLMRegressor(alpha=0.1, hash_bits=3, impute=True).fit(FRAME, Y)
    assert trained.get_params() == ours.get_params()
    assert "impute" not in read_archive(tmp_path / "m", "model", 1)[1]["parameters"]
    assert ours.coef_.shape == (9,)
    assert_allclose(ours.coef_, trained.coef_)
    assert_allclose(ours.path(FRAME, Y, alphas=[0.1])[0].predict(FRAME), trained.predict(FRAME), rtol=1e-3)


@pytest.mark.parametrize("form", [np.array, sp.csr_array, pd.DataFrame])
def test_a_matrix_is_filled_with_the_means_of_training(form, tmp_path):
    imputer, rows = SimpleImputer().fit(X), form(X)
    gs.GLMRegressor(impute=True).fit(rows, Y).save(tmp_path / "m")
    expected = gs.GLMRegressor().fit(imputer.transform(X), Y).predict(imputer.transform(X[:9]))
    assert_allclose(gs.load(tmp_path / "m").predict(form(X[:9])), expected)
    assert_array_equal(rows.toarray() if sp.issparse(rows) else rows, X)


@pytest.mark.parametrize(
    ("rows", "bits", "message"),
    [(X, 4, "give X as a pandas"), (FRAME[["age"]], 4, "every column holds numbers"), (FRAME, 99, "hash_bits=99")],
)
def test_what_cannot_be_hashed_is_refused(rows, bits, message):
    with pytest.raises(ValueError, match=message):
        gs.GLMRegressor(hash_bits=bits, impute=True).fit(rows, Y)
