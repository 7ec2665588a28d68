"""Writes the benchmarks' results into docs/performance.md, draws its charts, and keeps the drop-in's races.

    python3 tests/bench/publish.py build/bench

Each table of the page lies between `<!-- NAME -->` and `<!-- end -->`. One whose results are not in the
folder stays as it is.
"""

import argparse
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from figures import draw, draw_programs, draw_sweep, markdown, rows_table, shown
from tables import Row, Table, figure, geometric_mean, size
from targets import SWEEP_LEAST, SWEEP_USUAL, race_results, ratio

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
RACES = Path(__file__).resolve().parents[1] / "data/cublas-races.tsv"
WORST_ROWS = 10


def groups_table(table: Table) -> str:
    lines = [[name, str(count), f"{value:.2f}"] for name, count, value, _ in race_results(table.rows)]
    return f"{table.comments[0]}:\n\n{markdown(['Rows', 'Count', 'Ratio'], lines)}"


def sweep_table(table: Table, rows: list[Row]) -> str:
    kinds = defaultdict(list)
    for row in rows:
        kinds[row["type"]].append(ratio(row))
    lines = [
        [name, str(len(ratios)), f"{geometric_mean(ratios):.2f}"]
        + [str(sum(not value >= bound for value in ratios)) for bound in (SWEEP_USUAL, SWEEP_LEAST)]
        for name, ratios in [*sorted(kinds.items()), ("all", [ratio(row) for row in rows])]
    ]
    header = ["Type", "Problems", "Ratio", f"Under {SWEEP_USUAL}", f"Under {SWEEP_LEAST}"]
    return f"{table.comments[0]}:\n\n{markdown(header, lines)}"


def worst_table(rows: list[Row]) -> str:
    worst = sorted(rows, key=lambda row: (not math.isnan(ratio(row)), ratio(row)))[:WORST_ROWS]
    lines = [
        [
            row["type"],
            f"{row['a']}, {row['b']}",
            size(row).replace("x", "\N{MULTIPLICATION SIGN}"),
            row["epilogue"].strip("-"),
            shown(figure(row, "cublaslt_us"), ".1f"),
            shown(figure(row, "us"), ".1f"),
            shown(ratio(row), ".2f") or "failed",
            row["kernel"].split("_")[0],
        ]
        for row in worst
    ]
    header = ["Type", "A, B", "m, n, k, batch", "Epilogue", "cuBLASLt, µs", "gemmd, µs", "Ratio", "Family"]
    return markdown(header, lines)


def printed_tables(printed: str) -> str:
    """The Markdown tables in what a benchmark printed, without the columns that only maintainers need."""
    found: list[list[list[str]]] = [[]]
    for line in re.findall(r"^\|.*", printed, re.M):
        if re.match(r"\| ?---", line):
            found.append([found[-1].pop()])
        else:
            found[-1].append([cell.strip() for cell in line.split("|")[1:-1]])
    texts = []
    for lines in found[1:]:
        kept = [index for index, name in enumerate(lines[0]) if name not in ("Target", "Kernel")]
        header, *rows = ([line[index] for index in kept] for line in lines)
        texts.append(markdown(header, rows))
    return "\n\n".join(texts)


def keep_races(folder: Path, output: Path) -> None:
    """The races to which a test holds the drop-in cuBLAS's rule."""
    paths = [folder / f"{name}.tsv" for name in ("race", "sweep", "decode")]
    if all(path.exists() for path in paths):
        races = [Table.parse(path.read_text()) for path in paths]
        columns = ["type", "a", "b", "m", "n", "k", "batch", "ratio"]
        rows = [[row[name] for name in columns] for race in races for row in race.rows if row["ratio"] != "-"]
        lines = [f"# {races[0].comments[0]}", *map("\t".join, [columns, *rows])]
        output.write_text("\n".join(lines) + "\n")


def tables(folder: Path, charts: Path) -> Iterator[tuple[str, str]]:
    for path in folder.glob("*.txt"):
        yield path.stem, printed_tables(path.read_text())
    found = {path.stem: Table.parse(path.read_text()) for path in folder.glob("*.tsv")}
    if race := found.get("race"):
        draw(race, charts / "race.svg")
        yield "race", groups_table(race)
        yield "race rows", rows_table(race)
    if programs := found.get("exec"):
        draw_programs(programs, charts / "exec.svg")
    if cliffs := found.get("cliffs"):
        yield "cliffs", groups_table(cliffs)
    if sweep := found.get("sweep"):
        rows = [row for row in sweep.rows if row["cublaslt_us"] != "-"]
        draw_sweep(rows, charts / "sweep.svg")
        yield "sweep", sweep_table(sweep, rows)
        yield "sweep worst", worst_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--page", type=Path, default=PAGE)
    parser.add_argument("--races", type=Path, default=RACES)
    arguments = parser.parse_args()
    text = arguments.page.read_text()
    for name, table in tables(arguments.folder, arguments.page.parent):
        before, start, rest = text.partition(f"<!-- {name} -->\n")
        if not start:
            raise SystemExit(f"{arguments.page} has no place for the table '{name}'")
        text = f"{before}{start}{table}\n{rest[rest.index('<!-- end -->') :]}"
    arguments.page.write_text(text)
    keep_races(arguments.folder, arguments.races)


if __name__ == "__main__":
    main()
