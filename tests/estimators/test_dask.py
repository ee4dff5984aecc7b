"""Dask collections: on a real cluster, whose scenarios are in `on_dask.py`, and with no client."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import isolated, run

import gramstep as gs


def test_on_a_local_cluster(tmp_path):
    done = isolated(sys.executable, Path(__file__).with_name("on_dask.py"), tmp_path, timeout=230)
    assert "FAILED" not in done.stdout, done.stdout
    assert done.stdout.endswith("done\n"), done.stdout + done.stderr
    assert done.returncode == 0


def test_with_no_client_a_shuffled_frame_keeps_its_targets():
    import dask.dataframe as dd

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(size=200), "key": np.arange(200) % 3, "shift": rng.normal(size=200)})
    table["y"] = 1 + 2 * table.age + table["shift"]
    lazy = dd.from_pandas(table, 5).shuffle("key", shuffle_method="disk")  # whose order differs from run to run
    model = gs.GLMRegressor().fit(lazy[["age"]], lazy.y, offset=lazy["shift"])
    assert_allclose([model.intercept_, *model.coef_], [1, 2])
    assert model.score(lazy[["age"]], lazy.y, offset=lazy["shift"]) == pytest.approx(1)
    predicted = model.predict(lazy, offset=lazy["shift"])
    model.coef_ *= 0
    assert predicted.numblocks == (5,)
    assert_allclose(np.sort(predicted.compute()), np.sort(table.y))
    with pytest.raises(ValueError, match="X has no column 'age'"):
        model.predict(lazy[["key"]])
    with pytest.raises(ValueError, match="X has 1 dimension"):
        model.fit(lazy.age, lazy.y)


def test_the_estimators_do_not_import_dask():
    program = "import sys, gramstep.estimators.kinds; sys.exit('dask' in sys.modules or 'distributed' in sys.modules)"
    assert run(sys.executable, "-c", program).returncode == 0
