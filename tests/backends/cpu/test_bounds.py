"""The kernels' tests again, with every index checked."""

import sys
from pathlib import Path

from support import ALL_TESTS, BOUNDS_CHECKED, run


def test_no_kernel_reads_or_writes_out_of_bounds():
    chosen = "((ragged or sgd_steps) and fp64) or lazy or reductions or dual or descent or classes or (fused and soft)"
    chosen += " or (block_of_models and fp64) or screening"
    if not ALL_TESTS:  # a kernel is written once for both forms of rows, and these two read dense rows to their ends
        chosen = f"({chosen}) and (ragged or sgd_steps or not dense)"
    # Only the optimiser removes some unused addresses, which keep a kernel out of the cache.
    uncached = "ignore::UserWarning:gramstep.backends.cpu.kernel_cache"
    options = ["-q", "-p", "no:cacheprovider", "-W", uncached, "-k", chosen]
    tests = Path(__file__).with_name("test_kernels.py")
    done = run(sys.executable, "-m", "pytest", *options, tests, env=BOUNDS_CHECKED, timeout=220)
    assert done.returncode == 0, done.stdout
