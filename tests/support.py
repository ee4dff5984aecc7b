"""Test problems, an objective written apart from the library's, and ways to run several ranks."""

import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse as sp
from scipy import special

import gramstep as gs
from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.fitting.devices import as_matrix
from gramstep.fitting.objectives import objective_of
from gramstep.fitting.options import Specification
from gramstep.objective.families import family_named
from gramstep.objective.targets import Targets
from gramstep.problem.design import Design

BIN = Path(sys.executable).parent
UNSHARE = ["unshare", "-n", "-u", *(["-r"] if os.geteuid() else [])]
# What `ip link set lo up` and `hostname` do, which small images lack. The ioctl is SIOCSIFFLAGS, and 1 is IFF_UP.
LOOPBACK = (
    "import fcntl, socket, struct; "
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1)); socket.sethostname('localhost')"
)
ISOLATED = [*UNSHARE, "sh", "-c", f'"$0" -ISc "{LOOPBACK}" && exec "$@"', sys.executable]
BOUNDS_CHECKED = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}  # the checks are the same, and compile sooner
ALL_TESTS = os.environ.get("GRAMSTEP_TESTS") == "all"  # as `make test-all` sets it
LOSSES = ["logistic", "softmax", "hinge", "squared_hinge", "gaussian", "binomial", "poisson", "gamma", "tweedie"]
SMOOTH = [loss for loss in LOSSES if loss != "hinge"]


def in_test_all(*cases):
    """Slow cases that others nearly repeat, which only `make test-all` runs."""
    return list(cases) if ALL_TESTS else []


def pairs_of(firsts, seconds):
    """Under `make test-all` every pair. Otherwise half of them, as on a chessboard, which still has each value."""
    return [(a, b) for i, a in enumerate(firsts) for j, b in enumerate(seconds) if ALL_TESTS or (i + j) % 2 == 0]


def loss_named(name, outputs=1):
    return family_named(name, classes=outputs if name == "softmax" else 2).loss


def run(*argv, timeout=120, env=None):
    """A process under a deadline. When that passes, its whole group is killed."""
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, argv)), text=True, env=environment, start_new_session=True, **pipes) as child:
        try:
            out, err = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(argv, child.returncode, out, err)


def mpiexec(ranks, *argv, timeout=120, env=None):
    return run(BIN / "mpiexec", "-n", ranks, *argv, timeout=timeout, env=env)


def isolated(*argv, timeout=120, env=None):
    """In a network namespace that holds only loopback, for anything that uses TCP."""
    if not shutil.which("unshare") or run(*ISOLATED, "true").returncode:
        import pytest  # here, because ranks import this module too

        pytest.skip("needs unshare and the right to make a network namespace")
    return run(*ISOLATED, *argv, timeout=timeout, env=env)


def torchrun(ranks, *argv, timeout=120, env=None):
    """`argv` is a script and its arguments, or starts with --no-python."""
    options = ["--nproc-per-node", ranks, "--master-addr", "127.0.0.1"]
    return isolated(BIN / "torchrun", *options, *argv, timeout=timeout, env={"GLOO_SOCKET_IFNAME": "lo"} | (env or {}))


def forked_ranks(ranks, modules, *argv, timeout=120, env=None):
    """Like `torchrun`, with one import of `modules` for all ranks, and no rank ended by the launcher."""
    launcher = [sys.executable, Path(__file__).with_name("fork_ranks.py"), ranks, ",".join(modules)]
    return isolated(*launcher, *argv, timeout=timeout, env={"GLOO_SOCKET_IFNAME": "lo"} | (env or {}))


def on_a_terminal(work):
    """What `work` draws, when standard error is a terminal."""
    screen, line = pty.openpty()

    def watch():
        """As a terminal does: one that nobody reads fills up, and blocks its writer."""
        drawn = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as stream:
            while piece := stream.read(1 << 16):
                drawn += piece
        return drawn

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        with (
            open(line, "w") as terminal,
            contextlib.redirect_stderr(terminal),
            mock.patch.dict(os.environ, TERM="xterm"),
        ):
            work()
    return watching.result().decode()


def terms(loss, y, z):
    """Each row's loss, and its derivative; z has a column for each output."""
    if loss == "softmax":
        truth = np.eye(z.shape[1])[y.astype(int)]
        return special.logsumexp(z, axis=1) - (z * truth).sum(axis=1), special.softmax(z, axis=1) - truth
    z, sign = z[:, 0], 2 * y - 1
    if loss in ("logistic", "binomial"):
        value, slope = (
            np.logaddexp(0, z) - y * z + special.xlogy(y, y) + special.xlogy(1 - y, 1 - y),
            special.expit(z) - y,
        )
    elif loss == "hinge":
        value, slope = np.maximum(1 - sign * z, 0), -sign * (sign * z < 1)
    elif loss == "squared_hinge":
        value, slope = np.maximum(1 - sign * z, 0) ** 2, -2 * sign * np.maximum(1 - sign * z, 0)
    elif loss == "gaussian":
        value, slope = (z - y) ** 2 / 2, z - y
    elif loss == "poisson":
        value, slope = special.xlogy(y, y) - y * z - y + np.exp(z), np.exp(z) - y
    elif loss == "gamma":
        value, slope = z - np.log(y) + y * np.exp(-z) - 1, 1 - y * np.exp(-z)
    else:
        root = np.exp(z / 2)
        ratio = y / np.where(y > 0, root, 1)
        value, slope = 2 * (root - 2 * np.sqrt(y) + ratio), root - ratio
    return value, slope[:, None]


@dataclass
class Case:
    loss: str
    X: object
    y: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    alpha: float
    l1_ratio: float = 0.0

    @property
    def outputs(self):
        return 3 if self.loss == "softmax" else 1

    @property
    def penalised(self):
        """1 for each coefficient that the penalty covers."""
        return np.append(np.ones(self.X.shape[1]), "hinge" in self.loss)

    def estimator(self, **parameters):
        C = 1 / (self.alpha * self.weight.sum()) if self.alpha else np.inf
        if "hinge" in self.loss:
            return gs.LinearSVC(C=C, loss=self.loss, penalty="l1" if self.l1_ratio else "l2", **parameters)
        if self.loss in ("logistic", "softmax"):
            return gs.LogisticRegression(C=C, l1_ratio=self.l1_ratio, **parameters)
        return gs.GLMRegressor(self.loss, alpha=self.alpha, l1_ratio=self.l1_ratio, **parameters)

    def fit(self, rows=slice(None), comm=None, **parameters):
        model = self.estimator(**parameters)
        return model.fit(self.X[rows], self.y[rows], self.weight[rows], offset=self.offset[rows], comm=comm)

    def fit_on(self, ranks, edges=None, **parameters):
        """On thread ranks with uneven shards. Checks that all get the same bits, and returns rank 0's model."""
        edges = edges or [int(len(self.y) * (rank / ranks) ** 1.5) for rank in range(ranks + 1)]
        models = run_on_threads(
            ranks, lambda comm: self.fit(slice(*edges[comm.rank : comm.rank + 2]), comm, **parameters)
        )
        for model in models:
            np.testing.assert_array_equal(coefficients(model), coefficients(models[0]))
        return models[0]

    def margins(self, coef, rows=slice(None)):
        return self.X[rows] @ coef[:, :-1].T + coef[:, -1] + self.offset[rows].reshape(-1, self.outputs)

    def objective(self, coef):
        w = coef * self.penalised
        penalty = self.l1_ratio * np.abs(w).sum() + (1 - self.l1_ratio) * (w**2).sum() / 2
        return np.average(terms(self.loss, self.y, self.margins(coef))[0], weights=self.weight) + self.alpha * penalty

    def gradient(self, coef, rows=slice(None)):
        """Of the mean loss of these rows, with the weights scaled to a mean of 1 over all rows."""
        slope = terms(self.loss, self.y[rows], self.margins(coef, rows))[1] * self.weight[rows, None]
        return np.column_stack([(self.X[rows].T @ slope).T, slope.sum(axis=0)]) / (len(slope) * self.weight.mean())

    def violation(self, coef, scales=1):
        """Of the optimality conditions, for a smooth loss, in units of each column's scale."""
        l1, l2 = self.alpha * self.l1_ratio * self.penalised, self.alpha * (1 - self.l1_ratio) * self.penalised
        smooth = self.gradient(coef) + l2 * coef
        least = np.where(coef == 0, np.maximum(np.abs(smooth) - l1, 0), np.abs(smooth + l1 * np.sign(coef)))
        return (least / scales).max()


def make_case(loss, rows=200, columns=11, *, sparse=False, density=0.4, alpha=0.02, l1_ratio=0.0, seed=0, plain=False):
    """With `plain`, every weight is 1 and every offset 0."""
    rng = np.random.default_rng(seed)
    if sparse:
        X = sp.random_array(
            (rows, columns), density=density, format="csr", random_state=rng, data_sampler=rng.standard_normal
        )
    else:
        X = rng.standard_normal((rows, columns))
    z = X @ rng.standard_normal((columns, 3)) / np.sqrt(columns * (density if sparse else 1)) + 0.2
    offset = rng.normal(0, 0.2, (rows, 3) if loss == "softmax" else rows) * (not plain)
    mean = np.exp(z[:, 0] / 2)
    y = {
        "softmax": (z + rng.gumbel(size=z.shape)).argmax(axis=1),
        "gaussian": z[:, 0] + rng.standard_normal(rows),
        "binomial": rng.binomial(4, special.expit(z[:, 0])) / 4,
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(3, mean / 3),
        "tweedie": rng.gamma(2, mean) * (rng.random(rows) < 0.6),
    }.get(loss, z[:, 0] + rng.logistic(size=rows) > 0)
    weight = np.ones(rows) if plain else rng.uniform(0.5, 2, rows)
    return Case(loss, X, y.astype(float), weight, offset, alpha, 1.0 if l1_ratio and "hinge" in loss else l1_ratio)


def clicks(loss, rows=20_000):
    """Skewed fields of ones, whose common levels are most of each row."""
    rng = np.random.default_rng(0)
    columns = (np.geomspace(3, 4000, 12) ** rng.random((rows, 12))).astype(int) + 1000 * np.arange(12)
    X = sp.csr_array((np.ones(columns.size), (np.repeat(np.arange(rows), 12), columns.ravel())))
    y = X @ rng.normal(0, 0.4, X.shape[1]) + rng.logistic(size=rows) > 0
    return Case(loss, X, y * 1.0, rng.uniform(0.5, 2, rows), rng.normal(0, 0.1, rows), 2 / rows)


def l1_hinge_optimum(case):
    """By a linear programme, whose costs are divided by alpha to keep them above the solver's tolerances."""
    from scipy.optimize import linprog

    rows, signs = len(case.y), 2 * case.y - 1
    U = signs[:, None] * np.column_stack([sp.csr_array(case.X).toarray(), np.ones(rows)])
    costs = np.append(np.ones(2 * U.shape[1]), case.weight / (case.alpha * case.weight.sum()))
    return case.alpha * linprog(costs, -np.hstack([U, -U, np.eye(rows)]), signs * case.offset - 1).fun


def objective_for(case, design=None, **penalty):
    """The case as the solvers see it. `l1` and `l2` replace its penalty's vectors."""
    design, family = design or Design.of(as_matrix(case.X, "cpu", 1), Single()), family_named(case.loss)
    specification = Specification(
        case.loss, False, None, case.alpha, case.l1_ratio, intercept_scaling=1.0 if "hinge" in case.loss else None
    )
    problem = objective_of(specification, design, family, Targets(case.y, case.weight, case.offset[None]))
    return replace(problem, penalty=replace(problem.penalty, **penalty))


def coefficients(model):
    coef = np.atleast_2d(model.coef_)
    return np.column_stack([coef, np.broadcast_to(model.intercept_, len(coef))])
