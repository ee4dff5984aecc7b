"""A formula under `hash_bits`, against the same formula with a column for each level."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import murmurhash3_32

from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.data import limits
from gramstep.data.encoding.arrays import as_dense
from gramstep.data.encoding.frames import apply_columns, learn_rows
from gramstep.data.hashing import bucket_of, level_hashes
from gramstep.data.request import Request
from gramstep.data.schema import Schema
from gramstep.data.terms import terms_of

rng = np.random.default_rng(0)
ROWS = 120
FRAME = pd.DataFrame(
    {
        "site": rng.choice(["p", "q", "é", None], ROWS),
        "ad id": rng.integers(0, 5, ROWS),
        "x": rng.normal(size=ROWS),
        "gap": np.where(rng.random(ROWS) < 0.2, np.nan, rng.uniform(1, 5, ROWS)),
    }
)


def learn(formula, frame=FRAME, comm=None, **request):
    rows, request = (frame, None, None, None), Request(formula=formula, **request)
    (X, *_), schema = learn_rows(rows, request, {}, comm or Single(), penalised=True)
    return X, schema


@pytest.mark.parametrize(
    "formula",
    [
        "site * C(`ad id`) + x",
        "site:x + bs(x, df=4) + site:C(`ad id`):poly(x, 2):I(x^2)",
        "isna(gap) + site:cut(gap, [2, 3]) + site:log(gap) + C(gap // 1)",
    ],
)
def test_with_no_collision_rows_have_the_products_that_they_have_unhashed(formula):
    X, schema = learn(formula, hash_bits=24)
    whole = as_dense(learn(formula)[0])
    assert X.has_canonical_format
    assert X.shape[1] == schema.width
    used = X[:, np.unique(X.indices)].toarray()
    assert_allclose(used @ used.T, whole @ whole.T, atol=1e-12)


def test_collisions_add_up():
    wide, narrow = (learn("site * C(`ad id`) + site:x", hash_bits=bits)[0] for bits in (10, 2))
    assert_allclose(wide.toarray().reshape(ROWS, -1, 4).sum(axis=1), narrow.toarray())


def test_a_category_has_the_bucket_that_it_has_without_a_formula():
    plain, _ = learn(None, FRAME[["x", "site", "ad id"]], hash_bits=8, categorical=("ad id",))
    X, schema = learn("C(`ad id`) + site + x", hash_bits=8)
    assert_array_equal(X.toarray(), plain.toarray())
    assert schema.coefficient_names()[:2] == ["x", "hash 0"]
    assert [(term.name, term.coefficients) for term in terms_of(schema)] == [("x", range(1)), ("hashed", range(1, 257))]


def test_the_hash_of_an_interaction_never_changes():
    row = pd.DataFrame({"site": ["p"], "ad": ["7"]})
    alone = bucket_of([*level_hashes("ad", ["7"]), *level_hashes("site", ["p"])], 1 << 20)
    assert [learn(terms, row, hash_bits=20)[0].indices.tolist() for terms in ("site:ad", "ad:site")] == [[alone]] * 2
    total = sum(murmurhash3_32(key, positive=True) for key in ("site=p", "ad=7")) % 2**32
    assert alone == murmurhash3_32(b"", seed=total, positive=True) % 2**20


def test_no_level_is_kept_and_none_is_new(monkeypatch):
    monkeypatch.setattr(limits, "LEVELS", 2)
    X, _ = learn(formula := "site:C(`ad id`) + site:x", hash_bits=6)
    _, schema = learn(formula, FRAME[:1], hash_bits=6)
    stored = Schema.from_dict(json.loads(json.dumps(schema.to_dict())))
    assert_array_equal(apply_columns(FRAME, stored).toarray(), X.toarray())


def test_ranks_agree():
    formula, shares = "site:bs(x, df=5) + site:C(`ad id`) + gap", [FRAME[:7], FRAME[7:7], FRAME[7:]]
    parts = run_on_threads(3, lambda comm: learn(formula, shares[comm.rank], comm, hash_bits=6, impute=True)[0])
    whole, _ = learn(formula, FRAME.fillna({"gap": FRAME.gap.mean()}), hash_bits=6)
    assert_allclose(np.vstack([part.toarray() for part in parts]), whole.toarray())


def test_a_hashed_category_has_no_reference():
    with pytest.raises(InputError, match="site is hashed, and so has no reference level"):
        learn("C(site, base='q')", hash_bits=4)
