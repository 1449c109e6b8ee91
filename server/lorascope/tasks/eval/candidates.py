"""The models to score, and their names on a server."""

import re
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from lorascope.core.errors import StartupError, did_you_mean, quoted
from lorascope.tasks.client.client import Client, Json

BASE = "base"
MAX_ADAPTERS = 256
CHECKPOINT = re.compile(r"checkpoint-([0-9]{1,18})")  # Importing that of `adapters` brings torch.


@dataclass(frozen=True)
class Candidate:
    name: str  # In the report.
    served_as: str
    source: str | None = None  # Where the user finds it. None for the base model.
    run: str | None = None
    step: int | None = None
    copy: Path | None = None  # For a server to load. A running trainer cannot change or delete it.


def base_of(cards: Mapping[str, Json], others: Sequence[Candidate]) -> Candidate:
    served_as = next(iter(cards))
    return Candidate(served_as if any(c.name == BASE for c in others) else BASE, served_as)


def is_the_base(word: str, cards: Mapping[str, Json]) -> bool:
    if word in cards:
        return cards[word].get("parent") is None
    return word == next(iter(cards.values())).get("root")


def served(name: str, cards: Mapping[str, Json]) -> Candidate:
    if name not in cards:
        raise StartupError(
            f"The server has no adapter {quoted(name)}: give a name from /v1/models, or add "
            f"--load-via to have a folder loaded.{did_you_mean(name, cards)}"
        )
    card = cards[name]
    folder = PurePosixPath(
        card.get("root") or name, (card.get("changes") or {}).get("checkpoint") or ""
    )
    for inner in (folder, *folder.parents):
        if match := CHECKPOINT.fullmatch(inner.name):
            return Candidate(name, name, str(folder), inner.parent.name, int(match[1]))
    return Candidate(name, name, str(folder))


def check_count(adapters: int) -> None:
    if adapters > MAX_ADAPTERS:
        raise StartupError(
            f"There are {adapters} adapters and checkpoints, and the limit is {MAX_ADAPTERS}: "
            "name some of them."
        )


@asynccontextmanager
async def loaded(client: Client, candidates: Sequence[Candidate]) -> AsyncIterator[list[Candidate]]:
    """Into a running server, under names that none of its own has, and only for the while."""
    prefix = f"eval-{secrets.token_hex(4)}"
    named = [replace(each, served_as=f"{prefix}-{n}") for n, each in enumerate(candidates)]
    async with AsyncExitStack() as stack:
        for candidate in named:
            name = {"lora_name": candidate.served_as}
            stack.push_async_callback(client.post, "/v1/unload_lora_adapter", name)
            path = {"lora_path": str(candidate.copy)}
            if error := (await client.post("/v1/load_lora_adapter", name | path)).error:
                raise StartupError(f"The server did not load {candidate.source}. {error}")
        yield named
