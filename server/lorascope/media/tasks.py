"""Working on all the images of a request at once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from lorascope.core.errors import ImageError
from lorascope.core.request import ImageRef

T = TypeVar("T")


async def for_each(
    images: Sequence[ImageRef], work: Callable[[int], Awaitable[T]], at_once: int
) -> list[T]:
    """`work` gets each index. The first failure ends the rest, and names its image."""
    turns = asyncio.Semaphore(at_once)

    async def take_turn(index: int, param: str) -> T:
        async with turns:
            try:
                return await work(index)
            except ImageError as error:
                raise type(error)(f"{param}: {error}", param) from error

    tasks = [asyncio.ensure_future(take_turn(n, image.param)) for n, image in enumerate(images)]
    try:
        return await asyncio.gather(*tasks)
    finally:
        while tasks:  # Emptied, or a failed task and its traceback would keep each other alive.
            tasks.pop().cancel()
