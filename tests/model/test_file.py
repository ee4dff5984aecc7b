import errno
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.exceptions import NotFittedError

import gramstep as gs
from gramstep.core.errors import InputError
from gramstep.core.files.archive import read_archive, write_archive

X = np.array([[1, 0], [2, 1], [0, 1], [3, 0], [1, 2], [0, 0], [2, 2], [0, 4]], float)
Y = np.array([0, 1, 0, 1, 1, 0, 0, 1])
FRAME = pd.DataFrame({"x": X[:, 0], "zone": list("ababccab")})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def saved(path):
    gs.LogisticRegression().fit(FRAME, Y).save(path)
    return path


@pytest.mark.parametrize(
    ("model", "rows", "y"),
    [
        (gs.LogisticRegression(C=np.inf, class_weight={0: 2.0, 1: 1.0}), X, Y),
        (gs.LogisticRegression(), X, np.array([70, -3, 8, -3, 8, 70, -3, 8])),
        (gs.LogisticRegression(solver=gs.SGD(grid=(1, 1), epochs=2), precision=gs.Precision()), X, Y == 1),
        (gs.LinearSVC(fit_intercept=False), FRAME, np.array(["né", "oui"], object)[Y]),
        (gs.GLMRegressor(family="poisson", alpha=np.float64(0.1)), FRAME, Y),
    ],
)
def test_a_model_comes_back_whole(path, model, rows, y):
    model.fit(rows, y).save(path)
    loaded = gs.load(path)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert loaded.result_ == model.result_
    for name in (name for name in vars(model) if name.endswith("_") and name != "result_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)


def test_an_unfitted_model_is_not_saved(path):
    with pytest.raises(NotFittedError):
        gs.LogisticRegression().save(path)


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space left.*model\.safetensors"):
        gs.GLMRegressor().fit(X, Y).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_foreign_files_are_refused_and_run_nothing(path, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in (b"", b"1 1:2\n", pickle.dumps(MakesFolder()), safetensors.numpy.save({"coef": X})):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a gramstep model"):
            gs.load(path)
    assert not (tmp_path / "ran").exists()
    write_archive(path, "model", 99, {"coef": X}, {})
    with pytest.raises(InputError, match=r"version 99.*upgrade"):
        gs.load(path)


def test_damage_is_refused_or_changes_nothing(saved):
    content, expected = saved.read_bytes(), gs.load(saved).predict_proba(FRAME)
    rng, refused = np.random.default_rng(0), 0
    for trial in range(500):
        damaged, at = bytearray(content), rng.integers(len(content))
        damaged[at] ^= 1 << rng.integers(8)
        saved.write_bytes(damaged if trial % 5 else content[:at])
        try:
            assert np.array_equal(gs.load(saved).predict_proba(FRAME), expected)
        except InputError:
            refused += 1
    assert refused > 490


def test_a_wrong_document_under_a_right_checksum_never_crashes_the_loader(saved):
    arrays, document = read_archive(saved, "model", 1)
    wrong = [None, -1, "x", [], {}, {"eval": "1"}, {"array": ["U999999999", ["a"]]}]
    refused = 0
    for part in (document, document["fitted"], document["schema"], document["schema"]["columns"][1]):
        for key, right in list(part.items()):
            for part[key] in wrong:
                write_archive(saved, "model", 1, arrays, document)
                try:
                    assert gs.load(saved).coef_.shape == (1, 4)
                except InputError:
                    refused += 1
            part[key] = right
    assert refused > 50
    write_archive(saved, "model", 1, arrays | {"coef": np.full((1, 4), np.nan)}, document)
    with pytest.raises(InputError, match="not a finite number"):
        gs.load(saved)


def clicks():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.integers(0, 40, 300).astype(str), "x": rng.normal(size=300)})
    return frame, rng.integers(0, 3, 300)


@pytest.mark.parametrize(("l1_ratio", "classes"), [(1, 2), (0, 2), (0, 3)])
def test_a_mostly_empty_model_takes_little_room_and_comes_back_whole(path, l1_ratio, classes):
    frame, y = clicks()
    model = gs.LogisticRegression(l1_ratio=l1_ratio, hash_bits=18).fit(frame, y % classes)
    model.save(path)
    assert path.stat().st_size < 9000
    with pytest.raises(InputError, match="version 2"):
        read_archive(path, "model", 1)
    np.testing.assert_array_equal((loaded := gs.load(path)).coef_, model.coef_, strict=True)
    for each in (loaded, model):
        each.partial_fit(frame[:50], y[50:100] % classes)
    np.testing.assert_array_equal(loaded.coef_, model.coef_)


def test_a_file_of_several_targets_opens():
    """Of `RidgeCV([1, 2], alpha_per_target=True)` with x = 0, 1, 2, 3 and y = 2 x + 1 beside 1, -1, -1, 1."""
    model = gs.load(Path(__file__).parents[1] / "files" / "model-2-targets.safetensors")
    np.testing.assert_array_equal(model.alpha_, [1, 2])
    np.testing.assert_allclose(model.predict([[1.5], [4.5]]), [[4, 0], [9, 0]], atol=1e-12)


def test_a_sparse_file_of_format_2_opens():
    model = gs.load(Path(__file__).parents[1] / "files" / "model-2-sparse.safetensors")
    expected = np.zeros(5000)
    expected[[3, 4999]] = 1.5, -2
    np.testing.assert_array_equal(model.coef_, expected)
    assert model.predict(np.ones((1, 5000))) == [0.5]


@pytest.mark.parametrize(
    ("part", "wrong"),
    [
        ("indices", np.array([3, 5000], np.uint16)),
        ("indices", np.array([3, 3], np.uint16)),
        ("indices", np.array([-1, 3])),
        ("indices", np.array([3], np.uint16)),
        ("values", np.array([1.5])),
        ("values", np.array([1.5, np.inf])),
        ("values", None),
        ("shape", np.array([6000])),
        ("shape", np.array([2**50])),
        ("shape", np.array([2**40, 2**40])),
        ("shape", np.array([-1, -5000])),
        ("shape", np.array(5000.0)),
    ],
)
def test_sparse_parts_that_do_not_fit_are_refused(path, part, wrong):
    arrays, document = read_archive(Path(__file__).parents[1] / "files" / "model-2-sparse.safetensors", "model", 2)
    arrays[f"coef.{part}"] = wrong
    write_archive(path, "model", 2, {name: each for name, each in arrays.items() if each is not None}, document)
    with pytest.raises(InputError, match="not a usable gramstep model"):
        gs.load(path)
