"""Paths that the driver and the executors share, on any file system that Hadoop supports."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pyspark.sql import SparkSession

from cfsql.errors import CfsqlError, format_option


def is_url(text: str) -> bool:
    """A scheme has two letters or more, unlike a Windows drive, and needs no host: dbfs:/x."""
    return bool(re.match(r"[a-zA-Z][\w+.-]+:/|file:", text))


def convert_to_url(path: str | os.PathLike[str]) -> str:
    """Return a plain path as a file:// URL, so that the cluster's default scheme does not apply."""
    text = os.fspath(path)
    return text if is_url(text) else f"file://{Path(text).expanduser().absolute()}"


def escape_glob(url: str) -> str:
    return re.sub(r"([][{}*?\\])", r"\\\1", url)


@dataclass(frozen=True)
class HadoopPath:
    """A file, directory or glob, accessed through the Hadoop configuration of `session`."""

    session: SparkSession
    url: str

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=f"{self.url.rstrip('/')}/{name}")

    def make_unique_child(self, prefix: str) -> Self:
        """Return an unused path in this directory, without creating it."""
        return self / f"{prefix}-{os.urandom(6).hex()}"

    def is_missing_or_empty(self) -> bool:
        exists = self._filesystem.exists(self._path)
        return not (exists and len(self._filesystem.listStatus(self._path)))

    def is_file(self) -> bool:
        return self._filesystem.isFile(self._path)

    def expand_glob(self) -> list[str]:
        """Return the qualified URLs that `url`, read as a Hadoop glob, matches."""
        statuses = self._filesystem.globStatus(self._path) or ()
        return [status.getPath().toString() for status in statuses]

    def read_parquet_metadata(self, key: str) -> str | None:
        """Return the value of `key` in the footer of the Parquet file at `url`."""
        parquet = self._apache.parquet.hadoop
        file = parquet.util.HadoopInputFile.fromPath(self._path, self._configuration)
        with closing(parquet.ParquetFileReader.open(file)) as reader:
            return reader.getFileMetaData().getKeyValueMetaData().get(key)

    def create_shared_directory(self) -> None:
        """Create the directory, and check that every executor sees it.

        If each machine had a separate directory at this path, rows would be lost silently.
        """
        self._filesystem.mkdirs(self._path)
        if self._filesystem.getScheme() == "file":
            path, context = self._path.toUri().getPath(), self.session.sparkContext
            probes = context.range(0, numSlices=2 * context.defaultParallelism)
            if not all(probes.mapPartitions(lambda _: [Path(path).is_dir()]).collect()):
                raise CfsqlError(
                    f"Not every executor can see {Path(path).parent}.\n"
                    "Specify a directory that is mounted on all of them, or a URL such as"
                    " hdfs:///tmp."
                )

    def download_to(self, local_path: Path) -> None:
        target = self._apache.hadoop.fs.Path(convert_to_url(local_path))
        self._filesystem.copyToLocalFile(False, self._path, target, True)

    def upload_from(self, local_path: Path) -> None:
        source = self._apache.hadoop.fs.Path(convert_to_url(local_path))
        self._filesystem.copyFromLocalFile(source, self._path)

    def delete_tree(self) -> None:
        self._filesystem.delete(self._path, True)

    @contextmanager
    def write_atomically(self) -> Iterator[Self]:
        """Yield a draft directory, and on success rename it to this path, which must be empty.

        An object store renames by copying file by file, so a _SUCCESS marker is written last.
        """
        draft = replace(self, url=f"{self.url.rstrip('/')}.draft-{os.urandom(6).hex()}")
        try:
            draft.create_shared_directory()
            yield draft
            if self.is_missing_or_empty():
                self._filesystem.delete(self._path, False)
            if not (
                self.is_missing_or_empty() and self._filesystem.rename(draft._path, self._path)
            ):
                raise CfsqlError(f"Cannot move the results to {self.url}. Specify a new directory.")
            self._filesystem.create((self / "_SUCCESS")._path).close()
        finally:
            draft.delete_tree()

    @property
    def _apache(self) -> Any:
        return self.session._jvm.org.apache  # type: ignore[union-attr]

    @property
    def _path(self) -> Any:
        return self._apache.hadoop.fs.Path(self.url)

    @property
    def _filesystem(self) -> Any:
        return self._path.getFileSystem(self._configuration)

    @property
    def _configuration(self) -> Any:
        return self.session._jsparkSession.sessionState().newHadoopConf()


@contextmanager
def create_scratch_directory(
    session: SparkSession, spark_scratch: str | None, local_directory: Path
) -> Iterator[HadoopPath]:
    """Yield a temporary directory for tables, which there outlive executors and need no lineage.

    Its parent is `spark_scratch`, else Spark's checkpoint directory, else, with a local master,
    `local_directory`.
    """
    context = session.sparkContext
    is_local = str(context.master).startswith("local")
    parent = spark_scratch or context.getCheckpointDir() or (local_directory if is_local else None)
    if not parent:
        raise CfsqlError(
            f"Training on {context.master} needs a directory that every executor can write.\n"
            f"Specify one with {format_option('spark_scratch')}, such as hdfs:///tmp or a mounted"
            " path."
        )
    directory = HadoopPath(session, convert_to_url(parent)).make_unique_child("cfsql")
    try:
        if parent != local_directory:
            directory.create_shared_directory()
        yield directory
    finally:
        directory.delete_tree()
