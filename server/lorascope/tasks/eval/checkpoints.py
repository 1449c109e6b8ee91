"""Every checkpoint of each run, copied and named."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from lorascope.adapters import source
from lorascope.adapters.trainers.layout import step_of
from lorascope.config.settings import MAX_NAME_LENGTH
from lorascope.tasks.eval.candidates import CHECKPOINT, Candidate, check_count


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
