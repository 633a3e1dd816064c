"""Rejects sources that are over a size limit (see docs/limits.md) or in an unsupported format."""

import re
from collections.abc import Iterable
from pathlib import Path

from cfsql.db.templates import format_literal, render_sql
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.table import format_excerpt

MAX_LINE_BYTES = 2_000_000  # DuckDB's default for CSV
MAX_JSON_OBJECT_BYTES = 1 << 24  # DuckDB's default
MAX_JSON_DEPTH = 127  # of objects and arrays; fixed in DuckDB
MAX_SHEET_CELLS = 100_000_000  # fixed in calamine
MAX_TABLE_COLUMNS = 4_096  # admits an embedding of 3,072 dimensions, one in each column
MAX_MATRIX_COLUMNS = 16_384  # the width of an Excel sheet
# Event logs compress by 3 to 50 times. Sparse matrices compress by more, but stay under the floor.
MAX_COMPRESSION_RATIO = 200
DECOMPRESSED_BYTES_FLOOR = 250_000_000
MAX_WORKBOOK_BYTES = 2_000_000_000  # held in memory; Excel's million rows of 40 columns fit

_EXPORT_HINT = "Save its rows as CSV or Parquet."
_EXTRACT_HINT = "Extract it, and specify the file of ratings."
_FRAME_HINT = "and pass cfsql a data frame with a row for each user and item."
_LOAD_HINT = f"Load it in Python, {_FRAME_HINT}"
# By a file's signature: its format, and the section of conversions.sql that makes a table of it.
_CONVERTIBLE_FORMATS = {
    rb"%%MatrixMarket matrix coordinate": ("a Matrix Market file", "matrix_market"),
    rb"\d+:\r?\n\d+[,\r\n]": ("made of blocks, each under a line that names its item", "blocks"),
}
# By a file's signature: its format, and the remedy.
_UNSUPPORTED_FORMATS = {
    rb".{8}DUCK[^\0]{0,7}\0": (
        "a DuckDB database",
        "Pass it as --db, or as con, and specify a table as the source.",
    ),
    rb"SQLite format 3\0": ("a SQLite database", _EXPORT_HINT),
    rb"version https://git-lfs": ("a Git LFS pointer, not the data", "Fetch it: git lfs pull"),
    rb"%%MatrixMarket": ("a Matrix Market file", f"Load it with scipy.io.mmread, {_FRAME_HINT}"),
    rb"PK\x03\x04.{26}[^\0]*?\.npy": (
        "a NumPy or SciPy .npz archive",
        f"Load it with scipy.sparse.load_npz or numpy.load, {_FRAME_HINT}",
    ),
    rb"\x93NUMPY": ("a NumPy array", _LOAD_HINT),
    rb"\x80[\x02-\x05]|PK\x03\x04.{26}[^\0]*?\.pkl": ("a Python pickle", _LOAD_HINT),
    rb"\x89HDF\r\n": ("an HDF5 file", _LOAD_HINT),
    rb"MATLAB \d\.\d MAT": ("a MATLAB file", _LOAD_HINT),
    rb"RD[XA]\d\n|X\n\0\0\0": ("an R data file", _EXPORT_HINT),
    rb"Obj\x01": ("an Avro file", _EXPORT_HINT),
    rb"ORC[^\0]{0,40}\0": ("an ORC file", _EXPORT_HINT),
    rb".{257}ustar(\0| +\0)": ("a tar archive", _EXTRACT_HINT),
    rb"7z\xbc\xaf|Rar!\x1a": ("a 7z or RAR archive", _EXTRACT_HINT),
    rb"%PDF-": ("a PDF document", _EXPORT_HINT),
    rb"(?i)\s*<(!doctype html|html|head|body)\b": (
        "an HTML page",
        "If a download failed, fetch the data again. If it shows a table, save that as CSV.",
    ),
    rb"\s*<\?xml": ("an XML document", _EXPORT_HINT),
    rb"(?i)(%[^\n]*\n|\s)*+@relation\s": ("an ARFF file", "Save the lines under @data as CSV."),
    rb"[-+\d.,]+( (qid|\d+):[-+\d.e]+){2,} *[\r\n#]": (
        "a libsvm file",
        f"Load it with sklearn.datasets.load_svmlight_file, {_FRAME_HINT}",
    ),
    rb"(?i)PGDMP\x01|(--[^\n]*\n|/\*.*?\*/;?|\s)*+"
    rb"((create|drop) (table|database) |insert into |begin transaction;|(set|pragma) \w+ ?=)": (
        "a SQL dump",
        "Restore it into its database, and export the table as CSV or Parquet.",
    ),
}
# By a glob that matches under a table's root: its format, and the DuckDB function that reads it.
TABLE_MARKERS = {
    "_delta_log": ("a Delta Lake", "delta_scan"),
    "metadata/[!.]*.metadata.json": ("an Iceberg", "iceberg_scan"),
    ".hoodie": ("a Hudi", None),
}


def validate_column_count(column_count: int, label: str, *, wide: bool) -> None:
    """Raise if `column_count` exceeds the limit for a table or, if `wide`, for a matrix."""
    limit = MAX_MATRIX_COLUMNS if wide else MAX_TABLE_COLUMNS
    if column_count <= limit:
        return
    hint = "Write one row for each user and item."
    if not wide:
        hint = (
            "Select fewer columns. For a matrix of users by items, specify"
            f" {format_option('wide', True)}, which reads up to {MAX_MATRIX_COLUMNS:,}."
        )
    raise CfsqlError(f"{label} has {column_count:,} columns, over the limit of {limit:,}.\n{hint}")


def validate_decompressed_size(byte_count: int, compressed_bytes: int, label: str) -> None:
    """Raise if a file of `compressed_bytes` may not expand to `byte_count` bytes."""
    limit = max(DECOMPRESSED_BYTES_FLOOR, MAX_COMPRESSION_RATIO * compressed_bytes)
    if byte_count > limit:
        raise CfsqlError(
            f"{label} has a decompressed size over the limit of {limit:,} bytes (the greater of"
            f" {DECOMPRESSED_BYTES_FLOOR:,} and {MAX_COMPRESSION_RATIO} times its"
            f" {compressed_bytes:,}).\n"
            "If that size is expected, save it uncompressed or as Parquet."
        )


def validate_file_format(prefix: bytes, label: str) -> None:
    """Raise if `prefix`, a file's first bytes, is the signature of an unsupported format."""
    for signature, (name, conversion) in _CONVERTIBLE_FORMATS.items():
        if re.match(signature, prefix):
            raise CfsqlError(f"{label} is {name}.\n{format_conversion_hint(conversion, label)}")
    for signature, (name, hint) in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, prefix, re.DOTALL):
            raise CfsqlError(f"{label} is {name}.\n{hint}")


def validate_not_in_table(files: Iterable[Path]) -> None:
    """Raise if one of the local `files` is under the root of a Delta, Iceberg or Hudi table."""
    parents = {file.parent for file in files if file.suffix in (".parquet", ".json")}
    parents = {parent.resolve() for parent in parents}
    for directory in sorted(parents.union(*(parent.parents for parent in parents))):
        for marker in TABLE_MARKERS:
            if marker_paths := list(map(str, directory.glob(marker))):
                raise build_table_format_error(str(directory), marker, marker_paths)


def build_table_format_error(root: str, marker: str, marker_paths: list[str]) -> CfsqlError:
    name, scan_function = TABLE_MARKERS[marker]
    hint = "Query it with Spark or the hudi package, and save the result as Parquet."
    if scan_function == "iceberg_scan":  # needs the latest metadata file, and v10 comes after v9
        hint = format_scan_hint(scan_function, max(marker_paths, key=lambda p: (len(p), p)))
    elif scan_function:
        hint = f"Specify that directory as the source. {format_scan_hint(scan_function, root)}"
    return CfsqlError(
        f"{format_excerpt(root, 200)} is {name} table, whose files also contain deleted and"
        f" replaced rows.\n{hint}"
    )


def format_conversion_hint(section: str, path: str, **parameters: object) -> str:
    """Return a hint with the query that converts the file `path` to a table, on one line."""
    query = render_sql(f"sources/readers/conversions.sql#{section}", path=path, **parameters)
    without_path_comment = query.partition("\n")[2]
    return format_copy_hint(re.sub(r"\n\s*", " ", without_path_comment))


def format_scan_hint(scan_function: str, path: str) -> str:
    query = f"FROM {scan_function}({format_literal(format_excerpt(path, 1000))})"
    return format_copy_hint(query, "live.parquet")


def format_copy_hint(query: str, output_path: str = "reshaped.csv") -> str:
    return f"Run this in DuckDB, and read {output_path}: COPY ({query}) TO '{output_path}'"
