"""Fits the cost model to surveys of Hopper GPUs, and rewrites the COST lines under kernels/.

    python3 tests/bench/fit_cost.py [--dry-run] [--only PREFIX,...] [SURVEY.tsv...]

The surveys are by default those in fit/surveys, whose *held_out.tsv are never fitted and judge the result.
Every fit starts from fit/priors.tsv, so the same surveys give the same constants.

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
from scipy.optimize import minimize
from tables import Row, Table, figure, label

Vector = NDArray[np.float64]

ROOT = Path(__file__).resolve().parents[2]
PLANNER = sorted(
    path for part in ("core", "families", "plan") for path in ROOT.glob(f"kernels/{part}/**/*.c")
)
PRIORS = Path(__file__).parent / "fit/priors.tsv"
HELD_OUT = Path(__file__).parent / "fit/surveys/held_out.tsv"
SHAPES = Path(__file__).with_name("shapes.tsv")
CONSTANT = re.compile(r"^COST\(([A-Z0-9_]+),\s+([0-9.e+-]+)\)", re.MULTILINE)
MEMORY_GBS = {"H100": 3352, "H200": 4814}
REACH = np.log(3)  # a fit that moves a constant further is making up for something that the model lacks
BLUR = 0.015
NEARNESS = 0.15  # of the logarithm of a time
OUTLIER = 0.08  # larger errors count in proportion, not by their square
ABSOLUTE_WEIGHT = 0.15
LISTED_WEIGHT = 6  # the benchmark's shapes stand for the commonest work
INERTIA = 0.01  # holds constants that the surveys say little about
STEP_MAX, DAMPING = 0.5, 0.5  # keep a step where the estimates are still about linear
ERROR_STEPS, CHOICE_STEPS = 2, 6


class Conditions(ctypes.Structure):
    _fields_ = (("memory_gbs", ctypes.c_int), ("wgmma", ctypes.c_bool), ("constant_b", ctypes.c_bool))


class Model:
    def __init__(self, folder: Path, prefix: tuple[str, ...]) -> None:
        sources = [
            *PLANNER,
            *(ROOT / f"proto/{name}.c" for name in ("convert", "dtype", "error", "problem")),
            *ROOT.glob("proto/ops/**/*.c"),
        ]
        flags = ["-O1", "-shared", "-fPIC", "-fno-math-errno", "-D_GNU_SOURCE", "-DCOST_FITTING", f"-I{ROOT}"]
        subprocess.run(
            ["cc", *flags, ROOT / "tests/bench/fit/estimates.c", *sources, "-lm", "-o", folder / "model.so"],
            check=True,
        )
        self.library = ctypes.CDLL(str(folder / "model.so"))
        self.library.estimates_add.restype = ctypes.c_bool
        priors = Table.parse(PRIORS.read_text()).rows
        self.priors = {row["name"]: float(row["value"]) for row in priors if row["name"].startswith(prefix)}
        self.constants = {
            name: ctypes.c_double.in_dll(self.library, f"cost_constant_{name}") for name in self.priors
        }
        self.rows: list[Row] = []

    def add(self, row: Row, conditions: Conditions) -> bool:
        extents = (ctypes.c_int64 * 4)(*(int(row[name]) for name in ("m", "n", "k", "batch")))
        layouts = (row["a"][0] + row["b"][0]).encode()
        settings = (ctypes.c_int * 3)(*(int(row[name]) for name in ("slices", "raster", "swizzle")))
        taken = self.library.estimates_add(
            row["type"].encode(), layouts, extents, row["kernel"].encode(), settings, ctypes.byref(conditions)
        )
        self.rows += [row] * taken
        return bool(taken)

    def log_estimates(self, log_constants: Vector) -> Vector:
        for constant, value in zip(self.constants.values(), np.exp(log_constants), strict=True):
            constant.value = value
        estimates = np.empty(len(self.rows))
        self.library.estimates_compute(estimates.ctypes.data_as(ctypes.c_void_p))
        return np.log(estimates)

    def slopes(self, log_constants: Vector) -> Vector:
        """Of each logarithm of an estimate, against each logarithm of a constant."""
        nudge, here = 1e-3, self.log_estimates(log_constants)
        nudged = log_constants + nudge * np.eye(len(log_constants))
        return np.stack([(self.log_estimates(trial) - here) / nudge for trial in nudged], axis=1)


class Races:
    """Times that were taken side by side: a shape's heats, or its longer final."""

    def __init__(self, model: Model, paths: list[Path]) -> None:
        members = defaultdict(list)
        for path in paths:
            table = Table.parse(path.read_text())
            title = table.comments[0]
            memory_gbs = next(rate for name, rate in MEMORY_GBS.items() if name in title)
            conditions = Conditions(memory_gbs, "sm_90a" in title, "B constant" in title)
            for row in table.rows:
                for column in ("us", "final_us"):
                    if row[column] != "-" and model.add(row, conditions):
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

    def means(self, values: Vector, weights: Vector) -> Vector:
        """For each time, the weighted mean over its race."""
        totals = np.bincount(self.race, weights) + 1e-12
        return np.asarray((np.bincount(self.race, values * weights) / totals)[self.race])

    def error(self, log_estimates: Vector, weights: Vector) -> tuple[float, Vector]:
        """How far the estimates are from the times, and its gradient."""
        errors = log_estimates - self.log_times
        errors = errors - (1 - ABSOLUTE_WEIGHT) * self.means(errors, weights)
        softened = np.sqrt(1 + weights * (errors / OUTLIER) ** 2)
        pulls = errors / softened
        gradient = 2 * weights * (pulls - (1 - ABSOLUTE_WEIGHT) * self.means(pulls, weights))
        return float(2 * OUTLIER**2 * np.sum(softened - 1)), gradient

    def regret(self, log_estimates: Vector, importance: Vector) -> tuple[float, Vector]:
        """The time lost by choosing on the estimates, blurred so that it has a gradient; and that."""
        chances = np.exp(-self.behind(log_estimates) / BLUR)
        shares = chances / np.bincount(self.race, chances)[self.race] * importance[self.race]
        lost = self.behind(self.log_times)
        return float(shares @ lost), shares * (self.means(lost, chances) - lost) / BLUR

    def gaps(self, log_estimates: Vector) -> Vector:
        """For each race, the time of the least estimate over the least time."""
        gaps = np.ones(len(self.names))
        chosen = self.behind(log_estimates) == 0
        gaps[self.race[chosen]] = np.exp(self.behind(self.log_times)[chosen])
        return gaps


def improve(
    model: Model, races: Races, start: Vector, current: Vector, importance: Vector, choosing: bool
) -> Vector:
    """One step from the current constants, on estimates taken as linear in them."""
    estimates, slopes = model.log_estimates(current), model.slopes(current)
    nearest = np.minimum(races.behind(races.log_times), races.behind(estimates))
    weights = (np.exp(-nearest / NEARNESS) + 0.02) * (importance > 0)[races.race]

    def loss(step: Vector) -> tuple[float, Vector]:
        trial, moved = estimates + slopes @ step, current + step - start
        error, error_gradient = races.error(trial, weights)
        regret, regret_gradient = races.regret(trial, importance * choosing)
        restraint = float(INERTIA * moved @ moved + DAMPING * step @ step)
        gradient = (error_gradient + regret_gradient) @ slopes + 2 * (INERTIA * moved + DAMPING * step)
        return error + regret + restraint, gradient

    bounds = np.clip(np.add.outer(start - current, [-REACH, REACH]), -STEP_MAX, STEP_MAX)
    found = minimize(loss, np.zeros_like(start), jac=True, method="L-BFGS-B", bounds=bounds)
    return np.asarray(current + found.x)


def fit(model: Model, races: Races, start: Vector, training: NDArray[np.bool_]) -> Vector:
    listed = {label(row) for row in Table.parse(SHAPES.read_text()).rows}
    importance = np.where([name in listed for _, name, _ in races.names], LISTED_WEIGHT, 1.0) * training
    current = start
    for step in range(ERROR_STEPS + CHOICE_STEPS):
        current = improve(model, races, start, current, importance, choosing=step >= ERROR_STEPS)
    return current


def store(values: dict[str, float]) -> None:
    def definition(found: re.Match[str]) -> str:
        return f"COST({found[1]}, {values.get(found[1], float(found[2])):.4g})"

    for path in PLANNER:
        if CONSTANT.search(text := path.read_text()):
            path.write_text(CONSTANT.sub(definition, text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", nargs="*", type=Path, default=sorted(HELD_OUT.parent.glob("*.tsv")))
    parser.add_argument("--dry-run", action="store_true", help="leave the constants as they are")
    parser.add_argument("--only", default="", metavar="PREFIX,...", help="fit only constants of such names")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = Model(Path(folder), tuple(arguments.only.split(",")))
    races = Races(model, arguments.surveys)
    training = np.array([not path.name.endswith(HELD_OUT.name) for path, _, _ in races.names])
    heats = np.array([column == "us" for _, _, column in races.names])
    before = races.gaps(
        model.log_estimates(np.log([constant.value for constant in model.constants.values()]))
    )
    fitted = fit(model, races, np.log(list(model.priors.values())), training)
    after = races.gaps(model.log_estimates(fitted))
    for kind, judged in (("shapes", heats & training), ("held-out shapes", heats & ~training)):
        if judged.any():
            took, takes = before[judged].mean(), after[judged].mean()
            print(f"{judged.sum()} {kind}: the choice took {took:.3f} of the best time, now {takes:.3f}")
    if not arguments.dry_run:
        store(dict(zip(model.priors, np.exp(fitted), strict=True)))


if __name__ == "__main__":
    main()
