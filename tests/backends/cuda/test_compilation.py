"""The interpreter shows that kernels are right; this shows that a GPU would accept them, and how it would run them.

`make compile-check` sets GRAMSTEP_COMPILE=all, for every form of every kernel.
"""

import ast
import json
import os
import sys
from pathlib import Path

import pytest
from support import ALL_TESTS, run

from gramstep.backends import cuda

EVERY_FORM = os.environ.get("GRAMSTEP_COMPILE") == "all"
SHARED_MEMORY = {80: 99 << 10, 90: 227 << 10}  # the first is that of the smallest cards that run sm_80's instructions
WIDTHS = 28, 1000, 2000
MATRIX_PRODUCTS = {"many_models", "many_margins", "many_transposed", "dense_column_gram"}
PIPELINED = {"one_model", "column_sums", *MATRIX_PRODUCTS}
PASSES = {"one_margin", "squared_norms", "at_margins", "sparse_products", "sparse_moments", "join_pieces", *PIPELINED}


@pytest.fixture(scope="module")
def builds():
    options, timeout = (["--all"], 3600) if EVERY_FORM else (["--sm-80"] * ALL_TESTS, 220)
    done = run(sys.executable, Path(__file__).with_name("compile_kernels.py"), *options, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def among(builds, **wanted):
    found = [build for build in builds if all(build[name] in values for name, values in wanted.items())]
    assert found
    return found


def test_every_kernel_compiles_within_shared_memory(builds):
    """A kernel is a public Triton function that returns nothing. Those of rows.py are parts of others."""
    files = [path for path in Path(cuda.__file__).parent.glob("*.py") if path.name != "rows.py"]
    functions = [node for path in files for node in ast.parse(path.read_text()).body if type(node) is ast.FunctionDef]
    kernels = {
        node.name
        for node in functions
        if "@triton.jit" in ast.unparse(node) and ast.unparse(node.returns) == "None" and node.name[0] != "_"
    }
    assert {build["kernel"] for build in builds} == kernels | {"every_loss"}
    assert not [build for build in builds if build["shared"] > SHARED_MEMORY[build["sm"]]]


def test_no_registers_spill(builds):
    usual = among(builds, width=WIDTHS, data=["fp32", "bf16"], loss=[None, "logistic", "softmax"])
    assert not [build for build in usual if build["stack"]]


def test_dense_rows_are_loaded_in_vectors_and_ahead_of_their_use(builds):
    dense = among(builds, width=WIDTHS, data=["fp32"], sparse=[False])
    assert all(build["asynchronous loads"] for build in among(dense, kernel=PIPELINED))
    assert all(build["vector loads"] for build in among(dense, kernel=["one_margin", "squared_norms"]))
    assert all(build["vector loads"] for build in among(dense, kernel=["dense_row_grams"]))


def test_sgd_loads_its_rows_and_products_in_vectors(builds):
    """But for 28 columns of bf16: a batch of those has fewer than 16 bytes for each thread."""
    dense = among(builds, width=WIDTHS, data=["fp32", "bf16"], sparse=[False])
    dense = [build for build in dense if (build["width"], build["data"]) != (28, "bf16")]
    assert all(build["asynchronous loads"] for build in among(dense, kernel=["run_in_registers"]))
    for kernel in ("margins", "recurrence_in_registers", "update"):
        assert all(build["vector loads"] for build in among(dense, kernel=[kernel]))


def test_no_sum_of_a_pass_depends_on_the_order_of_programs(builds):
    assert not any(build["atomics"] for build in among(builds, kernel=PASSES))
    assert all(
        build["atomics"] and not build["float atomics"] for build in among(builds, kernel=["sparse_column_gram"])
    )


def test_a_thread_of_the_gradient_converts_each_entry_once_and_evaluates_one_row(builds):
    """It holds 32 entries, and the logistic loss divides twice. Triton 3.6 repeats one division."""
    for build in among(builds, kernel=["one_model"], width=WIDTHS, data=["fp32"], loss=["logistic"]):
        assert build["conversions"] == 32
        assert 2 <= build["divisions"] <= 3


@pytest.mark.parametrize(("sm", "instruction"), [(80, "mma")] * (EVERY_FORM or ALL_TESTS) + [(90, "wgmma")])
def test_matrix_products_use_tensor_cores(builds, sm, instruction):
    builds = among(builds, sm=[sm], width=WIDTHS)
    for kernel in MATRIX_PRODUCTS:
        assert all(build["mma"] or build["wgmma"] for build in among(builds, kernel=[kernel]))
    assert any(build["tf32"] and build[instruction] for build in among(builds, kernel=["dense_column_gram"]))
    assert all(build[instruction] for build in among(builds, kernel=["dense_row_grams"], data=["bf16", "fp16"]))


def test_sgd_in_fp32_is_never_tf32(builds):
    assert not any(build["tf32"] for build in among(builds, kernel=["dense_row_grams"], data=["fp32"]))
