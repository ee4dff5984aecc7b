"""Setting up SGD: the step size, the layout, and the move into it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gramstep.comm.grid import ProcessGrid, shuffled_positions
from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.core.errors import option, warn
from gramstep.core.precision import FORMATS, PRESETS, Precision
from gramstep.core.protocols import Buffer
from gramstep.core.result import Plan
from gramstep.core.settings import SGD
from gramstep.fitting.options import Options
from gramstep.fitting.sgd import grids
from gramstep.fitting.sgd.costs import Layout, Shape, sgd_cost
from gramstep.fitting.sgd.machine import measure
from gramstep.fitting.sgd.on_cards import Cards
from gramstep.fitting.sgd.tiles import Redistribution
from gramstep.problem.objective import Objective
from gramstep.solvers.sgd.schedule import Schedule, chunk_length
from gramstep.solvers.sgd.solver import Sgd, Tile
from gramstep.solvers.sgd.step_size import Tuning, textbook, tuner

_SAMPLE_ROWS = 1024  # from which the step size is estimated, at a cost that does not grow with the data
_FP16_SCALE = 256.0  # lifts small margins out of the subnormal range
_MOST_BF16_ADDENDS = 60  # of a Gram block; arXiv 2606.18463 finds the sum unsafe past about so many


@contextmanager
def sgd_solver(problem: Objective, settings: SGD, options: Options) -> Iterator[tuple[Sgd, Plan]]:
    comm, design, seed, epochs = problem.comm, problem.design, options.seed, settings.epochs
    settings = grids.named(options.solver, settings, comm.size, problem.penalty.has_l1)
    precision = options.precision or PRESETS["fp64" if problem.X.dtype.itemsize == 8 else "fp32"]
    in_order = np.arange(problem.X.shape[0], like=problem.targets.y) + design.own_rows.start
    shuffled = shuffled_positions(in_order, design.rows, seed)
    shape = Shape.of(design.rows, design.counts, problem.loss.outputs, problem.X.sparse)

    problem, tuning_for = tuned(problem, settings, options, shuffled)
    cards = None
    if problem.X.backend == "cuda" and precision in PRESETS.values():
        cards = design.kept("cards", lambda: Cards.of(comm, precision), repr(precision))
    candidates = allowed_layouts(options.solver, settings, shape, comm.size, tuning_for, cards)
    layout, reason = _chosen(candidates, problem, shape, epochs, precision, cards)
    warn_of_bf16_gram_sum(layout, precision)
    batch = layout.batch // layout.teams
    # Teams that average after every step are taking one step on all their rows, which allows a higher rate.
    tuning = tuning_for(layout.batch if layout.tau == 1 else batch)
    chunk = chunk_length(layout.batch, tuning.shrink_every, layout.tau if layout.teams > 1 else None)
    schedule = Schedule(design.rows, layout.batch, layout.teams, epochs, chunk, layout.tau, layout.s, settings.shuffle)

    with closing(ProcessGrid(comm, layout.members)) as grid:
        positions = shuffled if settings.shuffle else in_order
        move = Redistribution(problem, grid, positions)
        targets = move.targets
        grams: dict[Any, Buffer] = {}
        key = tuning.scale, problem.centre, repr((precision, layout, settings.shuffle, seed, problem.fit_intercept))
        X, grams = design.kept("tile", lambda: (move.rows(tuning.scale[:-1], FORMATS[precision.data]), grams), *key)
        if precision not in PRESETS.values():
            from gramstep.backends.reference.matrix import ReferenceMatrix

            X, targets = ReferenceMatrix(X.to_host()), targets.map(on_host)
        stepper = X.stepper(targets, tuning.rule(problem, move.columns, batch, precision))
        tile = Tile(stepper, X.shape[0], move.columns, grid.team, grid.across, grams)
        largest_scale = _FP16_SCALE if precision.margin == "fp16" else 1.0
        solver = Sgd(problem, tile, schedule, tuning, layout.gram_memory, largest_scale, seed)
        if solver.replays.obstacle:
            reason += f"; with no CUDA graphs, as {solver.replays.obstacle}"
        plan = Plan(
            options.solver or name_of(layout),
            reason,
            backend=X.backend,
            grid=(layout.teams, layout.members),
            batch_size=layout.batch,
            learning_rate=tuning.rate,
            s=layout.s,
            tau=layout.tau if layout.teams > 1 else None,
            gram_memory=layout.gram_memory,
        )
        with closing(solver):
            yield solver, plan


def warn_of_bf16_gram_sum(layout: Layout, precision: Precision) -> None:
    """Only the ranks of one team add to a Gram block, and with s = 1 there is none."""
    if precision.gram_wire == "bf16" and layout.s > 1 and layout.members > _MOST_BF16_ADDENDS:
        warn(
            f"Gram blocks are summed in bf16 over {layout.members:,} ranks, and past about {_MOST_BF16_ADDENDS} the "
            f"rounding can spoil the steps. Use {option('precision', 'bf16')}, which sums them in fp32, "
            "or a grid with fewer ranks in a team"
        )


def _chosen(
    candidates: list[Layout], problem: Objective, shape: Shape, epochs: int, precision: Precision, cards: Cards | None
) -> tuple[Layout, str]:
    """And the reason."""
    if len(candidates) == 1:
        return candidates[0], "as asked"
    if cards:
        layout, where = grids.cheapest(candidates, lambda each: cards.seconds(shape, each, epochs)), str(cards)
    else:
        machine = problem.design.kept("machine", lambda: measure(problem.comm))
        layout = grids.cheapest(candidates, lambda each: sgd_cost(machine, shape, each, epochs, precision).seconds)
        where = (
            f"at a measured latency of {machine.latency * 1e6:.3g} us, "
            f"{machine.bandwidth / 1e9:.2g} GB/s between ranks and {machine.gemm_rate / 5e8:.3g} GFLOP/s"
        )
    return problem.agreed(layout), f"the quickest of {len(candidates)} layouts {where}"


def tuned(
    problem: Objective, settings: SGD, options: Options, positions: Array
) -> tuple[Objective, Callable[[int], Tuning]]:
    """The view that SGD works in, and its tuning for a batch size. `positions` are the rows' places once shuffled."""
    if settings.learning_rate == "auto":
        problem = problem.centred(exactly=True)
        return problem, tuner(problem, np.flatnonzero(positions < _SAMPLE_ROWS))
    fixed = textbook(problem, float(settings.learning_rate), options.intercept_scaling)
    return problem, lambda batch: fixed


def allowed_layouts(
    name: str | None,
    settings: SGD,
    shape: Shape,
    ranks: int,
    tuning_for: Callable[[int], Tuning],
    cards: Cards | None = None,
) -> list[Layout]:
    layouts: list[Layout] = []
    for teams, members in grids.grids(name, settings, ranks):
        for batch in grids.batch_sizes(settings, shape.rows, teams, cards):
            sized, tuning = replace(settings, batch_size=batch), tuning_for(batch // teams)
            layouts += grids.layouts(name, sized, shape, (teams, members), tuning.shrink_every, cards)
    return layouts


def name_of(layout: Layout) -> str:
    if layout.teams == 1:
        return "sgd" if layout.s == 1 else "ca-sgd"
    return "hybrid-sgd" if layout.members > 1 else "ga-sgd" if layout.tau == 1 else "fedavg"
