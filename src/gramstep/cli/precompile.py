"""Small fits that between them compile the kernels that real ones need."""

import tempfile
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gramstep.core.precision import PRESETS
from gramstep.core.settings import SGD
from gramstep.data.readers.libsvm import read_libsvm
from gramstep.display.progress import ShowProgress
from gramstep.estimators.classifiers import LinearSVC, LogisticRegression
from gramstep.estimators.regressor import FAMILIES, GLMRegressor
from gramstep.estimators.regressor_cv import GLMRegressorCV

_SVMS = (("squared_hinge", "auto"), ("hinge", "dual-cd"), ("hinge", "multipliers"))


def _models() -> list[Any]:
    models: list[Any] = [LogisticRegression(l1_ratio=share, C=10, max_iter=2) for share in (0, 1)]
    models += [LinearSVC(loss=loss, solver=solver, max_iter=2) for loss, solver in _SVMS]
    models += [GLMRegressor(family, alpha=1, max_iter=2) for family in FAMILIES]
    return models + [LogisticRegression(solver=SGD(epochs=1, s=s), precision=name) for name in PRESETS for s in (1, 2)]


def precompile(progress: ShowProgress) -> None:
    rng = np.random.default_rng(0)
    narrow, scattered = rng.random((60, 9)), sp.random(900, 2000, 0.005, "csr", random_state=rng)
    forms = product([narrow, sp.csr_array(narrow), scattered[:, :100], scattered], [np.float64, np.float32])
    matrices = [X.astype(dtype) for X, dtype in forms]
    fits = list(product(matrices, _models()))
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as scratch:
        for done, (X, model) in enumerate(fits):
            progress("compiling", done / len(fits))
            y = np.arange(X.shape[0]) % 2 if hasattr(model, "C") else rng.random(X.shape[0])
            model.fit(X, y, checkpoint=Path(scratch, str(done))).predict(X)
        table = pa.table({"level": [str(row % 7) for row in range(len(narrow))], "number": narrow[:, 0]})
        for X, model in product([*matrices, table], [LogisticRegression(max_iter=2), LinearSVC(max_iter=2)]):
            model.fit(X, np.arange(X.shape[0]) % 3)
        for X, share in product([*matrices, table], (0, 1)):
            GLMRegressorCV(alphas=2, l1_ratio=share, cv=2).fit(X, rng.random(X.shape[0]))
        Path(scratch, "rows").write_text("1 1:0.5\n")
        read_libsvm(Path(scratch, "rows"))
