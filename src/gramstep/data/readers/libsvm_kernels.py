"""The LIBSVM parser's inner loops. They share a file because the disk cache misses edits to a callee in another.

Decimals are rounded correctly. Short ones take one exact multiplication or division (Clinger, 1990). Long ones take
a 64-bit product with a power of ten (after Lemire, 2021). The few that this cannot decide are left to Python, as
NaNs that carry the number's position in the text.
"""

import math
from fractions import Fraction

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from gramstep.backends.cpu.jit import inlined, kernel, routine
from gramstep.core.arrays import Array
from gramstep.data.limits import INDEX_BITS

OK, BAD_LABEL, BAD_PAIR, BAD_VALUE, HUGE_INDEX = range(5)
QUIET_NAN = 0x7FF8 << 48

U = np.uint64
_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _DOT, _ZERO, _COLON, _E, _Q, _I, _D = b"\t\n\r #+-.0:eqid"
_EXACT_TENS = np.array([float(10**power) for power in range(23)])
_MOST_POWER = 280  # of ten, either way; within it no result is subnormal
_POWERS = range(-_MOST_POWER, _MOST_POWER + 1)
# 10^p is just above mantissa * 2^exponent.
_EXPONENTS = np.array([math.floor(power * math.log2(10)) - 63 for power in _POWERS])
_MANTISSAS = np.array([Fraction(10) ** p // Fraction(2) ** int(e) for p, e in zip(_POWERS, _EXPONENTS, strict=True)], U)


@inlined
def _byte(text: Array, at: int) -> int:
    """Every read goes through here. Past the end there are only line ends, which stop every loop."""
    return text[U(at)] if at < len(text) else np.uint8(_LF)  # type: ignore[return-value]


@inlined
def _digit(text: Array, at: int) -> np.uint64:
    """Above 9 for any other byte."""
    return U(_byte(text, at)) - U(_ZERO)


@inlined
def _ends_line(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@inlined
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB)


@inlined
def _ends_token(byte: int) -> bool:
    return _is_blank(byte) | _ends_line(byte) | (byte == _HASH)


@inlined
def _skip_blanks(text: Array, at: int) -> int:
    while _is_blank(_byte(text, at)):
        at += 1
    return at


@inlined
def _high_product(a: np.uint64, b: np.uint64) -> np.uint64:
    half, mask = U(32), U(0xFFFFFFFF)
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    other = (a & mask) * (b >> half) + (middle & mask)
    return (a >> half) * (b >> half) + (middle >> half) + (other >> half)


@routine
def _long_decimal(digits: np.uint64, power: int) -> float:
    """digits * 10^power, or NaN where what was cut from either factor could change the rounding."""
    if abs(power) > _MOST_POWER:
        return np.nan
    zeros = U(leading_zeros(digits))
    product = _high_product(digits << zeros, _MANTISSAS[power + _MOST_POWER])
    spare = U(10) + (product >> U(63))
    rest, half = product & ((U(1) << spare) - U(1)), U(1) << (spare - U(1))
    uncertainty = U(20) if digits >= U(10**18) else U(2)
    if half - uncertainty <= rest <= half:
        return np.nan
    twos = _EXPONENTS[power + _MOST_POWER] + 64 + np.int64(spare) - np.int64(zeros)
    return math.ldexp(float((product >> spare) + U(rest > half)), twos)


@inlined
def _number(text: Array, start: int) -> tuple[float, int]:
    """The number at `start` and where it ends, which is `start` if the token is anything else."""
    sign = _byte(text, start)
    at = first = start + ((sign == _MINUS) | (sign == _PLUS))
    digits, power, dots = U(0), 0, 0
    while True:
        digit = _digit(text, at)
        if digit <= U(9):
            if digits < U(10**18):
                digits, power = digits * U(10) + digit, power - dots
            else:
                power += 1 - dots
        elif _byte(text, at) == _DOT and not dots:
            dots = 1
        else:
            break
        at += 1
    if at - first == dots:
        return 0.0, start
    if _byte(text, at) | 0x20 == _E:
        exponent_sign = _byte(text, at + 1)
        at = first = at + 1 + ((exponent_sign == _MINUS) | (exponent_sign == _PLUS))
        exponent = 0
        while _digit(text, at) <= U(9):
            exponent, at = min(exponent * 10 + int(np.int64(_digit(text, at))), 1 << 50), at + 1
        if at == first:
            return 0.0, start
        power += -exponent if exponent_sign == _MINUS else exponent
    if not _ends_token(_byte(text, at)):
        return 0.0, start
    if digits == U(0) or (power == 0 and digits <= U(1 << 53)):
        size = float(np.int64(digits))
    elif digits <= U(1 << 53) and abs(power) < len(_EXACT_TENS):
        size = float(digits) * _EXACT_TENS[power] if power > 0 else float(digits) / _EXACT_TENS[-power]
    else:
        size = _long_decimal(digits, power)
        if math.isnan(size):
            return U(QUIET_NAN | start).view(np.float64), at
    return -size if sign == _MINUS else size, at


@inlined
def _index(text: Array, at: int) -> tuple[np.uint64, int, bool]:
    """The whole number at `at`, where it ends, and whether it overflowed 64 bits."""
    index, overflowed = U(0), False
    while _digit(text, at) <= U(9):
        tens = index * U(10)
        overflowed |= bool((index > U((2**64 - 1) // 10)) | (tens + _digit(text, at) < tens))
        index, at = tens + _digit(text, at), at + 1
    return index, at, overflowed


@inlined
def _splitmix64(index: np.uint64) -> np.uint64:
    """The output function of SplitMix64. Stored models depend on it, so it must never change."""
    index = (index ^ (index >> U(30))) * U(0xBF58476D1CE4E5B9)
    index = (index ^ (index >> U(27))) * U(0x94D049BB133111EB)
    return index ^ (index >> U(31))


@inlined
def _is_query(text: Array, at: int) -> bool:
    return _byte(text, at) == _Q and _byte(text, at + 1) == _I and _byte(text, at + 2) == _D


@kernel
def count_sizes(text: Array) -> tuple[int, int]:
    """Upper bounds on the rows and the entries, exact unless there are comments, queries or blank lines."""
    rows, entries = 0, 0
    for at in range(len(text) - 1):
        rows += _ends_line(text[U(at + 1)]) & (not _ends_line(text[U(at)]))
        entries += text[U(at)] == _COLON
    return rows + (not _ends_line(_byte(text, len(text) - 1))) if len(text) else 0, entries


@kernel
def parse_rows(
    text: Array, hash_bits: int, needs_labels: bool, labels: Array, lengths: Array, indices: Array, values: Array
) -> tuple[int, int, int, int]:
    """Fill arrays sized by `count_sizes`. Returns a status, the position of a bad token, the rows and the entries."""
    at, rows, entries = 0, 0, 0
    while at < len(text):
        at = _skip_blanks(text, at)
        if not _ends_token(_byte(text, at)):
            label, end = _number(text, at)
            if end == at and (needs_labels or _byte(text, _index(text, at)[1]) != _COLON):
                return BAD_LABEL, at, rows, entries
            at, first = _skip_blanks(text, end), entries
            while not _ends_token(_byte(text, at)):
                is_query = _is_query(text, at)
                index, colon, overflowed = (U(0), at + 3, False) if is_query else _index(text, at)
                if colon == at or _byte(text, colon) != _COLON:
                    return BAD_PAIR, at, rows, entries
                value, end = _number(text, colon + 1)
                if end == colon + 1:
                    return BAD_VALUE, at, rows, entries
                if hash_bits:
                    index = _splitmix64(index) >> U(64 - hash_bits)
                if overflowed or index > U(1 << INDEX_BITS):
                    return HUGE_INDEX, at, rows, entries
                if not is_query:
                    indices[U(entries)], values[U(entries)] = index, value
                    entries += 1
                at = _skip_blanks(text, end)
            labels[U(rows)], lengths[U(rows)] = label, entries - first
            rows += 1
        while not _ends_line(_byte(text, at)):
            at += 1
        at += 1
    return OK, at, rows, entries
