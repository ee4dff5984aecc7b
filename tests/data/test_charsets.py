"""Bytes to text."""

import gzip
import random
import warnings

import pytest

import gramstep as gs
from gramstep.core.errors import InputError, wording_for_command_line
from gramstep.data.readers import charsets
from gramstep.data.readers.sources import Source

WESTERN = ["Zürich", "Île", "€", "±5", "°C", "m²", "“x”", "ÀÉ", "ß", "x", "size", "1.5", "", '"a, b"']
OTHERS = ["東京", "Москва", "Łódź", "😀", "القاهرة", "→"]


@pytest.fixture
def read(tmp_path):
    def read(content, encoding=None):
        """The text, and the warnings."""
        (path := tmp_path / "rows").write_bytes(content)
        source = Source(str(path), encoding=encoding)
        with warnings.catch_warnings(record=True, action="always") as caught, wording_for_command_line():
            text = bytes(source.text(source.text_start, len(source.content))).decode()
        return text, [str(warning.message).partition("rows")[2].lstrip(", ") for warning in caught]

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_any_table_is_read_as_written_and_its_encoding_named(read, encoding, monkeypatch):
    monkeypatch.setattr(charsets, "SAMPLE_BYTES", 1024)
    rng = random.Random(0)
    for _ in range(20):
        words, mark = WESTERN + OTHERS * (encoding != "cp1252"), rng.choice(",;\t|")
        rows = [["id", "é"], *(rng.choices(words, k=4) for _ in range(rng.choice([1, 5, 100])))]
        text = rng.choice(["\n", "\r\n"]).join(map(mark.join, rows))
        note = f"is not UTF-8, so it was read as {encoding}; --encoding names another"
        assert read(rng.choice([bytes, gzip.compress])(text.encode(encoding))) == (text, [note] * ("8" not in encoding))


def test_a_sample_starts_at_the_first_bytes_that_tell(read):
    text = "y,price\n" + "1,2\n" * 300_000 + "1,€"
    assert read(text.encode()) == (text, [])
    assert read(text.encode("cp1252"))[0] == text


def test_one_latin_1_byte_among_utf_8_is_never_passed_in_silence(read):
    start, end = "town\nZürich\n".encode(), "Genève\n".encode("latin-1")
    assert "read as cp1252; --encoding" in read(start + end)[1][0]
    text, (warning,) = read(start + b"Bern\n" * 20_000 + end)
    assert text.split()[1::20_001] == ["Zürich", "Gen\ufffdve"]
    assert "line 20003: the byte 0xe8 is not utf-8 text" in warning


@pytest.mark.parametrize(("encoding", "word"), [("cp1250", "Ťažký"), ("shift_jis", "東京、"), ("cp1252", "±°±°")])
def test_other_bytes_do_not_keep_the_rest_of_a_table_from_being_read(read, encoding, word):
    content = f"y,note\n1,{word}\n2,{word}\n".encode(encoding)
    text, said = read(content)
    assert text == content.decode("cp1252", "replace")
    assert "read as cp1252; --encoding" in said[0]


@pytest.mark.parametrize(("encoding", "word"), [("cp1250", "Łódź"), ("Shift_JIS", "ポ表"), ("utf-16-le", "東京")])
def test_a_named_encoding_is_used_without_a_word(read, encoding, word):
    text = f"{word}|y\n{word}|1\n"
    assert read(text.encode(encoding), encoding) == (text, [])


def test_a_byte_order_mark_alone_is_an_empty_file(read):
    assert read("".encode("utf-16"))[0] == read("".encode("utf-8-sig"))[0] == ""


def test_a_wrong_name_is_an_error(read):
    with pytest.raises(InputError, match="--encoding base64 is not known"):
        read(b"a\n", "base64")
    for encoding in ("UTF8", "cp1252"):
        with pytest.raises(InputError, match="line 3: the byte 0x81 is not"):
            read(b"a\nb\n\x81\n", encoding)


def test_comments_in_libsvm_text_may_hold_any_bytes(tmp_path):
    (path := tmp_path / "rows").write_bytes(b"1 1:2 # \x81\xff\n")
    assert gs.read_libsvm(path)[0].toarray().tolist() == [[2]]
