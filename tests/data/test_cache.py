"""The cache of parsed files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import coefficients

import gramstep as gs
from gramstep.cli import batch, main


@pytest.mark.parametrize("text", ["1 1:2 3:1\n0 2:1\n1 1:1\n0 1:1 2:3\n", "y,a,b\n1,2,n\n0,1,s\n1,3,s\n0,2,n\n"])
def test_the_cache_is_mapped_until_the_file_changes(text, tmp_path, monkeypatch):
    reads, read = [], batch.read_dataset
    monkeypatch.setattr(batch, "read_dataset", lambda *args, **kwargs: reads.append(1) or read(*args, **kwargs))
    monkeypatch.chdir(tmp_path)

    def train():
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["train", "rows", "-o", "model", "--cache", "cache", *(["--target", "y"] if "," in text else [])])
        return coefficients(gs.load("model"))

    (tmp_path / "rows").write_text(text)
    first = train()
    assert_array_equal(train(), first)
    assert len(reads) == 1
    next((tmp_path / "cache").glob("*/codes.npy" if "," in text else "*/data.npy")).write_bytes(b"\x93NUMPY")
    assert_array_equal(train(), first)
    (tmp_path / "rows").write_text(text + text.splitlines()[-1])
    assert not np.array_equal(train(), first)
    assert len(reads) == 3
