"""Small, wide data on several ranks is solved by one."""

import signal
import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold
from support import coefficients, make_case

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.estimators.base import fit_model
from gramstep.fitting.checkpoints.request import CheckpointRequest

EDGES = [0, 0, 50, 120]


def wide(loss, sparse=True, **how):
    return make_case(loss, 120, 1100, sparse=sparse, density=0.03, **how)


def mine(comm):
    return slice(*EDGES[comm.rank : comm.rank + 2])


@pytest.mark.parametrize(
    ("loss", "sparse", "l1_ratio"),
    [("logistic", True, 0), ("softmax", True, 0), ("hinge", True, 0), ("poisson", False, 1)],
)
def test_every_rank_gets_the_bits_of_one_and_the_traffic_is_counted(loss, sparse, l1_ratio):
    case = wide(loss, sparse, l1_ratio=l1_ratio)
    models, alone = run_on_threads(3, lambda comm: case.fit(mine(comm), comm, n_jobs=1)), case.fit(n_jobs=1)
    for model in models:
        assert_array_equal(coefficients(model), coefficients(alone))
        assert (model.result_.plan.ranks, "gathered on rank 0" in model.result_.plan.reason) == (3, True)
    own = case.X[50:]
    assert models[2].result_.bytes_sent > (12 * own.nnz if sparse else own.nbytes) + 8 * 1100


def test_a_named_solver_leaves_the_rows_where_they_are():
    case = wide("logistic")
    assert (
        "gathered"
        not in run_on_threads(3, lambda comm: case.fit(mine(comm), comm, solver="newton"))[0].result_.plan.reason
    )


def test_every_rank_hears_of_each_step_and_of_the_warning():
    case, heard = wide("logistic", l1_ratio=1, alpha=1e-3), [[], [], []]

    def fit(comm):
        rows = case.X[mine(comm)], case.y[mine(comm)], None, None
        model = case.estimator(max_iter=2)
        return fit_model(model, rows, comm, observer=lambda record, _, coef: heard[comm.rank].append(coef()))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run_on_threads(3, fit)
    assert ["stopped after 2" in str(each.message) for each in caught] == [True] * 3
    assert np.shape(heard) == (3, 2, 1, 1101)
    assert_array_equal(heard[0], heard[2])


def test_a_nan_is_named_by_its_rank_and_row_everywhere():
    case = wide("logistic")
    case.X.data[case.X.indptr[53]] = np.nan

    def fit(comm):
        with pytest.raises(ValueError, match=r"rank 2: .*row 3"):
            case.fit(mine(comm), comm)

    run_on_threads(3, fit)


@pytest.mark.filterwarnings("ignore:the best penalty")
def test_folds_and_scores_are_those_of_one_rank():
    case, groups = replace(wide("logistic"), offset=None), np.arange(120) % 13

    def fit(rows, comm=None):
        model = gs.LogisticRegressionCV(Cs=[0.3, 3], l1_ratios=[1], cv=3, scoring="roc_auc")
        return model.fit(case.X[rows], case.y[rows], case.weight[rows], groups=groups[rows], comm=comm)

    alone = fit(slice(None))
    for model in run_on_threads(3, lambda comm: fit(mine(comm), comm)):
        assert "gathered" in model.result_.plan.reason
        assert_allclose(model.scores_[1], alone.scores_[1])
        assert_allclose(model.coef_, alone.coef_)


def test_a_signal_to_another_rank_writes_a_checkpoint_and_stops_all(tmp_path):
    case = wide("logistic", l1_ratio=1, alpha=1e-3)

    def fit(comm, signals=()):
        request = CheckpointRequest(tmp_path, received=set(signals) if comm.rank == 2 else set())
        rows = mine(comm)
        given = {"offset": case.offset[rows], "comm": comm, "checkpoint": request}
        return case.estimator().fit(case.X[rows], case.y[rows], case.weight[rows], **given)

    def stopped(comm):
        with pytest.raises(SystemExit) as stop:
            fit(comm, [signal.SIGTERM])
        return stop.value.code, stop.value.message.partition(";")[0]

    assert run_on_threads(3, stopped) == [(143, "stopped after step 1")] * 3
    assert_array_equal(coefficients(run_on_threads(3, fit)[1]), coefficients(case.fit()))


def test_a_splitters_error_reaches_every_rank():
    case = wide("logistic")

    def fit(comm):
        with pytest.raises(ValueError, match="rank 0: The 'groups' parameter"):
            gs.LogisticRegressionCV(Cs=2, cv=GroupKFold(3)).fit(case.X[mine(comm)], case.y[mine(comm)], comm=comm)

    run_on_threads(3, fit)
