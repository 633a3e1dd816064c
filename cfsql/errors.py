"""The exceptions that cfsql raises, and helpers that format their messages."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
lazy from difflib import get_close_matches

# Takes an option's Python name, and a value or None.
type OptionFormatter = Callable[[str, object], str]


class CfsqlError(Exception):
    """An error that the user can correct. The message names the cause and the remedy."""


class GuardError(CfsqlError):
    """The guard rejected a new model. The previous model is unchanged."""


def _format_keyword(name: str, value: object) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


option_formatter: ContextVar[OptionFormatter] = ContextVar(
    "option_formatter", default=_format_keyword
)


def format_option(name: str, value: object = None) -> str:
    """Return an option as the current caller would write it, for an error or a log message.

    That is `half_life=30` in Python, `--half-life 30` in the CLI, and `OPTIONS (half_life = 30)`
    in CREATE MODEL. The result depends on the caller, so do not store it in a constant.
    """
    return option_formatter.get()(name, value)


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence with the choice closest to `word`, or with all if none is close."""
    choices = list(choices)
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of cfsql's extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise CfsqlError(
            f"This needs {error.name}, which the extra '{extra}' installs.\n"
            f'In the cfsql checkout, run: pip install ".[{extra}]"'
        ) from error


def raise_if_locked(error: Exception, path: object) -> None:
    """Raise a CfsqlError if DuckDB could not open a file because it is locked or encrypted."""
    if "encrypted database" in str(error):
        raise CfsqlError(
            f"{path} is an encrypted database, and cfsql takes no key.\n"
            "ATTACH it with its ENCRYPTION_KEY and USE it: in cfsql sql, or on the connection that"
            " you pass to cfsql in Python."
        ) from error
    windows_messages = ("already open in", "used by another process", "Sharing violation")
    lock_messages = ("Conflicting lock", "Unique file handle conflict", *windows_messages)
    if any(message in str(error) for message in lock_messages):
        raise CfsqlError(
            f"{path} is in use: DuckDB lets one program write a file, or several read it.\n"
            "Close it there, work on a copy, or call cfsql from Python on that open connection."
        ) from error
