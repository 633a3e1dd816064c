"""Opens a model on a new connection or on the caller's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cfsql.client.model import Model
from cfsql.db.connection import Connection, RuntimeOptions
from cfsql.db.files import IS_WINDOWS
from cfsql.db.templates import quote_identifier
from cfsql.errors import CfsqlError, format_option
from cfsql.models import find_location
from cfsql.models.attachment import attach_to_caller_connection
from cfsql.models.location import Location
from cfsql.options import reject_unknown_options


def open_model(model: str | Path, con: Connection | None = None, **options: Any) -> Model:
    """Open a trained model.

    Args:
        model: The path of a model file or, with `con`, the name of a schema.
        con: The connection on which to open it. By default a file gets a new connection.
        **options: `threads`, `memory_limit` and `show_sql`, for a new connection.

    Returns:
        The model, which is also a context manager.

    Raises:
        CfsqlError: `model` is not a model, or `options` are combined with `con`.
    """
    reject_unknown_options(options, RuntimeOptions)
    runtime_options = RuntimeOptions.pop_from(dict(options))
    option_names = [name for name, value in options.items() if value is not None]
    if con is not None and option_names:
        raise CfsqlError(
            f"{format_option(option_names[0])} configures a new connection, so it cannot be"
            " combined with con.\nOmit it, or configure con with SET."
        )
    location = find_location(model, con)
    if location.path and con is not None:
        return attach(con, location.path)
    return open_location(location, runtime_options)


def open_location(location: Location, options: RuntimeOptions) -> Model:
    """Open a schema on its connection, or a file on a new connection with `options`."""
    con, name = location.connect(options)
    if location.path:
        return Model(con, name, location.path.absolute(), owns_connection=True)
    model = Model(con, name)
    model.reload()  # to record whether a transaction may still hide it from other threads
    return model


@contextmanager
def open_for_replacement(model: Model | str | Path, con: Connection | None) -> Iterator[Location]:
    """Yield the location of `model`, to replace it there. A Model is reloaded afterwards."""
    if not isinstance(model, Model):
        yield find_location(model, con)
        return
    location, must_detach = model.location, IS_WINDOWS and model.path
    if must_detach:  # Windows cannot replace an open file
        model.con.execute(f"DETACH {quote_identifier(model.name)}")
    try:
        yield location
    except BaseException:
        if must_detach:
            model.reload()
        raise
    model.reload()


def attach(con: Connection, path: str | Path) -> Model:
    """Attach the model file `path` to `con`, read-only and under its own name, and return it.

    Attaching it again reloads it. Raises CfsqlError if `path` is not a model.
    """
    path = Path(path).expanduser().absolute()
    return Model(con, attach_to_caller_connection(con, path), path)
