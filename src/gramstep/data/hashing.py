"""The hashes that send a level, or an interaction, to a bucket. They are part of the model format, and never change."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

_WORD = 0xFFFFFFFF
_AVALANCHE = ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1))  # MurmurHash3's last steps: a shift, then a factor


def text_hashes(texts: Iterable[str]) -> list[int]:
    murmur = _murmur()
    return [murmur(text, 0, True) for text in texts]


@functools.cache
def _murmur() -> Any:
    """scikit-learn is slow to load, and an import at each call is slow for one row."""
    from sklearn.utils import murmurhash3_32

    return murmurhash3_32


def level_hashes(name: str, levels: Iterable[str | None]) -> list[int]:
    return text_hashes(f"{name}={level}" for level in levels)


def bucket_of(hashes: Sequence[Any], buckets: int) -> Any:
    """Of a term, from the hashes of its parts in any order: Python's integers for one row, or uint32 arrays.

    A sum is mixed, since levels that share a bucket would otherwise share one in every interaction too.
    """
    if len(hashes) == 1:
        return hashes[0] & (buckets - 1)
    total = sum(hashes[1:], hashes[0]) & _WORD
    for shift, factor in _AVALANCHE:
        total ^= total >> shift
        total *= factor
        total &= _WORD
    return total & (buckets - 1)
