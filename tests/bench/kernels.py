"""Runs kernel-bench, keeps its table, and compares it with the targets.

python3 tests/bench/kernels.py race|sweep|survey|errors [-o FILE] [options of kernel-bench]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tables import Table
from targets import race_summary, survey_summary, sweep_summary

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("GEMMD_BUILD", "build")
SUMMARIES = {
    "race": race_summary,
    "sweep": sweep_summary,
    "survey": survey_summary,
    "errors": lambda rows: [],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("mode", choices=SUMMARIES)
    parser.add_argument(
        "-o", "--output", type=Path, help="the default is MODE.tsv in the build's bench folder"
    )
    arguments, rest = parser.parse_known_args()
    output = arguments.output or BUILD / "bench" / f"{arguments.mode}.tsv"
    shapes = [] if arguments.mode == "sweep" else ["--shapes", Path(__file__).with_name("shapes.tsv")]
    with output.open("w") as file:
        done = subprocess.run([BUILD / "bench/kernel-bench", *shapes, arguments.mode, *rest], stdout=file)
    text = output.read_text()
    if arguments.mode not in ("survey", "sweep"):
        print(text)
    print(*SUMMARIES[arguments.mode](Table.parse(text).rows), sep="\n")
    return done.returncode


if __name__ == "__main__":
    sys.exit(main())
