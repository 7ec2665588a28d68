"""The untuned choice against the winner of `kctl tune` itself. Run with tests/ on PYTHONPATH.

Other options go to `kctl tune`.
"""

import argparse
import json
import sys
from pathlib import Path

from daemons import gpu_daemon
from tables import Row, Table, label
from targets import tuning_summary

from support import BUILD, run
from support.daemon import Daemon

SHAPE_COLUMNS = ["group", "type", "a", "b", "m", "n", "k", "batch"]
# Each column of the result, and its field in kctl's report.
TUNING_COLUMNS = {
    "untuned_us": "model_microseconds",
    "tuned_us": "microseconds",
    "untuned_kernel": "model_kernel",
    "kernel": "kernel",
    "slices": "slices",
    "raster": "raster",
    "swizzle": "swizzle",
}
SHAPE_SECONDS_MAX = 900
BAD_USAGE = 2


def list_shapes(options: argparse.Namespace) -> list[Row]:
    flags = [f"--{name}={getattr(options, name)}" for name in ("shapes", "random", "seed", "rows")]
    return Table.parse(run(BUILD / "bench/kernel-bench", "shapes", *flags).stdout).rows


def tune(daemon: Daemon, shape: Row, flags: list[str]) -> list[str]:
    """Each shape has a process of its own, so that a failure or an interruption loses no other."""
    file = daemon.folder / "shape.tsv"
    file.write_text("\t".join(SHAPE_COLUMNS) + "\n" + "\t".join(shape[name] for name in SHAPE_COLUMNS))
    words = ("tune", "--dry-run", "--json", "--shapes", file, *flags)
    done = daemon.kctl(*words, status=None, timeout=SHAPE_SECONDS_MAX)
    if done.returncode == BAD_USAGE:
        sys.exit(done.stderr)
    if done.returncode:
        print(f"FAILED {label(shape)}: {done.stderr}", file=sys.stderr)
        return ["-"] * len(TUNING_COLUMNS)
    (outcome,) = json.loads(done.stdout)["problems"]
    return [str(outcome[field]) for field in TUNING_COLUMNS.values()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--shapes", type=Path, default=Path(__file__).with_name("shapes.tsv"))
    parser.add_argument("--random", type=int, default=100, help="how many random shapes follow those")
    parser.add_argument("--seed", type=int, default=5, help="of those; not one that the model was fitted to")
    parser.add_argument("--rows", default="*", help="only shapes whose label matches, like 'random/*'")
    parser.add_argument("--cache", type=Path, default=BUILD / "bench/tuning.db", help="keeps the kernels")
    parser.add_argument("-o", "--output", type=Path, default=BUILD / "bench/tuning.tsv")
    options, flags = parser.parse_known_args()
    shapes = list_shapes(options)
    with gpu_daemon(options.cache.resolve()) as daemon, options.output.open("w", buffering=1) as file:
        print("#", daemon.json("status")["devices"][0]["name"], file=file)
        print(*SHAPE_COLUMNS, *TUNING_COLUMNS, sep="\t", file=file)
        for shape in shapes:
            line = "\t".join([*(shape[name] for name in SHAPE_COLUMNS), *tune(daemon, shape, flags)])
            print(line, file=file)
            print(line, flush=True)
    rows = Table.parse(options.output.read_text()).rows
    print(*tuning_summary(rows), sep="\n")
    return any(row["kernel"] == "-" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
