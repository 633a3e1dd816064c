"""Runs training on a Spark cluster, with the SQL files and the solver that one machine uses.

This module has the options, and is the only one that can be imported without pyspark.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Protocol, runtime_checkable

from cfsql.algorithms import ALGORITHMS, get_algorithm_class
from cfsql.algorithms.base import Algorithm
from cfsql.errors import CfsqlError, format_option
from cfsql.options import Option, Options
lazy from cfsql.algorithms.factors.fitter import Fitter


@runtime_checkable
class Factorization(Protocol):
    """An algorithm that needs a `Fitter` for its vectors. Any other runs on Spark as plain SQL."""

    def fit_with(self, fitter: Fitter) -> Algorithm: ...


@dataclass(frozen=True)
class SparkOptions(Options):
    title: ClassVar[str] = "Spark"

    plan: Annotated[
        Literal["naive", "broadcast", "join", "blocked"] | None,
        Option("With --spark, how als moves its data. Default: broadcast or blocked, by size."),
    ] = None
    blocks: Annotated[
        int | None,
        Option(
            "With --spark, the blocks that als solves separately. Default: by size.", 1, 100_000
        ),
    ] = None
    spark_scratch: Annotated[
        str | None,
        Option("A directory that all executors can write. Default: Spark's checkpoint directory."),
    ] = None
    top_n: Annotated[
        int | None, Option("With --output-parquet, rows in each list. Default: 10.", 1, 100_000)
    ] = None

    def validate(self, algorithm: Algorithm, *, uses_spark: bool, is_export: bool) -> None:
        """Raise CfsqlError for an option that would have no effect, or cannot run."""
        names = [name for name, value in vars(self).items() if value is not None]
        if is_export:
            names.append("output_parquet")
        spark, output_parquet = format_option("spark"), format_option("output_parquet")
        for name in names:
            option = format_option(name)
            if not uses_spark:
                raise CfsqlError(f"{option} requires {spark}. Specify that too, or omit it.")
            if name in ("plan", "blocks") and not isinstance(algorithm, Factorization):
                raise CfsqlError(f"{option} is an option of als, not of {algorithm.name}.")
            if name == "top_n" and not is_export:
                raise CfsqlError(
                    f"{option} requires {output_parquet}. A model returns lists of any length."
                )
        if is_export and not algorithm.exports_from_spark:
            raise CfsqlError(
                f"{algorithm.name} finishes training on the driver, so it does not support"
                f" {output_parquet}.\nName a MODEL, or choose {format_option('algorithm', 'als')}."
            )
        if uses_spark and not algorithm.runs_on_spark:
            supported = [name for name in ALGORITHMS if get_algorithm_class(name).runs_on_spark]
            raise CfsqlError(
                f"{algorithm.name} does not run on Spark.\n"
                f"Omit {spark}, or choose from: {', '.join(supported)}."
            )
