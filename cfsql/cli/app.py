"""The entry point: runs one command, and turns errors and signals into an exit status."""

import gc
import signal
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
lazy from importlib.metadata import version

import typer
lazy import duckdb

from cfsql.cli.flags import GroupedCommand, build_typer_callback, format_flag
from cfsql.errors import CfsqlError, GuardError, option_formatter
lazy from cfsql.db.progress import replace_control_characters

COMMANDS = {
    "demo": "Train on the bundled sample and show the results.",
    "load": "Append ratings to a store.",
    "train": "Train a model on ratings, orders or plays.",
    "update": "Fold new ratings into a model.",
    "rollback": "Restore a model's last kept version.",
    "forget": "Erase users from a model or a store.",
    "recommend": "List the best items for users, or for a basket.",
    "rank": "Put the specified items in the best order for a user.",
    "trending": "List the items that are popular now, or growing fastest.",
    "audience": "List the users most likely to interact with an item next.",
    "predict": "Estimate the rating that a user would give an item.",
    "similar": "List the items most like an item, or the users most like a user.",
    "reasons": "Show the past ratings behind a recommendation.",
    "explain": "Show what each signal contributes to an item's score.",
    "evaluate": "Score a model, or any recommender's lists, on held-out ratings.",
    "compare": "Split one source and score several algorithms beside the best-sellers.",
    "tune": "Search for the best algorithm and options, then train with them.",
    "info": "Describe a model.",
    "sql": "Run SQL, CREATE MODEL included.",
    "download": "Download a public data set into your cache.",
}
# The command x is the function run_x of its module.
_COMMANDS_BY_MODULE = {
    "cfsql.cli.training_commands": "demo load train update rollback forget",
    "cfsql.cli.query_commands": (
        "recommend rank trending audience predict similar reasons explain info sql"
    ),
    "cfsql.cli.evaluation_commands": "evaluate compare tune download",
}
_INTERRUPT_STATUS = 130
_INTERRUPT_RETRY_SECONDS = 0.25
_was_interrupted = False


def build_app(loaded_commands: Collection[str] = COMMANDS) -> typer.Typer:
    """Return the application. For a fast start, only `loaded_commands` are imported."""
    app = typer.Typer(
        help="Collaborative filtering for DuckDB. Start with: cfsql demo",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, summary in COMMANDS.items():
        if name in loaded_commands:
            module = next(
                key for key, names in _COMMANDS_BY_MODULE.items() if name in names.split()
            )
            command = getattr(import_module(module), f"run_{name}")
            help_text = f"{summary}\n\n{command.__doc__ or ''}"
            app.command(name, cls=GroupedCommand, help=help_text)(build_typer_callback(command))
        else:
            app.command(name, short_help=summary)(lambda: None)
    return app


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    if arguments == ["--version"]:
        print("cfsql", version("cfsql"))
        return 0
    app = build_app([word for word in arguments if word in COMMANDS][:1])
    try:
        with option_formatter.set(format_flag):
            return app(arguments or ["--help"], prog_name="cfsql", standalone_mode=False) or 0
    except typer.TyperException as error:
        command = f"cfsql {arguments[0]}" if arguments[0] in COMMANDS else "cfsql"
        return _report_error(f"{error.format_message()}\nSee: {command} --help", status=2)
    except (CfsqlError, OSError) as error:
        return _report_error(str(error), status=3 if isinstance(error, GuardError) else 1)
    except Exception as error:  # not duckdb.Error, which would import duckdb on every SystemExit
        if not isinstance(error, duckdb.Error):
            raise
        first_lines = str(error).split("\n\n")[0].splitlines()[:2]
        return _report_error("\n".join([*first_lines, *getattr(error, "__notes__", [])]))


def main() -> None:
    if sys.platform == "win32":  # where a pipe defaults to a code page that lacks most characters
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    with _exit_on_signal():
        status = run(sys.argv[1:])
    gc.freeze()  # skips the garbage collection of every object at exit
    sys.exit(status)


def _report_error(message: str, status: int = 1) -> int:
    if not _was_interrupted:  # DuckDB wraps some interrupts in its own errors
        print("Error:", replace_control_characters(message), file=sys.stderr)
    return status


@contextmanager
def _exit_on_signal() -> Iterator[None]:
    """Unwind the stack on SIGINT or SIGTERM, so that cleanup runs, and exit with no message."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _raise_interrupt)
    try:
        yield
    finally:
        if _was_interrupted:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            sys.exit(_INTERRUPT_STATUS)


def _raise_interrupt(*_: object) -> None:
    """Raise KeyboardInterrupt, and repeat until the stack unwinds, since DuckDB may suppress it."""
    global _was_interrupted
    is_first_signal, _was_interrupted = not _was_interrupted, True
    retry = threading.Timer(_INTERRUPT_RETRY_SECONDS, signal.raise_signal, [signal.SIGINT])
    retry.daemon = True
    retry.start()
    if is_first_signal or sys.exception() is None:
        raise KeyboardInterrupt
