"""Messages and progress bars, on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

LOG_INTERVAL = 30.0  # seconds between copies of a bar where stderr is not a terminal

_quiet = ContextVar("quiet", default=False)


class Reporter:
    """Where long work says what it is doing. Text is printed as it is, never read as markup."""

    def __init__(self, quiet: bool = False, *, animated: bool = True) -> None:
        """Unless it is `animated`, a bar is printed as a line now and then, even on a terminal."""
        self.quiet = quiet
        self._console = Console(
            stderr=True,
            force_terminal=None if animated else False,
            markup=False,
            emoji=False,
            highlight=False,
            soft_wrap=True,
        )

    def note(self, text: str) -> None:
        if not self.quiet:
            self._console.print(text)

    def warn(self, text: str) -> None:
        """Shown even when quiet."""
        self._console.print(f"Warning: {text}", style="yellow")

    def show_cursor(self) -> None:
        """A process that dies while its bar moves leaves the terminal's cursor hidden."""
        if not self.quiet:
            self._console.show_cursor()

    @contextmanager
    def bar(self, title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Yield a function that advances a bar by some amount."""
        progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=30),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self._console,
            disable=self.quiet or not self._console.is_terminal,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=120,
            redirect_stdout=False,
        )
        task = progress.add_task(title, total=total, completed=done)
        logged = time.monotonic()

        def advance(amount: int) -> None:
            nonlocal logged
            progress.advance(task, amount)
            if not (self.quiet or self._console.is_terminal) and time.monotonic() - logged > LOG_INTERVAL:
                logged = time.monotonic()
                self._console.print(progress.get_renderable())

        with progress:
            yield advance


def note(text: str) -> None:
    """Tell the user something on stderr, from code that has no `Reporter`. A run that is quiet leaves it out."""
    Reporter(_quiet.get()).note(text)


@contextmanager
def quiet_notes(quiet: bool) -> Iterator[None]:
    token = _quiet.set(quiet)
    try:
        yield
    finally:
        _quiet.reset(token)


def roughly(seconds: float) -> str:
    """A duration as people say it."""
    if seconds < 90:
        return "about a minute" if seconds > 30 else "under a minute"
    if seconds < 2 * 3600:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.0f} hours"
