"""Seconds for a whole `fit` to come within 1e-4 of the optimum: gramstep, untuned, beside its peers.

    python benchmarks/race.py [WORKLOAD ...]

A peer tries ever tighter settings and is timed at the first that suffices, so it gets the benefit of tuning. Each
runs in its own process, on every core, after a warm-up. Peers that are not installed are left out.
"""

import argparse
import multiprocessing
import time
import warnings
from contextlib import suppress

from common import REST, describe_machine, heading, row, timed
from peers import gramstep, peers
from workloads import WORKLOADS

GAP, DEFAULT_TOL = 1e-4, 1e-8  # the first is loose enough for most peers to reach
TIME_LIMIT, OUR_TIME_LIMIT = 30.0, 120  # seconds a try; ours must finish, since every ratio needs it
WARM_UP_ROWS = 3000  # enough to load and compile everything
REPEATS = 3


def tighten(prepare, work, settings, optimum, pipe):
    """Send each try's seconds and objective. The first setting that suffices is repeated."""
    warnings.simplefilter("ignore")
    try:
        prepare(work.every(len(work.y) // WARM_UP_ROWS))(settings[0])
    except ImportError:
        return
    fit = prepare(work)
    pipe.send(None)
    for setting in settings:
        for _ in range(REPEATS):
            time.sleep(REST)
            seconds, answer = timed(lambda setting=setting: fit(setting))
            pipe.send(seconds)
            pipe.send(objective := work.objective(*answer))
            if not (arrived := objective / optimum - 1 <= GAP):
                break
        if arrived:
            return


def quickest(prepare, work, settings, optimum, limit):
    """The seconds and objective of the best try that arrives, or None. This process stays free of threads, to fork."""
    mine, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=tighten, args=(prepare, work, settings, optimum, theirs))
    child.start()
    theirs.close()
    tries = []
    with suppress(EOFError):
        mine.recv()
        while mine.poll(limit + 2 * REST):
            tries.append((mine.recv(), mine.recv()))
    child.kill()
    child.join()
    if any(objective < optimum * (1 - GAP / 10) for _, objective in tries) and optimum < float("inf"):
        raise RuntimeError("gramstep's optimum was beaten")
    return min((each for each in tries if each[1] / optimum - 1 <= GAP), default=None)


def race(name, work):
    default, optimum = quickest(gramstep, work, [DEFAULT_TOL], float("inf"), OUR_TIME_LIMIT)
    ours, _ = quickest(gramstep, work, [GAP], optimum, OUR_TIME_LIMIT)
    best, seconds = None, TIME_LIMIT
    for peer, prepare, settings in peers(work):
        # A peer that is a third slower than another has lost, even on a noisy machine.
        found = quickest(prepare, work, settings, optimum, min(TIME_LIMIT, 1.3 * seconds))
        if found and found[0] < seconds:
            best, seconds = peer, found[0]
    over = "" if best else "over "
    verdict = best or "none", f"{over}{seconds:.3g}", f"{over}{seconds / ours:.2g}x"
    row(name, "{:,} x {:,}".format(*work.X.shape), ours, default, *verdict)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD", help=", ".join(WORKLOADS))
    arguments = parser.parse_args()
    describe_machine("scikit-learn", "glum", "skglm", "snapml", "liblinear-multicore")
    columns = "workload", "shape", "gramstep", "to 1e-8", "fastest peer", "its seconds", "ratio"
    heading("Seconds to a relative gap of 1e-4", *columns)
    for name in arguments.workloads:
        try:
            race(name, WORKLOADS[name]())
        except FileNotFoundError as missing:
            row(name, missing)
