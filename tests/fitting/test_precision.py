"""Low precision: what it costs in loss, and that it is real."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import coefficients, make_case

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import deferring_warnings
from gramstep.core.precision import FORMATS, PRESETS, SLOTS, unit_roundoff


@pytest.mark.parametrize("rate", [0.02, "auto"])
@pytest.mark.parametrize("precision", ["bf16", "bf16-wire", "fp16"])
@pytest.mark.parametrize("loss", ["logistic", "gaussian", "poisson"])
def test_two_byte_ca_sgd_is_within_half_a_per_cent_of_fp32_sgd(loss, precision, rate):
    case, solver = make_case(loss, 4000, 30, alpha=1e-4), gs.SGD(batch_size=8, learning_rate=rate, epochs=4, s=1)
    full = case.fit(solver=solver, precision="fp32")
    low = case.fit_on(2, solver=replace(solver, s=16, grid=(1, 2)), precision=precision)
    assert low.result_.plan.backend == "cpu"
    assert 0 < abs(case.objective(coefficients(low)) / case.objective(coefficients(full)) - 1) < 0.005


def test_bf16_margins_do_not_harm_large_counts():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8000, 5))
    y = rng.poisson(np.exp(5 + X @ [0.3, -0.2, 0.1, 0, 0.2]))
    full, low = (gs.GLMRegressor("poisson", solver="sgd", precision=p).fit(X, y).result_ for p in ("fp32", "bf16"))
    assert low.objective == pytest.approx(full.objective, rel=0.005)


@pytest.mark.parametrize("slot", SLOTS)
def test_one_slot_alone_errs_in_proportion_to_its_unit_roundoff(slot):
    case = make_case("gaussian", 128, 60)
    start = case.fit(solver=gs.SGD(batch_size=8, learning_rate=0.01, epochs=1))

    def one_round(precision):
        def fit(comm):
            solver = gs.SGD(batch_size=8, learning_rate=0.05, epochs=1, s=16, grid=(1, 2))
            model = case.estimator(solver=solver, precision=precision, warm_start=True)
            model.coef_, model.intercept_ = start.coef_, start.intercept_
            return model.fit(case.X[comm.rank :: 2], case.y[comm.rank :: 2], comm=comm)

        return coefficients(run_on_threads(2, fit)[0])

    exact = one_round("fp64")
    errors = [
        np.linalg.norm(one_round(replace(PRESETS["fp64"], **{slot: name})) - exact) / unit_roundoff(name)
        for name in ("fp32", "fp16", "bf16")
    ]
    assert 0 < max(errors) < min(3 * min(errors), 2 * np.linalg.norm(exact))


def test_a_two_byte_wire_halves_the_bytes():
    case, solver = make_case("logistic", 2048), gs.SGD(batch_size=8, s=8, epochs=2, grid=(1, 2))
    wide, narrow = (case.fit_on(2, solver=solver, precision=p).result_.bytes_sent for p in ("bf16", "bf16-wire"))
    assert wide - narrow == 2 * (2 * 2048 + 2048 * 8 * 7 // 2)


def test_a_gram_block_summed_in_bf16_by_over_sixty_ranks_is_warned_of():
    case, solver = make_case("logistic", 64, 64), gs.SGD(16, 0.05, epochs=1, s=2, grid=(1, 61))

    def fit(comm):
        with deferring_warnings() as heard:
            case.fit(slice(comm.rank, None, comm.size), comm, solver=solver, precision="bf16-wire")
        return [message.partition(",")[0] for message, _ in heard]

    assert run_on_threads(61, fit) == [["Gram blocks are summed in bf16 over 61 ranks"]] * 61


def test_a_recipe_of_ones_own_runs_on_the_reference_backend():
    model = make_case("logistic").fit(solver="sgd", precision=gs.Precision(residual="bf16"))
    assert model.result_.plan.backend == "reference"


def test_fp16_counts_overflows_and_rescales():
    case = make_case("gaussian", 500)
    case = replace(case, y=case.y * 1e5)
    full, low = (case.fit(solver="sgd", precision=precision).result_ for precision in ("fp32", "fp16"))
    assert low.history[-1]["overflows"] > 0
    assert low.history[-1]["scale"] < 1
    assert low.objective == pytest.approx(full.objective, rel=0.005)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_an_exact_solver_finds_the_optimum_of_the_data_as_rounded(precision):
    case = make_case("logistic")
    rounded = replace(case, X=case.X.astype(FORMATS[precision]).astype(float))
    assert_allclose(coefficients(case.fit(precision=precision)), coefficients(rounded.fit()), atol=1e-12)


def test_rounding_that_destroys_a_column_is_named_unless_centring_saves_it():
    case = make_case("logistic")
    case.X[:, 3] += 1000
    with pytest.warns(UserWarning, match="bf16 destroys column 3:"):
        case.fit(precision="bf16")
    assert case.fit(solver="sgd", precision="bf16").result_.objective < 1.01 * case.fit().result_.objective


def test_numbers_beyond_fp16_are_refused():
    case = make_case("logistic")
    case.X[5, 2] = 1e6
    with pytest.raises(ValueError, match="too large for fp16"):
        case.fit(precision="fp16")
