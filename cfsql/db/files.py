"""Atomic and durable file writes, locks between processes, and temporary directories.

A lock is on a file, since one on a directory works neither on Windows nor across NFS clients.
The operating system releases it if the process is killed.
"""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from glob import glob
from pathlib import Path
lazy from hashlib import sha256

lazy from filelock import FileLock

from cfsql.db.remote import is_remote, redact_address
from cfsql.errors import CfsqlError

IS_WINDOWS = sys.platform == "win32"


@contextmanager
def _open_descriptor(path: Path, access: int = os.O_RDONLY) -> Iterator[int]:
    """Open `path` without blocking on a pipe, and on Windows without translating line ends."""
    descriptor = os.open(path, access | getattr(os, "O_BINARY" if IS_WINDOWS else "O_NONBLOCK"))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_first_bytes(path: Path, size: int) -> bytes:
    """Return the first `size` bytes of `path`, through an open descriptor of it if there is one.

    Closing any descriptor of a file would release this process's locks on it, DuckDB's included.
    """
    for entry in () if IS_WINDOWS else Path("/dev/fd").glob("*"):
        with suppress(OSError):  # closed since, or open only for writing
            if os.path.samestat(os.fstat(int(entry.name)), path.stat()):
                return os.pread(int(entry.name), size, 0)
    try:
        with _open_descriptor(path) as descriptor:
            return os.read(descriptor, size)
    except PermissionError as error:
        if not IS_WINDOWS:
            raise
        raise CfsqlError(
            f"Windows denied access to {path}, as it does for a database or workbook in use.\n"
            "Close it there, or name another file."
        ) from error


def sync_paths(*paths: Path) -> None:
    """Wait until these files, or the entries of these directories, are on the disk."""
    for path in paths:
        if IS_WINDOWS and path.is_dir():  # which cannot be opened there; NTFS journals its entries
            continue
        with _open_descriptor(path, os.O_RDWR if IS_WINDOWS else os.O_RDONLY) as descriptor:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # where fsync leaves the bytes in the drive's cache
                import fcntl

                with suppress(OSError):  # a network's file system has no such call
                    fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target` atomically, replacing any existing file."""
    try:
        source.replace(target)
    except PermissionError as error:
        if not IS_WINDOWS:
            raise
        raise CfsqlError(
            f"Windows cannot replace {target} while it is open, or if it is read-only.\n"
            "Every program that has it open must close it: DETACH it in DuckDB clients,"
            " notebooks and BI tools, and close any cfsql Model of it. Then run this again."
        ) from error


def copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the owner, group, mode and access list of `old`, as far as this user may."""
    if IS_WINDOWS:  # where a file gets the access list of its directory
        return
    old_status = old.stat()
    for owner, group in ((-1, old_status.st_gid), (old_status.st_uid, -1)):
        with suppress(OSError):  # only root may change the owner, and only a member the group
            os.chown(new, owner, group)
    shutil.copystat(old, new)
    os.utime(new)  # copystat copies the times too
    if new.stat().st_gid != old_status.st_gid:
        # The group differs, so it and others get only the permissions that both had.
        common = old_status.st_mode & (old_status.st_mode >> 3) & 0o7
        new.chmod(old_status.st_mode & 0o700 | common << 3 | common)


def commit_file(temporary_path: Path, target: Path) -> None:
    """Rename `temporary_path` to `target` durably, with the permissions of any old `target`."""
    sync_paths(temporary_path)
    if target.exists():
        copy_permissions(target, temporary_path)
    replace_file(temporary_path, target)
    sync_paths(target.parent)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `target` if the block succeeds."""
    target = target.resolve()
    with create_temporary_directory(target.parent) as directory:
        yield directory / target.name
        commit_file(directory / target.name, target)


def list_matching_files(source: str | Path) -> list[Path]:
    """Return the files that a path, a directory or a glob matches."""
    text = os.path.expanduser(source)  # noqa: PTH111
    paths = map(Path, [text] if os.path.exists(text) else glob(text, recursive=True))  # noqa: PTH110, PTH207
    return [file.resolve() for path in paths for file in (path, *path.rglob("*")) if file.is_file()]


def hash_path(path: str | Path) -> str:
    """Return the digest that a model stores for `path`, so that sharing it discloses no path."""
    name = redact_address(str(path)) if is_remote(path) else os.path.realpath(path)
    return sha256(os.fsencode(name)).hexdigest()[:16]


_TEMPORARY_PREFIX = ".cfsql-work-"
# On Windows, a file that is moved out of a private directory would stay private.
_TEMPORARY_MODE = 0o777 if os.name == "nt" else 0o700
_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


class LockUnsupportedError(CfsqlError):
    """The file system does not implement flock."""


@contextmanager
def hold_lock(file: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock on `file`, which is created if missing and is not deleted.

    Raises TimeoutError if the lock is held and `wait` is False. filelock's soft fallback is
    disabled: it treats the file's existence as the lock, so it would wait forever.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(file, mode=0o666, blocking=wait, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
            raise LockUnsupportedError(
                f"The file system of {file.parent} does not support flock ({error.strerror}).\n"
                "Use a directory on a local disk, also for TMPDIR, or mount it with locks enabled."
            ) from error
        yield


def get_lock_path(path: Path) -> Path:
    return path.with_name(f".{path.name.lstrip('.')}.lock")


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a private directory in `parent`, and delete it on exit with those of killed runs."""
    for other in parent.glob(f"{_TEMPORARY_PREFIX}*[0-9a-f]"):
        with suppress(OSError), _hold_directory(other, wait=False):
            pass
    directory, is_created = parent / f"{_TEMPORARY_PREFIX}{os.urandom(8).hex()}", False
    try:
        parent.stat()  # or the lock would create it
        with _hold_directory(directory, wait=True):
            directory.mkdir(_TEMPORARY_MODE)
            is_created = True
            yield directory
    except OSError as error:
        if is_created:
            raise
        raise CfsqlError(
            f"Cannot write in the directory {parent}: {error.strerror}. Choose another."
        ) from error


@contextmanager
def _hold_directory(directory: Path, *, wait: bool) -> Iterator[None]:
    """Lock `directory`, and delete it on exit.

    The lock is acquired before the directory is created, so an unlocked one is abandoned.
    """
    try:
        with hold_lock(get_lock_path(directory), wait=wait):
            try:
                yield
            finally:
                shutil.rmtree(directory, ignore_errors=True)
    finally:
        if not directory.exists():
            with suppress(OSError):
                get_lock_path(directory).unlink()
