"""Where a row of a delimited file starts, found from the quotes nearby and not from the start of the file.

A run of an even number of quotes changes nothing. An odd run at the start of a cell opens a quoted cell or closes one.
Anywhere else it closes one or is plain text, so no cell is open after it, whatever came before.
"""

import re

import numpy as np

from gramstep.data.limits import LINE_BYTES
from gramstep.data.readers.sources import Bytes, next_line

_QUOTE = ord('"')
_REST_OF_CELL = re.compile(rb'(?:[^"]+|"")*+"?')
_BLOCK_BYTES = 1 << 16  # looked at in one go: enough to hide NumPy's overhead


def row_start(content: Bytes, position: int, body: int, delimiter: str) -> int:
    """Of the first row after `position`. The rows begin at `body`, and a line break inside quotes ends none."""
    cut = max(next_line(content, position), body)
    while cut < len(content) and _is_quoted(content, cut, body, delimiter):
        cut = next_line(content, _REST_OF_CELL.match(content, cut).end())  # type: ignore[union-attr]
    return cut


def _is_quoted(content: Bytes, cut: int, body: int, delimiter: str) -> bool:
    """Whether the line that starts at `cut` continues a quoted cell. No cell is longer than `LINE_BYTES`."""
    text, switches = np.frombuffer(content, np.uint8), 0
    stop = nearest = cut
    while stop := 1 + content.rfind(b'"', max(body, nearest - LINE_BYTES), stop):
        start = max(body, stop - _BLOCK_BYTES)
        while start > body and content[start - 1] == _QUOTE:
            start -= 1
        edges = start + np.flatnonzero(np.diff(text[start:stop] == _QUOTE, prepend=False, append=False))
        odd = edges[::2][(edges[1::2] - edges[::2]) % 2 == 1]
        starts_cell = np.isin(text[odd - 1], list(f"{delimiter}\r\n".encode())) | (odd == body)
        if not starts_cell.all():
            return bool((switches + np.argmin(starts_cell[::-1])) % 2)
        stop, nearest, switches = start, odd.min(initial=nearest), switches + len(odd)
    return bool(switches % 2)
