"""Files read in chunks give the rows that they give when read whole."""

import gzip

import numpy as np
import pytest

from gramstep.comm.single import Single
from gramstep.data.dataset import read_chunks, read_dataset
from gramstep.data.readers import pieces
from gramstep.data.request import Request


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(pieces, "_BLOCK_BYTES", 37)
    monkeypatch.setattr(pieces, "_HEAD_BYTES", 256)
    monkeypatch.setattr(pieces, "_HEAD_LINES", 16)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("rows", [1, 7, 1000])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_chunks_of_a_table_hold_its_rows_in_order(tmp_path, end, rows, pack):
    lines = ["y,note,x", *(f'{at},"a{end * (at % 3)}b",{at / 2}' for at in range(60))]
    (path := tmp_path / "rows").write_bytes(pack(end.join(lines).encode()))
    whole = read_dataset(path, Request(target="y"), Single())
    request = Request().for_model(whole.schema, classes=False)
    parts = [chunk.dataset(request).y for chunk in read_chunks(path, request, Single(), rows=rows)]
    assert np.concatenate(parts).tolist() == list(range(60))
    assert max(map(len, parts)) <= rows
