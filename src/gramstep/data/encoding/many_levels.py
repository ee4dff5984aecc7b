"""A warning for dates and identifiers, which are seldom meant to get a coefficient for each value."""

import re
from collections.abc import Mapping, Sequence

from gramstep.core.errors import option, warn, worded
from gramstep.core.protocols import Communicator
from gramstep.data.request import Request
from gramstep.data.table import Table

_MANY = 100  # levels
_FEW_ROWS = 3  # for each level, too few to estimate its effect from
_SAMPLE, _MOST = 50, 0.8  # of the levels, and the share of those that must be dates, since some may say "unknown"
_MONTH = r"(\d\d?|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]{_MONTH}([-/.]\d\d?)?|\d{{4}}-?[qw]\d\d?"
    rf"|(\d\d?[-/. ]?{_MONTH}|{_MONTH}[-/. ]\d\d?,?)[-/. ]\d\d(\d\d)?"
    r"|\d\d[a-z]{3}\d{4}|\d\d?:\d\d)([t /:].*)?",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(uu|gu)?id$|^id[\W_])|[a-z]I[dD]$")


def warn_of_many_levels(
    levels: Mapping[str, Sequence[str]], tables: Sequence[Table], request: Request, comm: Communicator
) -> None:
    """Collective. `levels` are each column's, over all ranks. A column that the user made a category is left alone."""
    if not (names := [name for name in levels if len(levels[name]) >= _MANY and name not in request.read_as_text]):
        return
    own = sum(map(len, tables)), {name for table in tables for name in names if name in table.categories}
    rows, categories = zip(*comm.allgather(own), strict=True)
    for name in names:
        count = len(levels[name])
        sample = levels[name][:: count // _SAMPLE]
        if sum(bool(_DATE.fullmatch(level)) for level in sample) >= _MOST * len(sample):
            kind, advice = "dates", "make a number or a coarser category of them"
        elif _IDENTIFIER.search(name) or sum(rows) <= _FEW_ROWS * count:
            kind, advice = "identifiers", f"hash it with {option('hash_bits')}"
        else:
            continue
        if not any(name in theirs for theirs in categories):
            keep = f"write C({name})" if request.formula else worded("give it a categorical type", "use --categorical")
            warn(
                f"column {name!r} seems to hold {kind}, and each of its {count:,} values becomes a level; "
                f"drop it, or {advice}. If that is meant, {keep}"
            )
