"""Files in object stores and on the web: their addresses, and transfers through fsspec.

An address may contain a password or a signature, so messages show it through `redact_address`.
A library's error message may repeat those secrets, so it is never shown.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
lazy import asyncio

from cfsql.errors import CfsqlError, import_extra

LIBRARY_BY_SCHEME = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
LIBRARY_BY_SCHEME |= dict.fromkeys(("az", "abfs", "abfss"), "adlfs")
LIBRARY_BY_SCHEME |= dict.fromkeys(("https", "http"), "aiohttp")
_ADDRESS = re.compile(rf"({'|'.join(LIBRARY_BY_SCHEME)})://")


def is_remote(source: object) -> bool:
    return isinstance(source, str) and bool(_ADDRESS.match(source))


def is_web(address: str) -> bool:
    return address.startswith("http")


def redact_address(address: str) -> str:
    """Return `address` without its login and query string.

    In an object store, a question mark that no `key=` follows is a glob character, and stays.
    """
    # A password may have any character. A port or Azure's container may also precede an @.
    login = r"(?<=://)([^/@:]*:(?!\d+(/|$)).*@|[^/?#]*@(?![^/]*\.windows\.net))"
    address = re.sub(login, "", address, count=1, flags=re.DOTALL)
    return re.sub(r"[?#].*" if is_web(address) else r"\?\w+=.*", "", address, flags=re.DOTALL)


def format_key_address(address: str, key: str) -> str:
    """Return the address of `key` (`bucket/path`) with the scheme and authority of `address`.

    Azure's authority may be `container@account.dfs.core.windows.net`.
    """
    scheme, _, authority, *_ = address.split("/")
    bucket = authority.partition("@")[0]
    path = f"{key}/".removeprefix(f"{bucket}/")
    return f"{scheme}//{authority}/{path}".removesuffix("/")


def format_source_label(source: str) -> str:
    return redact_address(source) if is_remote(source) else source


def require_local_path(path: object, description: str) -> None:
    if is_remote(path):
        raise CfsqlError(
            f"{description} must be a local path; got {redact_address(str(path))!r}.\n"
            "Specify a local path, and copy the file to or from the remote address."
        )


FileSystem = Any  # fsspec is an optional dependency

# Backoff of 0.5, 1, 2 and 4 seconds outlasts a server restart or a short rate limit.
# The object stores' own clients retry by themselves.
_HTTP_ATTEMPTS = 5
_BACKOFF_SECONDS = 0.5
_MAX_RETRY_AFTER_SECONDS = 60
_CONCURRENT_DOWNLOADS = 32  # hides the request latency of many small objects
_ACCESS_ERROR_CLASS = re.compile(r"credential|auth|forbidden|permission|denied", re.IGNORECASE)
_AZURE_ADDRESS_ACCOUNT = re.compile(r"\w+://(?:[^/@]*@)?(\w+)\.(?:dfs|blob)\.core\.windows\.net")
_AZURE_CONNECTION_ACCOUNT = re.compile(r"(?:AccountName=|BlobEndpoint=https?://)(\w+)", re.I)


class UnexpectedStatusError(Exception):
    """An HTTP status below 400 that does not confirm the transfer."""

    def __init__(self, status: int) -> None:
        self.status = status


@contextmanager
def open_remote(address: str) -> Iterator[tuple[FileSystem, str]]:
    """Yield the file system and the path of `address`. Errors in the block become CfsqlError."""
    scheme, label = address.partition(":")[0], redact_address(address)
    if label != address and not is_web(address):
        raise CfsqlError(
            f"The address of {label} contains a login or settings, which are not read from there.\n"
            "Set them in the environment, as for the object store's own command-line tool."
        )
    library = LIBRARY_BY_SCHEME[scheme]
    options = _build_azure_options(address) if library == "adlfs" else {}
    fsspec = import_extra("fsspec", "cloud")
    import_extra(library, "cloud")
    if is_web(address):
        options = _build_http_options(address)
    try:
        # fsspec's url_to_fs would parse "::" in a key as a chain of protocols.
        filesystem = fsspec.filesystem(scheme, skip_instance_cache=True, **options)
        yield filesystem, fsspec.core.strip_protocol(address)
    except CfsqlError:
        raise
    except Exception as error:  # each library has its own exception classes
        raise CfsqlError(_format_error(label, error)) from None


def list_objects(filesystem: FileSystem, directory: str, prefix: str = "") -> dict[str, dict]:
    """Return the metadata, by key, of all objects under `directory` that start with `prefix`.

    fsspec's `glob`, `walk` and `find(maxdepth=...)` treat a failed listing as an empty directory.
    """
    objects = filesystem.find(directory, prefix=prefix, detail=True)
    return {key: metadata for key, metadata in objects.items() if metadata["type"] == "file"}


def download_file(filesystem: FileSystem, path: str, target: Path) -> None:
    download = partial(filesystem.get_file, path, str(target))
    if "http" in filesystem.protocol:
        _retry_request(download)
    else:
        download()


def download_objects(
    filesystem: FileSystem, objects: dict[str, dict], targets: dict[str, Path]
) -> None:
    """Download each key of `targets` concurrently. `objects` is the metadata from its listing."""
    pending_keys = iter(targets)

    async def download_pending() -> None:
        for key in pending_keys:
            # s3fs fetches a large object in byte ranges, which could be of different versions.
            # gcsfs and adlfs pin the version themselves.
            etag = objects[key].get("ETag") if "s3" in filesystem.protocol else None
            precondition = {"IfMatch": etag} if etag else {}
            await filesystem._get_file(key, str(targets[key]), **precondition)  # the async API

    async def download_all() -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_CONCURRENT_DOWNLOADS):
                tasks.create_task(download_pending())

    try:
        import_extra("fsspec.asyn", "cloud").sync(filesystem.loop, download_all)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


def upload_file(filesystem: FileSystem, source: Path, path: str) -> None:
    upload = partial(filesystem.put_file, str(source), path)
    if "http" in filesystem.protocol:
        # Signed URLs reject chunked encoding, and Azure's need the blob type.
        headers = {"Content-Length": str(source.stat().st_size), "x-ms-blob-type": "BlockBlob"}
        # A redirect would be followed as a GET, or without the body.
        _retry_request(partial(upload, method="put", headers=headers, allow_redirects=False))
    else:
        upload()


def is_access_denied(error: BaseException) -> bool:
    is_gcs_403 = type(error) is OSError and str(error).startswith("Forbidden")
    class_names = f"{type(error).__name__} {type(error.__cause__).__name__}"
    has_status = _get_http_status(error) in (401, 403, 405)
    return is_gcs_403 or has_status or bool(_ACCESS_ERROR_CLASS.search(class_names))


@contextmanager
def suppress_access_denied() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_access_denied(error):
            raise


def _build_azure_options(address: str) -> dict[str, Any]:
    """adlfs prefers the connection string to `account_name`, so the two must agree."""
    if not (match := _AZURE_ADDRESS_ACCOUNT.match(address)):
        return {}
    account = match[1].lower()
    connection_string = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").lower()
    if connection_string and account not in _AZURE_CONNECTION_ACCOUNT.findall(connection_string):
        raise CfsqlError(
            f"{address} is in the account {account}, but AZURE_STORAGE_CONNECTION_STRING is for"
            f" another account.\nUnset that variable, or set it to {account}'s connection string."
        )
    return {"account_name": account}


def _build_http_options(address: str) -> dict[str, Any]:
    aiohttp = import_extra("aiohttp", "cloud")
    return {
        "encoded": address.isascii() and " " not in address,  # re-encoding breaks a signature
        "client_kwargs": {
            "trust_env": True,
            "timeout": aiohttp.ClientTimeout(total=None, sock_connect=60, sock_read=300),
            "raise_for_status": _validate_response,
            # The source reader decompresses, within its size limit.
            "auto_decompress": False,
            "headers": {"Accept-Encoding": "identity"},
        },
    }


async def _validate_response(response: Any) -> None:
    """fsspec raises for statuses from 400, and treats all others as success."""
    success_statuses = range(200, 300) if response.method == "PUT" else (200, 203)
    if response.status < 400 and response.status not in success_statuses:
        raise UnexpectedStatusError(response.status)


def _retry_request(send_request: Callable[[], None]) -> None:
    tenacity = import_extra("tenacity", "cloud")
    tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=tenacity.stop_after_attempt(_HTTP_ATTEMPTS),
        wait=tenacity.wait_exponential(_BACKOFF_SECONDS)
        + tenacity.wait_exception(_get_retry_after_seconds),
        reraise=True,
    )(send_request)


def _is_transient(error: BaseException) -> bool:
    status = _get_http_status(error) or 0
    return status == 429 or (status >= 500 and status != 501)  # 501: the method is not implemented


def _get_retry_after_seconds(error: BaseException) -> float:
    value = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    return min(float(value), _MAX_RETRY_AFTER_SECONDS) if value.isdecimal() else 0


def _get_http_status(error: BaseException) -> int | None:
    """Read the status from an exception of aiohttp, Azure, gcsfs or botocore, or from its cause."""
    for exception in (error, error.__cause__):
        if isinstance(response := getattr(exception, "response", None), dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        for attribute in ("status", "status_code", "code"):
            if isinstance(status := getattr(exception, attribute, None), int):
                return status
    return None


def _format_error(label: str, error: BaseException) -> str:
    if is_access_denied(error):
        return f"Access to {label} was refused.\nCheck the credentials and their permissions."
    if isinstance(error, FileNotFoundError):
        return f"There is no file {label}. Check the address."
    status = _get_http_status(error)
    if status == 412:
        return f"{label} was modified during the download.\nRun again when the writer has finished."
    if isinstance(error, UnexpectedStatusError) and error.status >= 300:
        return (
            f"The transfer of {label} failed (HTTP {status}): the redirect was not followed.\n"
            "Specify the final address."
        )
    strerror = error.strerror if type(error) is OSError else None
    reason = f"HTTP {status}" if status else strerror or type(error.__cause__ or error).__name__
    return (
        f"The transfer of {label} failed ({reason}).\n"
        "Check the address, the endpoint and the connection, and run it again."
    )
