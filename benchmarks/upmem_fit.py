"""Fit the constants of the upmem profile to half of the timings of real hardware, and judge them on the other half.

    GRAMSTEP_DATA=FOLDER python benchmarks/upmem_fit.py

FOLDER/upmem_timings.csv holds the timings that VIA Research published with uPIMulator. Odd rows are held out.
"""

import csv
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from gramstep.simulation.profiles import load_profile

GUESSES = {
    "launch": 1e-4,
    **dict.fromkeys(("multiply_add", "add", "accumulate"), 20),
    **dict.fromkeys(("to_latency", "from_latency"), 1e-4),
    **dict.fromkeys(("to_bandwidth", "from_bandwidth"), 3e8),
    **dict.fromkeys(("to_scaling", "from_scaling"), 0.5),
}
MEASURES = ("kernel_ms", "to_dpu_ms", "from_dpu_ms")


def predicted(dpus, timing):
    count = int(timing["dpus"])
    size = int(timing["size"]) / count
    instructions, read, written, sent, fetched = {
        # Rows of 64 int32; the vector is read again for each.
        "GEMV": (64 * size * dpus.multiply_add, 512 * size, 4 * size, 256 * (size + 1), 4 * size),
        "VA": (size * dpus.add, 8 * size, 4 * size, 8 * size, 4 * size),
        "RED": (size * dpus.accumulate, 8 * size, 0, 8 * size, 8),
    }[timing["kernel"]]
    kernel = dpus.kernel(instructions, dpus.streamed(read, written))
    return kernel, dpus.to_dpus(count, sent), dpus.from_dpus(count, fetched)


def ratios(dpus, timings):
    measured = [[float(timing[name]) / 1e3 for name in MEASURES] for timing in timings]
    return np.array([predicted(dpus, timing) for timing in timings]) / measured


def halves():
    with open(Path(os.environ.get("GRAMSTEP_DATA", "data"), "upmem_timings.csv")) as file:
        timings = list(csv.DictReader(file))
    return timings[::2], timings[1::2]


def fitted(timings):
    base = load_profile("upmem")

    def misfit(logs):
        return np.log(ratios(replace(base, **dict(zip(GUESSES, np.exp(logs), strict=True))), timings)).ravel()

    best = least_squares(misfit, np.log(list(GUESSES.values())), loss="soft_l1", f_scale=0.1)
    return dict(zip(GUESSES, np.exp(best.x), strict=True))


def errors():
    """Of the profile as it is shipped, on the half that was not fitted: a column for each of MEASURES."""
    return np.abs(ratios(load_profile("upmem"), halves()[1]) - 1)


if __name__ == "__main__":
    for name, value in fitted(halves()[0]).items():
        print(f"{name} = {value:.4g}")
    for name, error in zip(MEASURES, np.median(errors(), axis=0), strict=True):
        print(f"# the shipped profile's median error in {name}: {error:.1%}")
