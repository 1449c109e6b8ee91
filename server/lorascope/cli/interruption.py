"""Letting a command tidy up, whichever signal ends it."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

INTERRUPTED = 130  # The exit code.
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interruptible() -> AbstractContextManager[None]:
    def interrupt() -> None:
        raise KeyboardInterrupt

    return on_first_signal(interrupt)


@contextmanager
def on_first_signal(act: Callable[[], object]) -> Iterator[None]:
    """Later ones are ignored, since they would cut the tidying short."""
    heeded = [number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN]

    def handle(*_: object) -> None:
        for number in heeded:
            signal.signal(number, signal.SIG_IGN)
        act()

    before = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
