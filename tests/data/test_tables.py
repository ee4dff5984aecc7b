"""Files of every form, up to the matrix that a fit is given."""

import gzip
import io
import sys
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.data import limits
from gramstep.data.dataset import read_dataset
from gramstep.data.request import Request

CLEAN = "y,région,size\n1,NA,1.5\n0,Île,1200.25\n1,,-3\n0,NA,4\n"
NAMES = ["région=NA", "région=Île", "région=(missing)", "size"]
MATRIX = [[1, 0, 0, 1.5], [0, 1, 0, 1200.25], [0, 0, 1, -3], [1, 0, 0, 4]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def write(tmp_path):
    def write(content, name="DATA.CSV"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def read(paths, comm=None, target="y", **request):
    return read_dataset(paths, Request(target=target, **request), comm or Single())


def read_for(trained, path, **request):
    request = Request(**request).for_model(trained.schema, classes=False)
    return read_dataset(path, request, Single(), width=trained.X.shape[1])


def dense(X):
    return (X if isinstance(X, np.ndarray) else X.tocsr().toarray()).tolist()


SAVED_FORMS = {
    "clean": (CLEAN, None),
    "decimal commas": (GERMAN, None),
    "thousands": (GERMAN.replace("1200", "1.200"), None),
    "quoted thousands": (CLEAN.replace("1200.25", '"1,200.25"'), None),
    "tabs": (CLEAN.replace(",", "\t"), None),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), None),
    "utf-16": (CLEAN.replace(",", "\t").encode("utf-16"), "read as utf-16"),
    "windows-1252": (CLEAN.encode("cp1252"), "read as cp1252"),
    "decomposed accents": (CLEAN.replace("é", "e\u0301").replace("Î", "I\u0302"), None),
    "crlf": (CLEAN.replace("\n", "\r\n"), None),
    "cr": (CLEAN.replace("\n", "\r"), None),
    "gzip": (gzip.compress(CLEAN.encode()), None),
    "title": ("Claims, by region\n\n" + CLEAN, "title"),
    "padded title": ("Claims 2024,,\n,,\n" + CLEAN, "title"),
    "excel's sep line": ("sep=;\n" + GERMAN, "title"),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n\n  \n"), None),
    "blank rows": (CLEAN.replace("-3\n", "-3\n,,\n") + ",,\n", "skipped 2 row"),
    "spaces": (CLEAN.replace(",", " , ").replace("\n", " \n "), None),
    "trailing delimiter": (CLEAN.replace("\n", ",\n"), None),
    "all quoted": ("".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()), None),
    "index column": (",y,région,size\n" + "".join(f"7,{line}\n" for line in CLEAN.splitlines()[1:]), "no name"),
    "true and false": (CLEAN.replace("\n1,", "\nTRUE,").replace("\n0,", "\nFALSE,"), None),
    "yes and no": (CLEAN.replace("\n1,", "\nyes,").replace("\n0,", "\nno,"), None),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_clean_matrix(write, form):
    content, warning = SAVED_FORMS[form]
    with pytest.warns(UserWarning, match=warning) if warning else warnings.catch_warnings():
        data = read(write(content))
    assert (data.schema.coefficient_names(), dense(data.X), data.y.tolist()) == (NAMES, MATRIX, [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("text", "request_", "message"),
    [
        ("y,x\n1,2\n\n0,3\n1,oops\n", {}, "line 5, column 'x': 'oops' is not a number.*--categorical 'x'"),
        ("y,x\n1,12%\n0,3%\n", {}, "line 2, column 'x': '12%'"),
        ("y,x\n1,2\n0,NA\n", {}, "line 3, column 'x': the number is missing.*impute"),
        ("y,x\n1,2\n0,inf\n", {"impute": True}, "line 3, column 'x': the number is infinite"),
        ("y,x\n1,2\n,3\n", {"impute": True}, "line 3, column 'y': the number is missing"),
        ("y,x\na,2\n,3\n", {"classes": True}, "line 3, column 'y': the label is missing"),
        ("y;x\n1;7\n0;1,234\n", {}, "line 3, column 'x'.*'1,234'.*--decimal"),
        ("y;x\n1;1.234\n0;7\n", {}, "line 2, column 'x'.*--decimal"),
        ("y,x\n1,2\n0,3\n1\n", {}, "line 4 has 1 cell"),
        ("y,x\n1,2\n0,3,4\n1,5\n", {}, "line 3 has 3 cell"),
        ('y,x\n1,a\n0,"b\n1,c\n', {}, "line 3: a quote is left open"),
        ('y,x\n1,"a"\n0,"b\n1,"c"\n', {}, "line 3: a quote is left open"),
        ("a,2019\n1,2\n3,4\n", {"target": "1"}, "line 1: .*--header or --no-header"),
        ("y,x,x\n1,2,3\n", {}, "2 columns called 'x'"),
        ("y,x\n", {}, "no rows"),
        ("y,size\n1,2\n", {"drop": ("Sise",)}, "no column 'Sise'. Did you mean 'size'"),
        ("y,x\n1,2\n", {"target": None}, "--target; it has 'y', 'x'"),
        ("y,x,w\n1,2,-1\n", {"weight": "w"}, "line 2, column 'w': -1 is negative"),
        ("y,x\n1,2\n-3,2\n", {"signed": False}, "line 3, column 'y': -3 is negative"),
        ("y,x,e\n0,1,1\n2,2,0\n", {"exposure": "e"}, "line 3, column 'e': the exposure is 0"),
        ("1 1:2\n", {}, "--target is for tables"),
        ("\x89PNG\0\0", {}, "is not LIBSVM text, CSV"),
        ("PAR1 and no more", {}, "damaged"),
    ],
)
def test_an_error_names_the_cell_and_the_remedy(write, text, request_, message):
    with pytest.raises(InputError, match=message):
        read(write(text), **request_)


@pytest.mark.parametrize(
    ("text", "request_", "matrix"),
    [
        ("y;x\n1;1,234\n", {"decimal": ","}, [[1.234]]),
        ("y;x\n1;1,234\n", {"decimal": "."}, [[1234]]),
        ("y,x\n1,10\n0,2.0\n1,oops\n", {"categorical": ("x",)}, [[0, 1, 0], [1, 0, 0], [0, 0, 1]]),
        ("y,x\n1,2\n0,\n1,4\n", {"impute": True}, [[2], [3], [4]]),
        ("y,x\n1,TRUE\n0,false\n", {}, [[1], [0]]),
        ("a,2019\n1,2\n", {"target": "1", "header": True}, [[2]]),
        ("5\t1\t7\n6\t0\t8\n", {"target": "2", "drop": ("1",)}, [[7], [8]]),
        ("5 1\n6 0\n", {"target": "2"}, [[5], [6]]),
    ],
)
def test_flags_settle_what_is_unclear(write, text, request_, matrix):
    assert dense(read(write(text), **request_).X) == matrix


def test_what_lies_beyond_the_first_rows_is_seen(write):
    filler = 20_000
    with pytest.raises(InputError, match=f"line {filler + 2}, column 'x': 'oops'"):
        read(write("y,x\n" + "1,2\n" * filler + "0,oops\n"))
    with pytest.raises(InputError, match="line 2, column 'x': 'unknown'"):
        read(write("y,x\n" + "1,unknown\n" * filler + "".join(f"0,{n}\n" for n in range(50))))
    assert read(write("y,x\n" + "1,NA\n" * filler + "0,EU\n")).schema.coefficient_names() == ["x=EU", "x=NA"]
    assert read(write("y,x\n" + "1,NA\n" * filler + "0,7\n"), impute=True).X[0, 0] == 7
    assert read(write("y;x\n" + "1;2\n" * filler + "0;2,5\n")).X[-1, 0] == 2.5


def test_limits(write, monkeypatch):
    with pytest.raises(InputError, match="line 2"):
        read(write("y,x\n1," + "7" * limits.LINE_BYTES + "\n"))
    monkeypatch.setattr(limits, "LEVELS", 2)
    with pytest.raises(InputError, match=r"over 2 levels.*hash_bits="):
        read(write(CLEAN))
    monkeypatch.setattr(limits, "COLUMNS", 2)
    with pytest.raises(InputError, match="3 columns, over the limit"):
        read(write(CLEAN))


def test_labels_stay_as_written(write):
    def labels(*cells):
        return read(write("y,x\n" + "".join(f"{cell},1\n" for cell in cells)), classes=True).y.tolist()

    assert list(map(repr, labels("1", "-1.0"))) == ["1", "-1"]
    assert labels("TRUE", "FALSE") == ["TRUE", "FALSE"]
    assert labels("Yes", "no", "YES") == ["yes", "no", "yes"]
    assert labels("NA", "EU") == ["NA", "EU"]


def test_rows_with_no_exposure_are_counted_and_left_out(write):
    with pytest.warns(UserWarning, match="left out 1 row"):
        data = read(write("y,zone,e\n0,a,0\n2,b,0.5\n"), exposure="e")
    assert (data.schema.coefficient_names(), data.exposure.tolist()) == (["zone=b"], [0.5])


def test_doubtful_rows_get_a_warning(write):
    with pytest.warns(UserWarning, match="row of totals"):
        trained = read(write("id,y,x\na,1,2\nb,0,3\nTotal,1,5\n"), drop=("id",))
    with pytest.warns(UserWarning, match="blank lines were skipped"):
        assert dense(read_for(trained, write("x\n1\n\n2\n"), labelled=False).X) == [[1], [2]]


def test_the_hash_never_changes(write):
    data = read(write("y,site,x,ad\n1,a.example,7,17\n"), hash_bits=10, categorical=("ad",))
    assert data.X.shape == (1, 1 + 1024)
    assert data.X.indices.tolist() == [0, 433, 895]


def test_later_files_are_read_as_the_first_was(write):
    trained = read(write("y,code,x\n1,01,5\n0,A,6\n1,B,7\n"))
    for text in ("x,extra,code\n8,?,01\n", "1,01,8\n", "01,8\n"):
        assert dense(read_for(trained, write(text), labelled=False).X) == [[1, 0, 0, 8]]
    with pytest.raises(InputError, match="no column 'x'"):
        read_for(trained, write("y,code\n1,A\n"))


def test_binary_formats_folders_and_standard_input(write, tmp_path, monkeypatch):
    frame = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False).set_axis([5, 9, 2, 1])
    (tmp_path / "parts").mkdir()
    frame[:2].to_parquet(tmp_path / "parts" / "a.bin")
    frame[2:].iloc[:, ::-1].to_csv(tmp_path / "parts" / "b", index=False)
    write("not data", "parts/_SUCCESS")
    assert dense(read(tmp_path / "parts").X) == MATRIX

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert dense(read("-").X) == MATRIX

    X, y = np.array(MATRIX), np.array([1, 0, 1, 0])
    np.save(tmp_path / "one.npy", np.column_stack([y, X]))
    np.savez_compressed(tmp_path / "two.npz", X=X, y=y)
    rows = sparse.csr_array(dense(X))
    parts = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr, "shape": rows.shape, "format": "csr"}
    np.savez(tmp_path / "three.npz", y=y, **parts)
    for name, target in (("one.npy", "1"), ("two.npz", None), ("three.npz", None)):
        data = read(tmp_path / name, target=target)
        assert (dense(data.X), data.y.tolist()) == (MATRIX, y.tolist())

    np.save(tmp_path / "pickled.npy", np.array([[{}, {}]]))
    with pytest.raises(InputError, match="cannot read"):
        read(tmp_path / "pickled.npy")


@pytest.mark.parametrize("ranks", [2, 5, 40])
@pytest.mark.parametrize("form", ["csv", "csv.gz", "parquet"])
def test_ranks_share_the_rows_and_agree_on_the_encoding(tmp_path, form, ranks):
    zones = ["a"] * 10 + ['two\nlines, "quoted"'] * 10 + ["z"] * 10
    frame = pd.DataFrame({"y": ["no"] * 15 + ["yes"] * 15, "x": [np.nan, *range(29)], "zone": zones})
    path = tmp_path / f"data.{form}"
    if form == "parquet":
        parquet.write_table(pa.table(frame), path, row_group_size=7)
    else:
        frame.to_csv(path, index=False)
    whole = read(path, classes=True, impute=True)
    parts = run_on_threads(ranks, lambda comm: read(path, comm, classes=True, impute=True))
    assert whole.X.shape == (30, 4)
    assert {part.schema for part in parts} == {whole.schema}
    assert dense(sparse.vstack([part.X.tocsr() for part in parts])) == dense(whole.X)
    assert np.concatenate([part.y for part in parts]).tolist() == frame.y.tolist()


def test_a_bad_cell_raises_on_every_rank(write):
    path = write("y,x\n" + "1,2\n" * 8 + "1,\n")

    def attempt(comm):
        with pytest.raises(InputError, match=r"rank 1: .*line 10, column 'x'"):
            read(path, comm)

    run_on_threads(2, attempt)


def test_damaged_text_is_refused_or_its_whole_rows_are_read_as_written(write):
    rng, refused, compared = np.random.default_rng(0), 0, 0
    header, *lines = CLEAN.encode().splitlines()
    written = {line: (float(line.split(b",")[0]), float(line.split(b",")[2])) for line in lines}
    for _ in range(500):
        content = bytearray(CLEAN.encode())
        for at in rng.integers(len(content), size=2):
            content[at] = rng.choice(list(b'",;\t\n\r 1.x\xff'))
        first, *rest = bytes(content).splitlines()
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                data = read(write(bytes(content)))
        except InputError:
            refused += 1
            continue
        names, X = data.schema.coefficient_names(), np.array(dense(data.X))
        assert X.shape == (len(data.y), len(names))
        assert np.isfinite(X).all()
        if first == header and content.count(b'"') < 2:  # two quotes may join lines
            assert len(X) == sum(bool(line.strip()) for line in rest), content
            if "size" in names:  # with half of its cells damaged, it is read as categories
                found = set(zip(data.y, X[:, names.index("size")], strict=True))
                assert found >= {written[line] for line in rest if line in written}, content
                compared += 1
    assert min(refused, compared) > 15


def test_a_first_row_wider_than_the_table_is_refused(write):
    with pytest.raises(InputError):
        read(write("1,2,3,4\n1,2,3\n0,5,4\n"), target="1")
