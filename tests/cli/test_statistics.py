"""The statistician's commands: train's terms and summary, show, evaluate's groups, and compare."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import auc, roc_auc_score
from support import BIN, mpiexec

import gramstep as gs

POISSON = "train t.csv --family poisson -o"


@pytest.fixture
def table(run):
    rng, rows = np.random.default_rng(0), 400
    table = pd.DataFrame({"zone": rng.choice(["n", "s", "$w$"], rows), "age": rng.integers(18, 70, rows)})
    table = table.assign(
        size=rng.lognormal(0, 2, rows), years=rng.uniform(0.2, 1, rows), id=rng.integers(50, size=rows)
    )
    mean = np.exp(1 + 0.4 * (table.zone == "s") - 0.01 * table.age)
    table = table.assign(n=rng.poisson(mean * table.years * rng.gamma(2, 0.5, rows)), cost=rng.gamma(2, mean))
    table = table.assign(w=rng.integers(1, 4, rows), shift=np.log(table.years), any=np.minimum(table.n, 1))
    table.to_csv("t.csv", index=False)
    return table


def peer(terms, table, family, weights=None, offset=None, **how):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return smf.glm(terms, table, family=family, var_weights=weights, offset=offset).fit(tol=1e-12, **how)


def test_train_prints_the_summary_and_show_prints_it_again(run, table):
    terms = "--formula", "n ~ zone + age", "--reference", "zone=s", "--offset", "shift"
    trained = run(f"{POISSON} m --summary --cluster id", *terms)
    printed = trained.out[trained.out.index("Formula:") :]
    assert run("show m").out.endswith(printed)
    assert "zone=s (base) 1" in " ".join(printed.split())
    how = {"offset": table["shift"], "cov_type": "cluster", "cov_kwds": {"groups": table.id}}
    theirs = peer("n ~ C(zone, Treatment('s')) + age", table, sm.families.Poisson(), **how)
    ours = run("show m --json").json["summary"]
    assert_allclose([ours["coef"], ours["std_error"]], [theirs.params, theirs.bse], rtol=1e-4)
    assert ours["terms"]["age"]["p_value"] == pytest.approx(theirs.pvalues["age"], rel=1e-3)
    assert_allclose(np.array(run("predict m t.csv").out.split(), float), theirs.fittedvalues, rtol=1e-5)
    ranks = mpiexec(2, BIN / "gramstep", *f"{POISSON} m2 --summary --cluster id --json".split(), *terms)
    assert_allclose(json.loads(ranks.stdout)["summary"]["std_error"], ours["std_error"], rtol=1e-4)


@pytest.mark.parametrize(
    ("flags", "target", "family"),
    [
        ("binomial --link probit", "any", sm.families.Binomial(sm.families.links.Probit())),
        ("tweedie --power 1.3", "n", sm.families.Tweedie(var_power=1.3)),
        ("negative-binomial --theta 2", "n", sm.families.NegativeBinomial(alpha=0.5)),
        ("inverse-gaussian", "cost", sm.families.InverseGaussian(sm.families.links.Log())),
        ("logistic -C inf", "any", sm.families.Binomial()),
    ],
)
def test_each_family_is_trained_measured_and_applied_with_its_offset(flags, target, family, run, table):
    terms = f"{target} ~ zone + age"
    command = f"train t.csv -o m --summary --json --weight w --offset shift --valid t.csv --tol 1e-12 --family {flags}"
    ours, theirs = run(command, "--formula", terms).json, peer(terms, table, family, table.w, table["shift"])
    assert_allclose(ours["summary"]["std_error"], theirs.bse, rtol=1e-4)
    measure, factor = ("log_loss", 2) if "logistic" in flags else ("deviance", 1)
    for found in (ours[f"valid_{measure}"], run("evaluate m t.csv --json").json[measure]):
        assert factor * found == pytest.approx(theirs.deviance / table.w.sum())
    lines = run("predict m t.csv" + " --proba" * (factor == 2)).out.split()
    assert_allclose([float(line.split(",")[-1]) for line in lines], theirs.fittedvalues, rtol=1e-4)


def test_bounds_and_factors_are_those_of_the_estimator_under_tune_too(run, table):
    terms = "n ~ zone + age + size"
    flags = "--penalty-factor age=0 --penalty-factor size=2 --bounds zone=s=:0.1 --bounds size=-1:1 --tune --json"
    alpha = run(f"{POISSON} m {flags} --formula", terms).json["alpha"]
    settings = {"penalty_factor": {"age": 0, "size": 2}, "bounds": {"zone=s": (None, 0.1), "size": (-1, 1)}}
    theirs = gs.GLMRegressor("poisson", alpha=alpha, formula=terms, **settings).fit(table)
    assert_allclose(gs.load("m").coef_, theirs.coef_, atol=1e-4)
    ours = run(f"{POISSON} m --penalty-factor age=0 --tune --summary --json --formula", terms).json
    assert_allclose(ours["summary"]["std_error"], gs.load("m").summary(table).std_error)


def test_a_model_whose_summary_is_refused_is_still_written(run, table):
    refused = run(f"{POISSON} m --bounds age=0: --summary --formula", "n ~ age")
    assert refused.status == 1
    assert "m is written, but has no summary: active bounds" in refused.err
    assert gs.load("m").coef_ == 0


def test_a_cluster_is_no_feature_unless_it_is_called_one(run, table):
    table[["n", "age", "id"]].to_csv("t.csv", index=False)
    command = f"{POISSON} m --target n --summary --cluster id --json"
    assert [run(command + more).json["features"] for more in ("", " --categorical id")] == [1, 50]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--link probit", "does not suit the poisson family"),
        ("--power 1.2", "--power is for --family tweedie"),
        ("--family negative-binomial --theta 0", "--theta=0.0 must be"),
        ("--family logistic --link probit", "use --family binomial"),
        ("--link identity --exposure years", "--exposure needs"),
        ("--reference zone", "must be COL=LEVEL"),
        ("--bounds age=1", "must be NAME=LOW:HIGH"),
        ("--bounds age=0: --bounds age=:1", "names 'age' twice"),
        ("--alpha 1 --penalty-factor age=-1", "F at least 0"),
        ("--penalty-factor age=1", "there is none"),
        ("--cov robust", "--cov needs --summary"),
        ("--summary --cov cluster", "needs --cluster COL"),
        ("--summary --cov quasi --cluster id", "--cluster is for --cov cluster"),
        ("--summary --cluster nobody", "nobody"),
        ("--summary --tune --l1-ratio 1", "cannot be combined with --l1-ratio"),
        ("--summary --family svm", "needs a likelihood"),
    ],
)
def test_bad_options_are_refused_before_the_fit(flags, message, run, table):
    refused = run(f"{POISSON} m --target n {flags}")
    assert (refused.status, Path("m").exists()) == (1, False)
    assert message in refused.err


def test_gini_and_actual_against_expected(run, table):
    run(f"{POISSON} m --exposure years --formula", "n ~ size")
    expected = gs.load("m").predict(table)
    ranked = table.iloc[np.argsort(expected / table.years)]
    volume, amount = (np.append(0, np.cumsum(ranked.w * ranked[name])) for name in ("years", "n"))
    ours = run("evaluate m t.csv --weight w --by zone --json --plot by.svg").json
    assert ours["gini"] == pytest.approx(1 - 2 * auc(volume / volume[-1], amount / amount[-1]))
    sums = table[["years", "n"]].assign(expected=expected).mul(table.w, axis=0).groupby(table.zone).sum()
    groups = pd.DataFrame(ours["groups"]).set_index("level")
    assert_allclose(groups.loc[sums.index, ["exposure", "actual", "expected"]], sums)
    assert "--weight nobody: the data has no such column" in run("evaluate m t.csv --weight nobody").err
    assert "<!-- $w$ -->" in Path("by.svg").read_text()
    assert [row["level"] for row in run("evaluate m t.csv --by id --json").json["groups"]] == list(map(str, range(50)))
    bands = run("evaluate m t.csv --by size --plot by.png").out.splitlines()[6:]
    assert len(bands) == 21
    assert bands[-1].split() == ["(all)", "400", f"{table.years.sum():.1f}", *[f"{table.n.sum():.3f}"] * 2, "1.000"]


def test_a_classifier_has_gini_and_groups(run, table):
    run("train t.csv -o m --formula", "any ~ age")
    ours, chances = run("evaluate m t.csv --by zone --json").json, gs.load("m").predict_proba(table)[:, 1]
    assert ours["gini"] == pytest.approx(2 * roc_auc_score(table["any"], chances) - 1)
    assert ours["groups"][1]["expected"] == pytest.approx(chances[table.zone == "n"].sum())


def test_show_draws_each_terms_effect_with_its_band(run, table, monkeypatch):
    from matplotlib.figure import Figure

    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    run(f"{POISSON} m --summary --formula", "n ~ zone + bs(age, df=4) + log(size) + zone:years + steps(w, knots=[2])")
    assert run("show m --plot effects.png").status == 0
    panels, summary = {panel.get_title(): panel for panel in figures[0].axes}, gs.load("m").summary(table)
    assert list(panels) == list(summary.terms)
    ends = [segment[:, 1] for segment in panels["zone"].collections[0].get_segments()]
    assert_allclose(ends, np.exp([[0, 0], *zip(summary.lower[1:3], summary.upper[1:3], strict=True)]))
    ages, relativities = panels["bs(age, df=4)"].lines[0].get_data()
    means = gs.load("m").predict(table.iloc[[0] * len(ages)].assign(age=ages))
    assert_allclose(relativities / relativities[0], means / means[0])
    run(f"{POISSON} m --target n --drop any,cost,w,shift,id")
    assert "no bands" in run("show m --plot effects.png").err
    assert [panel.get_title() for panel in figures[1].axes] == ["zone", "For one unit more"]


@pytest.mark.parametrize("data", ["t.csv", ""])
@pytest.mark.parametrize(("family", "target"), [("poisson", "n"), ("gamma", "cost"), ("negative-binomial", "n")])
def test_compare_tests_the_likelihood_ratio(family, target, data, run, table):
    formulas = {"small": f"{target} ~ age", "large": f"{target} ~ age + zone"}
    for name, terms in formulas.items():
        run(f"train t.csv -o {name} --family {family} --summary --formula", terms)
    ours = run(f"compare large small {data} --json").json
    if family == "gamma":
        small, large = (peer(terms, table, sm.families.Gamma(sm.families.links.Log())) for terms in formulas.values())
        statistic = (small.deviance - large.deviance) / 2 / large.scale
        expected = "F", statistic, 2, stats.f.sf(statistic, 2, large.df_resid)
    else:
        model = smf.poisson if family == "poisson" else smf.negativebinomial
        small, large = (model(terms, table).fit(disp=0, maxiter=200) for terms in formulas.values())
        expected = "chi-squared", 2 * (large.llf - small.llf), 2, stats.chi2.sf(2 * (large.llf - small.llf), 2)
    assert [ours[name] for name in ("statistic", "df", "p_value")] == pytest.approx(expected[1:], rel=1e-3)
    assert expected[0] == ours["test"] == run(f"compare small large {data}").out.splitlines()[4].split()[1]


@pytest.mark.parametrize(
    ("flags", "terms", "data", "status", "message"),
    [
        ("t.csv", "n ~ bs(age, df=4)", "t.csv", 0, ""),
        ("t.csv --summary", "n ~ 1", "", 0, ""),
        ("t.csv --alpha 0.01", "n ~ age + zone", "t.csv", 0, "only approximate"),
        ("t.csv --summary --cov robust", "n ~ age + zone", "", 0, "unlike the summaries' robust"),
        ("t.csv --summary", "n ~ bs(age, df=4)", "", 1, "with DATA their columns are compared"),
        ("t.csv", "n ~ zone + size", "t.csv", 1, "not nested"),
        ("t.csv --offset shift", "n ~ age + zone", "t.csv", 1, "not nested"),
        ("t.csv", "n ~ I(2 * age)", "t.csv", 1, "nothing to test"),
        ("t.csv", "n ~ age + zone", "", 1, "holds no summary"),
        ("half.csv", "n ~ age + zone", "t.csv", 1, "not at the optimum of these rows"),
        ("half.csv --summary", "n ~ age + zone", "", 1, "differ in their rows"),
        ("t.csv --weight w", "n ~ age + zone", "t.csv", 1, "differ in their rows"),
        ("t.csv --family tweedie", "n ~ age + zone", "t.csv", 1, "one family and link"),
        ("t.csv --alpha 0.01 --l1-ratio 1", "n ~ age + zone", "t.csv", 1, "an L1 penalty"),
        ("t.csv --bounds age=0:", "n ~ age + zone", "t.csv", 1, "active bounds"),
    ],
)
def test_compare_knows_where_its_test_holds(flags, terms, data, status, message, run, table):
    table[:200].to_csv("half.csv", index=False)
    run(f"{POISSON} small --summary --formula", "n ~ age")
    assert run(f"train -o other --family poisson {flags} --formula", terms).status == 0
    compared = run(f"compare small other {data}")
    assert (compared.status, bool(compared.err)) == (status, bool(message))
    assert message in compared.err


def test_an_exposure_is_not_counted_twice_in_silence(run, table):
    terms = "n ~ zone + offset(log(years))"
    gs.GLMRegressor("poisson", formula=terms).fit(table).save("p")
    for twice in (run(f"{POISSON} m --exposure years --formula", terms), run("predict p t.csv --exposure years")):
        assert twice.status == 1
        assert "would count twice" in twice.err
    assert "--offset is added" in run("evaluate p t.csv --offset shift").err
    run(f"{POISSON} m --offset shift --formula n~zone")
    assert "--exposure is added" in run("predict m t.csv --exposure years").err
    assert not run("predict m t.csv --offset years").err
    with pytest.warns(UserWarning, match="counts twice"):
        gs.GLMRegressor("poisson", formula=terms).fit(table, offset=table["shift"])


def test_a_weighted_fit_from_python_is_not_measured_without_weights_in_silence(run, table):
    gs.GLMRegressor("poisson", formula="I(n / years) ~ zone").fit(table, sample_weight=table.years).save("p")
    assert "name their column with --weight" in run("evaluate p t.csv").err
    assert not run("evaluate p t.csv --weight years").err
    assert not run("predict p t.csv").err


def test_a_column_cannot_be_both_dropped_and_a_term(run, table):
    assert "--drop names 'age'" in run(f"{POISSON} m --drop age --formula n~zone+log(age)").err


def test_the_left_side_names_the_target_in_pictures(run, table):
    gs.GLMRegressor("poisson", formula="n ~ zone").fit(table).save("p")
    run("show p --plot effects.svg")
    assert "Effects on n" in Path("effects.svg").read_text()
