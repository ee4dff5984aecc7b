from pathlib import Path

import numpy as np


def test_a_stored_summary_is_shown(run):
    """Of `train --family poisson --summary`, with 1 and 3 claims in zone n, and 5 and 7 in zone s."""
    summary = run("show --json", Path(__file__).parents[1] / "files" / "model-2-summary.safetensors").json["summary"]
    assert summary["names"] == ["(intercept)", "zone=s"]
    np.testing.assert_allclose(summary["coef"], np.log([2, 3]))
    np.testing.assert_allclose(summary["std_error"], np.sqrt([1 / 4, 1 / 4 + 1 / 12]))
