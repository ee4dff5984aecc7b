"""What a second rank buys the default solver, with a thread each, on the three links of network.py.

sudo python benchmarks/ranks.py [memory] [veth] [delayed]
"""

import statistics
import sys
import time

from common import heading, row, timed, timed_on_ranks
from network import main, say
from workloads import WORKLOADS

NAMES, GAP = ("narrow", "claims", "wide", "clicks", "news", "news_l1", "topics"), 1e-4


def while_the_other_sleeps(comm, run):
    """On rank 0. A rank that waits in MPI would spin."""
    outcome = None if comm.rank else run()
    done = comm.Ibarrier()
    while not done.Test():
        time.sleep(0.01)
    return comm.bcast(outcome)


def compare(comm, work):
    X, model = work.best_input, work.model(tol=GAP, n_jobs=1)

    def alone():
        return while_the_other_sleeps(comm, lambda: timed(lambda: model.fit(X, work.y, work.weight))[0])

    turns = [(alone(), timed_on_ranks(comm, model, X, work.y, work.weight)) for _ in range(4)]
    one, two = map(statistics.median, zip(*turns[1:], strict=True))
    result = model.result_
    method = result.plan.solver + ", gathered" * ("gathered" in result.plan.reason)
    return method, one, two, f"{one / two:.2f}", result.collectives, max(comm.allgather(result.bytes_sent)) / 1e6


def on_each_rank(link):
    from mpi4py import MPI

    comm, columns = MPI.COMM_WORLD, ("method", "one rank", "two", "ratio", "collectives", "MB sent")
    say(comm, heading, f"{link}: seconds to a gap of {GAP:g}", "workload", *columns)
    for name in NAMES:
        try:
            say(comm, row, name, *compare(comm, WORKLOADS[name]()))
        except FileNotFoundError as missing:
            say(comm, row, name, missing)


if __name__ == "__main__":
    main(__file__, on_each_rank, sys.argv[1:])
