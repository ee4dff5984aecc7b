"""`gramstep demo`"""

import os
import shutil
import sys
from collections.abc import Callable
from importlib.util import find_spec
from subprocess import DEVNULL, PIPE, CalledProcessError, TimeoutExpired, check_output
from typing import Any

from gramstep.cli.terminal import emit, emit_facts, emit_table, say
from gramstep.core.errors import GramstepError, MissingExtraError
from gramstep.core.settings import SGD

_BATCH, _EPOCHS, _S = 4, 100, 32  # many small steps, so that messages are most of SGD's time
_TIMEOUT_SECONDS = 600  # the ranks may have to compile their kernels


def demo() -> None:
    """Train on real data, then race two SGDs on two MPI ranks.

    \b
    Example:
      gramstep demo
    """
    say("The first run compiles its kernels, which takes a while; later runs find them on disk.")

    from gramstep import LogisticRegression

    X, X_test, y, y_test = _digits()
    emit(f"1. Softmax regression on {len(y):,} handwritten digits (Alpaydin and Kaynak, UCI), with nothing tuned\n")
    model = LogisticRegression().fit(X, y)
    emit_facts({"held-out accuracy": f"{model.score(X_test, y_test):.1%}", "plan": str(model.result_.plan)})

    emit(f"\n2. Odd against even digits on two MPI ranks: {_EPOCHS} epochs in batches of {_BATCH}\n")
    launcher = find_mpiexec()
    try:
        emit(on_two_ranks(launcher, race, _TIMEOUT_SECONDS).rstrip())
    except (CalledProcessError, TimeoutExpired) as failure:
        raise GramstepError(f"{launcher} could not train on two ranks:\n{failure.stderr or failure!s}") from None


def race() -> None:
    """What each rank runs."""
    from gramstep import LogisticRegression
    from gramstep.cli.ranks import reporting_on_rank_zero
    from gramstep.comm.launch import world

    comm = world()
    X, X_test, y, y_test = _digits()
    mine = slice(comm.rank, None, comm.size)
    table = [["method", "objective", "held-out accuracy", "collectives", "bytes sent", "seconds"]]
    with reporting_on_rank_zero(comm):
        if comm.size != 2:
            raise GramstepError("mpiexec and mpi4py belong to different MPIs, so the two ranks did not meet")
        for name, s, precision in (("SGD, fp32", 1, "fp32"), ("CA-SGD, bf16", _S, "bf16")):
            for epochs in (2, _EPOCHS):  # the short fit keeps compiling out of the time
                solver = SGD(grid=(1, 2), batch_size=_BATCH, epochs=epochs, s=s)
                model = LogisticRegression(solver=solver, precision=precision).fit(X[mine], y[mine] % 2, comm=comm)
            result, accuracy = model.result_, model.score(X_test, y_test % 2)
            traffic = f"{result.collectives:,}", f"{result.bytes_sent:,}"
            table.append([name, f"{result.objective:.5f}", f"{accuracy:.1%}", *traffic, f"{result.seconds:.3f}"])
    if comm.rank == 0:
        emit_table(table)
        emit(f"\nCA-SGD takes SGD's steps, {s} to a message. The slower the link, the more it gains.")


def _digits() -> list[Any]:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    pixels, digits = load_digits(return_X_y=True)
    return train_test_split(pixels / 16, digits, random_state=0)


def on_two_ranks(launcher: str, function: Callable[[], None], timeout: float) -> str:
    """What `function` prints when two local ranks run it."""
    from gramstep.comm.launchers import outside_any_job

    command = [launcher, "-n", "2", sys.executable, "-c", f"import {function.__module__} as m; m.{function.__name__}()"]
    return check_output(command, stdin=DEVNULL, stderr=PIPE, text=True, timeout=timeout, env=outside_any_job())


def find_mpiexec() -> str:
    launcher = shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which("mpiexec")
    if launcher is None or find_spec("mpi4py") is None:
        raise MissingExtraError("The second half of the demo", "mpich")
    return launcher
