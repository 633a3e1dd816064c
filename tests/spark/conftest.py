"""One JVM for the whole directory. It runs one Spark session at a time."""

from contextlib import ExitStack, chdir
from dataclasses import replace

import duckdb
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import cfsql
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.training.fitting import FitResult, build_manifest
from cfsql.training.interactions import Sources
from tests.support import make_clustered_ratings

# An executor process has to warm up a JVM of its own, so only test_worker_processes.py starts one.
LOCAL_MASTER = "local[2]"
# On tiny data, compiling takes longer than running. With only the first compiler tier, the JVM's
# default code cache is 48 MB, which Spark outgrows.
_JVM_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m"
    " -XX:+UseSerialGC -Xms1g -Xmn600m -XX:MetaspaceSize=512m"
    " -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
_SETTINGS = {
    "spark.driver.extraJavaOptions": _JVM_OPTIONS,
    "spark.executor.extraJavaOptions": _JVM_OPTIONS,
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.cache.maxEntries": "10000",  # the tests run the same statements many times
    "spark.sql.session.timeZone": "Asia/Tokyo",  # which must change nothing
    # Otherwise each training, being a new session, has its own code cache and Python workers.
    "spark.sql.artifact.isolation.enabled": "false",
    # With these two, tables of one partition are joined in one task. See `large_data_plans`.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.maxSinglePartitionBytes": str(2**63 - 1),
    "spark.buffer.pageSize": "1m",  # each sort and aggregation allocates a page: 64 MB by default
    "spark.sql.ui.explainMode": "simple",  # the plan of each statement is rendered, UI or not
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.locality.wait": "0",
}


class SessionManager(ExitStack):
    """Keeps a Spark session and its `SparkDataset` open until a module needs another master."""

    def __init__(self, working_directory):
        super().__init__()
        self.working_directory = working_directory
        self.master = self.session = self.dataset = None

    def get_session(self, master):
        from cfsql.spark.cluster import start_session

        if master != self.master:
            self.close()
            with chdir(self.working_directory):
                self.session = self.enter_context(start_session(master, 4 << 30))
            # Each scan and write serializes Hadoop's 1,100 defaults, and none of them is needed.
            self.session.sparkContext._jsc.hadoopConfiguration().clear()
            self.master, self.dataset = master, None
        return self.session

    def get_dataset(self, path):
        session = self.get_session(LOCAL_MASTER)
        self.dataset = self.dataset or SparkDataset(session, path, self)
        return self.dataset


@pytest.fixture(scope="session")
def session_manager(tmp_path_factory):
    pytest.importorskip("pyspark")
    directory = tmp_path_factory.mktemp("spark")
    settings = _SETTINGS | {"spark.sql.warehouse.dir": directory / "warehouse"}
    arguments = " ".join(f"--conf '{name}={value}'" for name, value in settings.items())
    with pytest.MonkeyPatch.context() as patch, SessionManager(directory) as manager:
        patch.setenv("PYSPARK_SUBMIT_ARGS", f"{arguments} pyspark-shell")
        yield manager


@pytest.fixture(scope="module")
def spark(session_manager):
    return session_manager.get_session(LOCAL_MASTER)


@pytest.fixture
def cluster(spark):
    from cfsql.spark.cluster import open_cluster

    with (
        open_workspace(RuntimeOptions(threads=1, memory_limit="1024MiB")) as workspace,
        open_cluster(workspace, spark, None) as cluster,
    ):
        yield cluster


@pytest.fixture(scope="session")
def text_ratings(tmp_path_factory):
    """Return a Parquet file with text IDs, whose order as text is not their natural order."""
    rows = make_clustered_ratings()
    ids = {
        name: pyarrow.array(f"{name[0]}{number}" for number in rows[name].to_pylist())
        for name in ("user_id", "item_id")
    }
    path = tmp_path_factory.mktemp("ratings") / "ratings.parquet"
    pyarrow.parquet.write_table(pyarrow.table(ids | {"rating": rows["rating"]}), path)
    return path


@pytest.fixture
def unquantized_vectors(monkeypatch):
    """Disable quantization, which hides small errors and depends on the arbitrary rotation."""
    monkeypatch.setattr("cfsql.algorithms.factors.fitter.quantize_vectors", np.asarray)
    monkeypatch.setattr("cfsql.spark.fitter.quantize_vectors", np.asarray)
    monkeypatch.setattr(
        "cfsql.training.dataset.DatasetStatistics",
        lambda **fields: DatasetStatistics(**fields | {"has_quantized_vectors": False}),
    )


@pytest.fixture
def large_data_plans(monkeypatch):
    """Have Spark plan as it does on large data: with several partitions, and broadcast joins."""
    from cfsql.spark import cluster

    monkeypatch.setattr(cluster, "_MAX_SINGLE_PARTITION_ROWS", 0)
    monkeypatch.setitem(cluster._SETTINGS, "spark.sql.autoBroadcastJoinThreshold", "10m")


class SparkDataset:
    """The text ratings, indexed once, to fit many algorithms to on Spark and on one machine."""

    def __init__(self, spark, path, stack):
        from cfsql.db.templates import ObjectNames
        from cfsql.spark import SparkOptions
        from cfsql.spark.cluster import open_cluster
        from cfsql.training.config import TrainingConfig
        from cfsql.training.spark import SparkJob

        self.path, config = path, TrainingConfig.parse({"algorithm": "als"})
        self.job = SparkJob(spark, SparkOptions(), config, Sources(path))
        workspace = stack.enter_context(open_workspace(config.runtime_options))
        workspace.con.execute("ATTACH ':memory:' AS dataset")
        self.cluster = stack.enter_context(open_cluster(workspace, spark, None))
        _, self.interactions, self.context = self.job.build_dataset(
            self.cluster, ObjectNames("dataset")
        )

    def fit_on_spark(self, **options):
        """Fit an algorithm, and return its manifest."""
        from cfsql.spark import SparkOptions
        from cfsql.training.config import TrainingConfig

        job = replace(
            self.job,
            options=SparkOptions.pop_from(options),
            config=TrainingConfig.parse({"algorithm": "als"} | options),
        )
        fitted = job.fit_algorithm(self.cluster, self.context, self.interactions)
        return build_manifest(
            FitResult(self.context, self.interactions, job.config.algorithm, fitted)
        )

    def fetch_table(self, name):
        scan = self.cluster.download_table(name)
        return duckdb.connect().sql(f"FROM {scan} ORDER BY 1, 2").fetchall()

    def train_locally(self, **options):
        return cfsql.train(duckdb.connect(), self.path, **{"algorithm": "als"} | options)


@pytest.fixture(scope="module")
def dataset(session_manager, text_ratings):
    return session_manager.get_dataset(text_ratings)
