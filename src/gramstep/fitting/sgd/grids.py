"""The layouts that a user's SGD settings allow, and the cheapest of them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gramstep.core.errors import InputError
from gramstep.core.settings import SGD
from gramstep.fitting.sgd.costs import Layout, Shape
from gramstep.fitting.sgd.on_cards import Cards
from gramstep.solvers.sgd.schedule import chunk_length

_POWERS = [1 << power for power in range(13)]  # the candidates for s and tau, up to a block of single rows
_TEAM_BATCH, _FEWEST_STEPS = 16, 500  # rows that hide a step's overhead; the steps that an epoch needs for progress
_CARD_BATCHES = 32, 64, 128, 256  # of a team: they fill the kernels' tiles, and by the last a step's latency is hidden
_FEWEST_CARD_STEPS = 2000  # in an epoch: with fewer, larger batches ended at higher losses
_LEAST_GRAM_BYTES = 256 << 20  # small beside any machine's memory
_FEWEST_AVERAGINGS = 8  # in an epoch, or the teams drift apart
_LARGEST_BLOCK = 4096  # rows of a team: beyond it a Gram block costs more than any latency
_TIE = 1.05  # the cost model cannot tell times apart that are closer than this


def named(name: str | None, settings: SGD, ranks: int, has_l1: bool) -> SGD:
    """The settings with what the solver's name implies, checked against each other."""
    by_columns, by_rows = {"grid": (1, ranks)}, {"grid": (ranks, 1), "s": 1}
    implied: dict[str, dict[str, object]] = {
        "sgd": by_columns | {"s": 1},
        "ca-sgd": dict(by_columns),
        "fedavg": by_rows,
        "ma-sgd": by_rows,
        "ga-sgd": by_rows | {"tau": 1},
    }
    for field, value in implied.get(name or "", {}).items():
        if getattr(settings, field) not in ("auto", value):
            raise InputError(f"{name} means {field}={value}, not {getattr(settings, field)}; use hybrid-sgd to set it")
        settings = replace(settings, **{field: value})  # type: ignore[arg-type]
    if settings.grid != "auto" and settings.grid[0] * settings.grid[1] != ranks:
        rows, columns = settings.grid
        raise InputError(f"a grid of {rows} x {columns} needs {rows * columns} ranks, and this fit has {ranks}")
    if has_l1 and (settings.s not in ("auto", 1) or (name == "ca-sgd" and settings.s == "auto")):
        raise InputError(
            "an L1 penalty breaks the s-step recurrence, so s must be 1; "
            "use the solver auto, prox-newton, admm, sgd, fedavg, ma-sgd or ga-sgd"
        )
    return replace(settings, s=1) if has_l1 else settings


def grids(name: str | None, settings: SGD, ranks: int) -> list[tuple[int, int]]:
    if settings.grid != "auto":
        return [settings.grid]
    every = [(teams, ranks // teams) for teams in range(1, ranks + 1) if ranks % teams == 0]
    return every[1:-1] if name == "hybrid-sgd" and len(every) > 2 else every


def batch_size(settings: SGD, rows: int, teams: int) -> int:
    if settings.batch_size == "auto":
        return teams * min(_TEAM_BATCH, max(1, rows // (_FEWEST_STEPS * teams)))
    return teams * -(-min(int(settings.batch_size), rows) // teams)


def batch_sizes(settings: SGD, rows: int, teams: int, cards: Cards | None) -> list[int]:
    """A GPU may be quicker with larger batches than a CPU's, or with more of them in a block."""
    least = batch_size(settings, rows, teams)
    if settings.batch_size != "auto" or cards is None:
        return [least]
    return [least, *(teams * each for each in _CARD_BATCHES if rows >= _FEWEST_CARD_STEPS * teams * each)]


def gram_budget(settings: SGD, shape: Shape, ranks: int, cards: Cards | None = None) -> int:
    """Automatically, about the size of a rank's share of the data; on a GPU, what its free memory allows."""
    if settings.gram_memory != "auto":
        return int(settings.gram_memory)
    if settings.epochs == 1:
        return 0
    if cards:
        return cards.gram_budget(shape, ranks)
    return max(_LEAST_GRAM_BYTES, int(4 * shape.rows * shape.entries / ranks))


def layouts(
    name: str | None,
    settings: SGD,
    shape: Shape,
    grid: tuple[int, int],
    shrink_every: int | None,
    cards: Cards | None,
) -> Iterator[Layout]:
    teams, members = grid
    batch, memory = batch_size(settings, shape.rows, teams), gram_budget(settings, shape, teams * members, cards)
    blocks_save = members > 1 or cards is not None  # messages, or launches
    steps = -(-shape.rows // batch)
    longest = min(chunk_length(batch, shrink_every, None), steps)
    if teams == 1:
        taus = [longest]
    elif settings.tau != "auto":
        taus = [min(int(settings.tau), steps)]
    else:
        least = 1 if settings.s == "auto" else min(int(settings.s), steps)
        taus = [tau for tau in _POWERS if least <= tau <= min(longest, steps // _FEWEST_AVERAGINGS)] or [least]
    for tau in taus:
        if settings.s != "auto":
            choices = [min(int(settings.s), tau)]
        else:
            choices = [s for s in _POWERS if s <= tau and s * batch <= _LARGEST_BLOCK * teams and blocks_save] or [1]
            choices = choices[1:] or choices if name == "ca-sgd" else choices
        yield from (Layout(teams, members, batch, s, tau, memory) for s in choices)


def cheapest(candidates: list[Layout], seconds_of: Callable[[Layout], float]) -> Layout:
    """Of those within a few per cent of the least time, the one that averages most often."""
    seconds = list(map(seconds_of, candidates))
    near = [(time, layout) for time, layout in zip(seconds, candidates, strict=True) if time <= _TIE * min(seconds)]
    return min(near, key=lambda pair: (pair[1].tau if pair[1].teams > 1 else 0, pair[0]))[1]
