"""The parameters that several commands share, and the opening of --db and MODEL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import duckdb

from cfsql.errors import CfsqlError, raise_if_locked
lazy from cfsql.client.access import open_model
lazy from cfsql.client.model import Model
lazy from cfsql.client.rules import Reranking
lazy from cfsql.db.connection import Connection, RuntimeOptions
lazy from cfsql.db.remote import require_local_path
lazy from cfsql.models.location import MODEL_FILE_SUFFIX

type SourceArgument = Annotated[
    str, typer.Argument(help="A file, glob, store, or - for stdin; with --db, a table or SELECT.")
]
type ModelArgument = Annotated[str, typer.Argument(help="A model file; with --db, a schema.")]
type DatabaseOption = Annotated[
    Path | None,
    build_path_option("--db", help="A DuckDB database that holds the source or the model."),
]
type ItemsOption = Annotated[
    str | None, typer.Option(help="The items' titles and attributes: any source.")
]
type UsersOption = Annotated[str | None, typer.Option(help="The users' attributes: any source.")]
type NameOption = Annotated[
    str | None,
    typer.Option(help="The model's name in SQL. Default: as before, or the file's stem."),
]
type BoostOption = Annotated[
    str | None,
    typer.Option(
        metavar="SOURCE",
        help="item_id, boost and optionally user_id. A boost divides the rank; 0 removes the item.",
        rich_help_panel=Reranking.title,
    ),
]


def build_path_option(*flags: str, help: str, metavar: str = "FILE") -> Any:
    """Return an option for a local path. It rejects s3://x, which Path would treat as relative."""

    def parse_path(text: str) -> Path:
        require_local_path(text, flags[0])
        return Path(text)

    return typer.Option(*flags, parser=parse_path, metavar=metavar, help=help)


def is_schema_name(model: str) -> bool:
    """Return True if, with --db, the argument MODEL names a schema of that database."""
    return not model.lower().endswith(MODEL_FILE_SUFFIX)


def build_target_keywords(model: str, name: str | None, db: Path | None) -> dict[str, Any]:
    """Return the keywords with which `train` or `tune` writes a file, or a schema of --db."""
    if db is None or not is_schema_name(model):
        return {"path": model, "name": name}
    if name:
        raise CfsqlError(f"A model in a schema has the schema's name, {model}. Omit --name.")
    return {"name": model}


@contextmanager
def open_database(
    path: Path | None, options: dict[str, Any], *, writable: bool = False
) -> Iterator[Connection | None]:
    """Yield a connection to --db, or None if `path` is None."""
    if path is None:
        yield None
        return
    if not path.is_file():
        raise CfsqlError(f"There is no database {path}. Check the path given to --db.")
    try:
        con = RuntimeOptions.pop_from(dict(options)).connect(str(path), read_only=not writable)
    except duckdb.Error as error:
        raise_if_locked(error, path)
        raise
    with con:
        yield con


@contextmanager
def open_model_argument(model: str, db: Path | None, options: dict[str, Any]) -> Iterator[Model]:
    """Yield MODEL, read-only. The runtime options apply to --db, or else to its own connection."""
    runtime_options = {} if db else vars(RuntimeOptions.pop_from(dict(options)))
    with open_database(db, options) as con, open_model(model, con, **runtime_options) as opened:
        yield opened
