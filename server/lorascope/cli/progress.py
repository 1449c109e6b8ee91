"""How far a run has come, its rate, and the time left."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LINE_SECONDS = 10.0  # Between lines, where there is no terminal.
RATE_SECONDS = 120.0  # The rate is that of about this long. Answers come in bursts.


class Tally:
    def __init__(self, total: int, unit: str, done: int) -> None:
        self.total, self.unit, self.done, self.failed = total, unit, done, 0
        self._marks = deque([(time.monotonic(), done)])  # At most one for each second.

    def advance(self, has_failed: bool) -> None:
        self.done += 1
        self.failed += has_failed
        if (now := time.monotonic()) - self._marks[-1][0] >= 1:
            self._marks.append((now, self.done))
        while len(self._marks) > 2 and now - self._marks[1][0] > RATE_SECONDS:
            self._marks.popleft()

    def __str__(self) -> str:
        since, done_then = self._marks[0]
        parts = [f"{self.done:,} of {self.total:,} {self.unit}"]
        parts += [f"{self.failed:,} failed"] if self.failed else []
        if rate := (self.done - done_then) / max(time.monotonic() - since, 1e-3):
            left = timedelta(seconds=round(max(self.total - self.done, 0) / rate))
            parts += [f"{rate:,.{1 if rate >= 1 else 3}f} a second", f"{left} left"]
        return ", ".join(parts)


@contextmanager
def progress(total: int, unit: str, done: int = 0) -> Iterator[Callable[[bool], None]]:
    """Call what it yields as each item ends, with whether it failed. `done` were done before."""
    tally = Tally(total, unit, done)
    with (_bar if sys.stderr.isatty() else _lines)(tally) as show:

        def advance(has_failed: bool) -> None:
            tally.advance(has_failed)
            show()

        yield advance


@contextmanager
def _lines(tally: Tally) -> Iterator[Callable[[], None]]:
    due = time.monotonic() + LINE_SECONDS

    def show() -> None:
        nonlocal due
        if time.monotonic() >= due or tally.done == tally.total:
            due = time.monotonic() + LINE_SECONDS
            print(tally, file=sys.stderr, flush=True)

    yield show


@contextmanager
def _bar(tally: Tally) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(), TextColumn("{task.fields[tally]}", markup=False)
    console = Console(stderr=True)
    with Progress(*columns, console=console, refresh_per_second=2) as bar, _logs_above_the_bar():
        task = bar.add_task("", total=tally.total, completed=tally.done, tally=tally)
        yield lambda: bar.update(task, completed=tally.done)


@contextmanager
def _logs_above_the_bar() -> Iterator[None]:
    """rich has replaced `sys.stderr`, and the log's handlers hold the one from before."""
    handlers = logging.getLogger("lorascope").handlers
    before = {h: h.setStream(sys.stderr) for h in handlers if isinstance(h, logging.StreamHandler)}
    try:
        yield
    finally:
        for handler, stream in before.items():
            handler.setStream(stream or handler.stream)
