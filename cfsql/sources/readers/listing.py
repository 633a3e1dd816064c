"""Selects the files of a directory or a glob, by the same rules on a disk and in an object store.

Remote files are downloaded to the workspace. Paths are strings with forward slashes, and a remote
path has no scheme: `bucket/logs/*.parquet`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatch
from itertools import takewhile
from operator import methodcaller
from pathlib import Path, PurePosixPath

from cfsql.db.progress import log
from cfsql.db.remote import (
    FileSystem,
    download_file,
    download_objects,
    format_key_address,
    is_web,
    list_objects,
    open_remote,
    redact_address,
    suppress_access_denied,
)
from cfsql.errors import CfsqlError
from cfsql.sources.readers.validation import TABLE_MARKERS, build_table_format_error
from cfsql.sources.store_format import COMMITTED_DIRECTORY, PART_SUFFIX
from cfsql.sources.table import format_excerpt

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl", ".ndjson", *WORKBOOK_SUFFIXES}
DATA_SUFFIXES |= {".parquet", ".parq", ".pq", ".feather", ".arrow", ".arrows"}
_COMPRESSION_SUFFIXES = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".snappy"}
_WILDCARD = re.compile(r"[*?[]")
_UNSAFE_IN_FILE_NAME = re.compile(r'[\0-\37\\:*?"<>|]|\.(?=\.)')
# As in Spark, `_temporary` is uncommitted output, but `_day=7` is a partition.
_HIDDEN_DIRECTORY = re.compile(r"\..*|_[^=]*|lost\+found")
_AUXILIARY_FILE = re.compile(
    r"""
    (\.|_|~\$).*                                       # hidden files, markers, Excel's locks
    | (readme|licen[cs]e)[^.]*(\.(txt|md|rst|html|pdf))?
    | authors|changelog|copying|notes|notice|dockerfile|makefile|\w+sums
    | [^.]*manifest | .*_\$folder\$                    # written by Redshift and EMR
    | .*\.(crc|md5|sha\d+|metadata)                    # checksums, Athena's result metadata
    | .*\.(tmp|inprogress|crdownload|_copying_)        # incomplete transfers
    """,
    re.IGNORECASE | re.VERBOSE,
)


def get_source_root(source: str) -> str:
    """Return the components of `source` before its first wildcard: all of them, if it has none."""
    parts = takewhile(lambda part: not _WILDCARD.search(part), source.split("/"))
    return "/".join(parts) or ("/" if source.startswith("/") else ".")


def select_source_files(
    source: str, paths: Iterable[str], *, case_sensitive: bool = True
) -> list[str]:
    """Return the sorted `paths` that `source`, a file, a directory or a glob, selects.

    `paths` lists files under `get_source_root(source)`, at any depth. A file that a glob matches
    is selected whatever its suffix. A file under a matched directory needs a data suffix, or none.
    """
    root = PurePosixPath(get_source_root(source))
    pattern = PurePosixPath(source).relative_to(root)
    matches = methodcaller("full_match", pattern, case_sensitive=case_sensitive)
    selected, skipped = list[str](), list[str]()
    for path in sorted(paths, key=lambda path: path.split("/")):
        relative = PurePosixPath(path).relative_to(root)
        if path.endswith("/") or _is_auxiliary(relative, pattern):  # "/" ends a directory marker
            continue
        if relative == pattern or (pattern.name != "**" and matches(relative)):
            selected.append(path)
        elif any(map(matches, (relative, *relative.parents))):
            (selected if _has_data_suffix(relative) else skipped).append(path)
    if selected and skipped:
        log.warning(
            f"Skipped {len(skipped):,} file(s) with an unknown suffix, such as"
            f" {format_excerpt(skipped[0], 200)}. To read them, match them with a glob."
        )
    return selected


def may_contain_source_files(source: str, directory: str) -> bool:
    """Return whether a listing for `source` must descend into `directory`, below its root."""
    root = get_source_root(source)
    pattern, relative = (PurePosixPath(path).relative_to(root) for path in (source, directory))
    fixed_depth_parts = takewhile(lambda part: part != "**", pattern.parts)
    return not _has_hidden_directory(relative, pattern) and all(
        map(fnmatch, relative.parts, fixed_depth_parts, strict=False)
    )


def _is_auxiliary(file: PurePosixPath, pattern: PurePosixPath) -> bool:
    """Test every component of `file`, except those that are literal in `pattern`."""
    is_auxiliary_name = file.name not in pattern.parts and _AUXILIARY_FILE.fullmatch(file.name)
    return bool(is_auxiliary_name) or _has_hidden_directory(file.parent, pattern)


def _has_hidden_directory(directory: PurePosixPath, pattern: PurePosixPath) -> bool:
    return any(map(_HIDDEN_DIRECTORY.fullmatch, set(directory.parts) - set(pattern.parts)))


def _has_data_suffix(file: PurePosixPath) -> bool:
    """Also return True for a name with no format, such as `000000_0` or `part-0.c000.gz`."""
    suffixes = {suffix.lower() for suffix in file.suffixes} - _COMPRESSION_SUFFIXES
    formats = {suffix for suffix in suffixes if re.fullmatch(r"\.([a-z]+\d?|7z)", suffix)}
    return not formats or not formats.isdisjoint(DATA_SUFFIXES)


def is_remote_delta_table(address: str) -> bool:
    if is_web(address) or _WILDCARD.search(address):
        return False
    # The credentials may allow reading an object but not listing.
    with open_remote(address) as (filesystem, path), suppress_access_denied():
        return bool(list_objects(filesystem, f"{path}/_delta_log"))
    return False


def download_source(
    address: str, directory: Path, *, is_only_source: bool = True
) -> dict[Path, str]:
    """Download the files that `address` selects. Return the address of each, by its local path.

    As on a disk, a file of a Delta, Iceberg or Hudi table is rejected unless it is the only source.
    """
    with open_remote(address) as (filesystem, path):
        if is_web(address):
            directory.mkdir()
            download_file(filesystem, path, directory / "download")
            return {directory / "download": redact_address(address)}
        objects = _list_source(filesystem, path)
        keys = select_source_files(path, objects)
        if not keys:
            raise CfsqlError(f"There is no file {address}. Check the address.")
        if keys != [path] or not is_only_source:
            _validate_keys_not_in_table(filesystem, address, path, keys, list(objects))
        if keys[0].endswith(PART_SUFFIX):  # a store's latest parts may be in a hidden directory
            store = PurePosixPath(keys[0]).parent
            committed = list_objects(filesystem, f"{store}/{COMMITTED_DIRECTORY}")
            keys, objects = [*keys, *committed], objects | committed
        copies = {key: _create_local_path(directory, key) for key in keys}
        download_objects(filesystem, objects, copies)
        return {copy: format_key_address(address, key) for key, copy in copies.items()}


def _split_literal_prefix(pattern: str) -> tuple[str, str]:
    """Return the directory and the name prefix before the first wildcard of `pattern`."""
    directory, _, prefix = _WILDCARD.split(pattern)[0].rpartition("/")
    return directory, prefix


def _list_source(filesystem: FileSystem, path: str) -> dict[str, dict]:
    """Return the metadata, by key, of all objects that a file, directory or glob could select."""
    if _WILDCARD.search(path):
        directory, prefix = _split_literal_prefix(path)
        if not directory:
            raise CfsqlError(f"The bucket name in {path} has a wildcard. Specify one bucket.")
        return list_objects(filesystem, directory, prefix)
    metadata = filesystem.info(path)
    return {path: metadata} if metadata["type"] == "file" else list_objects(filesystem, path)


def _create_local_path(directory: Path, key: str) -> Path:
    """Return a path for `key`, which may contain `..` or a colon, and create its parent."""
    name = _UNSAFE_IN_FILE_NAME.sub(lambda match: f"%{ord(match[0]):02X}", key)
    path = directory / name.lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _validate_keys_not_in_table(
    filesystem: FileSystem, address: str, path: str, keys: list[str], listed_keys: list[str]
) -> None:
    """Raise if an ancestor of one of `keys` is the root of a table that has a transaction log.

    `listed_keys` covers the directories below the literal prefix of `path`.
    """
    literal_prefix = _WILDCARD.split(f"{path}/")[0]
    ancestors = {str(parent) for key in keys for parent in PurePosixPath(key).parents[:-1]}
    unlisted_ancestors = [name for name in ancestors if literal_prefix.startswith(f"{name}/")]
    for marker in TABLE_MARKERS:
        subdirectory, prefix = _split_literal_prefix(marker)
        candidates = set(listed_keys)
        for ancestor in unlisted_ancestors:
            with suppress_access_denied():  # the credentials may be limited to one prefix
                directory = f"{ancestor}/{subdirectory}".rstrip("/")
                candidates.update(list_objects(filesystem, directory, prefix))
        markers_by_root = _group_markers(candidates, marker)
        if root := min(ancestors & markers_by_root.keys(), default=None):
            addresses = [format_key_address(address, key) for key in markers_by_root[root]]
            raise build_table_format_error(format_key_address(address, root), marker, addresses)


def _group_markers(keys: Iterable[str], marker: str) -> dict[str, set[str]]:
    """Return the files and directories in `keys` that match the glob `marker`, by table root."""
    markers_by_root = defaultdict(set)
    marker_start, depth = f"/{_WILDCARD.split(marker)[0]}", marker.count("/")
    for key in (PurePosixPath(key) for key in keys if marker_start in key):
        for path in (key, *key.parents):
            if path.match(marker):
                markers_by_root[str(path.parents[depth])].add(str(path))
    return markers_by_root
