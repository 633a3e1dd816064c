"""Decides which files --output and --report may replace.

An empty file or a previous output of cfsql is replaced. Any other file requires --force, and a
database or an input is never replaced.
"""

import glob
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

import duckdb

from cfsql.client.model import Model
from cfsql.db.connection import Connection, RuntimeOptions
from cfsql.db.files import hash_path, list_matching_files, read_first_bytes
from cfsql.db.remote import (
    UnexpectedStatusError,
    download_file,
    format_source_label,
    is_access_denied,
    is_web,
    open_remote,
    redact_address,
    suppress_access_denied,
)
from cfsql.db.templates import render_sql
from cfsql.errors import CfsqlError
lazy from cfsql.sources.store_format import PART_SUFFIX, is_store

# The headers of results that cannot be mistaken for a source.
_RESULT_HEADER = re.compile(
    r"""(
        (user_id,)?item_id,rank,score,method    # recommend
        | (item_id,similar_)?(user|item)_id,rank,similarity    # similar
        | (user|item)_id,rank,score             # audience and trending
        | .+,predicted,method                   # predict
        | algorithm,.+,list_fallbacks(,.+)?     # evaluate, compare and tune
    )(,title)?""",
    re.VERBOSE,
)
_EMPTY_CONTENTS = (b"", b"[\n\t\n]\n")  # the second is JSON with no rows
_REPORT_TITLE = b"<title>Do the recommendations beat the best-sellers?</title>"
_CHECKSUM_MODULUS_NS = 10_000_000  # see mark_as_output


def validate_local_target(target: Path, *inputs: object, model: Model | None = None) -> None:
    """Raise if `target` is in a store, or is a database, one of `inputs` or a source of `model`."""
    if not target.parent.is_dir():
        raise CfsqlError(f"There is no directory {target.parent} to write {target.name} in.")
    if is_store(target.resolve().parent):
        raise _build_store_error(target)
    if not target.exists():
        return
    sources = ("/dev/stdin" if source == "-" else str(source) for source in inputs if source)
    if (
        _is_database(target)
        or any(target.samefile(file) for source in sources for file in list_matching_files(source))
        or (model and hash_path(target) in model.manifest.input_digests)
    ):
        raise _build_protected_error(target)


def validate_is_previous_output(target: Path, columns: Sequence[str] = ()) -> None:
    """Raise if `target` exists and replacing it requires --force."""
    if target.exists() and not _is_previous_output(target, columns):
        raise _build_force_error(target)


def validate_remote_target(
    address: str, *inputs: object, model: Model | None = None, force: bool
) -> None:
    """Apply the rules for a local file to `address`, which is downloaded to be inspected."""
    label = redact_address(address)
    label_and_parents = [label.rsplit("/", depth)[0] for depth in range(label.count("/") - 1)]
    sources = [format_source_label(str(source)).rstrip("/") for source in inputs if source]
    if label in sources:
        raise _build_protected_error(label)
    with open_remote(address) as (filesystem, path), tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, f"copy{Path(label).suffix}")
        try:
            if not is_web(address):
                with suppress_access_denied():  # the credentials may not allow listing
                    siblings = filesystem.ls(path.rpartition("/")[0], detail=False)
                    if any(key.endswith(PART_SUFFIX) for key in siblings):
                        raise _build_store_error(label)
            download_file(filesystem, path, copy)
        except FileNotFoundError:
            return
        except Exception as error:
            if not (is_access_denied(error) or isinstance(error, UnexpectedStatusError)):
                raise
            if force:
                return
            raise CfsqlError(
                f"Reading {label} was refused, so cfsql cannot tell what it would replace.\n"
                "Check the credentials. If they only allow writing, add --force."
            ) from None
        is_output = _is_previous_output(copy)
        is_input = any(
            fnmatch(each, source) for each in label_and_parents for source in sources
        ) or (model and set(map(hash_path, label_and_parents)) & set(model.manifest.input_digests))
        # A previous output may be in the same directory as the sources.
        if _is_database(copy) or (is_input and not is_output):
            raise _build_protected_error(label)
        if not (force or is_output):
            raise _build_force_error(label)


@contextmanager
def reject_if_opened(target: Path, con: Connection | None) -> Iterator[None]:
    """Raise on exit if a query on `con` opened `target`, as a view, a macro or a glob can."""
    if con is None or not target.exists():
        yield
        return
    con.execute("CALL enable_logging('FileSystem')")
    yield
    paths = (Path(path) for (path,) in con.sql(render_sql("cli/opened_files.sql")).fetchall())
    if any(path.exists() and path.samefile(target) for path in paths):
        raise _build_protected_error(target)


def mark_as_output(target: Path, columns: Sequence[str]) -> None:
    """Store a checksum of `columns` in the last digits of the mtime, which any edit resets.

    A query's result may have the columns of a source, and CSV and JSON have no metadata field.
    """
    earlier_mtime = target.stat().st_mtime_ns - _CHECKSUM_MODULUS_NS
    mtime = earlier_mtime - earlier_mtime % _CHECKSUM_MODULUS_NS + _compute_checksum(columns)
    os.utime(target, ns=(mtime, mtime))


def _compute_checksum(columns: Sequence[str]) -> int:
    """Return a multiple of NTFS's resolution, 100 ns; never 0, which any coarser mtime matches."""
    return 100 * (1 + zlib.crc32(repr(list(columns)).encode()) % (_CHECKSUM_MODULUS_NS // 100 - 1))


def _is_previous_output(target: Path, columns: Sequence[str] = ()) -> bool:
    """Return True if `target` is empty, a report, a known result, or marked with `columns`."""
    if read_first_bytes(target, 8) in _EMPTY_CONTENTS:
        return True
    if target.suffix.lower() in (".html", ".htm"):
        return _REPORT_TITLE in read_first_bytes(target, 2048)
    is_marked = target.stat().st_mtime_ns % _CHECKSUM_MODULUS_NS == _compute_checksum(columns)
    return is_marked or bool(_RESULT_HEADER.fullmatch(",".join(_read_column_names(target))))


def _is_database(path: Path) -> bool:
    return read_first_bytes(path, 12).endswith(b"DUCK")


def _read_column_names(target: Path) -> list[str]:
    with RuntimeOptions().connect() as con, suppress(duckdb.Error):
        reader = f"read_{target.suffix.lower()[1:]}"
        return con.table_function(reader, [glob.escape(str(target.absolute()))]).columns
    return []


def _build_store_error(target: Path | str) -> CfsqlError:
    return CfsqlError(f"{target} would become part of a store. Write it to another directory.")


def _build_protected_error(target: Path | str) -> CfsqlError:
    return CfsqlError(f"{target} is an input or a database, so it is kept.\nSpecify another file.")


def _build_force_error(target: Path | str) -> CfsqlError:
    return CfsqlError(
        f"{target} does not look like earlier output of this command, so it is kept.\n"
        "Specify another file, or replace it with --force."
    )
