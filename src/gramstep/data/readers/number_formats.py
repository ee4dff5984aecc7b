"""How people write numbers in cells. The patterns suit both Python's `re` and Arrow's RE2."""

import re
from collections import Counter
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from gramstep.data.schema import BOOLEANS

# These mean "missing" only among numbers. In a column of text, NA is Namibia.
NO_NUMBER = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "\\N", "?", "-", ".")
OTHER_MARK = {".": ",", ",": "."}

_MINUS_SIGN = "\u2212"
_GAPS = " '\u00a0\u202f\u2019"  # between thousands
_CURRENCIES = "$\u20ac\u00a3\u00a5"
_EXPONENT = r"([eE][-+]?\d+)?"
_GROUPED = rf"\d{{1,3}}([.,{_GAPS}]\d{{3}})+"
# Looser than what is converted: a column of "12%" must be refused, not taken for categories.
_RESEMBLES_NUMBER = re.compile(
    rf"[-+({_MINUS_SIGN}]?[{_CURRENCIES}]?\s?-?(({_GROUPED}|\d+)([.,]\d*)?|[.,]\d+){_EXPONENT}\s?[{_CURRENCIES}%)-]?"
    r"|-?[Ii]nf(inity)?"
)


def resembles_number(cell: str) -> bool:
    return _RESEMBLES_NUMBER.fullmatch(cell) is not None


def are_numbers(cells: Iterable[str], *, allow_booleans: bool) -> bool | None:
    """Whether a column is meant as numbers, a few bad cells apart. None if no cell tells."""
    counts = Counter(cell for cell in cells if cell not in NO_NUMBER)
    if not counts:
        return None
    if allow_booleans and all(cell.lower() in ("true", "false") for cell in counts):
        return True
    numbers = [count for cell, count in counts.items() if resembles_number(cell)]
    return 2 * sum(numbers) > counts.total() or 2 * len(numbers) > len(counts)


def proven_decimal_mark(cells: pa.ChunkedArray) -> str | None:
    """The mark that most cells can only be read with. 1,5 and 1.234,5 prove the comma; 1,234 proves nothing."""

    def proofs(mark: str, other: str) -> int:
        fractions = rf"\d*[{mark}](\d{{1,2}}|\d{{4,}})|(0|\d{{4,}}|\d+([{other}{_GAPS}]\d{{3}})+)?[{mark}]\d+"
        pattern = rf"^[-+]?({fractions}|\d+([{other}]\d{{3}}){{2,}}){_EXPONENT}$"
        return pc.sum(pc.match_substring_regex(cells, pattern)).as_py() or 0

    points, commas = proofs(".", ","), proofs(",", ".")
    return None if points == commas == 0 else "." if points >= commas else ","


def first_ambiguous(cells: pa.ChunkedArray, marks: str) -> int:
    """The first cell in which one of `marks` could set off either thousands or decimals; -1 if there is none."""
    return pc.index(pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}[{marks}]\d{{3}}$"), True).as_py()


def plain_numbers(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray | None:
    """The trimmed cells as float64, if Arrow can convert them all, which is far quicker than `to_numbers`."""
    cells = pc.if_else(pc.is_in(cells, pa.array(NO_NUMBER)), None, cells)
    if mark == "," and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    try:
        return (cells if mark == "." else pc.replace_substring(cells, ",", ".")).cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def to_numbers(cells: pa.ChunkedArray, mark: str) -> tuple[pa.ChunkedArray, int]:
    """The trimmed cells as float64, and the first that is neither a number nor missing; -1 if there is none."""
    separator = f"[{OTHER_MARK[mark]}{_GAPS}]"
    cells = pc.replace_substring(cells, _MINUS_SIGN, "-")
    for word, value in BOOLEANS.items():
        cells = pc.if_else(pc.equal(pc.ascii_lower(cells), word), str(value), cells)
    whole = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+)"
    is_number = pc.match_substring_regex(cells, rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+){_EXPONENT}$")
    is_understood = pc.or_(is_number, pc.is_in(cells, pa.array(NO_NUMBER)))
    plain = pc.replace_substring(pc.replace_substring_regex(cells, separator, ""), ",", ".")
    return pc.if_else(is_number, plain, None).cast(pa.float64()), pc.index(is_understood, False).as_py()
