"""The inputs of a source, and `open_input`, which opens one as a `SourceTable`.

A file is decompressed and decoded, and then its first bytes select the reader.
"""

import codecs
import hashlib
import lzma
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

lazy import pyarrow as pa

from cfsql.db.files import read_first_bytes
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.options import ReadOptions
from cfsql.sources.readers.delimited import open_delimited
from cfsql.sources.readers.json_objects import open_json
from cfsql.sources.readers.transforms import Partition, add_partition_columns
from cfsql.sources.readers.typed import (
    ColumnFilter,
    open_arrow,
    open_parquet_file,
    open_relation,
    stream_delta_rows,
)
from cfsql.sources.readers.validation import validate_decompressed_size, validate_file_format
from cfsql.sources.readers.workbooks import open_sheet
from cfsql.sources.table import SourceTable, generate_unique_name

_CODEC_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY|\x17rE)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd|P\*M\x18",
    "lz4": rb"\x04\x22M\x18",
}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_PREFIX_BYTES = 1 << 14  # enough to see past the comments at the start of a SQL dump
_CHUNK_BYTES = 1 << 20
# A stream's footer is a CRC32, the six bytes that it covers, and "YZ". Padding may follow.
_XZ_FOOTER_END = re.compile(rb"YZ(?<=(.{4})(.{6})YZ)(\0*)", re.DOTALL)


@dataclass(frozen=True)
class FileInput:
    label: str
    path: Path | None  # None is stdin
    sheet: str | None = None
    partition: Partition = ()
    compressed_bytes: int | None = None  # of the original file, if `path` is a decompressed copy

    def decompress(self, workspace: Workspace) -> Self:
        """Return this input as an uncompressed regular file. A pipe or stdin is copied."""
        path = self.path
        if path is None or not path.is_file():
            path = workspace.directory / generate_unique_name()
            stream = self.path.open("rb") if self.path else nullcontext(sys.stdin.buffer)
            with stream as content, path.open("wb") as output:
                shutil.copyfileobj(content, output)
        prefix = read_first_bytes(path, _PREFIX_BYTES)
        compressed_bytes = self.compressed_bytes or path.stat().st_size
        for codec, signature in _CODEC_SIGNATURES.items():
            if re.match(signature, prefix):
                path = _decompress_file(workspace, path, self.label, codec, compressed_bytes)
        return replace(self, path=path, compressed_bytes=compressed_bytes)

    def compute_fingerprint(self) -> str:
        """Return a hash of the content, the sheet and the `key=value` directories of `path`."""
        assert self.path
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        directories = [part for part in self.path.absolute().parent.parts if "=" in part]
        digest.update("/".join([*directories, self.sheet or ""]).encode(errors="replace"))
        return digest.hexdigest()[:32]


@dataclass(frozen=True)
class StoreInput:
    label: str
    directory: Path


@dataclass(frozen=True)
class RelationInput:
    label: str
    source: Any  # a DuckDB relation, an Arrow object or a data frame


@dataclass(frozen=True)
class DeltaInput:
    label: str
    location: str  # a directory or a URL


type TableInput = FileInput | RelationInput | DeltaInput
type Input = TableInput | StoreInput


def describe_inputs(inputs: list[Input]) -> str:
    return inputs[0].label + (f" and {len(inputs) - 1:,} more" if inputs[1:] else "")


def open_input(
    workspace: Workspace,
    source: TableInput,
    options: ReadOptions,
    is_needed: ColumnFilter | None = None,
) -> SourceTable:
    """Open `source`. `is_needed` applies only to a relation or a Delta table."""
    if isinstance(source, DeltaInput):
        with stream_delta_rows(source.location) as rows:
            return open_relation(workspace, rows, source.label, is_needed, wide=options.wide)
    if isinstance(source, RelationInput):
        return open_relation(workspace, source.source, source.label, is_needed, wide=options.wide)
    table = _open_file(workspace, source.decompress(workspace), options)
    return add_partition_columns(table, source.partition, options)


def _open_file(workspace: Workspace, file: FileInput, options: ReadOptions) -> SourceTable:
    assert file.path
    path, label, prefix = file.path, file.label, read_first_bytes(file.path, _PREFIX_BYTES)
    compressed_bytes = file.compressed_bytes or path.stat().st_size
    if prefix.startswith(b"PAR1"):
        return open_parquet_file(workspace, path, label, wide=options.wide)
    if prefix.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return open_arrow(workspace, path, label, compressed_bytes, wide=options.wide)
    validate_file_format(prefix.removeprefix(codecs.BOM_UTF8), label)
    if prefix.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        return open_sheet(workspace, path, label, file.sheet, options, compressed_bytes)
    if options.encoding or prefix.startswith(codecs.BOM_UTF8):
        path = _convert_to_utf8(workspace, path, label, options.encoding or "utf-8")
        prefix = read_first_bytes(path, _PREFIX_BYTES)
    # A NUL in the first line means binary data. `open_delimited` reports UTF-16 that has a BOM.
    if re.match(rb"(?!\xff\xfe|\xfe\xff)[^\n]*\0", prefix):
        raise CfsqlError(
            f"{label} is not CSV, JSON, Parquet, Arrow or a workbook, or not in UTF-8.\n"
            "Save it in one of those formats. If it is text, specify its encoding, such as"
            f" {format_option('encoding', 'utf-16-le')}."
        )
    prefix = b"".join(prefix.split())
    if re.match(rb'{"|\[[]{]|\[\[["\d]', prefix) or (prefix and label.endswith(_JSON_SUFFIXES)):
        return open_json(workspace, path, label, options)
    return open_delimited(workspace, path, label, options)


def _convert_to_utf8(workspace: Workspace, path: Path, label: str, encoding: str) -> Path:
    """Return a copy of `path` in UTF-8, without a byte-order mark."""
    output_path = workspace.directory / generate_unique_name()
    try:
        with path.open(encoding=encoding) as text, output_path.open("w", encoding="utf-8") as file:
            file.write(text.read(1).lstrip("\ufeff"))
            shutil.copyfileobj(text, file)
    except LookupError as error:
        raise CfsqlError(
            f"{format_option('encoding', encoding)} is not known. Try windows-1252."
        ) from error
    except UnicodeError as error:
        raise CfsqlError(
            f"{label} cannot be decoded as {encoding}. Specify another {format_option('encoding')}."
        ) from error
    return output_path


def _decompress_file(
    workspace: Workspace, path: Path, label: str, codec: str, compressed_bytes: int
) -> Path:
    """Return a file with every stream of `path`, within the size limit for `compressed_bytes`."""
    output_path = workspace.directory / generate_unique_name()
    with output_path.open("wb") as output:
        for chunk in _read_chunks(path, label, codec):
            validate_decompressed_size(output.tell() + len(chunk), compressed_bytes, label)
            output.write(chunk)
    return output_path


def _read_chunks(path: Path, label: str, codec: str) -> Iterator[bytes]:
    try:
        streams = _open_xz_streams(path) if codec == "xz" else [pa.input_stream(path, codec)]
        for stream in streams:
            with stream:
                yield from iter(partial(stream.read, _CHUNK_BYTES), b"")
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        raise CfsqlError(
            f"{label} is damaged or truncated: {error}\nDownload or compress it again."
        ) from error


def _open_xz_streams(path: Path) -> Iterator[lzma.LZMAFile]:
    """Open each stream separately: `lzma` ignores everything after padding or a damaged header."""
    with pa.memory_map(str(path)) as file:
        content, start = file.read_buffer(), 0
        for footer in _XZ_FOOTER_END.finditer(content):
            if zlib.crc32(footer[2]) == int.from_bytes(footer[1], "little"):
                with lzma.open(pa.BufferReader(content[start : footer.start(3)])) as stream:
                    yield stream
                start = footer.end()
        if start < content.size:
            raise EOFError("the file does not end with an xz stream footer")
