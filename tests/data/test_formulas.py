"""A formula's matrix, against patsy's and formulaic's, and what it refuses."""

import warnings

import formulaic
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.coded import Coded
from gramstep.core.errors import InputError
from gramstep.data.encoding.arrays import as_dense
from gramstep.data.encoding.frames import apply_columns, learn_rows
from gramstep.data.request import Request
from gramstep.data.schema import Schema
from gramstep.data.terms import positions_named, term_columns, terms_of, values_of

rng = np.random.default_rng(0)
ROWS = 400
FRAME = pd.DataFrame(
    {
        "y": rng.poisson(2, ROWS),
        "a": rng.choice(list("pqr"), ROWS),
        "b": rng.choice(list("uv"), ROWS),
        "g": rng.choice(list("ABCDE"), ROWS, p=[0.15, 0.15, 0.4, 0.15, 0.15]),
        "x": rng.normal(size=ROWS),
        "z": rng.uniform(1, 5, ROWS),
        "age": rng.integers(18, 60, ROWS),
        "k": rng.choice([-2, -1, 0.25, 0.5, 10], ROWS),
        "flag": rng.random(ROWS) < 0.4,
    }
)


def learn(formula, frame=FRAME, *, comm=None, penalised=False, weight=None, **request):
    rows, request = (frame, None, weight, None), Request(formula=formula, **request)
    (X, *_), schema = learn_rows(rows, request, {}, comm or Single(), penalised=penalised)
    return X, schema


def matrix(formula, frame=FRAME, **options):
    return as_dense(learn(formula, frame, **options)[0])


def names(formula, frame=FRAME, **options):
    return " ".join(learn(formula, frame, **options)[1].coefficient_names())


def of_patsy(formula):
    theirs = patsy.dmatrix(formula, FRAME, patsy.EvalEnvironment([vars(np)]), return_type="dataframe")
    return theirs.drop(columns="Intercept", errors="ignore").to_numpy()


@pytest.mark.parametrize(
    "formula",
    [
        *["a + g + x", "0 + a + g", "a * g", "a:g", "a:g - 1", "g + a:g", "a / g", "a:b:g", "a * b * g", "a:b + b:g"],
        *["(a + b + g) ** 2", "a * b * g - a:b", "a:x", "g:x", "g * x", "x + g:x", "a:g:x", "x * z", "C(k)", "flag"],
        *["flag:x", "I(x > 0) * a", "log(z) + log1p(z) + sqrt(z) + clip(x, -1, 0.5) + I(x * z - 2 / z + -x ** 2)"],
        *["bs(x, df=6)", "bs(age, 5)", "bs(x, df=3)", "bs(age, knots=[25, 40], degree=1)", "bs(x, df=3, degree=0)"],
        *["bs(log(z), df=4, lower_bound=-1, upper_bound=2)", "0 + bs(x, df=5, include_intercept=True)"],
        *["0 + cr(age, df=5)", "cr(x, df=4, constraints='center')", "0 + cr(x, knots=[-1, 0.5])"],
        *["bs(x, df=4):g", "g:bs(age, df=4)", "b:bs(x, df=4)", "bs(x, df=4):bs(z, df=3)"],
    ],
)
def test_the_columns_are_patsys(formula):
    assert_allclose(matrix(formula), of_patsy(formula), atol=1e-12)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("C(g, base='C') * a", "C(g, Treatment('C')) * a"),
        ("C(k, base=0.5)", "C(k, Treatment(0.5))"),
        ("(a + b)^2", "a * b"),
        ("a + g %in% a", "a / g"),
        ("I(x^2 + 1) + I(z %% 2) + I(2^-z)", "I(x ** 2 + 1) + I(z % 2) + I(2 ** -z)"),
        ("I(x > 0 & z < 3 | !flag)", "I((x > 0) & (z < 3) | ~flag)"),
        (
            "I(g %in% c('A', 'E')) + I(a != 'p') + I(k in [10, -1])",
            "I(g.isin(['A', 'E'])) + I(a != 'p') + I(k.isin([10, -1]))",
        ),
        ("C(clip(age, upper=21))", "C(minimum(age, 21))"),
        ("y ~ . - g - k - flag - age", "a + b + x + z"),
        ("x:z + x", "x + x:z"),
        ("steps(age, [40, 30])", "I(1 * (age >= 30)) + I(1 * (age >= 40))"),
        ("cut(age, [30, 40])", "C(digitize(age, [30, 40], right=True))"),
        ("cut(age, c(0, 30, 40, Inf), right=FALSE)", "C(digitize(age, [30, 40]))"),
    ],
)
def test_rs_spellings(ours, theirs):
    assert_allclose(matrix(ours), of_patsy(theirs), atol=1e-12)


@pytest.mark.parametrize("formula", ["poly(x, 3)", "poly(age, degree=5)", "poly(z, 2, raw=True)"])
def test_polynomials_are_rs(formula):
    assert_allclose(matrix(formula), formulaic.model_matrix(formula, FRAME).to_numpy()[:, 1:], atol=1e-12)


def test_a_natural_spline_beside_the_intercept_loses_its_first_column():
    assert_allclose(matrix("cr(x, df=4)"), of_patsy("cr(x, df=4)")[:, 1:], atol=1e-12)
    assert_allclose(matrix("cr(x, df=4)", penalised=True), of_patsy("cr(x, df=4)"), atol=1e-12)


def test_names():
    assert names("b * C(k, base=10) + x") == "b=v k=-2 k=-1 k=0.25 k=0.5 x b=v:k=-2 b=v:k=-1 b=v:k=0.25 b=v:k=0.5"
    assert names("poly(x,2):b") == "poly(x,2)[1]:b=u poly(x,2)[2]:b=u poly(x,2)[1]:b=v poly(x,2)[2]:b=v"
    assert names("b:poly(x,2)") == "b=u:poly(x,2)[1] b=v:poly(x,2)[1] b=u:poly(x,2)[2] b=v:poly(x,2)[2]"
    assert names("steps(age, [30, 40.5]) + flag + log(z)") == "age>=30 age>=40.5 flag=true log(z)"
    assert names("steps(age, 1)") == names("steps(age, df=1)") == f"age>={FRAME.age.sort_values().iloc[ROWS // 2]}"
    assert names("0 + cut(age, [18, 30, 99])") == "age=(-inf,18] age=(18,30] age=(30,99]"
    assert names("0 + cut(age, [18, 30, 99], include.lowest=TRUE)") == "age=[18,30] age=(30,99]"
    assert names("0 + cut(age, 2)") == "age=(17.959,38.5] age=(38.5,59.041]"
    assert names("C(cut(age, [30, 40]), base='(30, 40]')") == "age=(-inf,30] age=(40,inf)"


def test_any_name_can_be_a_column():
    frame = FRAME.rename(columns={"z": "a b", "age": "a b c", "x": "class", "y": "log(z)", "k": "Sepal.Größe"})
    formula = "`log(z)` + log(`a b`) + I(`a b` * `a b c`) + I(class + Sepal.Größe) + class"
    assert_allclose(matrix(formula, frame), of_patsy("y + log(z) + I(z * age) + I(x + k) + x"))


def test_a_penalty_keeps_every_level_but_those_that_were_chosen():
    assert names("a * b", penalised=True) == "a=p a=q a=r b=u b=v " + " ".join(
        f"a={a}:b={b}" for b in "uv" for a in "pqr"
    )
    assert names("C(a, base='q') * b", penalised=True) == "a=p a=r b=u b=v a=p:b=u a=r:b=u a=p:b=v a=r:b=v"
    assert names("a + b", penalised=True, unpenalised=("a",)) == "a=q a=r b=u b=v"
    assert names(None, FRAME[["a", "b"]], penalised=True, unpenalised=("a",)) == "a=q a=r b=u b=v"


@pytest.mark.parametrize("penalised", [False, True])
@pytest.mark.parametrize("formula", [None, "g"])
def test_reference_levels(formula, penalised):
    def chosen(reference, frame=FRAME[["g"]], **options):
        return names(formula, frame, reference=reference, penalised=penalised, **options).replace("g=", "")

    assert chosen({"g": "D"}) == "A B C E"
    assert chosen("largest") == chosen({"g": "largest"}) == "A B D E"
    assert chosen("largest", weight=np.where(FRAME.g == "B", 9, 1)) == "A C D E"
    assert chosen("declared") == "B C D E"
    assert chosen("declared", FRAME[["g"]].astype(pd.CategoricalDtype(list("XEDABC")))) == "D A B C"
    assert chosen("declared", pl.DataFrame({"g": FRAME.g.tolist()}, {"g": pl.Enum(list("XEDABC"))})) == "D A B C"
    with pytest.raises(InputError, match=r"'F' is not one of those of g. They are 'A', 'B'"):
        chosen({"g": "F"})
    with pytest.raises(InputError, match=r"reference names 'G'.*Did you mean 'g'"):
        chosen({"G": "A"})
    with pytest.raises(InputError, match="must be a dict"):
        chosen("first")


def test_numeric_levels_sort_as_numbers_under_a_formula_and_in_display():
    frame = FRAME[["k"]].astype("category")
    assert names("k", frame) == "k=-1 k=0.25 k=0.5 k=10"
    assert names(None, frame) == "k=-2 k=0.5 k=0.25 k=10"
    (term,) = terms_of(learn(None, frame)[1])
    assert (term.levels, term.positions) == (("-2", "-1", "0.25", "0.5", "10"), (0, None, 2, 1, 3))


def test_categories_stay_codes_and_their_slopes_sparse():
    frame = FRAME.assign(one=np.arange(ROWS).astype(str), other=(np.arange(ROWS) % 97).astype(str))
    X, _ = learn("C(one) * other + bs(x, df=4)", frame, penalised=True)
    assert isinstance(X, Coded)
    assert (len(X.codes), len(X.numbers), X.width) == (3, 4, ROWS + 97 + 4 + ROWS)
    X, _ = learn("other:bs(x, df=8)", frame)
    assert sp.issparse(X)
    assert X.nnz <= 4 * ROWS


WHOLE = "a * g + bs(x, df=6) + cr(age, df=4, constraints='center') + poly(z, 3) + steps(x, 3) + cut(z, 3) + g:log(z)"


@pytest.mark.parametrize("edges", [(0, 150, ROWS), (0, 0, 1, 390, ROWS)])
def test_ranks_learn_what_one_would(edges):
    frame, weight = FRAME.sort_values(["g", "x"]), np.arange(ROWS) ** 3.0
    X, schema = learn(WHOLE, frame, reference="largest", weight=weight)

    def work(comm):
        rows = slice(*edges[comm.rank : comm.rank + 2])
        return learn(WHOLE, frame.iloc[rows], comm=comm, reference="largest", weight=weight[rows])

    parts, schemas = zip(*run_on_threads(len(edges) - 1, work), strict=True)
    assert len(set(schemas)) == 1
    assert schemas[0].coefficient_names() == schema.coefficient_names()
    assert_allclose(np.vstack(list(map(as_dense, parts))), as_dense(X), atol=1e-13)


def test_a_bad_value_on_one_rank_is_raised_on_all():
    def work(comm):
        with pytest.raises(InputError, match=r"rank 1: X, row 0, column 'z': 0 is not positive"):
            learn("bs(log(z), df=4) + a:b", FRAME.assign(z=FRAME.z * (comm.rank == 0)), comm=comm)

    run_on_threads(2, work)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
def test_new_rows_get_the_knots_and_levels_of_training(kind):
    X, schema = learn(WHOLE, kind(FRAME))
    stored, some = Schema.from_dict(schema.to_dict()), FRAME.iloc[7:9, ::-1].drop(columns="y").assign(more="?")
    assert stored == schema
    assert_allclose(as_dense(apply_columns(kind(some), stored)), as_dense(X)[7:9], atol=1e-14)
    assert apply_columns(kind(some.iloc[:0]), stored).shape == (0, X.shape[1])


def test_beyond_the_range_of_training():
    far, ends = pd.DataFrame({"age": [0, 99]}), pd.DataFrame({"age": [18, 59]})
    schema = learn("bs(age, df=5)")[1]
    with pytest.warns(UserWarning, match=r"2 row\(s\) lie outside the range of training, 18 to 59"):
        assert_array_equal(apply_columns(far, schema), apply_columns(ends, schema))
    (theirs,) = patsy.build_design_matrices([patsy.dmatrix("0 + cr(age, df=4)", FRAME).design_info], far)
    assert_allclose(apply_columns(far, learn("0 + cr(age, df=4)")[1]), theirs, atol=1e-12)
    assert as_dense(apply_columns(far, learn("0 + cut(age, [10, 40, 60])")[1])).tolist() == [[1, 0], [0, 1]]


def test_unseen_levels_and_combinations_have_no_effect():
    schema = learn("0 + a:b", FRAME[(FRAME.a != "r") | (FRAME.b != "v")])[1]
    with warnings.catch_warnings(record=True, action="always") as heard:
        X = apply_columns(pd.DataFrame({"a": ["r", "new", "q"], "b": ["v", "u", "u"]}), schema)
    assert as_dense(X).tolist() == [[0] * 5, [0] * 5, [0, 1, 0, 0, 0]]
    assert [str(each.message)[:40] for each in heard] == [
        "column 'a': 1 unseen level(s) in 1 row(s",
        "a:b: 1 unseen combination(s) of levels i",
    ]


def test_knots_that_tie_with_the_boundary_are_dropped():
    with pytest.warns(UserWarning, match="has only 4 columns"):
        ours = matrix("bs(clip(age, 42, 99), df=6)")
    both = np.column_stack([np.ones(ROWS), ours, of_patsy("bs(clip(age, 42, 99), df=6)")])
    assert np.linalg.matrix_rank(both) == np.linalg.matrix_rank(both[:, :5]) == 5


def test_isna_lets_a_column_have_missing_numbers():
    frame = FRAME.assign(z=FRAME.z.mask(FRAME.flag))
    terms = "log(z) + bs(z, df=4) + cut(z, [2]) + I(z > 3) + steps(z, [4])"
    X = matrix(f"isna(z) + {terms}", frame)
    assert_array_equal(X[:, 0], FRAME.flag)
    assert not X[FRAME.flag, 1:].any()
    assert_array_equal(X[~FRAME.flag, 1:], matrix(terms, frame.dropna()))
    with pytest.raises(
        InputError, match=rf"X, row {FRAME.flag.argmax()}, column 'z': the number is missing.*isna\(z\)"
    ):
        learn(terms, frame)


def test_terms():
    X, schema = learn("C(g, base='B') + bs(age, df=4) + steps(z, [2, 3]) + x + a:x")
    g, spline, steps, number, slopes = terms = terms_of(schema)
    assert [term.kind for term in terms] == ["category", "spline", "steps", "number", "interaction"]
    assert (g.name, g.reference, g.positions, slopes.columns) == ("g", "B", (0, None, 1, 2, 3), ("a", "x"))
    for term in terms:
        assert_array_equal(term_columns(schema, term, FRAME), as_dense(X)[:, term.coefficients])
    assert (values_of(schema, "a"), *values_of(schema, "age")[[0, -1]]) == (("p", "q", "r"), 18, 59)
    for name, term in {"age": spline, "bs(age,df=4)": spline, "z": steps, "x": number, 'C(g, base="B")': g}.items():
        assert positions_named(schema, name) == list(term.coefficients)
    assert positions_named(schema, "z>=3") == [9]
    with pytest.raises(InputError, match="is a reference level"):
        positions_named(schema, "g=B")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ np.log(z)", r"no function 'np.log'. Did you mean 'log'\? The known ones are bs, C, clip, cr, cut"),
        ("y ~ I(len(a))", "no function 'len'"),
        ("y ~ {x[0]}", "is not arithmetic on columns"),
        ("y ~ I((lambda: x)())", "cannot read"),
        ("y ~ bs(x, df=n)", "n must be written out"),
        ("y ~ Age", r"no column 'Age'. Did you mean 'age'\? Its columns are 'y', 'a', .*'flag'"),
        ("y ~ . - Age", "no column 'Age'"),
        ("Y ~ x", r"no column 'Y'. Did you mean 'y'\? Its columns are"),
        ("y ~ log(x)", r"X, row \d+, column 'x': -[\d.]+ is not positive, and so has no log"),
        ("y ~ x + offset(log(y))", r"column 'y': 0 is not positive"),
        ("y ~ I(z / y)", r"columns 'z' and 'y': [\d.]+ / 0 is not a finite number"),
        ("y ~ log(a)", r"row 0, column 'a': '.' is not a number"),
        ("y ~ log(bs(x))", "makes a term of its own"),
        ("y ~ bs(x, dof=4)", r"do not fit bs\(x, df=, knots="),
        ("y ~ bs(x, df=2)", r"in bs\(x, df=2\), df=2 must be a whole number of at least 3"),
        ("y ~ bs(x, df=100000)", "over the limit"),
        ("y ~ bs(age, knots=[70])", "the knot 70 is not between 18 and 59"),
        ("y ~ cr(x)", "df=None must be"),
        ("y ~ poly(k, 5)", "number of distinct values, which is 5"),
        ("y ~ steps(x)", "give knots"),
        ("y ~ cut(x, ['a'])", "must be a number"),
        ("y ~ bs(0 * x)", "does not vary"),
        ("y ~ a:offset(z)", "can only be added"),
        ("y ~ x - offset(z)", "can only be added"),
        ("y ~ 2:x", r"inside I\(\)"),
        ("y / z ~ x", "the left side must be one column"),
        ("y ~ y + x", "stands on the right too"),
        ("y ~", "has no right side"),
        ("y ~ C(a, Treatment('q'))", "base='B'"),
        ("y ~ x z", "cannot read"),
        ("y ~ x +", "cannot read"),
        ("y ~ log(x", "cannot read"),
        ("y ~ x | a", "cannot read"),
        (3, "must be text"),
    ],
)
def test_errors(formula, message):
    with pytest.raises(InputError, match=message):
        learn(formula)


def test_a_power_outside_i_is_the_variable_itself_as_in_r_and_warns():
    with pytest.warns(UserWarning, match=r"I\(log\(z\)\^2\)"):
        assert_array_equal(matrix("y ~ x + log(z)^2"), matrix("y ~ x + log(z)"))


def test_a_reference_may_name_the_column_of_a_computed_category():
    assert_array_equal(
        matrix("y ~ C(clip(age, 20, 23)) + I(age > 40)", reference={"age": 22}),
        matrix("y ~ C(clip(age, 20, 23), base=22) + I(age > 40)"),
    )


def test_a_product_that_r_and_python_group_differently_needs_brackets():
    with pytest.raises(InputError, match="add brackets"):
        learn("y ~ C(10 * age %/% 10)")
    ours = matrix("y ~ I(10 * (age %/% 10)) + I((2 * age) %% 7) + I(age %/% 10 * 2) + I(3 * age // 2)")
    age = FRAME.age
    assert_array_equal(ours.T, [10 * (age // 10), 2 * age % 7, age // 10 * 2, 3 * age // 2])


@pytest.mark.parametrize("spelling", [str, lambda flag: str(flag).upper()])
def test_a_category_of_booleans_is_the_same_however_a_file_spells_them(spelling):
    spelt = FRAME.assign(flag=FRAME.flag.map(spelling))
    for training, new in ((FRAME, spelt), (spelt, FRAME)):
        X, schema = learn("y ~ C(flag)", training)
        assert_array_equal(as_dense(apply_columns(new, schema)), as_dense(X))
