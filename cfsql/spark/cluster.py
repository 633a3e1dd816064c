"""Connects to Spark, and provides `Cluster`: the `Engine` that runs training's SQL there."""

import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, ClassVar

import pyspark
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, Observation, SparkSession, functions
from sqlglot import exp

from cfsql.algorithms.factors.transfer import disable_compression
from cfsql.db.remote import redact_address
from cfsql.db.templates import Sql, TableName, format_literal, render_sql
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option, import_extra
from cfsql.sources.table import format_excerpt, format_path_literal, generate_unique_name
from cfsql.spark.filesystem import HadoopPath, create_scratch_directory
from cfsql.spark.translate import Macro, UntranslatableSqlError, parse_sql, translate_query

# The driver chooses options, and finds overlapping files, on a sample of at most this size.
MAX_SAMPLE_ROWS = 12_000_000
JVM_MEMORY_FRACTION = 0.5  # of the memory limit, with a local master
_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",  # an overflow fails, as in DuckDB
    "spark.sql.variable.substitute": "false",  # an ID such as ${x} is text
    "spark.sql.execution.arrow.maxRecordsPerBatch": "250000",
    "spark.sql.execution.python.udf.buffer.size": "1048576",
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # else pandas' timestamps cannot be read
    # Every step reads Parquet of a known size, and ALS relies on a fixed partitioning.
    "spark.sql.adaptive.enabled": "false",
}
_STORAGE_SETTING = re.compile(r"(spark\.hadoop\.)?d?fs\.")
_ROWS_PER_TASK = 2_500_000
# Up to here a table is one partition, which Spark groups and sorts with no shuffle. Even its
# self-join is little work for one task.
_MAX_SINGLE_PARTITION_ROWS = 10_000
_EXCEPTION_LINE = re.compile(r"^(?:Caused by|[\w.]*(?:Error|Exception))?: (.+)", re.MULTILINE)


@dataclass(frozen=True)
class Cluster:
    """An `Engine` whose tables are Parquet in `scratch_directory`. See `Workspace` for methods."""

    driver: Workspace
    caller_session: SparkSession  # only this one has the caller's temporary views
    session: SparkSession
    scratch_directory: HadoopPath
    macros: dict[str, Macro] = field(default_factory=dict)
    table_parts: dict[str, list[HadoopPath]] = field(default_factory=dict)
    row_counts: dict[str, int] = field(default_factory=dict)
    tables_by_stored_name: dict[str, str] = field(default_factory=dict)
    partitions_joins: ClassVar[bool] = True

    def build_frame(self, query: str) -> DataFrame:
        """Return the rows of a SELECT in DuckDB's dialect."""
        return self.session.sql(translate_query(query, self._expand_macro))

    def fetch_row(self, path: str, /, **parameters: Any) -> dict[str, Any]:
        (row,) = self.build_frame(render_sql(path, **parameters)).collect()
        return row.asDict()

    def count_rows(self, table: str) -> int:
        return self.row_counts[table]

    def define_macros(self, statements: list[str]) -> None:
        self.driver.define_macros(statements)
        self.macros.update({macro.name: macro for macro in map(Macro.parse, statements)})

    def create_table(self, name: str, path: str, /, **parameters: Any) -> TableName:
        return self.write_table(name, self.build_frame(render_sql(path, **parameters)))

    def create_table_as(self, name: str, query: str) -> TableName:
        """Run `query` on the driver, and upload its rows."""
        local_path = self.driver.directory / f"{generate_unique_name()}.parquet"
        self.driver.con.execute(f"COPY ({query}) TO {format_literal(local_path)}")
        part = self.scratch_directory.make_unique_child(name)
        part.upload_from(local_path)
        return register_view(name, self.session.read.parquet(part.url))

    def create_view(self, name: str, path: str, /, **parameters: Any) -> TableName:
        return register_view(name, self.build_frame(render_sql(path, **parameters)))

    def create_reused_view(self, name: str, path: str, /, **parameters: Any) -> TableName:
        """Create a table, because Spark plans and runs a view again for each reference."""
        return self.create_table(name, path, **parameters)

    def create_duplicates_table(self, name: str, path: str) -> TableName:
        rows = self.build_frame(render_sql(path))
        # Nearly every group is a single row, which no partial aggregation would shrink.
        self.session.conf.set("spark.sql.execution.bypassPartialAggregation", True)
        self.write_table(name, rows.groupBy(*rows.columns).count().where("count > 1").drop("count"))
        self.session.conf.unset("spark.sql.execution.bypassPartialAggregation")
        return TableName(name)

    def append_rows(self, table: str, path: str, /, **parameters: Any) -> None:
        self.write_table(table, self.build_frame(render_sql(path, **parameters)), append=True)

    def persist_table(self, name: str, stored_name: str, query: str) -> TableName:
        self.tables_by_stored_name[stored_name] = name
        return self.write_table(name, self.build_frame(query))

    def persist_rows(self, stored_name: str, query: str) -> None:
        table = self.tables_by_stored_name[stored_name]
        self.write_table(table, self.build_frame(query), append=True)

    def drop_tables(self, *tables: str) -> None:
        for table in tables:
            self.session.catalog.dropTempView(table)
            self.row_counts.pop(table, None)
            for part in self.table_parts.pop(table, []):
                part.delete_tree()

    def write_table(self, name: str, rows: DataFrame, *, append: bool = False) -> TableName:
        """Create or replace the table `name` with `rows`, or append them to it."""
        new_part, observation = self.scratch_directory.make_unique_child(name), Observation()
        counted_rows = rows.observe(observation, functions.expr("count(*) AS row_count"))
        counted_rows.write.parquet(new_part.url)
        parts = [*self.table_parts[name], new_part] if append else [new_part]
        row_count = observation.get["row_count"] + (self.row_counts[name] if append else 0)
        self.table_parts[name], self.row_counts[name] = parts, row_count
        scan = self.session.read.schema(rows.schema).parquet(*(part.url for part in parts))
        if not row_count:  # the optimizer removes a join with a provably empty table
            scan = scan.limit(0)
        elif row_count <= _MAX_SINGLE_PARTITION_ROWS:
            scan = scan.coalesce(1)
        return register_view(name, scan)

    def set_shuffle_partitions(self, row_count: int) -> None:
        partition_count = self.round_up_task_count(row_count / _ROWS_PER_TASK)
        self.session.conf.set("spark.sql.shuffle.partitions", partition_count)

    def round_up_task_count(self, task_count: float) -> int:
        """Round `task_count` up to a positive multiple of the cluster's core count."""
        core_count = self.session.sparkContext.defaultParallelism
        return core_count * max(ceil(task_count / core_count), 1)

    def download_table(self, table: str) -> Sql:
        """Copy `table` to the driver's disk, and return a scan of the copy for DuckDB."""
        patterns: list[str] = []
        for part in self.table_parts[table]:
            directory = self.driver.directory / generate_unique_name()
            part.download_to(directory)
            patterns += map(format_path_literal, directory.glob("*.parquet"))
        return Sql(f"read_parquet({format_literal(patterns)}, hive_partitioning = false)")

    def download_model(self) -> None:
        """Copy the persisted tables into the model's draft, sorted by their leading indexes."""
        for stored_name, table in self.tables_by_stored_name.items():
            scan, last_column = self.download_table(table), self.session.table(table).schema[-1]
            if width := last_column.metadata.get("width"):
                columns = f"* REPLACE (CAST(factors AS FLOAT[{width}]) AS factors)"
                query = f"SELECT {columns} FROM {scan} ORDER BY 1"
                with disable_compression(self.driver.con):
                    self.driver.persist_table(table, stored_name, query)
            else:
                self.driver.persist_table(table, stored_name, f"FROM {scan} ORDER BY #1, #2")

    def _expand_macro(self, call: exp.Dot) -> exp.Expr:
        """Return the body of the called macro. With constant arguments, DuckDB evaluates it."""
        function = call.expression
        if not isinstance(function, exp.Anonymous) or function.name not in self.macros:
            raise UntranslatableSqlError(call)
        if call.find(exp.Column):
            return self.macros[function.name].bind_arguments(function.expressions)
        call_text = call.sql("duckdb")
        query = f"SELECT CAST({call_text} AS VARCHAR[]), typeof({call_text})"
        ((texts, dtype),) = self.driver.con.sql(query).fetchall()
        return parse_sql(f"CAST({format_literal(texts)} AS {dtype})")


def register_view(name: str, rows: DataFrame) -> TableName:
    rows.createOrReplaceTempView(name)
    return TableName(name)


def compute_sample_fraction(row_count: int) -> float:
    """Return the fraction of `row_count` rows that the driver samples: 1 if all of them fit."""
    return 1.0 if row_count <= MAX_SAMPLE_ROWS else MAX_SAMPLE_ROWS / row_count


@contextmanager
def open_cluster(
    workspace: Workspace, caller_session: SparkSession, spark_scratch: str | None
) -> Iterator[Cluster]:
    """Yield a `Cluster` with a new session, so that the caller's settings and views are intact."""
    with create_scratch_directory(caller_session, spark_scratch, workspace.directory) as directory:
        session = caller_session.newSession()
        # A new session does not inherit settings made at run time, such as storage keys.
        for name, value in caller_session.conf.getAll.items():
            if _STORAGE_SETTING.match(name):
                session.conf.set(name, value)
        for name, value in _SETTINGS.items():
            session.conf.set(name, value)
        cluster = Cluster(workspace, caller_session, session, directory)
        cluster.set_shuffle_partitions(row_count=0)
        yield cluster


@contextmanager
def open_session(spark: Any, memory_bytes: int) -> Iterator[SparkSession]:
    """Yield the session for `spark`, a session or a master URL. Spark's errors become CfsqlError.

    A session that is started here is stopped on exit.
    """
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        # pyspark requires pandas even where, as here, only Arrow is used.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        import_extra("pandas", "spark")
        session = _find_session(spark) or stack.enter_context(start_session(spark, memory_bytes))
        try:
            yield session
        except (Py4JError, PySparkException) as error:
            hint = (
                "Install cfsql[spark] on every executor, in the Python that PYSPARK_PYTHON names."
                if "ModuleNotFoundError" in str(error)
                else "See the executors' logs. If they ran out of memory, give them more, or raise"
                f" {format_option('blocks')}."
            )
            raise CfsqlError(f"Spark failed: {extract_root_cause(error)}\n{hint}") from error


def _find_session(spark: Any) -> SparkSession | None:
    """Return `spark` if it is a session, else the running session, whose master it must be."""
    if type(spark) is SparkSession:
        return spark
    if not isinstance(spark, str):
        raise CfsqlError(
            f"spark= cannot be a {type(spark).__module__}.{type(spark).__name__}.\n"
            "Pass a master URL, or a classic SparkSession: Spark Connect cannot broadcast."
        )
    try:
        session = SparkSession.active()  # unlike getActiveSession, that of any thread
    except PySparkException:
        return None
    if session.sparkContext.master != spark:
        raise CfsqlError(
            f"Spark is running on {session.sparkContext.master} already, so it cannot start on"
            f" {spark}.\nPass that session as spark=, or stop it."
        )
    return session


def start_session(master: str, memory_bytes: int) -> SparkSession:
    """Start Spark on `master`. A local JVM gets half of `memory_bytes`, and at least 1 GiB."""
    if not master.startswith(("local", "yarn", "spark://", "k8s://")):
        raise CfsqlError(
            f"{format_option('spark')} takes a master URL, not {format_excerpt(master)!r}.\n"
            "Specify one such as local[4], yarn, spark://host:7077 or k8s://host."
        )
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=java_home and Path(java_home, "bin")):
        location = f"in {java_home}" if java_home else "on the PATH"
        raise CfsqlError(
            f"Spark needs Java, and there is none {location}.\n"
            "Install Java 17 or later, or point JAVA_HOME at it."
        )
    settings: dict[str, Any] = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": False}
    if master.startswith("local"):
        # A local cluster listens only on loopback, and its executors must run this interpreter.
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_HOME", str(Path(pyspark.__file__).parent))
        jvm_mebibytes = max(int(memory_bytes * JVM_MEMORY_FRACTION) >> 20, 1024)
        settings |= {"spark.ui.enabled": False, "spark.driver.memory": f"{jvm_mebibytes}m"}
        if match := re.fullmatch(r"local-cluster\[.*,\s*(\d+)\s*]", master):
            settings["spark.executor.memory"] = f"{match[1]}m"
    try:
        builder = SparkSession.builder.master(master).appName("cfsql")
        return builder.config(map=settings).getOrCreate()
    except (Py4JError, PySparkException) as error:
        raise CfsqlError(
            f"Spark did not start on {master}: {extract_root_cause(error)}\n"
            "Check the master URL, and that Java is 17 or later."
        ) from error


def extract_root_cause(error: Exception) -> str:
    """Return the innermost message of a Spark stack trace, without the credentials in its URLs."""
    text = re.sub(r"\w+://\S+", lambda url: redact_address(url[0]), str(error).strip())
    return format_excerpt([text.partition("\n")[0], *_EXCEPTION_LINE.findall(text)][-1], 300)
