"""Downloads public data sets into the user's cache. None of them ships with cfsql."""

import os
import re
import zipfile
from functools import partial
from pathlib import Path

lazy import pooch
lazy from requests import exceptions

from cfsql.db.files import create_temporary_directory, get_lock_path, hold_lock
from cfsql.db.progress import log
from cfsql.errors import CfsqlError, format_option, format_suggestion

PUBLISHER_URL = "https://files.grouplens.org/datasets/movielens"
# Each data set's ratings file and titles file.
DATA_SETS = {
    "ml-100k": ("u.data", "u.item"),
    "ml-1m": ("ratings.dat", "movies.dat"),
    "ml-latest-small": ("ratings.csv", "movies.csv"),
    "ml-25m": ("ratings.csv", "movies.csv"),
}
_TERMS_OF_USE = (
    "MovieLens belongs to GroupLens, at the University of Minnesota, and is meant for research.\n"
    "Cite it (Harper and Konstan, 2015) and claim no endorsement. Ask GroupLens before you use it\n"
    "commercially or redistribute it. The README in its directory has the full terms."
)
_TIMEOUT_SECONDS = 60


def download(name: str, cache: str | Path | None = None, *, mirror: str | None = None) -> Path:
    """Download a MovieLens data set, unless it is cached.

    Args:
        name: ml-100k, ml-1m, ml-latest-small or ml-25m. The prefix `ml-` is optional.
        cache: The parent directory. Default: `$XDG_CACHE_HOME/cfsql`, or `~/.cache/cfsql`.
        mirror: A base URL that serves NAME.zip and NAME.zip.md5, instead of the publisher's.

    Returns:
        The data set's directory. It is created atomically, after the checksum is verified.

    Raises:
        CfsqlError: `name` is unknown, the download fails, or the archive or cache is corrupt.
    """
    if f"ml-{name}" in DATA_SETS:
        name = f"ml-{name}"
    if name not in DATA_SETS:
        raise CfsqlError(f"There is no data set {name!r}. {format_suggestion(name, DATA_SETS)}")
    default_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cfsql")
    directory = Path(cache or default_cache).expanduser().absolute() / name
    log.warning(_TERMS_OF_USE)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with hold_lock(get_lock_path(directory)):
        if not directory.exists():
            _download_archive(f"{(mirror or PUBLISHER_URL).rstrip('/')}/{name}.zip", directory)
    ratings, titles = DATA_SETS[name]
    if not (directory / ratings).is_file():
        raise CfsqlError(
            f"{directory} has no {ratings}. Remove it, or use another {format_option('cache')}."
        )
    log.info("The ratings are in %s, and the titles in %s, in this directory:", ratings, titles)
    return directory


def _download_archive(url: str, directory: Path) -> None:
    """Download and verify the archive at `url`, and extract its data set as `directory`."""
    pooch.get_logger().setLevel("ERROR")
    mirror_option = format_option("mirror")
    with create_temporary_directory(directory.parent) as temporary_directory:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
        fetch = partial(pooch.retrieve, path=temporary_directory, downloader=downloader)
        try:
            checksum_text = Path(fetch(f"{url}.md5", None, "checksum")).read_bytes()
            if not (checksum := re.search(rb"\b[0-9a-f]{32}\b", checksum_text)):
                raise CfsqlError(f"{url}.md5 has no checksum. Retry later, or use {mirror_option}.")
            log.info("Downloading %s.", url)
            unzip = pooch.Unzip(extract_dir="extracted")
            fetch(url, f"md5:{checksum[0].decode()}", "archive.zip", processor=unzip)
        except OSError as error:
            raise CfsqlError(_describe_download_error(url, error)) from error
        except ValueError as error:
            raise CfsqlError(
                f"The MD5 of {url} is not the published one.\n"
                "The download was truncated or modified, and has been discarded. Retry it."
            ) from error
        except zipfile.BadZipFile:
            pass  # reported below
        extracted = temporary_directory / "extracted" / directory.name
        if not extracted.is_dir():
            raise CfsqlError(f"{url} is not an archive of {directory.name}. Check {mirror_option}.")
        extracted.rename(directory)


def _describe_download_error(url: str, error: OSError) -> str:
    hint = f"Retry later, or use {format_option('mirror')}."
    match error:
        case exceptions.SSLError() if "certificate has expired" in str(error):
            return (
                f"The TLS certificate for {url} has expired. Its publisher must renew it.\n{hint}"
            )
        case exceptions.SSLError():
            return (
                f"The TLS certificate for {url} is not trusted.\n"
                f"{hint} If a proxy signs it, set REQUESTS_CA_BUNDLE."
            )
        case exceptions.ChunkedEncodingError():
            return f"{url} was truncated or modified, and has been discarded.\nRetry the download."
        case exceptions.HTTPError():
            return f"The server responded: {error}.\n{hint}"
    return f"Cannot download {url}: {error}.\nCheck the network connection. {hint}"
