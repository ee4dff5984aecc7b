"""`make install-check`: installs into new environments, outside the checkout. The git URL gives the last commit."""

import os
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import BIN, isolated, run

from gramstep.core.extras import REQUIREMENTS

ROOT = Path(__file__).parents[1]
PYTHON = os.environ.get("GRAMSTEP_INSTALL_PYTHON", sys.executable)
SECONDS = 1800  # each set of versions compiles its own kernels
PLATFORMS = ["aarch64-manylinux_2_28", "aarch64-apple-darwin", "x86_64-apple-darwin", "x86_64-pc-windows-msvc"]
TRAIN = "gramstep train rows.csv --family poisson --target y"
WITH_NO_EXTRA = [
    "gramstep doctor",
    f"{TRAIN} --formula 'y ~ x' -o small.safetensors",
    f"{TRAIN} --formula 'y ~ g + bs(x, df=4)' --summary -o model.safetensors",
    f"{TRAIN} --checkpoint checkpoint --cache cache -o kept.safetensors",
    "gramstep predict model.safetensors rows.csv --keep g -o predictions.parquet",
    "gramstep evaluate model.safetensors rows.csv --by g",
    "gramstep show model.safetensors",
    "gramstep compare small.safetensors model.safetensors rows.csv",
    "gramstep export small.safetensors table.csv",
    "gramstep plan rows.csv --family poisson --target y --ranks 4 --machine ethernet",
]
ON_DASK = (
    "import dask.array as da, distributed, gramstep; client = distributed.Client(processes=False, n_workers=2); "
    "X = da.random.random((40, 2), chunks=20).persist(); gramstep.Ridge().fit(X, X[:, 0]); client.close()"
)
WITH_EXTRA = {
    "cuda": f"env TRITON_INTERPRET=1 {TRAIN} --device cuda -o cuda.safetensors",
    "dask": f"python -c '{ON_DASK}'",
    "mpi": f"env MPI4PY_LIBMPI='{BIN.parent}/lib/libmpi.so.12' mpiexec -n 2 {TRAIN} -o mpi.safetensors",
    "mpich": f"mpiexec -n 2 {TRAIN} -o mpi.safetensors",
    "onnx": f"sh -c '{TRAIN} -o plain.safetensors && gramstep export plain.safetensors -o plain.onnx'",
    "plot": f"{TRAIN} --plot fit.png -o plot.safetensors",
    "tensorboard": f"{TRAIN} --tensorboard log -o logged.safetensors",
}

pytestmark = pytest.mark.timeout(0)


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Install:
    """An environment with gramstep from the wheel, from the git URL, or from the wheel with the oldest dependencies."""

    def __init__(self, kind, folder, wheel):
        self.kind, self.folder = kind, folder
        self.url = f"git+{ROOT.as_uri()}" if kind == "git" else wheel.as_uri()
        self.env = {"PATH": os.pathsep.join(map(str, [folder / "env/bin", BIN, os.environ["PATH"]])), "PYTHONPATH": ""}
        succeeded(run("uv", "venv", "--python", PYTHON, folder / "env"))

    def with_only(self, *extras):
        wanted = [f"gramstep[{','.join(extras)}] @ {self.url}"]
        if self.kind == "git":
            wanted.append("pip")  # so that the advice is tried with both installers
        if self.kind == "oldest":
            wanted += ["-r", ROOT / "pyproject.toml", *(f"--extra={extra}" for extra in extras)]
            wanted += ["--resolution=lowest-direct", "--only-binary=:all:"]
        succeeded(run("uv", "pip", "install", "--exact", "--python", self.folder / "env", *wanted, timeout=SECONDS))

    def run(self, command, how=isolated):
        return how(*shlex.split(command), env=self.env, timeout=SECONDS)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """uv builds it from the source archive, which checks that too."""
    succeeded(run("uv", "build", "-o", folder := tmp_path_factory.mktemp("dist"), ROOT))
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git", "oldest"])
def install(request, wheel, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp(request.param))
        rng = np.random.default_rng(0)
        x = rng.random(200)
        pd.DataFrame({"x": x, "g": rng.choice(list("abc"), 200), "y": rng.poisson(np.exp(x))}).to_csv(
            "rows.csv", index=False
        )
        yield Install(request.param, folder, wheel)


def test_commands_need_no_extra(install):
    install.with_only()
    assert str(install.folder) in succeeded(install.run("python -c 'import gramstep; print(gramstep.__file__)'"))
    assert (install.folder / "env/bin/gramstep").exists()
    for command in WITH_NO_EXTRA:
        succeeded(install.run(command))


@pytest.mark.parametrize("extra", REQUIREMENTS)
def test_an_extra_brings_its_feature(extra, install):
    install.with_only(extra)
    succeeded(install.run(WITH_EXTRA[extra]))


@pytest.mark.parametrize("extra", ["cuda", "mpich", "onnx", "plot", "tensorboard"])  # those that a command asks for
def test_the_advised_command_brings_the_feature(extra, install):
    install.with_only()
    refused = install.run(WITH_EXTRA[extra])
    assert refused.returncode == 1
    assert "Traceback" not in refused.stderr
    advice = refused.stderr.partition(f'needs the "{extra}" extra; install it with: ')[2].splitlines()[0]
    succeeded(install.run(advice, how=run))
    succeeded(install.run(WITH_EXTRA[extra]))


@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_extra_resolves_without_a_compiler(platform, version):
    target = ["--python-platform", platform, "--python-version", version, "--only-binary=:all:"]
    extras = [f"--extra={extra}" for extra in REQUIREMENTS]
    done = run(
        "uv", "pip", "compile", ROOT / "pyproject.toml", *target, *extras, env={"MACOSX_DEPLOYMENT_TARGET": "14"}
    )
    assert "mpi4py==" in succeeded(done)
