"""Scenarios on one real Dask cluster: `on_dask.py FOLDER [SCENARIO...]`. Each is held to a fit in memory."""

import os
import signal
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from itertools import cycle, pairwise
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of, wait
from distributed.utils import get_mp_context
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import coefficients, in_test_all, make_case

import gramstep as gs
from gramstep.core.errors import PeerError

EDGES = [0, 7, 7, 60, 75, 130, 131, 170, 200]  # dealt to three workers in turn, so that none has a run of them
PRELOADED = ["distributed", "dask.dataframe", "gramstep.estimators.public", "gramstep.fitting.paths.jobs", "pytest"]
PRELOADED += ["gramstep.backends.cpu.matrix", "gramstep.comm.gloo", "sklearn.linear_model"]


def dealt(values, edges=EDGES, workers=None, convert=lambda part: part):
    parts = [convert(getattr(values, "iloc", values)[start:stop]) for start, stop in pairwise(edges)]
    owners = cycle(workers or sorted(client.nthreads()))
    futures = [client.scatter([part], workers=[next(owners)], hash=False)[0] for part in parts]
    if hasattr(values, "iloc"):
        return dd.from_delayed(futures, meta=dd.utils.clear_known_categories(parts[0][:0]))
    shape = (np.nan, *values.shape[1:])
    return da.concatenate([da.from_delayed(future, shape, meta=parts[0][:0]) for future in futures])


def table():
    rng = np.random.default_rng(0)
    columns = {
        "age": rng.normal(size=200),
        "zone": np.sort(rng.choice(list("abcd"), 200)),
        "code": np.arange(200) // 45,
    }
    frame, years = pd.DataFrame(columns), rng.uniform(0.5, 2, 200)
    return frame, pd.Series(rng.poisson(years * np.exp(frame.age / 2 + frame.code % 2))), np.log(years)


def categorised(frame):
    return frame.astype({"code": "category"})


def same_model(ours, theirs, ranks=3):
    assert ours.result_.plan.ranks == ranks
    assert_allclose(coefficients(ours), coefficients(theirs), atol=1e-6)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def busy_ranks():
    def count(dask_worker):
        return len(dask_worker.state.long_running)

    return sum(client.run(count).values())


def still_works():
    until(lambda: not busy_ranks())
    case = make_case("logistic")
    same_model(
        case.estimator().fit(dealt(case.X), case.y), case.estimator().fit(case.X, case.y), len(client.nthreads())
    )


def uneven_sorted_and_empty_partitions():
    case = make_case("logistic")
    order = np.argsort(case.y)
    X, y, weight = case.X[order], np.array(["no", "yes"])[case.y[order].astype(int)], case.weight[order]
    spread = dealt(X).persist()
    wait(spread)
    holders = client.who_has(futures_of(spread))
    model = gs.LogisticRegression(tol=1e-14).fit(spread, da.from_array(y, 33), weight)
    assert client.who_has(futures_of(spread)) == holders
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, weight)
    same_model(model, peer)
    assert (model.n_jobs, model.result_.plan.threads) == (None, 1)
    for name in ("predict_proba", "predict_log_proba", "decision_function"):
        assert_allclose(getattr(model, name)(spread).compute(), getattr(peer, name)(X), atol=1e-6)
    assert_array_equal(model.predict(spread).compute(), peer.predict(X))
    assert model.score(spread, da.from_array(y, 33), weight) == pytest.approx(peer.score(X, y, weight))
    same_model(model.fit(dealt(X, workers=[min(client.nthreads())]), y, weight), peer, ranks=1)


def sparse_chunks_and_chunked_columns():
    for case in (make_case("softmax"), make_case("logistic", sparse=True, l1_ratio=0.5)):
        X = dealt(case.X)
        X = da.concatenate([X[:, :4], X[:, 4:]], axis=1, allow_unknown_chunksizes=True)
        offset = da.from_array(case.offset, (64, 2)[: case.offset.ndim])
        ours, theirs = case.estimator(tol=1e-14), case.fit(tol=1e-14)
        same_model(ours.fit(X, dealt(case.y, [0, 150, 200]), dealt(case.weight), offset=offset), theirs)
        expected = theirs.predict_proba(case.X, offset=case.offset)
        assert_allclose(theirs.predict_proba(X, offset=offset).compute(), expected)


def frames_with_unknown_categories():
    (frame, y, offset), ours = table(), gs.GLMRegressor("poisson", tol=1e-14)
    X, lazy_y, whole = dealt(frame, convert=categorised), dd.from_pandas(y, 3), categorised(frame)
    theirs = gs.GLMRegressor("poisson", tol=1e-14).fit(whole, y, 2.0, offset=offset)
    same_model(ours.fit(X, lazy_y, 2.0, offset=dd.from_array(offset, 90)), theirs)
    assert ours.coef_.shape == (1 + 3 + 4,)
    assert list(ours.feature_names_in_) == ["age", "zone", "code"]
    assert_allclose(theirs.predict(X, offset=offset).compute(), theirs.predict(whole, offset=offset))
    assert theirs.score(X, lazy_y, offset=offset) == pytest.approx(theirs.score(whole, y, offset=offset))
    with warnings.catch_warnings(record=True, action="always") as heard:
        ours.predict(X.assign(zone="new"), offset=0).compute()
        until(lambda: any("partition 2: column 'zone': 1 unseen" in str(each.message) for each in heard))


def a_formula_with_a_left_side():
    frame, y, offset = table()
    frame, terms = frame.assign(y=y, shift=offset), "y ~ zone + bs(age, df=5) + offset(shift)"
    ours, theirs = (gs.GLMRegressor("poisson", formula=terms, reference="largest", tol=1e-14) for _ in range(2))
    same_model(ours.fit(dealt(frame)), theirs.fit(frame))
    assert ours.score(dealt(frame)) == pytest.approx(theirs.score(frame))
    spread, whole = (ours.summary(rows, cov="cluster", clusters=np.arange(200) % 40) for rows in (dealt(frame), frame))
    assert_allclose(spread.std_error, whole.std_error)


def a_stream_of_collections():
    frame, claims, _ = table()
    model = gs.GLMRegressor()
    for rows in (slice(100), slice(100, None)):  # the second half has new zones
        model.partial_fit(dealt(frame[rows], [0, 30, 60, 100]), claims[rows].to_numpy())
    same_model(model, gs.GLMRegressor().fit(frame, claims))


def paths_and_folds():
    case, groups = make_case("logistic"), np.arange(200) % 23
    X, y = dealt(case.X), da.from_array(case.y, 50)
    ours, theirs = (gs.LogisticRegression(tol=1e-14).path(*rows, alphas=3) for rows in ((X, y), (case.X, case.y)))
    assert_allclose(ours.alphas, theirs.alphas)
    same_model(ours[-1], theirs[-1])
    searches = [
        *in_test_all((lambda: gs.GLMRegressorCV("binomial", alphas=[1, 0.01], cv=3, tol=1e-14), None)),
        (lambda: gs.GLMRegressorCV("binomial", alphas=[1, 0.01], cv=3, tol=1e-14), groups),
        (lambda: gs.GLMRegressorCV("binomial", alphas=[1, 0.01], cv=iter([next(KFold(3).split(groups))])), None),
        (lambda: gs.LogisticRegressionCV(Cs=[0.01, 1], cv=3, scoring="roc_auc", tol=1e-14), None),
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the best penalty")
        for make, own in searches:
            ours = make().fit(X, y, groups=None if own is None else da.from_array(own, 70))
            same_model(ours, theirs := make().fit(case.X, case.y, groups=own))
            pd.testing.assert_frame_equal(pd.DataFrame(ours.cv_results_), pd.DataFrame(theirs.cv_results_))


def folds_of_gathered_rows():
    case, groups = make_case("logistic", columns=1100, sparse=True, density=0.02), np.arange(200) % 23
    ours, theirs = (gs.LogisticRegressionCV(Cs=[3], l1_ratios=[0.5], cv=2, scoring="roc_auc") for _ in range(2))
    ours.fit(dealt(case.X), case.y, case.weight, groups=groups, offset=case.offset)
    assert "gathered" in ours.result_.plan.reason
    same_model(ours, theirs.fit(case.X, case.y, case.weight, groups=groups, offset=case.offset))
    pd.testing.assert_frame_equal(pd.DataFrame(ours.cv_results_), pd.DataFrame(theirs.cv_results_))


def errors_and_warnings_are_those_of_one_machine():
    case, (frame, counts, _) = make_case("logistic"), table()
    row = np.arange(200) == 140
    for X, y, weight, C in [
        (np.where(row[:, None], np.nan, case.X), case.y, None, 1),
        (frame.assign(age=frame.age.mask(row)), counts > 1, None, 1),
        (case.X, case.y, 1 - 2.0 * row, 1),
        (case.X, case.y[:-1], None, 1),
        (case.X, case.y, None, -1),
    ]:
        with pytest.raises(ValueError, match=r"row 140|199|C=") as expected:
            gs.LogisticRegression(C).fit(X, y, weight)
        with pytest.raises(expected.type) as raised:
            gs.LogisticRegression(C).fit(dealt(X), y, weight)
        assert str(raised.value) == str(expected.value)
    with pytest.raises(ValueError, match="X has no rows"):
        gs.LogisticRegression().fit(dealt(case.X, [0, 0, 0]), [])
    with pytest.raises(ZeroDivisionError):
        gs.LogisticRegression().fit(dealt(case.X).map_blocks(lambda _: 1 / 0, meta=case.X[:0]), case.y)
    for _ in range(2):
        with pytest.warns(ConvergenceWarning, match="stopped after 1 steps") as heard:
            gs.LogisticRegression(max_iter=1).fit(dealt(case.X), case.y)
        assert [each.filename for each in heard] == [__file__]


class Probing(gs.GLMRegressor):
    """Calls `action` on each rank before it fits."""

    def _running(self, comm):
        self.action(comm)
        return super()._running(comm)


def probed(action, workers=None):
    model, case = Probing(), make_case("gaussian")
    model.action = action
    return model.fit(dealt(case.X, workers=workers), case.y)


def every_collective_works_beside_a_default_group():
    def exchange(comm):
        import torch.distributed as dist

        assert not dist.is_initialized()
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        assert comm.allgather(comm.rank) == [0, 1, 2]
        received = comm.alltoall([np.full(peer, comm.rank) for peer in range(3)])
        assert [part.tolist() for part in received] == [[peer] * comm.rank for peer in range(3)]
        pair, numbers = comm.split(comm.rank % 2), np.array([1.0 + comm.rank])
        pair.start_allreduce(numbers)()
        pair.close()
        assert numbers == [4, 2, 4][comm.rank]

    def release(_):
        import torch.distributed as dist

        assert dist.get_world_size() == 1
        dist.destroy_process_group()

    probed(exchange)
    probed(release)


def fits_at_once_and_inside_a_task():
    case = make_case("logistic")
    workers, expected = sorted(client.nthreads()), case.estimator().fit(case.X, case.y)
    with ThreadPoolExecutor(2) as pool:
        spreads = [dealt(case.X, workers=order) for order in (workers, workers[::-1])]
        for model in pool.map(lambda X: case.estimator().fit(X, case.y), spreads):
            same_model(model, expected)
    X, y, model = case.X, case.y, case.estimator()
    inner = client.submit(lambda: model.fit(da.from_array(X, (25, -1)), y)).result()
    same_model(inner, expected, inner.result_.plan.ranks)


def an_exception_on_one_rank():
    with pytest.raises(ZeroDivisionError) as raised:
        probed(lambda comm: 1 / (comm.rank - 1))
    assert "On the Dask worker" in raised.value.__notes__[0]
    still_works()


def endless(comm):
    (folder / "started").touch()
    while True:
        comm.allreduce(np.zeros(1)) if comm.size > 1 else comm.placement.poll()
        time.sleep(0.01)


def ctrl_c():
    def press():
        until((folder / "started").exists)
        (folder / "started").unlink()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    for workers in (None, [min(client.nthreads())]):
        threading.Thread(target=press, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            probed(endless, workers)
        until(lambda: not busy_ranks())
        (folder / "started").unlink(missing_ok=True)
    still_works()


def a_killed_worker():
    for victim in (0, *in_test_all(2)):  # rank 0 also holds the store
        before = set(client.nthreads())
        with pytest.raises(PeerError, match=r"the Dask worker tcp://127.0.0.1:\d+ was lost"):
            probed(lambda comm, victim=victim: comm.rank == victim and os.kill(os.getpid(), signal.SIGKILL))
        until(lambda before=before: set(client.nthreads()) - before)
        still_works()


def a_missing_extra():
    case = make_case("logistic")
    with mock.patch.dict(sys.modules, torch=None), pytest.raises(ImportError, match='needs the "dask" extra'):
        case.estimator().fit(dealt(case.X), case.y)


def the_manuals_example():
    frame, claims, offset = table()
    policies = pd.DataFrame({"Area": frame.zone, "Age": frame.age, "ClaimNb": claims, "Exposure": np.exp(offset)})
    program = (Path(__file__).parents[2] / "docs" / "dask.md").read_text().split("```")[1].removeprefix("python")
    with chdir(folder), mock.patch("distributed.Client", return_value=client):
        policies.to_parquet("policies.parquet")
        exec(program, names := {"__name__": "__main__"})
    assert names["model"].predict(policies, offset=offset).sum() == pytest.approx(claims.sum(), rel=1e-3)


SCENARIOS = [
    uneven_sorted_and_empty_partitions,
    sparse_chunks_and_chunked_columns,
    frames_with_unknown_categories,
    a_formula_with_a_left_side,
    a_stream_of_collections,
    paths_and_folds,
    folds_of_gathered_rows,
    errors_and_warnings_are_those_of_one_machine,
    every_collective_works_beside_a_default_group,
    fits_at_once_and_inside_a_task,
    an_exception_on_one_rank,
    ctrl_c,
    the_manuals_example,
    a_missing_extra,
    a_killed_worker,
]
folder = Path(sys.argv[1])

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
    # Workers are forked from a process that has imported everything, and keep the partitions that they are dealt.
    dask.config.set(
        {"distributed.worker.multiprocessing-method": "forkserver", "distributed.scheduler.work-stealing": False}
    )
    # Dask's profilers and its clock would wake every process 150 times a second.
    dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"})
    get_mp_context().set_forkserver_preload(PRELOADED)
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with LocalCluster(n_workers=3, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        warnings.simplefilter("error", UserWarning)
        for scenario in SCENARIOS:
            if scenario.__name__ in sys.argv[2:] or not sys.argv[2:]:
                try:
                    scenario()
                    print("passed", scenario.__name__, flush=True)
                except (Exception, pytest.fail.Exception):
                    print("FAILED", traceback.format_exc(), flush=True)
    print("done")
