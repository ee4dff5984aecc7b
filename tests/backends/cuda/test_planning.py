"""SGD's automatic settings against cards that need not be here."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from cuda_support import counting_transfers
from support import make_case

import gramstep as gs
from gramstep.backends.cuda import device
from gramstep.backends.cuda.cards import Card
from gramstep.comm.staging import Staged
from gramstep.comm.threads import run_on_threads
from gramstep.core.precision import PRESETS
from gramstep.fitting import solve
from gramstep.fitting.sgd import grids
from gramstep.fitting.sgd.costs import Shape
from gramstep.fitting.sgd.machine import Machine
from gramstep.fitting.sgd.on_cards import Cards
from gramstep.fitting.sgd.setup import allowed_layouts
from gramstep.solvers.sgd.step_size import Tuning

H100 = Card("H100", 132, 1.98e9, 3.35e12, 75e9)
NVLINK, ETHERNET = Machine(5e-6, 300e9, 1, 1), Machine(2e-4, 1e9, 1, 1)
EPSILON, HIGGS = (Shape.of(n, np.full(p, n), 1, False) for n, p in [(400_000, 2000), (11_000_000, 28)])


def planned(shape, precision="bf16", card=H100, ranks=1, link=NVLINK, **settings):
    cards, asked = Cards(card, link, True, PRESETS[precision]), gs.SGD(**settings)
    layouts = allowed_layouts(None, asked, shape, ranks, lambda _: Tuning(np.ones(1), 1.0, True, None), cards)
    return grids.cheapest(layouts, lambda each: cards.seconds(shape, each, asked.epochs))


def test_one_card_takes_blocks_of_wide_rows_and_plain_steps_on_narrow_ones():
    assert 8 <= planned(EPSILON, batch_size=32).s <= 32
    assert planned(HIGGS, batch_size=32).s == 1


def test_a_card_that_is_slow_to_form_blocks_takes_shorter_ones():
    small = replace(H100, multiprocessors=8)
    assert planned(EPSILON, "fp32", small, batch_size=32, epochs=1).s < planned(EPSILON, batch_size=32).s


def test_batches_grow_where_that_is_quicker_and_an_epoch_keeps_its_steps():
    assert [planned(replace(HIGGS, rows=rows)).batch for rows in (600, 20_000, 130_000)] == [1, 16, 64]
    assert planned(HIGGS).batch >= 128
    assert planned(HIGGS, batch_size=7).batch == 7
    assert planned(EPSILON).s > 1


def test_the_gram_budget_is_half_of_what_the_tile_leaves():
    assert planned(EPSILON, card=replace(H100, free_bytes=2e9)).gram_memory == (2e9 - 2 * 400_000 * 2000) / 2
    assert planned(EPSILON, card=replace(H100, free_bytes=1e9)).gram_memory == 0
    assert planned(EPSILON, gram_memory=5).gram_memory == 5


def test_a_slow_link_lengthens_the_blocks():
    quick, slow = (planned(EPSILON, ranks=4, link=link, grid=(1, 4), batch_size=32) for link in (NVLINK, ETHERNET))
    assert 1 < quick.s < slow.s


def test_ranks_plan_for_the_slowest_card_and_the_fullest(monkeypatch):
    cards = [replace(H100, free_bytes=9e9), Card("A100", 108, 1.41e9, 1.555e12, 30e9)]
    monkeypatch.setattr(device, "card", cards.pop)
    first, second = run_on_threads(2, lambda comm: Cards.of(Staged(comm), PRESETS["fp32"]))
    assert first == second
    assert (first.card.name, first.card.free_bytes, first.recorded) == ("A100", 9e9, False)


@pytest.mark.parametrize(("precision", "on_card"), [("fp32", True), (gs.Precision(gradient="bf16"), False)])
def test_a_fit_names_the_card_that_it_planned_for(precision, on_card, monkeypatch):
    monkeypatch.setattr(device, "card", lambda: H100)
    plan = make_case("logistic", 12, 3).fit(device="cuda", precision=precision, solver=gs.SGD(4, epochs=2)).result_.plan
    assert ("on H100 at 3,350 GB/s, with 75 GB free" in plan.reason, plan.gram_memory > 37e9) == (on_card, on_card)


@pytest.mark.parametrize(("sparse", "s"), [(False, 2), (True, 1)], ids=["dense", "csr"])
def test_no_vector_of_rows_crosses_the_bus_from_set_up_to_the_last_epoch(sparse, s, monkeypatch):
    """The longest that do are the shuffle's tables, of about the root of the rows."""
    case, seen = make_case("logistic", 300, 2, sparse=sparse, density=0.8), []

    @contextmanager
    def counted(*arguments, real=solve.sgd_solver):
        with counting_transfers() as sizes, real(*arguments) as planned:
            yield planned
        seen.extend(sizes)

    monkeypatch.setattr(solve, "sgd_solver", counted)
    case.fit(device="cuda", solver=gs.SGD(128, s=s, epochs=2))
    assert 0 < max(seen) < len(case.y)
