"""What programs and stored files may rely on for good. Add to these lists; never take away."""

import dataclasses
import inspect
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from numpy.testing import assert_allclose
from support import run

import gramstep as gs
from gramstep.cli import app
from gramstep.core.precision import PRESETS
from gramstep.core.result import Plan, Result
from gramstep.core.settings import SOLVER_NAMES

LINK = "link=None theta=None"
COMMON = (
    "formula=None reference=None penalty_factor=None bounds=None hash_bits=None impute=False "
    "fit_intercept=True solver='auto' precision='auto' device='cpu' tol=1e-08 max_iter=None warm_start=False "
    "n_jobs=None random_state=0 verbose=0"
)
SLOTS = "data gram margin vector_wire gram_wire correction residual gradient weights"
L1 = "warm_start=False positive=False random_state=None selection='cyclic'"
L1_GRID = "eps=0.001 alphas=100 fit_intercept=True precompute='auto' max_iter=1000 tol=0.0001"
L1_CV = "n_jobs=None positive=False random_state=None selection='cyclic'"
GLM = "solver='lbfgs' max_iter=100 tol=0.0001 warm_start=False verbose=0"
SIGNATURES = {
    "LinearRegression": "* fit_intercept=True copy_X=True tol=1e-06 n_jobs=None positive=False",
    "Ridge": "alpha=1.0 * fit_intercept=True copy_X=True max_iter=None tol=0.0001 solver='auto' positive=False "
    "random_state=None",
    "RidgeCV": "alphas=(0.1, 1.0, 10.0) * fit_intercept=True scoring=None cv=None gcv_mode=None store_cv_results=False "
    "alpha_per_target=False",
    "Lasso": f"alpha=1.0 * fit_intercept=True precompute=False copy_X=True max_iter=1000 tol=0.0001 {L1}",
    "ElasticNet": "alpha=1.0 * l1_ratio=0.5 fit_intercept=True precompute=False max_iter=1000 copy_X=True tol=0.0001 "
    f"{L1}",
    "LassoCV": f"* {L1_GRID} copy_X=True cv=None verbose=False {L1_CV}",
    "ElasticNetCV": f"* l1_ratio=0.5 {L1_GRID} cv=None copy_X=True verbose=0 {L1_CV}",
    "PoissonRegressor": f"* alpha=1.0 fit_intercept=True {GLM}",
    "GammaRegressor": f"* alpha=1.0 fit_intercept=True {GLM}",
    "TweedieRegressor": f"* power=0.0 alpha=1.0 fit_intercept=True link='auto' {GLM}",
    "LogisticRegression": "C=1.0 * l1_ratio=0.0 class_weight=None penalty='deprecated' dual=False intercept_scaling=1 "
    f"{COMMON}",
    "LinearSVC": "C=1.0 * loss='squared_hinge' penalty='l2' intercept_scaling=1 class_weight=None dual='auto' "
    f"multi_class='ovr' {COMMON}",
    "GLMRegressor": f"family='gaussian' * power=1.5 alpha=0.0 l1_ratio=0.0 {LINK} {COMMON}",
    "GLMRegressorCV": f"family='gaussian' * alphas=100 l1_ratio=0.0 cv=5 rule='min' power=1.5 {LINK} {COMMON}",
    "LogisticRegressionCV": "* Cs=10 l1_ratios=None cv=None scoring=None rule='min' refit=True penalty=None dual=False "
    f"intercept_scaling=1.0 class_weight=None use_legacy_attributes=True {COMMON.replace('warm_start=False ', '')}",
    "SGD": "batch_size='auto' learning_rate='auto' epochs=10 s='auto' tau='auto' grid='auto' shuffle=True "
    "gram_memory='auto'",
    "ADMM": "rho='auto' local_epochs=None",
    "Precision": " ".join(f"{slot}='fp32'" for slot in SLOTS.split()),
    "load": "path",
    "read_libsvm": "paths * n_features=None zero_based='auto' dtype=<class 'numpy.float64'> comm=None",
}
PREDICTS = "X * offset=None"
METHODS = {
    "fit": "X y=None sample_weight=None * offset=None comm=None checkpoint=None",
    "score": "X y=None sample_weight=None * offset=None",
    "path": "X y=None sample_weight=None * alphas=100 min_ratio='auto' offset=None comm=None checkpoint=None",
    "predict": PREDICTS,
    "save": "path",
    "export": "path format=None",
}
CHANCES = dict.fromkeys(["decision_function", "predict_proba", "predict_log_proba"], PREDICTS)
GROUPED = {"fit": "X y=None sample_weight=None * groups=None offset=None comm=None checkpoint=None"}
INFERS = {
    "summary": "X y=None sample_weight=None * offset=None cov='model' clusters=None weights_are='precisions' level=0.95"
    " comm=None",
    "residuals": "X y=None sample_weight=None * offset=None kind='deviance'",
}
STREAMS = {"partial_fit": "X y=None sample_weight=None * classes=None offset=None forget=1.0 comm=None"}
OWN_METHODS = {
    "LogisticRegression": CHANCES | INFERS | STREAMS,
    "LogisticRegressionCV": CHANCES | GROUPED | INFERS,
    "GLMRegressorCV": GROUPED | INFERS,
    "LinearSVC": {"decision_function": PREDICTS} | STREAMS,
    "GLMRegressor": INFERS | STREAMS,
}
FLAGS = {
    "train": "-o --output --family --link --power --theta --formula --reference --bounds --penalty-factor --summary"
    " --cov --cluster --weights-are"
    " -C --alpha --l1-ratio --tune --folds --group --stream --update --forget --chunk-rows --classes"
    " --solver --precision --device --tol"
    " --batch-size --epochs -s --s --tau --grid --checkpoint --checkpoint-every --cache --target --weight --exposure"
    " --offset --categorical --drop --hash-bits --impute --header --no-header --decimal --encoding"
    " --valid --plot --history --tensorboard --json",
    "predict": "-o --output --proba --keep --exposure --offset --header --no-header --decimal --encoding",
    "evaluate": "--json --plot --by --target --weight --exposure --offset --header --no-header --decimal --encoding",
    "show": "--json --plot",
    "compare": "--quasi --target --weight --exposure --offset --header --no-header --decimal --encoding --json",
    "export": "-o --output --format",
    "plan": "--ranks --machine --family --precision --batch-size --epochs --target --categorical --drop --hash-bits"
    " --encoding --json",
    "simulate": "--machine --workers --solver --test --family -C --alpha --precision --epochs --batch-size --grid -s"
    " --s --tau --scaling --target-loss --target --encoding --plot --json",
    "doctor": "--compile --json",
    "demo": "",
}


def spelled(function):
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        words += ["*"] * (parameter.kind == parameter.KEYWORD_ONLY and "*" not in words)
        words.append(name if parameter.default is parameter.empty else f"{name}={parameter.default!r}")
    return " ".join(words)


def test_names_and_signatures():
    assert {name: spelled(getattr(gs, name)) for name in gs.__all__ if name not in ("Path", "Summary")} == SIGNATURES


def test_a_path():
    path = gs.GLMRegressor().path([[0], [1]], [0, 1], alphas=2)
    assert isinstance(path, gs.Path)
    assert " ".join(name for name in dir(path) if name[0] != "_") == "alphas coefs gaps intercepts objectives plot"
    assert spelled(path.plot) == "file=None"


@pytest.mark.parametrize("name", OWN_METHODS)
def test_methods(name):
    estimator = getattr(gs, name)()
    ours = [kind for kind in type(estimator).__mro__ if kind.__module__.startswith("gramstep")]
    public = {key for kind in ours for key in vars(kind) if not key.startswith(("_", "set_"))}
    public -= {"warm_start", "coef_names_"}  # a constant where it is no parameter, and a fitted attribute
    public -= set() if hasattr(estimator, "partial_fit") else {"partial_fit"}
    assert {key: spelled(getattr(estimator, key)) for key in public} == METHODS | OWN_METHODS[name]


def test_results_and_option_values():
    result, plan = (" ".join(field.name for field in dataclasses.fields(kind)) for kind in (Result, Plan))
    assert result == "converged objective gap seconds collectives bytes_sent plan history"
    assert plan == "solver reason backend precision ranks threads grid batch_size learning_rate s tau gram_memory"
    assert " ".join(PRESETS) == "fp64 fp32 bf16 bf16-wire fp16"
    assert (
        " ".join(SOLVER_NAMES)
        == "auto newton prox-newton dual-cd multipliers admm sgd ca-sgd fedavg hybrid-sgd ma-sgd ga-sgd"
    )


def test_commands_and_flags():
    commands = typer.main.get_command(app).commands
    flags = {
        name: " ".join(
            flag for option in command.params for flag in option.opts + option.secondary_opts if flag[0] == "-"
        )
        for name, command in commands.items()
    }
    assert flags == FLAGS


def test_a_stored_model_of_version_1_opens_whole():
    model = gs.load(Path(__file__).parent / "files" / "model-1.safetensors")
    assert (type(model), model.family, model.alpha) == (gs.GLMRegressor, "poisson", 0)
    assert_allclose(model.predict(pd.DataFrame({"zone": ["s", "n"], "age": [1, 0]})), [12, 2])
    assert_allclose(model.coef_, np.log([3, 2]))
    assert list(model.feature_names_in_) == ["zone", "age"]
    assert (model.result_.converged, model.result_.plan.solver) == (True, "newton")
    assert model.result_.history[-1]["gap"] == model.result_.gap


@pytest.mark.filterwarnings("ignore:the best penalty")
def test_a_stored_model_of_version_2_opens_whole():
    model = gs.load(Path(__file__).parent / "files" / "model-2.safetensors")
    rows = np.arange(18)
    frame, y = pd.DataFrame({"zone": list("nse") * 6, "age": rows % 4}), rows % 3 * 2 + rows % 2
    again = gs.GLMRegressorCV("poisson", alphas=[1, 0.01, 0.001], l1_ratio=[0.5, 1], cv=3, rule="1se")
    assert model.get_params() == again.fit(frame, y).get_params()
    assert (model.alpha_, model.l1_ratio_) == (again.alpha_, again.l1_ratio_)
    pd.testing.assert_frame_equal(pd.DataFrame(model.cv_results_), pd.DataFrame(again.cv_results_))
    for ours, theirs in zip([model, *model.path_], [again, *again.path_], strict=True):
        assert_allclose(ours.predict(frame), theirs.predict(frame), rtol=1e-6)


def test_the_program_reads_a_folder_of_partitions(tmp_path):
    """In a new process, where this is what first imports Arrow."""
    for zone in "ns":
        (folder := tmp_path / "data" / f"zone={zone}").mkdir(parents=True)
        (folder / "part.csv").write_text("y,x\n1,1\n0,2\n")
    command = sys.executable, "-m", "gramstep", "train", tmp_path / "data", "--target", "y", "-o", tmp_path / "model"
    assert run(*command).returncode == 0
    assert list(gs.load(tmp_path / "model").coef_names_) == ["x", "zone=n", "zone=s"]


@pytest.mark.parametrize(
    ("text", "flags", "unneeded"),
    [("1 1:1\n0 1:2\n", [], {"pyarrow"}), ("y,x,zone\n1,1,a\n0,2,b\n", ["--target", "y"], set())],
    ids=["LIBSVM", "CSV"],
)
def test_training_from_the_command_line_imports_nothing_that_it_does_not_need(text, flags, unneeded, tmp_path):
    (rows := tmp_path / "rows").write_text(text)
    done = run(sys.executable, "-X", "importtime", "-m", "gramstep", "train", rows, *flags, "-o", tmp_path / "model")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "numba" in imported
    assert not imported & {"sklearn", "ml_dtypes", "pandas.core", "torch", "mpi4py", "matplotlib", *unneeded}
