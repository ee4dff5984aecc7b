"""What crosses the bus. Each job is run on some rows and on three copies of them, which take the same steps."""

import numpy as np
import pytest
import torch
from cuda_support import counting_transfers
from numpy.testing import assert_allclose, assert_array_equal
from support import coefficients, make_case

import gramstep as gs
from gramstep.backends.cuda import device, matrix
from gramstep.fitting import solve
from gramstep.solvers.paths.blocks import Blocks

ROWS, COPIES = 16, 3


def fit(loss, **how):
    def job(case, X, folder):
        checkpoint = {"checkpoint": folder} if how.get("checkpoint") else {}
        model = case.estimator(device="cuda", tol=1e-3, max_iter=3, solver=how.get("solver", "auto"))
        model.fit(X, case.y, case.weight, offset=case.offset, **checkpoint)

    return make_case(loss, ROWS, 3, l1_ratio=how.get("l1_ratio", 0), sparse=how.get("sparse", False)), job


def path(folds):
    def job(case, X, folder):
        alphas, rows = [0.05, 0.045, 0.04], np.arange(len(case.y))
        if not folds:
            return case.estimator(device="cuda").path(X, case.y, case.weight, alphas=alphas, offset=case.offset)
        pairs = [(rows[rows % 2 == fold], rows[rows % 2 != fold]) for fold in range(2)]
        model = gs.GLMRegressorCV("poisson", alphas=alphas, l1_ratio=0.5, cv=pairs, device="cuda", tol=1e-4)
        return model.fit(X, case.y, case.weight, offset=case.offset)

    return make_case("poisson", ROWS, 3, l1_ratio=0.5), job


JOBS = {
    "L2": fit("logistic"),
    "L1": fit("poisson", l1_ratio=1),
    "hinge": fit("hinge"),
    "softmax": fit("softmax"),
    "CSR": fit("logistic", sparse=True),
    "ADMM": fit("logistic", solver="admm"),
    "checkpoint": fit("logistic", checkpoint=True),
    "path": path(folds=False),
    "folds": path(folds=True),
}


def repeated(case, copies):
    rows = np.tile(np.arange(ROWS), copies)
    return type(case)(
        case.loss, *(a[rows] for a in (case.X, case.y, case.weight, case.offset)), case.alpha, case.l1_ratio
    )


@pytest.mark.filterwarnings("ignore:.*stopped after", "ignore:the best penalty")
@pytest.mark.parametrize("name", JOBS)
def test_the_bytes_of_a_step_do_not_grow_with_the_rows(name, monkeypatch, tmp_path):
    """All the steps are counted, with the check of the last one's gap, and here a checkpoint after each."""
    case, job = JOBS[name]
    of_steps = []

    def counted(run):
        def wrapper(*arguments):
            first, result = len(sizes), run(*arguments)
            of_steps[-1] += sizes[first:]
            return result

        return wrapper

    monkeypatch.setattr(matrix, "HOST_FACTOR", 0)
    monkeypatch.setattr("gramstep.fitting.checkpoints.request._SECONDS_BETWEEN", 0.0)
    monkeypatch.setattr(solve, "drive", counted(solve.drive))
    monkeypatch.setattr(Blocks, "follow", counted(lambda *arguments, follow=Blocks.follow: list(follow(*arguments))))
    with counting_transfers() as sizes:
        for copies in (1, COPIES):
            of_steps.append([])
            job(more := repeated(case, copies), more.X, tmp_path / str(copies))
    assert len(of_steps[0]) > 10
    assert of_steps[1] == of_steps[0]


def test_a_checkpoint_hashes_x_where_it_is(tmp_path):
    case = make_case("logistic", ROWS, 60)
    X = torch.tensor(case.X, device=device.current())
    with counting_transfers() as sizes, pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrix.CudaMatrix, "to_host", None)
        patch.setattr(matrix.CudaMatrix, "like", None)
        case.estimator(device="cuda", solver="newton", tol=1e-2).fit(X, case.y, checkpoint=tmp_path)
    assert sizes.count(X.nbytes) == 0


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("form", ["float64", "bfloat16", "int16", "transposed", "csr"])
def test_predict_downloads_only_the_margins(form):
    case = make_case("softmax", 50, 20, plain=True)
    X, model = np.round(4 * case.X), gs.LogisticRegression().fit(case.X, case.y)
    X[7] = 0.0
    on_card = torch.tensor(X, device=device.current())
    forms = {"transposed": on_card.T.contiguous().T, "csr": on_card.to_sparse_csr()}
    on_card = forms[form] if form in forms else on_card.to(getattr(torch, form))
    with counting_transfers() as sizes:
        probabilities = model.predict_proba(on_card)
    assert type(probabilities) is np.ndarray
    assert max(sizes) == probabilities.nbytes
    assert_allclose(probabilities, model.predict_proba(X), rtol=1e-10)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_predict_refuses_a_bad_tensor_as_it_does_an_array():
    model, here = gs.GLMRegressor().fit([[0.0, 1], [1, 0], [2, 2]], [0, 1, 3]), device.current()
    with pytest.raises(ValueError, match="row 1, column 0: NaN"):
        model.predict(torch.tensor([[1.0, 2], [np.nan, 0]], device=here))
    with pytest.raises(ValueError, match="X has 3 features"):
        model.predict(torch.ones(2, 3, device=here))
    X, y = torch.eye(2, device=here), torch.tensor([1.0, 2], device=here)
    assert model.score(X, y, y, offset=y) == pytest.approx(model.score(np.eye(2), [1, 2], [1, 2], offset=[1, 2]))


@pytest.mark.parametrize(("loss", "labels"), [("logistic", "bool"), ("softmax", "int32"), ("poisson", "float32")])
def test_a_whole_fit_of_tensors_moves_no_row_vector(loss, labels):
    case, more = make_case(loss, 200, 2), {} if loss == "poisson" else {"class_weight": "balanced"}
    arrays = case.X, case.y.astype(labels), case.weight, case.X[:, 0] ** 2
    *rows, offset = tensors = [torch.tensor(array, device=device.current()) for array in arrays]
    with counting_transfers() as sizes:
        model = case.estimator(device="cuda", **more).fit(*rows, offset=offset)
    assert max(sizes) < (len(case.y) if loss != "softmax" else 8 * len(case.y))  # its Gram matrix has 9 x 9 words
    expected = case.estimator(**more).fit(*arrays[:3], offset=arrays[3])
    assert_allclose(coefficients(model), coefficients(expected), atol=1e-9)
    assert_array_equal(*(getattr(each, "classes_", 0) for each in (model, expected)), strict=True)
    for tensor, array in zip(tensors, arrays, strict=True):
        assert_array_equal(tensor.cpu(), array)


@pytest.mark.parametrize(
    ("y", "weight", "message"),
    [
        ([0, 1, np.nan], None, "y, row 2: NaN is not a label"),
        ([0, 1, 0.5], None, "row 2: 0.5 looks continuous"),
        ([0, 1], None, "X has 3 rows and y has 2"),
        ([0, 1, 0], [1, -1, 1], "sample_weight, row 1: -1 is negative"),
        ([0, 1, 0], [1, 1, np.inf], "sample_weight, row 2: infinity is not a finite"),
    ],
)
def test_bad_tensors_are_refused_by_row(y, weight, message):
    y, weight = (None if each is None else torch.tensor(each, device=device.current()) for each in (y, weight))
    with pytest.raises(ValueError, match=message):
        gs.LogisticRegression(device="cuda").fit(np.eye(3), y, weight)


@pytest.mark.filterwarnings("ignore:the best penalty")
def test_folds_and_scores_take_tensors():
    case, model = make_case("logistic", 20, 2), gs.LogisticRegressionCV(Cs=[1e-3], cv=2, scoring="roc_auc", tol=1e-2)
    *rows, offset = (torch.tensor(a, device=device.current()) for a in (case.X, case.y, case.weight, case.offset))
    expected = model.fit(case.X, case.y, case.weight, offset=case.offset).cv_results_["score"]
    assert_allclose(model.set_params(device="cuda").fit(*rows, offset=offset).cv_results_["score"], expected)
