"""Text tables as other programs write them: whole, in parts, on ranks and in chunks."""

import csv
import io
import random
import warnings

import numpy as np
import pandas as pd
import pytest

from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.data.readers import delimited, layout, number_formats, pieces
from gramstep.data.readers.delimited import read_delimited
from gramstep.data.readers.sources import Source, partition_files
from gramstep.data.request import Request

PLAIN = {"x": [0, 10.5, 2], "y": [1, 3, 5]}


@pytest.fixture
def read(tmp_path):
    """The columns as lists: of the whole file, of its chunks of so many `rows`, or of so many `ranks`' shares."""

    def read(text, rows=None, ranks=1, target="y", **flags):
        (path := tmp_path / "table").write_bytes(text.encode())
        request, columns = Request(target=target, **flags), {}
        if rows:
            sources = (piece.source for piece in pieces.pieces_of(Source(str(path)), request, rows))
        elif ranks > 1:
            sources = [each for own in run_on_threads(ranks, lambda comm: partition_files(path, comm)) for each in own]
        else:
            sources = partition_files(path, Single())
        for source in sources:
            for name, cells in read_delimited(source, request).cells.to_pydict().items():
                columns.setdefault(name, []).extend(cell.strip() if isinstance(cell, str) else cell for cell in cells)
        return columns

    return read


@pytest.fixture
def short_head(monkeypatch):
    """So that most rows lie beyond those that the layout is told from."""
    monkeypatch.setattr(layout, "_SAMPLE_BYTES", 32)
    monkeypatch.setattr(layout, "_SAMPLE_ROWS", 3)


FORMS = {
    "R": ('"x" "y"\n"1" 0 1\n"2" 10.5 3\n"3" 2 5\n', PLAIN, "row name"),
    "R with tabs": ("x\ty\n1\t0\t1\n2\t10.5\t3\n3\t2\t5\n", PLAIN, "row name"),
    "R with commas": ('"x";"y"\n"a";0;1\n"b";10,5;3\n"c";2;5\n', PLAIN, "row name"),
    "R with text": ('"g" "y"\n"1" "a, b" 1\n"2" "c \\"d\\"" 3\n', {"g": ["a, b", 'c "d"'], "y": [1, 3]}, "row name"),
    "R with one column": ('"y"\n"1" 4\n"2" 6\n', {"y": [4, 6]}, "row name"),
    "delimiter after each row": ("x,y\n0,1,\n10.5,3,\n2,5,\n", PLAIN, None),
    "SAS": ("x,g,y\n.,.,1\n.5,a,3\n", {"x": [None, 0.5], "g": [".", "a"], "y": [1, 3]}, None),
    "Spark": ('g,y\n"5\\", bent",1\n"6\\"",3\n"",5\n', {"g": ['5", bent', '6"', ""], "y": [1, 3, 5]}, None),
    "a backslash ends a cell": ('g,y\n"C:\\",1\n"D:\\",3\n', {"g": ["C:\\", "D:\\"], "y": [1, 3]}, None),
    "aligned right": ("    x  y\n    0  1\n 10.5  3\n    2  5\n", PLAIN, None),
    "aligned left": ("x     y\r\n0     1\r\n10.5  3\r\n2     5\r\n", PLAIN, None),
    "aligned words": ("g         y\nNew York  1\nRome      3\n", {"g": ["New York", "Rome"], "y": [1, 3]}, None),
    "printed by pandas": (pd.DataFrame(PLAIN).to_string(), PLAIN, "row name"),
    "printed with a minus": ("     x  y\n0 -1.5  1\n1 -2.5  3\n", {"x": [-1.5, -2.5], "y": [1, 3]}, "row name"),
    "single spaces, an empty cell": ("x z y\n0  1\n2 4 3\n", {"x": [0, 2], "z": [None, 4], "y": [1, 3]}, None),
    "cat": ("x,y\n0,1\nx,y\n10.5,3\n2,5\n", PLAIN, "repeat the header"),
    "cat of Excel's files": ('\ufeff"x","y"\n0,1\n\ufeff"x","y"\n10.5,3\n2,5\n', PLAIN, "repeat the header"),
    "cat of R's files": ('"x" "y"\n"1" 0 1\n"x" "y"\n"1" 10.5 3\n"2" 2 5\n', PLAIN, "repeat the header|row name"),
    "cat of text": ("g,y\na,no\ng,y\ng,yes\n", {"g": ["a", "g"], "y": ["no", "yes"]}, "repeat the header"),
    "cat with a year": ("y,2024\na,1\ny,2024\nb,2\n", {"y": ["a", "b"], "2024": [1, 2]}, "repeat the header"),
    "NA as a level": ("g,y\nAO,1\nNA,3\n,5\n", {"g": ["AO", "NA", ""], "y": [1, 3, 5]}, None),
    "two stray quotes": ('y,g\n1,"a\n3,b\n5,c"\n', {"y": [1], "g": ["a\n3,b\n5,c"]}, "line 2: a quoted cell takes in"),
    "stray quotes in the middle": ('x,g,y\n0,"a,1\n2,b",3\n', {"x": [0], "g": ["a,1\n2,b"], "y": [3]}, "quoted cell"),
    "an address": ('y,g\n1,"Elm St\nRome, Italy"\n', {"y": [1], "g": ["Elm St\nRome, Italy"]}, None),
    "a name over two lines": ('g,y\n"Elm\nSt",1\n', {"g": ["Elm\nSt"], "y": [1]}, None),
    "a lone name is a level": ("y,\nx,\ny,\n", {"y": ["x", "y"]}, None),
    "another column's mark": ("x;y\n1,4;1.101\n", {"x": [1.4], "y": [1101]}, "read 1.101 as 1101.*--decimal"),
    "the column's own mark": ("x;y\n1;1.101\n2;7,5\n", {"x": [1, 2], "y": [1101, 7.5]}, None),
}


@pytest.mark.parametrize("rows", [None, 1])
@pytest.mark.parametrize("form", FORMS)
def test_forms(read, form, rows):
    text, columns, warning = FORMS[form]
    with pytest.warns(UserWarning, match=warning) if warning else warnings.catch_warnings(action="error"):
        assert read(text, rows, classes=True) == columns


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1 2 \n3 4 \n", {"1": [1, 3], "2": [2, 4]}),
        ("  1   2\n 30   4\n", {"1": [1, 30], "2": [2, 4]}),
        ("1 2  3\n4 5 6 7\n", {"1": [1, 4], "2": [2, 5], "3": [None, 6], "4": [3, 7]}),
        ("1 234.5\n7\n2 000\n", {"1": [1234.5, 7, 2000]}),
    ],
)
def test_spaces_with_no_header(read, text, columns):
    assert read(text, target=None) == columns


def test_flags_settle_another_columns_mark(read):
    text = "doors;y\n1,4;1.101\n2;1.202\n"
    assert read(text, decimal=",") == {"doors": [1.4, 2], "y": [1101, 1202]}
    for flags in ({"decimal": ".", "categorical": ("doors",)}, {"decimal": ".", "drop": ("doors",)}):
        assert read(text, **flags)["y"] == [1.101, 1.202]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n0,1\ny,x\n3,2\n", "second header, 'y, x'.*another order"),
        ("x;y\n0.25;1,5\n0.5;2\n", "line 2, column 'y'.*--decimal ','"),
        ('x,g,y\n0,"a,1\n2,b,3\n', "line 2: a quote is left open"),
        ('y,g\n1,"a\nb"\n2,"c\nd\n', "line 4: a quote is left open"),
        ("  x   z  y\n  0   1  1\n  2      3\n 10  11  4\n", "line 3 has 2 cell"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_later_chunk_does_not_change_the_mark(read, short_head):
    whole_numbers = "x\ty\n" + "1\t2\n" * 20
    with pytest.raises(InputError, match="line 23, column 'x': '1,5' is not a number where the decimal mark is"):
        read(whole_numbers + "1.234\t2\n1,5\t2\n", rows=1)
    with pytest.warns(UserWarning, match="read 1.234 as 1234") as said:
        assert read(whole_numbers + "1,5\t2\n1\t1.234\n1\t2.345\n", rows=1)["y"][-2:] == [1234, 2345]
    assert len(said) == 1


def random_text(rng, letters):
    return "a" + "".join(rng.choices(letters, k=rng.randrange(6))) + rng.choice('b"')


@pytest.mark.filterwarnings("ignore:.*a quoted cell takes in")
@pytest.mark.parametrize("seed", range(30))
def test_what_pythons_csv_module_writes_is_read_back(read, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(delimited, "_PART_BYTES", rng.choice([20, 1 << 20]))
    columns = {
        "g": [random_text(rng, 'c ,;\t"\n\\é') for _ in range(25)],
        "y": [round(rng.gauss(0, 100), 2) for _ in range(25)],
        "h": [random_text(rng, 'c,"\n') for _ in range(25)],
    }
    quoting, end = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC]), rng.choice(["\n", "\r\n"])
    writer = csv.writer(text := io.StringIO(), delimiter=",;\t| "[seed % 5], quoting=quoting, lineterminator=end)
    writer.writerows([columns, *zip(*columns.values(), strict=True)])
    for split in ({}, {"rows": 7}, {"ranks": 3}):
        assert read(text.getvalue(), **split) == columns, split


@pytest.mark.filterwarnings("ignore:.*a quoted cell takes in")
@pytest.mark.parametrize("seed", range(24))
def test_escaped_quotes_are_read_as_the_csv_module_reads_them(read, monkeypatch, seed):
    rng, mark = random.Random(seed), ",\t "[seed % 3]
    monkeypatch.setattr(delimited, "_PART_BYTES", rng.choice([20, 1 << 20]))
    monkeypatch.setattr(pieces, "_BLOCK_BYTES", rng.choice([16, 1 << 20]))
    start, letters = ('"', 'c ,"\n') if seed % 2 else ("", 'c ,"')  # else a line may be a row with a plain backslash
    quoted = ('"' + (start + random_text(rng, letters)).replace('"', '\\"') + '"' for _ in range(50))
    text = mark.join("gyh") + "\n" + "".join(f"{next(quoted)}{mark}{at}{mark}{next(quoted)}\n" for at in range(25))
    rows = list(csv.DictReader(io.StringIO(text), delimiter=mark, escapechar="\\", doublequote=False))
    columns = {"g": [row["g"] for row in rows], "y": list(range(25)), "h": [row["h"] for row in rows]}
    for split in ({}, {"rows": 7}, {"ranks": 3}):
        assert read(text, **split) == columns, split


@pytest.mark.parametrize(
    ("cell", "value"), [('"a\\"b\\""', 'a"b"'), ('"C:\\"', "C:\\"), ('"a\\""b"', 'a\\"b'), ('a\\"b', 'a\\"b')]
)
def test_many_escaped_quotes_do_not_change_how_another_row_is_read(read, cell, value):
    assert read("y,g\n" + '1,"{\\"k\\":1}"\n' * 6000 + f"2,{cell}\n")["g"][-2:] == ['{"k":1}', value]


@pytest.mark.parametrize("seed", range(10))
def test_aligned_columns_are_read_as_pandas_reads_them(read, seed):
    rng = np.random.default_rng(seed)
    numbers = {name: (rng.normal(size=20) * 10.0 ** rng.integers(4, size=20)).round(2) for name in ("x", "y")}
    text = pd.DataFrame({**numbers, "kind": rng.choice(["a", "long_word"], 20)}).to_string(index=False)
    assert read(text, rows=7 * (seed % 2)) == pd.read_csv(io.StringIO(text), sep=r"\s+").to_dict("list")


@pytest.mark.parametrize(("mark", "gap"), [(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", "\u00a0")])
def test_numbers_are_read_as_python_formats_them(read, mark, gap):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=200) * 10.0 ** rng.integers(9, size=200)).round(2).tolist()
    cells = [f"{value:,.2f}".translate({ord(","): gap, ord("."): mark}) for value in values]
    assert all(map(number_formats.resembles_number, cells))
    assert read("x;y\n" + "".join(f"1;{cell}\n" for cell in cells))["y"] == values
