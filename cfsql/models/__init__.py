"""Stores models in files and in schemas. A `Location` is one or the other."""

from pathlib import Path

from cfsql.db.connection import Connection
from cfsql.db.remote import require_local_path
from cfsql.errors import CfsqlError
from cfsql.models.file_storage import FileLocation
from cfsql.models.location import MODEL_FILE_SUFFIX, Location, validate_model_name
from cfsql.models.schema_storage import SchemaLocation


def find_location(model: str | Path, con: Connection | None, name: str | None = None) -> Location:
    """Return a schema for `con` and a string that does not end in .duckdb; otherwise a file."""
    require_local_path(model, "A model")
    if con is not None:
        con.complete()  # a result that the caller left partly fetched would block every query
    if con is None or isinstance(model, Path) or model.lower().endswith(MODEL_FILE_SUFFIX):
        return FileLocation(Path(model).expanduser(), name)
    return SchemaLocation(con, validate_model_name(model))


def claim_location(con: Connection | None, name: str | None, path: str | Path | None) -> Location:
    """Return the location for a new model. Raise now if publishing there would fail later."""
    require_local_path(path, "A model")
    target = Path(path) if path else name or "model"
    if con is None and isinstance(target, str) and not target.lower().endswith(MODEL_FILE_SUFFIX):
        raise CfsqlError(
            f"name={target!r} is a schema, which needs a connection, and con is None.\n"
            f"Pass a connection, or write a file with path='{target}{MODEL_FILE_SUFFIX}'."
        )
    return find_location(target, con, name if path else None).claim()
