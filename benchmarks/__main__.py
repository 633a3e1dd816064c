"""Runs benchmarks and prints their rows as Markdown tables: python -m benchmarks [NAME]..."""

import sys
from collections.abc import Iterable
from importlib import import_module
from itertools import chain, groupby
from typing import Any

NAMES = (
    "ranking",
    "whole_job",
    "threads",
    "tuning",
    "growth",
    "future",
    "nightly",
    "published",
    "ratings",
    "knn",
    "quality",
    "upkeep",
    "serving",
    "release",
    "live",
    "shop",
    "shapes",
    "loading",
    "cross_validation",
    "scale",
    "embeddings",
    "spark",
)


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)


def print_tables(rows: Iterable[dict[str, Any]]) -> None:
    """Print each row as soon as it is measured, in a new table whenever the columns change."""
    for columns, group in groupby(rows, key=tuple):
        for line in chain(
            [columns, ["---"] * len(columns)], (map(format_cell, row.values()) for row in group)
        ):
            print(f"| {' | '.join(line)} |", flush=True)
        print()


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        benchmark = import_module(f"benchmarks.{name}")
        print(f"## {name}\n\n{benchmark.__doc__}\n", flush=True)
        print_tables(benchmark.run())
