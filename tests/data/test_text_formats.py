"""Text that could be taken for another format."""

import pytest

import gramstep as gs
from gramstep.comm.single import Single
from gramstep.core.errors import InputError
from gramstep.data.dataset import read_dataset
from gramstep.data.readers.formats import CSV, LIBSVM, detect_format
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request
from gramstep.data.schema import Schema


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "rows").write_text(text.replace(" / ", "\n"))
        return str(path)

    return write


@pytest.mark.parametrize(
    "text",
    [
        "when,x,y / 1/31/2024 1:05 PM,0,1 / 2/1/2024 9:30 AM,1,3",
        "1/31/2024 11:15 PM;0;1 / 2/1/2024 10:30 AM;1;3",
        "when,x / 2024-01-31 10:30,5 / 2024-02-01 11:45,6",
        "2024-01-31 10:30 / 2024-02-01 11:45",
        "10:30 AM,1,http://a / 11:45 PM,2,http://b",
        "day time y / 31.01.2024 10:30 1 / 01.02.2024 11:45 0",
        "y\tstart\tend / 1\t10:30\t11:15 / 0\t12:30\t13:15",
        "1 09:30 / 0 10:15",
        "1\t10:30\tx / 0\t11:45\ty",
        "1|New York|3 / 0|Los Angeles|4",
        "1 | New York | 3 / 0 | Bern | 4",
        "1  |New York|3 / 10 |San Jose|4",
        "1 | 2024-01-31 10:30 / 0 | 2024-02-01 11:45",
        "y | note / 1 | a b c d / 0 | a:1 b:2",
    ],
)
def test_tables(write, text):
    assert detect_format(Source(write(text)), Request()) is CSV


@pytest.mark.parametrize(
    "text",
    [
        "1 1:10 2:20 / 0 1:30 2:40",
        "a title / 1 1:39 2:77516 / 0 1:50 2:83311",
        "1 1:2 3",
        "cat 1:2 / dog 2:3",
        "1 1:0,5 2:1,5 / 0 1:2,5 2:1",
        "-1:0.5 1:2 / -1:2 2:3",
        "1 qid:10 1:10 # a|b c:1",
        "1 " + "11:11 " * 400,
    ],
)
def test_libsvm_text_even_if_broken(write, text):
    assert detect_format(Source(write(text)), Request()) is LIBSVM


def test_timestamps_are_a_column(write):
    path = write("when,x,y / 1/31/2024 1:05 PM,0,1 / 2/1/2024 9:30 AM,1,3 / 2/2/2024 5:45 PM,2,5")
    dataset = read_dataset(path, Request(target="y", drop=("when",)), Single())
    assert (dataset.X.tolist(), dataset.y.tolist()) == ([[0], [1], [2]], [1, 3, 5])


def test_a_header_that_names_the_target_tells_a_table(write):
    assert detect_format(Source(write("y\tscore / 1\t2:1 / 0\t0:3")), Request(target="y")) is CSV


def test_pairs_that_could_all_be_times_go_by_the_flags(write):
    source = Source(write("1 10:30 / 0 11:45 / " * 5))
    with pytest.warns(UserWarning, match="times of day.*--no-header"):
        assert detect_format(source, Request()) is LIBSVM
    assert detect_format(source, Request(header=False)) is CSV
    assert detect_format(source, Request(target="1")) is CSV


@pytest.mark.parametrize(
    "text",
    [
        "6 |a x:1 y / 3 |a x:1 / 4 |a y",
        "1 | price:.23 sqft:.25 2006 / -1 2 'second | price:.18",
        "1 1.0 first|user u7 |ad a9 big / -1 second|user u8 |ad a3",
        "1 | the quick fox / -1 | a lazy old dog",
        "|f 13:3.9e-02 24:0.5 / |f 7:1",
        "1:0.5 2:1.0 |a x y / 1:1 2:0 |a z",
    ],
)
def test_vowpal_wabbit_is_refused_by_name(write, text):
    with pytest.raises(InputError, match=r"Vowpal Wabbit.*--no-header"):
        read_dataset(write(text), Request(), Single())
    assert detect_format(Source(write(text)), Request(header=True))


def test_read_libsvm_names_vowpal_wabbit_too(write):
    with pytest.raises(InputError, match=r'line 1: "\|a".*Vowpal Wabbit'):
        gs.read_libsvm(write("6 |a x:1"))


def unlabelled(path):
    return read_dataset(path, Request(model=Schema(zero_based=False), labelled=False), Single(), width=3).X


@pytest.mark.parametrize("text", ["1:5 2:1 / 1:5 1:1 2:1", "1:2 3:1 / 7:0.5 2:1", "1:2 / 0:5 1:1", "1:2 / -1:5 1:1"])
def test_a_label_with_a_weight_is_not_taken_for_a_feature(write, text):
    with pytest.raises(InputError, match=r"line 2: .*label:weight"):
        unlabelled(write(text))
    with pytest.raises(InputError, match=r"line 1: .*label:weight"):
        gs.read_libsvm(write(text))


def test_rows_with_no_label_are_read_in_or_out_of_order(write):
    with pytest.warns(UserWarning, match='line 2: "2:4" .* feature.*label:weight'):
        assert unlabelled(write("3:1 / 2:4 1:1")).toarray().tolist() == [[0, 0, 1], [1, 4, 0]]
    assert unlabelled(write("1:5 3:1 / 2:4")).toarray().tolist() == [[5, 0, 1], [0, 4, 0]]
    assert unlabelled(write("2:4 1:1 / 1:5 3:1 2:2")).toarray().tolist() == [[1, 4, 0], [5, 2, 1]]
