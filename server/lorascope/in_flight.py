"""A bound on the bytes that all requests together hold: bodies, downloads and local files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lorascope.core import format_bytes
from lorascope.errors import BodyTooLargeError, OverloadedError

Claim = Callable[[int], None]


class BytesInFlight:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.held = 0

    def check(self, more: int, own: int = 0) -> None:
        """Refuse `more` bytes, if need be, to a request that already holds `own`."""
        limit = format_bytes(self._limit)
        if own + more > self._limit:
            raise BodyTooLargeError(
                f"The request needs {own + more} bytes or more, and the limit for all requests is "
                f"{limit}: send less, or start the server with a higher --in-flight-gib."
            )
        if self.held + more > self._limit:
            raise OverloadedError(
                f"Requests in flight would hold {self.held + more} bytes with this one, and the "
                f"limit is {limit}: try again shortly."
            )

    @contextmanager
    def claims(self) -> Iterator[Claim]:
        """Bytes are claimed as they arrive, and all given back on leaving."""
        own = 0

        def claim(more: int) -> None:
            nonlocal own
            self.check(more, own)
            own += more
            self.held += more

        try:
            yield claim
        finally:
            self.held -= own
