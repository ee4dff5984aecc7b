import bz2
import gzip
import lzma
import os
import random
import subprocess
import sys
from decimal import Decimal, localcontext

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from support import BOUNDS_CHECKED

import gramstep as gs
from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.data import limits
from gramstep.data.dataset import read_dataset
from gramstep.data.readers import libsvm
from gramstep.data.request import Request


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.svm"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def random_file(tmp_path):
    X = sparse.random(300, 40, density=0.1, format="csr", random_state=0)
    dump_svmlight_file(X, np.arange(300), str(tmp_path / "random.svm"), zero_based=False, comment="made up")
    return tmp_path / "random.svm"


@pytest.mark.parametrize(
    ("text", "rows", "labels"),
    [
        ("# h\n1 1:2 # id:7\n-1 qid:9007199254740993 2:3", [[2, 0], [0, 3]], [1, -1]),
        ("1 3:1 1:2\n", [[2, 0, 1]], [1]),
        ("1 2:1 2:4\n", [[0, 5]], [1]),
        ("+1 1:+.5\n1.0\n\n  2e0\t2:-3.E+1#\n", [[0.5, 0], [0, 0], [0, -30]], [1, 1, 2]),
    ],
)
def test_reads_the_grammar(write, text, rows, labels):
    X, y = gs.read_libsvm(write(text))
    assert X.toarray().tolist() == rows
    assert y.tolist() == labels
    assert X.has_canonical_format


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: bz2.compress(text.encode()),
        lambda text: lzma.compress(text.encode()),
        lambda text: gzip.compress(text[:7].encode()) + gzip.compress(text[7:].encode()),
        lambda text: b"".join(pa.compress(part.encode(), "zstd", asbytes=True) for part in (text[:7], text[7:])),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*read as utf-")
def test_packing_and_encoding_are_told_from_the_content(write, save):
    X, y = gs.read_libsvm(write(save("1 1:2\n0 2:3\n")))
    assert (X.toarray().tolist(), y.tolist()) == ([[2, 0], [0, 3]], [1, 0])


@pytest.mark.parametrize(
    ("line", "token"),
    [
        ("1,2,3", "1,2,3"),
        ("-1 2:", "2:"),
        ("1 1:2 3", "3"),
        ("1 1:nan", "1:nan"),
        ("inf 1:1", "inf"),
        ("1 1:1e999", "1e999"),
        ("1 -1:2", "-1:2"),
        ("1 1:2:3", "1:2:3"),
        ("1 1:1,5", "1:1,5"),
        ("1 1:.", "1:."),
        ("1 1:1e", "1:1e"),
        ("1 4294967297:1", "4294967297:1"),
        ("1 18446744073709551617:1", "18446744073709551617:1"),
    ],
)
def test_an_error_names_file_line_and_token(write, line, token):
    with pytest.raises(InputError) as caught:
        gs.read_libsvm(write(f"1 1:1\r\n\r\n{line}"))
    assert f'data.svm, line 3: "{token}"' in str(caught.value)


def test_files_that_cannot_be_read(write, tmp_path, monkeypatch):
    packed = lzma.compress(b"1 1:1\n" * 1000)
    with pytest.raises(InputError, match="cut short"):
        gs.read_libsvm(write(packed[:-9]))
    with pytest.raises(InputError, match="no rows"):
        gs.read_libsvm(write(""))
    with pytest.raises(InputError, match=r"Did you mean 'data\.svm'"):
        gs.read_libsvm(tmp_path / "dta.svm")
    monkeypatch.setattr(limits, "unpacked_bytes", lambda: 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        gs.read_libsvm(write(packed))


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_the_index_base_is_decided_once(write, ranks):
    paths = [write("1 0:1 2:5\n", "a"), write("0 1:7 2:5\n", "b")]
    parts = run_on_threads(ranks, lambda comm: gs.read_libsvm(paths, comm=comm)[0])
    assert sparse.vstack(parts).toarray().tolist() == [[1, 0, 5], [0, 7, 5]]


def test_options(write):
    path = write("1 1:1 9:5\n")
    with pytest.warns(UserWarning, match="ignored 1 entry"):
        assert gs.read_libsvm(path, n_features=2)[0].toarray().tolist() == [[1, 0]]
    X, _ = gs.read_libsvm(path, n_features=12, zero_based=True, dtype=np.float32)
    assert (X.shape, X.dtype, X.indices.tolist()) == ((1, 12), np.float32, [1, 9])
    with pytest.raises(InputError, match="index 0"):
        gs.read_libsvm(write("1 0:1"), zero_based=False)
    with pytest.raises(InputError, match="too large for float32"):
        gs.read_libsvm(write("1 1:1e39"), dtype=np.float32)


def test_hashing_takes_64_bit_indices_and_never_changes(write):
    # SplitMix64's first output from seed 0 is 0xE220A8397B1DCDAF, the scramble of its increment.
    path = write(f"1 {0x9E3779B97F4A7C15}:2\n0 4294967297:1\n0 1:1\n")
    X = read_dataset(path, Request(hash_bits=16), Single()).X
    assert X.shape == (3, 1 << 16)
    assert X.indices[0] == 0xE220
    assert X.indices[1] != X.indices[2]


@pytest.mark.parametrize("ranks", [1, 2, 7])
def test_ranks_and_chunks_cover_every_row_once_in_order(random_file, write, monkeypatch, ranks):
    monkeypatch.setattr(libsvm, "_CHUNK_BYTES", 100)
    paths = [random_file, write(gzip.compress(random_file.read_bytes())), write("", "empty"), random_file]
    parts = run_on_threads(ranks, lambda comm: gs.read_libsvm(paths, comm=comm))
    X, y = load_svmlight_file(random_file)
    assert np.array_equal(sparse.vstack([part for part, _ in parts]).toarray(), np.tile(X.toarray(), (3, 1)))
    assert np.array_equal(np.concatenate([labels for _, labels in parts]), np.tile(y, 3))


def test_a_bad_line_raises_on_every_rank(write):
    path = write("1 1:1\n" * 9 + "1 1:x\n")

    def read(comm):
        with pytest.raises(InputError, match=r"rank 1: .*line 10"):
            gs.read_libsvm(path, comm=comm)

    run_on_threads(2, read)


def test_ranks_must_name_the_same_files(write):
    paths = [write("1 1:1\n", "a"), write("0 1:1\n", "b")]
    with pytest.raises(InputError, match="rank 1: its files differ"):
        run_on_threads(2, lambda comm: gs.read_libsvm(paths[comm.rank], comm=comm))


def test_numbers_are_rounded_correctly(write):
    rng = np.random.default_rng(0)
    doubles = rng.integers(0, 0x7FE << 52, 4000, dtype=np.uint64).view(np.float64)
    doubles = np.concatenate([doubles, rng.normal(size=4000), 2.0 ** np.arange(-60, 80)]).tolist()
    texts = [f"{double:.{digits}e}" for double in doubles for digits in (5, 15, 16, 18, 24)]
    with localcontext(prec=800):
        halfway = [(Decimal(double) + Decimal(np.nextafter(double, np.inf))) / 2 for double in doubles]
    texts += [f"{middle:.{digits}e}" for middle in halfway for digits in (17, 18, 19, 60)]
    texts += ["9007199254740993", "4.9e-324", "1e-400", "0e999", "0." + "0" * 400 + "1e401", "1" + "0" * 30]
    _, y = gs.read_libsvm(write("\n".join(texts)))
    assert y.tolist() == [float(text) for text in texts]


_PIECES = [*"0123456789 :\n\r\t#.-+eE", "qid:", " 1:", "\n1 ", "9" * 20, "\0", "\xff", "nan"]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=25).map(lambda pieces: "1 1:1" + "".join(pieces)))
def test_any_text_is_refused_or_read_as_python_reads_it(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.svm"
    path.write_bytes(text.encode("latin-1"))
    try:
        X, y = gs.read_libsvm(path, zero_based=True)
    except InputError:
        return
    rows = [tokens for line in path.read_bytes().splitlines() if (tokens := line.split(b"#")[0].split())]
    assert y.tolist() == [float(row[0]) for row in rows]
    sums = [sum(float(pair.split(b":")[1]) for pair in row[1:] if b"qid" not in pair) for row in rows]
    assert X.sum(axis=1) == pytest.approx(sums)


def test_no_text_makes_the_parser_leave_its_arrays():
    script = f"""
import random
import numpy as np
from gramstep.data.readers import libsvm
from gramstep.data.readers import libsvm_kernels as kernels
random.seed(0)
statuses = set()
for _ in range(20_000):
    text = "".join(random.choices({_PIECES!r} + ["1e", "1 1:", "qi"], k=random.randrange(12)))
    text = np.frombuffer(text.encode("latin-1"), np.uint8)
    room = libsvm._allocate(*kernels.count_sizes(text))
    statuses.add(kernels.parse_rows(text, random.choice([0, 8]), random.random() < 0.5, *room)[0])
print(len(statuses))
"""
    environment = os.environ | BOUNDS_CHECKED
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=200)
    assert (run.returncode, run.stdout) == (0, "5\n"), run.stderr


@pytest.mark.parametrize("name", ["a9a.xz", "cpusmall.xz", "w8a.xz", "heart_scale"])
def test_real_files_match_scikit_learn(real_data, name):
    path = real_data / "libsvm" / name
    with (lzma.open if name.endswith("xz") else open)(path, "rb") as file:
        expected, labels = load_svmlight_file(file)
    X, y = gs.read_libsvm(path)
    assert (sparse.csr_matrix(X) != expected).nnz == 0
    assert np.array_equal(y, labels)


def test_a_test_file_that_fits_either_base_is_named(write):
    with pytest.warns(UserWarning, match="taken to start at 1; say which with zero_based="):
        gs.read_libsvm(write("4 1:1"), n_features=2)
    for text, base in (("4 1:1", True), ("4 2:1", "auto"), ("4 0:0 1:1", "auto")):
        assert gs.read_libsvm(write(text), n_features=2, zero_based=base)[0].toarray().tolist() == [[0, 1]]


def test_any_rows_are_read_as_scikit_learn_reads_them(write, monkeypatch):
    monkeypatch.setattr(libsvm, "_CHUNK_BYTES", 64)
    rng = random.Random(0)

    def number():
        return rng.choice(["%g", "%+.17g", "%.3E", "%.0f.", "%.25f"]) % (rng.gauss(0, 1) * 10 ** rng.randint(-9, 9))

    def line():
        pairs = [f"{index}:{number()}" for index in sorted(rng.sample(range(30), rng.randint(1, 6)))]
        tokens = [number(), *rng.choice([[], ["qid:3"]]), *pairs]
        return rng.choice([" ", "\t", "  "]).join(tokens) + rng.choice(["", " ", " # 1:2", "\r", "\n", "\n# a"])

    for _ in range(40):
        path = write("\n".join(line() for _ in range(rng.randint(1, 20))))
        (X, y), (expected, labels) = gs.read_libsvm(path), load_svmlight_file(path)
        assert (X.toarray().tolist(), y.tolist()) == (expected.toarray().tolist(), labels.tolist())
