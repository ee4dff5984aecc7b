"""A warning for dates, identifiers and amounts, which are seldom meant to get a coefficient for each value."""

import re
from collections.abc import Mapping, Sequence

from gramstep.core.errors import option, warn, worded
from gramstep.core.protocols import Communicator
from gramstep.data.request import Request
from gramstep.data.table import Table

_MANY, _MANY_AMOUNTS = 100, 10  # levels
_FEW_ROWS = 3  # for each level, too few to estimate its effect from
_SAMPLE, _MOST = 50, 0.8  # of the levels, and the share of those that must be alike, since some may say "unknown"
_MONTH = r"(\d\d?|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]{_MONTH}([-/.]\d\d?)?|\d{{4}}-?[qw]\d\d?"
    rf"|(\d\d?[-/. ]?{_MONTH}|{_MONTH}[-/. ]\d\d?,?)[-/. ]\d\d(\d\d)?"
    r"|\d\d[a-z]{3}\d{4}|\d\d?:\d\d)([t /:].*)?",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(uu|gu)?id$|^id[\W_])|[a-z]I[dD]$")
_AMOUNT = re.compile(r"[-+]?[$€£¥]?\s?[.,]?\d+([.,'\s]\d{3})*([.,]\d+)?([eE][-+]\d+)?\s?[%$€£¥]?")


def warn_of_many_levels(
    levels: Mapping[str, Sequence[str]], tables: Sequence[Table], request: Request, comm: Communicator
) -> None:
    """Collective. `levels` are each column's, over all ranks. A column that the user made a category is left alone."""
    names = [name for name in levels if len(levels[name]) >= _MANY_AMOUNTS and name not in request.read_as_text]
    if not names:
        return
    own = sum(map(len, tables)), {name for table in tables for name in names if name in table.categories}
    rows, categories = zip(*comm.allgather(own), strict=True)
    for name in names:
        if any(name in theirs for theirs in categories) or not (found := _finding(name, levels[name], sum(rows))):
            continue
        keep = f"write C({name})" if request.formula else worded("give it a categorical type", "use --categorical")
        warn(
            f"column {name!r} seems to hold {found[0]}, and each of its {len(levels[name]):,} values becomes a level; "
            f"drop it, or {found[1]}. If that is meant, {keep}"
        )


def _finding(name: str, levels: Sequence[str], rows: int) -> tuple[str, str] | None:
    """What the column seems to hold, and what to do with it."""
    is_many, sample = len(levels) >= _MANY, levels[:: len(levels) // _SAMPLE or 1]

    def mostly(pattern: re.Pattern[str]) -> bool:
        return sum(bool(pattern.fullmatch(level)) for level in sample) >= _MOST * len(sample)

    if mostly(_DATE):
        return ("dates", "make a number or a coarser category of them") if is_many else None
    # Digits alone are codes. Otherwise a decimal comma, a unit or one cell such as "?" has made text of numbers.
    if mostly(_AMOUNT) and (odd := next((level for level in levels if level and not level.isdigit()), None)):
        return f"numbers as text, such as {odd!r}", "convert it to numbers"
    if is_many and (_IDENTIFIER.search(name) or rows <= _FEW_ROWS * len(levels)):
        return "identifiers", f"hash it with {option('hash_bits')}"
    return None
