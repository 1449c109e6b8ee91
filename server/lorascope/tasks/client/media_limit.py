"""Fewer requests in flight, the more pixels each has.

A request holds its images as tensors until it ends, at up to 50 KB for each token, however small
their files were. Hundreds of scans at once would take tens of gigabytes, only to wait.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

MAX_TOKENS = 2**17
AT_FIRST = 32  # Requests, until a reply tells how large they are.
AT_LEAST = 4
WEIGHT_OF_NEWEST = 0.1
MEDIA_KEYS = (b'"image_url"', b'"file_data"', b'"file_url"', b'"video_url"')


def has_media(body: bytes) -> bool:
    return any(key in body for key in MEDIA_KEYS)


class MediaLimit:
    def __init__(self) -> None:
        self._mean_tokens = 0.0
        self._in_flight = 0
        self._queue = asyncio.Lock()  # It keeps the order.
        self._has_left = asyncio.Event()

    @property
    def requests(self) -> int:
        if not self._mean_tokens:
            return AT_FIRST
        return max(AT_LEAST, int(MAX_TOKENS / self._mean_tokens))

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        async with self._queue:
            while self._in_flight >= self.requests:
                self._has_left.clear()
                await self._has_left.wait()
            self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._has_left.set()

    def learn(self, usage: Mapping[str, Any]) -> None:
        if tokens := usage.get("prompt_tokens") or usage.get("input_tokens"):
            weight = WEIGHT_OF_NEWEST if self._mean_tokens else 1
            self._mean_tokens += weight * (tokens - self._mean_tokens)
