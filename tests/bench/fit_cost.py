"""Fits the cost model to surveys of Hopper GPUs, and rewrites kernels/plan/cost_constants.h.

    python3 tests/bench/fit_cost.py [--dry-run] [--hold-out] SURVEY.tsv...

What matters is which of a shape's candidates is quickest. So errors count against each shape's own mean
error, and count most for candidates that are, or are estimated to be, near the best. A second pass then
lessens the time that the choices themselves lose.
"""

import argparse
import ctypes
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares, minimize
from tables import Row, Table, figure, label

Vector = NDArray[np.float64]

ROOT = Path(__file__).resolve().parents[2]
CONSTANTS = ROOT / "kernels/plan/cost_constants.h"
CONSTANT = re.compile(r"X\(([A-Z0-9_]+), ([0-9.e+-]+)\)")
MEMORY_GBS = {"H100": 3352, "H200": 4814}
REACH = np.log(3)  # a fit that moves a constant further is making up for something that the model lacks
BLUR = 0.012
SQUARES_WEIGHT = 0.2
NEARNESS = 0.15  # of the logarithm of a time
ABSOLUTE_WEIGHT = 0.15
INERTIA = 0.08  # holds constants that the surveys say little about


class Model:
    def __init__(self, folder: Path) -> None:
        sources = [
            *ROOT.glob("kernels/plan/*.c"),
            *(ROOT / f"proto/{name}.c" for name in ("dtype", "error", "problem")),
        ]
        flags = ["-O2", "-shared", "-fPIC", "-fno-math-errno", "-D_GNU_SOURCE", "-DCOST_FITTING", f"-I{ROOT}"]
        subprocess.run(
            ["cc", *flags, ROOT / "tests/bench/fit/estimates.c", *sources, "-lm", "-o", folder / "model.so"],
            check=True,
        )
        self.library = ctypes.CDLL(str(folder / "model.so"))
        self.library.estimates_add.restype = ctypes.c_bool
        count = len(CONSTANT.findall(CONSTANTS.read_text()))
        self.constants = np.ctypeslib.as_array(
            (ctypes.c_double * count).in_dll(self.library, "cost_constants")
        )
        self.rows: list[Row] = []

    def add(self, row: Row, memory_gbs: int) -> bool:
        extents = (ctypes.c_int64 * 4)(*(int(row[name]) for name in ("m", "n", "k", "batch")))
        layouts = (row["a"][0] + row["b"][0]).encode()
        taken = self.library.estimates_add(
            row["type"].encode(), layouts, extents, row["kernel"].encode(), int(row["slices"]), memory_gbs
        )
        self.rows += [row] * taken
        return bool(taken)

    def log_estimates(self, log_constants: Vector) -> Vector:
        self.constants[:] = np.exp(log_constants)
        estimates = np.empty(len(self.rows))
        self.library.estimates_compute(estimates.ctypes.data_as(ctypes.c_void_p))
        return np.log(estimates)


class Races:
    """Times that were taken side by side: a shape's heats, or its longer final."""

    def __init__(self, model: Model, paths: list[Path]) -> None:
        members = defaultdict(list)
        for path in paths:
            table = Table.parse(path.read_text())
            memory_gbs = next(rate for name, rate in MEMORY_GBS.items() if name in table.comments[0])
            for row in table.rows:
                for column in ("us", "final_us"):
                    if row[column] != "-" and model.add(row, memory_gbs):
                        members[path, label(row), column].append((len(model.rows) - 1, figure(row, column)))
        self.names = list(members)
        self.race = np.empty(len(model.rows), int)
        self.log_times = np.empty(len(model.rows))
        for number, entries in enumerate(members.values()):
            for index, time in entries:
                self.race[index], self.log_times[index] = number, np.log(time)

    def behind(self, values: Vector) -> Vector:
        least = np.full(len(self.names), np.inf)
        np.minimum.at(least, self.race, values)
        return values - least[self.race]

    def residuals(self, log_estimates: Vector, weights: Vector) -> Vector:
        errors = log_estimates - self.log_times
        means = np.bincount(self.race, errors * weights) / (np.bincount(self.race, weights) + 1e-12)
        return np.asarray(np.sqrt(weights) * (errors - (1 - ABSOLUTE_WEIGHT) * means[self.race]))

    def regrets(self, log_estimates: Vector) -> Vector:
        """For each race, the time lost by choosing on the estimates, blurred so that it has a gradient."""
        chances = np.exp(-self.behind(log_estimates) / BLUR)
        lost = np.bincount(self.race, chances * self.behind(self.log_times))
        return np.asarray(lost / np.bincount(self.race, chances))

    def gaps(self, log_estimates: Vector) -> Vector:
        """For each race, the time of the least estimate over the least time."""
        gaps = np.ones(len(self.names))
        chosen = self.behind(log_estimates) == 0
        gaps[self.race[chosen]] = np.exp(self.behind(self.log_times)[chosen])
        return gaps


def fit(model: Model, races: Races, training: NDArray[np.bool_]) -> Vector:
    start = current = np.log(model.constants)
    for _ in range(3):
        nearest = np.minimum(races.behind(races.log_times), races.behind(model.log_estimates(current)))
        weights = (np.exp(-nearest / NEARNESS) + 0.02) * training[races.race]

        def residuals(trial: Vector, weights: Vector = weights) -> Vector:
            return np.concatenate(
                [races.residuals(model.log_estimates(trial), weights), INERTIA * (trial - start)]
            )

        current = least_squares(
            residuals,
            current,
            loss="soft_l1",
            f_scale=0.04,
            max_nfev=12,
            bounds=(start - REACH, start + REACH),
        ).x

    def loss(trial: Vector) -> float:
        estimates = model.log_estimates(trial)
        squares = np.sum(races.residuals(estimates, weights) ** 2) + np.sum((INERTIA * (trial - start)) ** 2)
        return float(np.sum(races.regrets(estimates)[training]) + SQUARES_WEIGHT * squares)

    bounds = np.stack([start - REACH, start + REACH], axis=1)
    return np.asarray(minimize(loss, current, method="L-BFGS-B", bounds=bounds, options={"maxiter": 120}).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", nargs="+", type=Path)
    parser.add_argument("--dry-run", action="store_true", help="leave the constants as they are")
    parser.add_argument(
        "--hold-out", action="store_true", help="fit to three shapes in four, and judge on the rest"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = Model(Path(folder))
    races = Races(model, arguments.surveys)
    held = sorted({name for _, name, _ in races.names})[::4] if arguments.hold_out else []
    training = np.array([name not in held for _, name, _ in races.names])
    judged = np.array([column == "us" for _, _, column in races.names]) & (~training if held else training)
    before = races.gaps(model.log_estimates(np.log(model.constants)))[judged]
    fitted = fit(model, races, training)
    after = races.gaps(model.log_estimates(fitted))[judged]
    print(
        f"{len(after)} shapes: the choice took {before.mean():.3f} of the best time, now {after.mean():.3f}"
    )
    if not arguments.dry_run:
        values = iter(np.exp(fitted))
        CONSTANTS.write_text(
            CONSTANT.sub(lambda found: f"X({found[1]}, {next(values):.4g})", CONSTANTS.read_text())
        )


if __name__ == "__main__":
    main()
