"""Draws the benchmarks' charts, and prints a race's Markdown tables.

python3 tests/bench/figures.py build/bench/race.tsv --chart docs/race.svg
"""

import argparse
import importlib.util
import math
import sys
from pathlib import Path

from tables import Row, Table, figure, size
from targets import constant_ratio, race_results, ratio, verdict

AHEAD, BEHIND, INK = "#1b7f5c", "#c2410c", "#333333"
STYLE = {"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "gemmd", "text.color": INK}
RATIO_LABEL = "cuBLASLt's time over gemmd's: right of 1, gemmd is faster"
TICKS = [0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8]


def markdown(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def shown(value: float, style: str) -> str:
    return "" if math.isnan(value) else format(value, style)


def row_cells(row: Row) -> list[str]:
    share = shown(figure(row, "limit_us") / figure(row, "us"), ".0%")
    return [
        row["group"],
        row["type"],
        f"{row['a']}, {row['b']}",
        size(row).replace("x", "\N{MULTIPLICATION SIGN}"),
        shown(figure(row, "cublaslt_us"), ".1f"),
        shown(figure(row, "us"), ".1f"),
        shown(ratio(row), ".2f") or "failed",
        shown(constant_ratio(row), ".2f"),
        shown(figure(row, "tflops"), ".0f"),
        share and f"{share} of {row['limit']}",
    ]


def rows_table(table: Table) -> str:
    header = ["Group", "Type", "A, B", "m, n, k, batch", "cuBLASLt, µs", "gemmd, µs", "Ratio", "B constant"]
    return markdown([*header, "TFLOP/s", "Hardware limit"], [row_cells(row) for row in table.rows])


def tables(table: Table) -> str:
    targets = [
        [name, str(count), f"{value:.3f}", f"{aim:.2f}", verdict(value >= aim).lower()]
        for name, count, value, aim in race_results(table.rows)
    ]
    summary = markdown(["Rows", "Count", "Ratio", "Target", "Outcome"], targets)
    return "\n\n".join([*table.comments, summary, rows_table(table)])


def draw(table: Table, path: Path) -> None:
    """One bar a row, on a logarithmic scale so that a loss looks as large as a like gain."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [row for row in table.rows if not math.isnan(ratio(row))]
    ratios = [ratio(row) for row in rows]
    names = [f"{row['group']}  {row['type']} {row['a'][0]}{row['b'][0]}  {size(row)}" for row in rows]
    with rc_context(STYLE):
        chart = Figure(figsize=(8, 1.2 + 0.17 * len(rows)), layout="constrained")
        axes = chart.add_subplot(xscale="log", xlabel=RATIO_LABEL)
        colours = [AHEAD if value >= 1 else BEHIND for value in ratios]
        bars = axes.barh(range(len(rows)), [value - 1 for value in ratios], left=1, color=colours)
        axes.bar_label(bars, [f"{value:.2f}" for value in ratios], padding=2)
        axes.axvline(1, color=INK, linewidth=0.8)
        axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
        axes.set_yticks(range(len(rows)), names)
        axes.set(xlim=(min([1, *ratios]) / 1.2, max([1, *ratios]) * 1.2), ylim=(len(rows), -1))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        chart.suptitle(" ".join(table.comments), fontsize=7)
        chart.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def draw_sweep(rows: list[Row], path: Path) -> None:
    """A histogram of the ratios, eight bars to a doubling. The outer bars hold all that lies beyond them."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    edges = [2 ** (step / 8) for step in range(-16, 25)]
    ratios = [min(max(ratio(row), edges[0]), edges[-1]) for row in rows if not math.isnan(ratio(row))]
    with rc_context(STYLE):
        chart = Figure(figsize=(8, 2.6), layout="constrained")
        axes = chart.add_subplot(xscale="log", xlabel=RATIO_LABEL, ylabel="problems")
        axes.hist([value for value in ratios if value < 1], edges, color=BEHIND, rwidth=0.9)
        axes.hist([value for value in ratios if value >= 1], edges, color=AHEAD, rwidth=0.9)
        axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        chart.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def draw_programs(table: Table, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = sorted(table.rows, key=lambda row: figure(row, "ratio"))
    ratios = [figure(row, "ratio") for row in rows]
    with rc_context(STYLE | {"font.size": 9}):
        chart = Figure(figsize=(8, 0.8 + 0.26 * len(rows)), layout="constrained")
        axes = chart.add_subplot(xlabel="Speed under kctl exec; 1 is the same program without it")
        colours = [AHEAD if ratio >= 1 else BEHIND for ratio in ratios]
        bars = axes.barh([row["program"] for row in rows], ratios, color=colours)
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.axvline(1, color=INK, linewidth=0.8, zorder=0)
        axes.margins(x=0.08, y=0.01)
        axes.spines[["top", "right"]].set_visible(False)
        chart.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", type=Path, help="the TSV that kernel-bench wrote")
    parser.add_argument("--chart", type=Path, help="an .svg or .png to write; needs matplotlib")
    arguments = parser.parse_args()
    table = Table.parse(arguments.race.read_text())
    print(tables(table))
    if arguments.chart and not importlib.util.find_spec("matplotlib"):
        print("no chart: matplotlib is not installed", file=sys.stderr)
    elif arguments.chart:
        draw(table, arguments.chart)


if __name__ == "__main__":
    main()
