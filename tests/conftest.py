import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# Workers, ranks and threads outnumber the cores, so one that waits must sleep instead of spinning.
os.environ.setdefault("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1")
os.environ.setdefault("MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT", "64")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

collect_ignore = ["cluster"]  # `make test-cluster` names it

# Parts of test ids, because the GPU check runs where markers of our own are not registered.
NO_SHARED_KERNELS = (
    "backends/cpu/test_bounds.py",
    "backends/cpu/test_jit.py",
    "backends/cpu/test_kernel_cache.py",
    "backends/cuda/test_compilation.py",
    "backends/cuda/test_kernels.py",
    "test_the_check_keeps_the_tracebacks",
    "test_on_forked_ranks",
    "test_no_text_makes_the_parser_leave_its_arrays",
    "data/test_tables.py",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imported modules are never garbage, and traversing them at each collection slows the compilers."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings report leaks at exit


def pytest_collection_modifyitems(items):
    """While one worker compiles the kernels, under the cache's lock, the other runs tests that need none of them."""
    items.sort(key=lambda item: not any(part in item.nodeid for part in NO_SHARED_KERNELS))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("GRAMSTEP_DATA"):
        pytest.skip("set GRAMSTEP_DATA to run the checks on real data")
    return Path(os.environ["GRAMSTEP_DATA"])
