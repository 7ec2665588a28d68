"""Reads what the benchmark programs write: comment lines, then TSV with a header."""

import csv
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

Row = dict[str, str]


@dataclass
class Table:
    comments: list[str]
    rows: list[Row]

    @staticmethod
    def parse(text: str) -> "Table":
        lines = text.splitlines()
        comments = [line.lstrip("# ") for line in lines if line.startswith("#")]
        data = (line for line in lines if not line.startswith("#"))
        return Table(comments, list(csv.DictReader(data, delimiter="\t")))


def figure(row: Row, column: str) -> float:
    """NaN where nothing was measured."""
    return math.nan if row[column] == "-" else float(row[column])


def size(row: Row) -> str:
    return "x".join(row[name] for name in ("m", "n", "k", "batch")[: 3 if row["batch"] == "1" else 4])


def label(row: Row) -> str:
    return f"{row['group']}/{row['type']}/{row['a'][0]}{row['b'][0]}/{size(row)}"


def geometric_mean(values: Iterable[float]) -> float:
    """NaN if any is, so that a failed row cannot improve a mean by dropping out."""
    logarithms = [math.log(value) for value in values]
    return math.exp(statistics.fmean(logarithms)) if logarithms else math.nan


def least(values: Iterable[float]) -> float:
    return min(values, key=lambda value: (not math.isnan(value), value))
