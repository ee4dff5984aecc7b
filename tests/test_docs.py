"""The site builds, and each page's `sh` and `python` blocks run, in order. A `bash` block needs a cluster."""

import lzma
import os
import re
import shlex
import subprocess
import sys
from html import unescape
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from support import make_case, run

import gramstep as gs
from gramstep.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INTERPRETED = {"TRITON_INTERPRET": "1"}
METHODS = {"fit", "partial_fit", "path", "predict", "predict_proba", "score", "summary", "save", "export"}
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case, rng = make_case("logistic", 120, sparse=True), np.random.default_rng(0)
    for name in ("train.svm", "test.svm"):
        dump_svmlight_file(case.X.toarray(), case.y, name, zero_based=False)
        Path(f"{name}.xz").write_bytes(lzma.compress(Path(name).read_bytes()))
    columns = {
        "Exposure": rng.uniform(0.1, 1, 120),
        "Area": rng.choice(list("ABC"), 120),
        "Age": rng.integers(18, 80, 120),
    }
    claims = rng.poisson(columns["Exposure"] * np.where(columns["Area"] == "A", 4, 1))
    table = pd.DataFrame({"IDpol": range(120), "ClaimNb": claims} | columns)
    table.to_parquet("policies.parquet")
    for name in ("policies.csv", "holdout.csv"):
        table.to_csv(name, index=False)
    gs.LogisticRegression().fit(case.X, case.y).save("model.safetensors")
    write_motor_tables()


def write_motor_tables(rows=3000):
    """Generated, with the columns of freMTPL2 that the pricing tutorial reads."""
    rng = np.random.default_rng(0)
    ranges = {"DrivAge": (18, 30), "VehAge": (0, 20), "BonusMalus": (50, 120), "Density": (1, 9000)}
    levels = {"Area": list("ABC"), "VehGas": ["Diesel", "Regular"], "Region": [f"R{code}" for code in range(20)]}
    table = pd.DataFrame({name: rng.integers(*ends, rows) for name, ends in ranges.items()})
    table = table.assign(**{name: rng.choice(each, rows) for name, each in levels.items()}, IDpol=range(rows))
    table["Exposure"], risk = rng.uniform(0.1, 1, rows), np.exp(table.Region.str[1:].astype(int) % 3 / 6)
    table["ClaimNb"] = rng.poisson(table.Exposure * risk * table.BonusMalus / 100)
    table.to_parquet("freMTPL2freq.parquet")
    claims = table[["IDpol"]].iloc[np.repeat(range(rows), table.ClaimNb)]
    claims.assign(ClaimAmount=rng.gamma(2, 900, len(claims))).to_parquet("freMTPL2sev.parquet")


def run_command(words, variables):
    words = [Template(word).safe_substitute(variables) for word in words]
    if not words or "=" in words[0]:
        variables.update(word.split("=", 1) for word in words)
    elif words[0] == "gramstep":
        with pytest.raises(SystemExit, match=r"^0$"):
            main(words[1:])
    else:
        done = run(*words)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, users_folder):
    blocks, names, variables = BLOCK.findall(page.read_text()), {}, {}
    program = "".join(text for language, text in blocks if language == "python")
    apart = "mpi4py" in program or "cuda" in program  # MPI starts, and Triton picks its mode, once in a process
    for language, text in blocks:
        if language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_command(shlex.split(line, comments=True), variables)
        elif not apart:
            exec(compile(text, page.name, "exec"), names)
    if apart:
        subprocess.run([sys.executable, "-c", program], check=True, timeout=120, env=os.environ | INTERPRETED)


def test_the_site_builds_strictly(tmp_path):
    """One test, so that it is built once. MkDocs checks the links and anchors of every page but the README."""
    done = run(sys.executable, "-m", "mkdocs", "build", "-f", ROOT / "mkdocs.yml", "-d", tmp_path)
    assert done.returncode == 0, done.stderr
    site = {
        path.relative_to(tmp_path).with_suffix("").as_posix(): path.read_text() for path in tmp_path.rglob("*.html")
    }

    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / "README.md").read_text()):
        assert (ROOT / path).is_file(), path
        assert not anchor or f'id="{anchor}"' in site[Path(path).stem.lower()], (path, anchor)

    for name, html in site.items():
        assert not re.findall(r'<(?:link|script|img|iframe)[^>]* (?:src|href)="(?:https?:)?//[^"]*', html), name

    for name in gs.__all__:
        public, html = getattr(gs, name), site[f"api/{name}"]
        has = {method for method in METHODS if hasattr(public, "fit") and hasattr(public(), method)}
        shown = set(re.findall(rf'<h2 id="gramstep\.{name}\.(\w+)"', html))
        assert shown & METHODS == has, name
        assert not re.findall(r"\$[a-zX]\w*", html), name  # the place of text that docstrings share
    words = unescape(re.sub(r"<[^>]*>|\s", "", site["api/LogisticRegression"]))
    assert 'penalty({"l1","l2","elasticnet",None},default:"deprecated")' in words
