"""The interpreter shows that kernels are right; this shows that a GPU would accept them."""

import json
import re
import sys
from pathlib import Path

import pytest
from support import run

from gramstep.backends import cuda

SHARED_MEMORY = {80: 163 << 10, 90: 227 << 10}


@pytest.fixture(scope="module")
def compiled():
    done = run(sys.executable, Path(__file__).with_name("compile_kernels.py"), timeout=220)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_every_kernel_compiles_and_grams_use_tensor_cores(compiled):
    source = "".join(path.read_text() for path in Path(cuda.__file__).parent.glob("*.py"))
    kernels = set(re.findall(r"(?:launch\(\s*|passes\.|steps\.)(?:passes\.|steps\.)?([a-z_]+)\b", source)) - {"kernel"}
    for sm, instruction in [(80, "mma.sync"), (90, "wgmma")]:
        builds = [build for build in compiled if build["sm"] == sm]
        assert {build["kernel"] for build in builds} == kernels
        assert max(build["shared"] for build in builds) <= SHARED_MEMORY[sm]
        assert not any("tf32" in build["marks"] for build in builds)
        grams = {build["data"]: build["marks"] for build in builds if build["kernel"] == "dense_row_grams"}
        assert instruction in grams["torch.bfloat16"]
        assert instruction in grams["torch.float16"]
        assert not grams["torch.float32"]
