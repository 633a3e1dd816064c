"""The logger and progress bars. Both write to stderr, and only the CLI enables the bars."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

lazy from rich.console import Console
lazy from rich.progress import Progress

log = logging.getLogger("cfsql")
progress_bars_enabled: ContextVar[bool] = ContextVar("progress_bars_enabled", default=False)

CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and line feed


def replace_control_characters(text: str) -> str:
    """Return `text` with U+FFFD for each character that a terminal would interpret."""
    return CONTROL_CHARACTER.sub("\ufffd", text)


def track_progress[T](steps: Sequence[T], label: str) -> Iterator[T]:
    """Yield `steps`. On a terminal, the outermost loop shows a progress bar."""
    if not (progress_bars_enabled.get() and sys.stderr.isatty()):
        yield from steps
        return
    progress_bars_enabled.set(False)
    try:
        with Progress(console=Console(stderr=True), transient=True) as progress:
            yield from progress.track(steps, description=label)
    finally:
        progress_bars_enabled.set(True)
