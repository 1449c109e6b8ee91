"""Working through an input of any length, a bounded part at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import TypeVar

from lorascope.core.units import MIB

T = TypeVar("T")

# As base64 and as files, this much stays well inside the default --in-flight-gib.
MAX_BYTES_IN_FLIGHT = 256 * MIB


async def for_each(
    items: Iterable[T],
    work: Callable[[T], Awaitable[None]],
    limit: int,
    size: Callable[[T], int] = lambda _: 0,
) -> None:
    """Start `work` on each item in order, on at most `limit` at once, and on fewer if their sizes
    would pass `MAX_BYTES_IN_FLIGHT`. Items are read and sized in a thread. The first exception
    cancels the rest, and is raised."""
    sized = ((item, size(item)) for item in items)
    running = held = 0
    has_finished = asyncio.Event()

    async def run(item: T, nbytes: int) -> None:
        nonlocal running, held
        await work(item)
        running, held = running - 1, held - nbytes
        has_finished.set()

    try:
        async with asyncio.TaskGroup() as group:
            while following := await asyncio.to_thread(list, islice(sized, 1)):
                [(item, nbytes)] = following
                while running >= limit or (running and held + nbytes > MAX_BYTES_IN_FLIGHT):
                    has_finished.clear()
                    await has_finished.wait()
                running, held = running + 1, held + nbytes
                group.create_task(run(item, nbytes))
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__
