"""The models to score: a server's, or folders, each with every checkpoint of its run."""

import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from lorascope.adapters import source
from lorascope.adapters.trainers.layout import CHECKPOINT, step_of
from lorascope.config.settings import MAX_NAME_LENGTH
from lorascope.core.errors import StartupError, did_you_mean, quoted
from lorascope.tasks.client.client import Client, Json

BASE = "base"
MAX_ADAPTERS = 256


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


def copied(
    folders: Sequence[str], scratch: Path, cache: str | None = None, taken: Sequence[str] = ()
) -> list[Candidate]:
    """Of folders or hub ids. Each copy has the files that its trainer keeps above it, too."""
    runs = {folder: source.fetch_run(folder, cache) for folder in dict.fromkeys(folders)}
    check_count(sum(map(len, runs.values())))
    found = [
        candidate
        for index, (folder, saves) in enumerate(runs.items())
        for candidate in _copies(folder, saves, scratch / str(index))
    ]
    names = _shortest_names([PurePosixPath(candidate.name) for candidate in found], taken)
    return [replace(c, name=name, served_as=name) for c, name in zip(found, names, strict=True)]


def check_count(adapters: int) -> None:
    if adapters > MAX_ADAPTERS:
        raise StartupError(
            f"There are {adapters} adapters and checkpoints, and the limit is {MAX_ADAPTERS}: "
            "name some of them."
        )


def _copies(
    folder: str, saves: Sequence[source.AdapterFiles], scratch: Path
) -> Iterator[Candidate]:
    digests = set()
    whole = Path(folder).expanduser()
    given = PurePosixPath(whole.resolve() if whole.name in ("", "..") else folder)
    for index, files in enumerate(saves):
        (copy := scratch / str(index)).mkdir(parents=True)
        try:
            digest = source.snapshot(files, copy)
        except OSError as error:
            raise source.copy_failure(error) from error
        if digest not in digests:  # What a trainer saves at the end repeats a checkpoint.
            digests.add(digest)
            path = given / files.save.folder
            run = path.parent if CHECKPOINT.fullmatch(path.name) else path
            step = step_of(files.tree, files.save)
            yield Candidate(str(path), "", files.tree.name(files.save.folder), str(run), step, copy)


def _shortest_names(paths: Sequence[PurePosixPath], taken: Sequence[str]) -> list[str]:
    """As many folders from the end of each as it takes to tell all apart."""
    for depth in range(1, max((len(path.parts) for path in paths), default=0) + 1):
        names = [_as_name("/".join(path.parts[-depth:])) for path in paths]
        if len(set(names) - set(taken)) == len(names):
            return names
    return [_as_name(f"{path.name} ({number})") for number, path in enumerate(paths, 1)]


def _as_name(text: str) -> str:
    return "".join(c if c.isprintable() and c != "," else "_" for c in text[-MAX_NAME_LENGTH:])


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
