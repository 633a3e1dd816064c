"""Resolves a source (a path, glob, URL, table name, query, frame or list of these) to inputs."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import duckdb

from cfsql.db.connection import Connection, Relation
from cfsql.db.remote import is_remote
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns.names import normalize_name
from cfsql.sources.readers import DeltaInput, FileInput, Input, RelationInput, StoreInput
from cfsql.sources.readers.listing import (
    DATA_SUFFIXES,
    WORKBOOK_SUFFIXES,
    download_source,
    get_source_root,
    is_remote_delta_table,
    may_contain_source_files,
    select_source_files,
)
from cfsql.sources.readers.transforms import parse_partitions
from cfsql.sources.readers.validation import validate_not_in_table
from cfsql.sources.store_format import PART_SUFFIX, is_store
from cfsql.sources.table import format_excerpt, generate_unique_name, translate_read_errors

_QUERY = re.compile(r"\s*(\(|--|/\*|(select|from|with|values|table|(un)?pivot)[\s(*\"'])", re.I)


@dataclass(frozen=True)
class _Match:
    """An input and, if it is a file that may be partitioned, its path and its source's root."""

    input: Input
    root: PurePosixPath = field(default_factory=PurePosixPath)
    path: PurePosixPath = field(default_factory=PurePosixPath)


def find_inputs(
    workspace: Workspace, source: Any, con: Connection | None, *, outer_keys: Collection[str] = ()
) -> list[Input]:
    """Return the inputs of `source`. The partition keys `outer_keys` count above its root too."""
    inputs = _assign_partitions(
        _find_matches(workspace, source, con), set(map(normalize_name, outer_keys))
    )
    files = {each.path for each in inputs if isinstance(each, FileInput) and each.path}
    # A single file is read even inside a table. A list of files may be a shell's expanded glob.
    if not (isinstance(source, str | os.PathLike) and Path(source) in files):
        validate_not_in_table(files)
    return inputs


def bind_query(con: Connection, query: str) -> Relation:
    """Parse and bind one SELECT without running it. Neither step aborts an open transaction."""
    with translate_read_errors("the query"):
        statements = con.extract_statements(query)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise CfsqlError(f"A source query must be one SELECT; got: {format_excerpt(query)}")
        con.complete()  # a partly fetched result of the caller's would block the connection
        return con.sql(query)


def _bind_table(con: Connection, name: str) -> Relation | None:
    """Return the table or view `name`, or None. A missing one does not abort a transaction."""
    lookup_errors = (duckdb.CatalogException, duckdb.InvalidInputException)
    with translate_read_errors(format_excerpt(name)), suppress(*lookup_errors):
        con.complete()
        return con.table(name)
    return None


def _assign_partitions(matches: list[_Match], outer_keys: set[str]) -> list[Input]:
    """Parse the `key=value` directories below each source's root.

    A list of sources that all have the same keys below their common directory, as when a shell
    expands a glob, has that directory as its root.
    """

    def select_directories(path: PurePosixPath, root_depth: int) -> PurePosixPath:
        outer = (name for name in path.parts[:root_depth] if "=" in name)
        requested = (name for name in outer if normalize_name(name.partition("=")[0]) in outer_keys)
        return PurePosixPath(*requested, *path.parts[root_depth:])

    levels = zip(*{match.root.parts for match in matches}, strict=False)
    common_parts = list(takewhile(lambda names: len(set(names)) == 1, levels))
    partitions = parse_partitions(
        [select_directories(match.path, len(common_parts)) for match in matches]
    )
    if len({tuple(each.key for each in partition) for partition in partitions}) > 1:
        partitions = parse_partitions(
            [select_directories(match.path, len(match.root.parts)) for match in matches]
        )
    inputs = (match.input for match in matches)
    return [
        replace(each, partition=partition) if isinstance(each, FileInput) else each
        for each, partition in zip(inputs, partitions, strict=True)
    ]


def _find_matches(
    workspace: Workspace, source: Any, con: Connection | None, *, is_only_source: bool = True
) -> list[_Match]:
    if isinstance(source, list | tuple) and source:
        groups = (_find_matches(workspace, each, con, is_only_source=False) for each in source)
        return [match for matches in groups for match in matches]
    if not isinstance(source, str | os.PathLike):
        label = "the relation" if isinstance(source, Relation) else "the frame"
        return [_Match(RelationInput(label, source))]
    text = os.fspath(source)
    if is_remote(text):
        return _find_remote_matches(workspace, text, is_only_source=is_only_source)
    if text == "-":
        return [_Match(FileInput("stdin", None))]
    # os.path returns False for a name that is too long for a file, as a SELECT may be.
    if con and isinstance(source, str) and not os.path.isfile(text):  # noqa: PTH113
        if _QUERY.match(text):
            return [_Match(RelationInput("the query", bind_query(con, text)))]
        if not _looks_like_path(text) and (table := _bind_table(con, text)) is not None:
            return [_Match(RelationInput(format_excerpt(text), table))]
    if matches := _find_local_matches(text):
        return matches
    label = format_excerpt(text, 200)
    if con:
        raise CfsqlError(f"There is no file, table or view {label}. Check the name.")
    if _looks_like_path(text):
        raise CfsqlError(f"There is no file {label}. Check the path.")
    raise CfsqlError(f"There is no file {label}. A table or a SELECT needs {format_option('con')}.")


def _looks_like_path(text: str) -> bool:
    return bool(set(text) & set("/\\*?") or DATA_SUFFIXES.intersection(Path(text).suffixes))


def _find_remote_matches(workspace: Workspace, url: str, *, is_only_source: bool) -> list[_Match]:
    if is_remote_delta_table(url):
        return [_Match(DeltaInput(format_excerpt(url, 200), url))]
    workbook, _, sheet = url.rpartition("#")
    has_sheet = workbook.partition("?")[0].lower().endswith(WORKBOOK_SUFFIXES)
    urls_by_copy = download_source(
        workbook if has_sheet else url,
        workspace.directory / generate_unique_name(),
        is_only_source=is_only_source,
    )
    directory = next(iter(urls_by_copy)).parent
    if is_store(directory) and all(copy.is_relative_to(directory) for copy in urls_by_copy):
        return [_Match(StoreInput(format_excerpt(url, 200), directory))]
    matches = []
    for copy, file_url in urls_by_copy.items():
        file = FileInput(format_excerpt(file_url, 200), copy, sheet if has_sheet else None)
        path, root = PurePosixPath(file_url), PurePosixPath(get_source_root(url))
        matches.append(_Match(file, root if root in path.parents else path.parent, path))
    return matches


def _find_local_matches(text: str) -> list[_Match]:
    name = os.path.expanduser(text)  # noqa: PTH111
    path, (workbook, _, sheet) = Path(name), name.rpartition("#")
    if os.path.isdir(name):  # noqa: PTH112
        if matches := _expand_glob(path, "."):
            return matches
        raise CfsqlError(
            f"The directory {format_excerpt(name, 200)} has no CSV, JSON, Parquet, Arrow or"
            " workbook files."
        )
    if os.path.exists(name):  # noqa: PTH110
        return [_match_local_file(path, path.parent)]
    if workbook.lower().endswith(WORKBOOK_SUFFIXES) and Path(workbook).is_file():
        return [_Match(FileInput(format_excerpt(text, 200), Path(workbook), sheet))]
    if path.name in ("*.parquet", f"*{PART_SUFFIX}") and is_store(path.parent):
        return _expand_glob(path.parent, ".")
    root = Path(get_source_root(path.as_posix()))
    if _QUERY.match(text) or not name or not os.path.isdir(root):  # noqa: PTH112
        return []
    return _expand_glob(root, path.relative_to(root).as_posix())


def _expand_glob(root: Path, pattern: str) -> list[_Match]:
    """Return the inputs that `pattern`, a glob relative to `root` or ".", selects."""
    listing = {path.relative_to(root).as_posix(): path for path in _list_paths(root, root, pattern)}
    tables = {name for name, path in listing.items() if path.is_dir()}
    files = select_source_files(pattern, listing.keys() - tables, case_sensitive=os.name != "nt")
    matches = []
    for path in sorted(listing[name] for name in (*tables, *files)):
        if not path.is_dir():
            matches.append(_match_local_file(path, root))
        elif _is_delta_directory(path):
            matches.append(_Match(DeltaInput(format_excerpt(str(path), 200), str(path.absolute()))))
        else:
            matches.append(_Match(StoreInput(format_excerpt(str(path), 200), path)))
    return matches


def _list_paths(directory: Path, root: Path, pattern: str) -> Iterator[Path]:
    """Yield the files under `directory`, and the stores and Delta tables that `pattern` matches.

    `glob` and `rglob` would skip an unreadable directory without an error.
    """
    is_match = "**" not in pattern and directory.relative_to(root).full_match(pattern)
    if is_match and (_is_delta_directory(directory) or is_store(directory)):
        yield directory
        return
    for path in directory.iterdir():
        if path.info.is_file():
            yield path
        elif (
            path.info.is_dir()
            and may_contain_source_files(pattern, path.relative_to(root).as_posix())
            and not (path.is_symlink() and directory.resolve().is_relative_to(path.resolve()))
        ):
            yield from _list_paths(path, root, pattern)


def _is_delta_directory(directory: Path) -> bool:
    return (directory / "_delta_log").is_dir()


def _match_local_file(path: Path, root: Path) -> _Match:
    file = FileInput(format_excerpt(str(path), 200), path)
    return _Match(file, *(PurePosixPath(each.absolute().as_posix()) for each in (root, path)))
