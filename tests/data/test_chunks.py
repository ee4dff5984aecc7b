"""Files read in chunks give the rows that they give when read whole."""

import bz2
import gzip
import io
import lzma
import random
import sys
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from scipy import sparse

from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.data.dataset import read_chunks, read_dataset
from gramstep.data.readers import charsets, pieces
from gramstep.data.request import Request
from gramstep.data.schema import Schema
from gramstep.data.tallies import summing_warnings

X = np.arange(46.0).reshape(23, 2) % 7 + 1
Y = np.arange(23.0)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(pieces, "_BLOCK_BYTES", 37)
    monkeypatch.setattr(pieces, "_HEAD_BYTES", 256)
    monkeypatch.setattr(pieces, "_HEAD_LINES", 16)


@pytest.fixture
def write(tmp_path):
    def write(content, name="rows"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def pipe(monkeypatch):
    def pipe(content):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return "-"

    return pipe


def datasets(paths, rows, comm=None, width=None, **request):
    """As in training on a stream, the first chunk makes the schema unless there is a model."""
    request, parts = Request(**request), []
    for chunk in read_chunks(paths, request, comm or Single(), rows=rows):
        parts.append(chunk.dataset(request, width=width))
        if request.model is None:
            request, width = request.for_model(parts[0].schema, classes=False), parts[0].X.shape[1]
    return parts


def joined(parts):
    matrices = [part.X if isinstance(part.X, np.ndarray) else part.X.tocsr().toarray() for part in parts]
    return np.vstack(matrices).tolist(), np.concatenate([part.y for part in parts]).tolist()


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def as_arrow_stream(file):
    with pa.ipc.new_stream(file, TABLE.schema) as writer:
        writer.write_table(TABLE, 9)


def as_sparse_npz(layout):
    stored = np.load(io.BytesIO(saved(lambda file: sparse.save_npz(file, sparse.csr_array(X).asformat(layout)))))
    return saved(lambda file: np.savez(file, y=Y, **stored))


TABLE = pa.table({"y": Y, "a": X[:, 0], "b": X[:, 1]})
CELLS = np.column_stack([Y, X])
FORMS = {
    "csv": (("y,a,b\n" + "".join(f"{y},{a},{b}\n" for y, a, b in CELLS)).encode(), "y"),
    "csv with no header": ("".join(f"{y};{a:.0f},0;{b:.0f}\r\n" for y, a, b in CELLS.astype(int)).encode(), "1"),
    "libsvm": (("# a\n\n# b\n" * 3 + "\n".join(f"{y} 1:{a} 2:{b}" for y, a, b in CELLS)).encode(), None),
    "parquet": (saved(lambda file: parquet.write_table(TABLE, file, row_group_size=9)), "y"),
    "feather": (saved(lambda file: feather.write_feather(TABLE, file, chunksize=9)), "y"),
    "arrow stream": (saved(as_arrow_stream), "y"),
    "npy": (saved(lambda file: np.save(file, CELLS)), "1"),
    "npy by column": (saved(lambda file: np.save(file, np.asfortranarray(CELLS))), "1"),
    "npz": (saved(lambda file: np.savez_compressed(file, X=X, y=Y)), "y"),
    "sparse npz": (as_sparse_npz("csr"), None),
}
PACKINGS = gzip.compress, bz2.compress, lzma.compress, lambda content: pa.compress(content, "zstd", asbytes=True)


@pytest.mark.parametrize("form", FORMS)
def test_every_format_comes_in_chunks_plain_packed_and_piped(form, write, pipe):
    content, target = FORMS[form]
    packed = PACKINGS[list(FORMS).index(form) % len(PACKINGS)](content)
    for path in (write(content), write(packed, "packed"), pipe(content)):
        parts = datasets(path, 5, target=target)
        assert joined(parts) == (X.tolist(), Y.tolist())
        assert (len(parts[0].y), max(len(part.y) for part in parts) < 10) == (5, True)


@pytest.mark.parametrize("form", ["csv", "libsvm", "parquet", "npz", "sparse npz"])
def test_ranks_share_each_chunk_in_order(form, write, pipe):
    content, target = FORMS[form]
    for paths in ([write(content), write("", "empty"), write(content)], [write(content), pipe(content)]):
        by_rank = run_on_threads(3, lambda comm, paths=paths: datasets(paths, 10, comm, target=target))
        parts = [part for chunk in zip(*by_rank, strict=True) for part in chunk]
        assert joined(parts) == (X.tolist() * 2, Y.tolist() * 2)


@pytest.mark.parametrize("form", ["csv", "parquet", "npy", "sparse npz"])
def test_long_rows_end_a_chunk_sooner_unless_more_rows_are_asked_for(form, write, monkeypatch):
    monkeypatch.setattr(pieces, "CHUNK_BYTES", 40)
    content, target = FORMS[form]
    assert len(datasets(write(content), pieces.CHUNK_ROWS, target=target)) > 3
    assert len(datasets(write(content), 100 * pieces.CHUNK_ROWS, target=target)) == 1


def test_a_sparse_matrix_by_column_is_one_chunk(write):
    assert joined(datasets(write(as_sparse_npz("csc")), 5)) == (X.tolist(), Y.tolist())


@pytest.mark.parametrize("form", ["csv with no header", "parquet", "npy"])
def test_a_folder_keeps_its_partitions_and_no_file_open(form, write, tmp_path):
    content, target = FORMS[form]
    for zone in range(4):
        write(content, f"zone={zone}/part")
    request, opened, parts = Request(target=target), [], []
    request = request.for_model(read_dataset(tmp_path, request, Single()).schema, classes=False)
    for chunk in read_chunks(tmp_path, request, Single(), rows=12):
        parts.append(chunk.dataset(request))
        opened.append({file.path for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))})
    assert joined(parts)[0] == [[*row, zone] for zone in range(4) for row in X.tolist()]
    assert max(map(len, opened)) == 1


@pytest.mark.filterwarnings("ignore:.*(title|is not UTF-8)")
@pytest.mark.filterwarnings("ignore:.*a quoted cell takes in")
def test_any_table_in_chunks_of_any_size_holds_the_cells_that_were_written(write):
    rng = random.Random(0)
    for _ in range(25):
        end, mark = rng.choice(["\n", "\r\n", "\r"]), rng.choice(",;\t")
        notes = ["".join(["a", *rng.choices(['"', mark, end, "é", "1"], k=rng.randrange(4)), "z"]) for _ in range(40)]
        rows = [[str(at), '"' + note.replace('"', '""') + '"', str(at % 3)] for at, note in enumerate(notes)]
        lines = [*rng.choice([[], ["A title", ""]]), mark.join("ynx")]
        lines += [mark.join(row) + end * (rng.random() < 0.1) for row in rows]
        text = end.join(lines) + end * rng.randrange(3)
        path = write(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
        parts = datasets(path, size := rng.choice([3, 7, 20, 1000]), target="y", drop=("n",), extra=("n",))
        assert joined(parts) == ([[at % 3] for at in range(40)], list(range(40))), text
        assert [note for part in parts for note in part.extra["n"]] == notes
        assert max(len(part.y) for part in parts) <= size


def test_any_libsvm_text_in_chunks_of_any_size_holds_the_rows_that_were_written(write, monkeypatch):
    rng = random.Random(0)
    for _ in range(40):
        monkeypatch.setattr(pieces, "CHUNK_BYTES", rng.choice([50, 1 << 20]))
        base, end = rng.randrange(2), rng.choice(["\n", "\r\n", "\r"])
        rows = [[rng.choice([0, 0, 2.5]) for _ in range(4)] for _ in range(30)]
        rows[-1][0] = rows[0][3] = 1
        pairs = (" ".join(f"{at}:{value}" for at, value in enumerate(row, base) if value) for row in rows)
        lines = (f"{at} {row}" + rng.choice(["", " # 0:30", end]) for at, row in enumerate(pairs))
        assert joined(datasets(write(end.join(lines)), rng.choice([1, 4, 13]))) == (rows, list(range(30)))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("first", "row", "bad"), [("y,n,x", '1,"a{}b",2', "1,a,oops"), ("#", "1 1:2{}", "1 1:oops")])
def test_errors_give_the_lines_of_the_file(write, end, first, row, bad):
    for before in (2, 19, 70):
        path = write(end.join([first, *[row.format(end)] * before, bad, *[row.format(end)] * 30]))
        with pytest.raises(InputError, match=rf"rows, line {2 * before + 2}\b.*oops"):
            datasets(path, 9, **({"target": "y", "drop": ("n",)} if "," in first else {}))


@pytest.mark.parametrize("save", [lambda file, y: np.savez(file, X=X, y=y), lambda file, y: np.save(file, np.c_[y, X])])
@pytest.mark.filterwarnings("ignore:.*no header")
def test_errors_give_the_rows_of_an_array(save, pipe):
    with pytest.raises(InputError, match="standard input, row 18,"):
        datasets(pipe(saved(lambda file: save(file, np.where(Y == 17, np.nan, Y)))), 5)


def test_files_that_cannot_be_read(write, monkeypatch):
    with pytest.raises(InputError, match="all with the same rows"):
        datasets(write(saved(lambda file: np.savez(file, X=X, y=Y[:20]))), 5)
    for form in ("csv", "parquet", "npz"):
        for pack in PACKINGS:
            with pytest.raises(InputError, match=r"cannot read .*rows: .*cut short"):
                datasets(write(pack(FORMS[form][0])[:-9]), 5, target="y")
    with pytest.raises(InputError, match=r"b is LIBSVM text but .*a is a table"):
        datasets([write(FORMS["parquet"][0], "a"), write("1 1:1", "b")], 1, target="y")
    with pytest.raises(InputError, match="no rows"):
        datasets(write("\n"), 5)
    monkeypatch.setattr(pieces, "LINE_BYTES", 1000)
    with pytest.raises(InputError, match=r"line 106: .*quote left open"):
        datasets(write("y,x\n" + "1,2\n" * 102 + '1,"2\n' + "1,2\n" * 1000), 5, target="y")


def test_a_late_index_0_sets_the_base_of_earlier_chunks(write, pipe):
    text = b"1 1:5\n" * 90 + b"1 0:7\n"
    for model, width in ((None, None), (Schema(), 2)):
        assert joined(datasets(write(text), 9, width=width, model=model))[0] == [[0, 5]] * 90 + [[7, 0]]
    with pytest.raises(InputError, match="standard input holds an index 0"):
        datasets(pipe(text), 9)
    assert joined(datasets(pipe(text[-6:] + text[:-6]), 9, width=2, model=Schema()))[0] == [[7, 0]] + [[0, 5]] * 90


def test_the_encoding_is_picked_once_from_the_first_bytes_that_tell(write, monkeypatch):
    monkeypatch.setattr(charsets, "SAMPLE_BYTES", 400)
    notes = ["a"] * 150 + ["café"] + ["a"] * 150 + ["Ã©"]  # the last would be valid UTF-8
    path = write(("y,x,n\n" + "".join(f"1,2,{note}\n" for note in notes)).encode("cp1252"))
    with pytest.warns(UserWarning, match="read as cp1252") as caught:
        parts = datasets(path, 60, target="y", drop=("n",), extra=("n",))
    assert ([note for part in parts for note in part.extra["n"]], len(caught)) == (notes, 1)


def test_the_decimal_mark_of_one_chunk_holds_for_the_next(write, monkeypatch):
    monkeypatch.setattr(pieces, "_HEAD_BYTES", 23_000)  # holds the rows that a layout is told from
    monkeypatch.setattr(pieces, "_BLOCK_BYTES", 4096)
    rows = ["1\t2"] * 5000 + ["1\t2,5"] + ["1\t2"] * 3000 + ["1\t1.250"]
    assert joined(datasets(write("\n".join(["y\tx", *rows])), 3000, target="y"))[0][-1] == [1250]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("1 1:1\n" * 5 + "1 1:1 2:1\n" * 40, {}, "ignored 40 entry"),
        ("y,g\n" + "1,a\n1,b\n" * 3 + "1,c\n" * 40, {"target": "y"}, "1 unseen level(s) in 40 row(s)"),
        ("y,x\n" + "1,2\n,\n" * 40, {"target": "y"}, "skipped 40 row(s)"),
        ("1 1:1\n" * 40, {"model": Schema(), "width": 2}, "does not record an index base"),
    ],
)
def test_a_warning_comes_once_with_the_count_of_all_chunks(write, text, settings, message):
    with warnings.catch_warnings(record=True, action="always") as caught, summing_warnings():
        datasets(write(text), 5, **settings)
    assert [message in str(warning.message) for warning in caught] == [True]


def test_memory_does_not_grow_with_the_rows(write, monkeypatch):
    monkeypatch.setattr(pieces, "_BLOCK_BYTES", 1 << 14)
    path = write(gzip.compress(b"1 1:2 3:4\n" * 400_000, 1))
    datasets(write("1 1:1", "first"), 1)
    tracemalloc.start()
    rows = sum(len(chunk.dataset(Request()).y) for chunk in read_chunks(path, Request(), Single(), rows=5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 400_000
    assert peak < 2_000_000


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_position_is_one_in_the_first_file(tmp_path, form):
    frame = pd.DataFrame({"id": [7, 8], "x": [0.5, 1], "y": [2.0, 3]})
    for name, columns in {"a": ["id", "x", "y"], "b": ["y", "x", "id"]}.items():
        getattr(frame[columns], f"to_{form}")(tmp_path / name, index=False)
    trained = read_dataset(tmp_path, Request(target="3", drop=("1",)), Single())
    assert trained.y.tolist() == [2, 3, 2, 3]
    request = Request(target="3").for_model(trained.schema, classes=False)
    for rows in (1, 10):
        chunks = read_chunks(tmp_path, request, Single(), rows=rows)
        assert [y for chunk in chunks for y in chunk.dataset(request).y] == [2, 3, 2, 3]
