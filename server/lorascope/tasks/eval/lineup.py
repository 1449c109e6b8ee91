"""From the words on the command line to models that answer."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from lorascope.config.settings import LoraModule, Settings
from lorascope.core.errors import StartupError, quoted
from lorascope.engine.vllm.gate import using_vllm
from lorascope.runtime.janitor import swept_folder
from lorascope.tasks.client.client import Client
from lorascope.tasks.client.remote import Remote
from lorascope.tasks.downloads import download_dir
from lorascope.tasks.eval import candidates
from lorascope.tasks.eval.candidates import Candidate


@dataclass(frozen=True)
class Lineup:
    target: Settings | Remote
    names: Sequence[str]  # That the server has of itself.
    copies: Sequence[Candidate] = ()  # That our own engine starts with.
    shelf: Path | None = None  # If given, `names` are folders, which a server loads from here.

    @asynccontextmanager
    async def on(self, client: Client) -> AsyncIterator[tuple[str, list[Candidate]]]:
        """The base model's name, and all that are to be scored, with the base model first."""
        cards = await client.models()
        base = next(iter(cards))
        model = self.target.model or base
        if isinstance(self.target, Remote) and not candidates.is_the_base(model, cards):
            raise StartupError(f"The server's model is {quoted(base)}, and not {quoted(model)}.")
        names = [name for name in self.names if not candidates.is_the_base(name, cards)]
        if self.shelf:
            from lorascope.tasks.eval.checkpoints import copied  # It imports torch.

            copies = await asyncio.to_thread(copied, names, self.shelf)
            async with candidates.loaded(client, copies) as adapters:
                yield base, [candidates.base_of(cards, adapters), *adapters]
        else:
            adapters = [*self.copies, *(candidates.served(name, cards) for name in names)]
            candidates.check_count(len(adapters))
            yield base, [candidates.base_of(cards, adapters), *adapters]


@contextmanager
def lineup(target: Settings | Remote, words: Sequence[str], via: Path | None) -> Iterator[Lineup]:
    """`via` is a folder that a running server may load from. Its watcher skips hidden names."""
    if isinstance(target, Settings):
        with using_vllm(target), swept_folder() as scratch:
            yield _for_own_engine(target, words, scratch)
    elif via:
        with TemporaryDirectory(prefix=".eval-", dir=via) as name:
            (shelf := Path(name).absolute()).chmod(0o755)  # The server may run as another user.
            yield Lineup(target, words, shelf=shelf)
    else:
        yield Lineup(target, words)


def _for_own_engine(settings: Settings, words: Sequence[str], scratch: Path) -> Lineup:
    from lorascope.tasks.eval.checkpoints import copied  # It imports torch.

    modules = [module.name for module in settings.lora_modules]

    def is_a_name(word: str) -> bool:
        is_followed = "/" not in word and any((d / word).is_dir() for d in settings.lora_dir)
        return word in modules or (is_followed and not Path(word).exists())

    folders = [word for word in words if word != settings.model and not is_a_name(word)]
    # A copy would displace a followed folder of its name, which may be scored too, or be a part.
    followed = (entry.name for folder in settings.lora_dir for entry in folder.glob("*"))
    taken = [*modules, *settings.base_names, *followed]
    copies = copied(folders, scratch, download_dir(settings), taken)
    own = (LoraModule(name=each.served_as, path=str(each.copy)) for each in copies)
    settings = settings.model_copy(update={"lora_modules": (*settings.lora_modules, *own)})
    names = list(filter(is_a_name, words))
    return Lineup(settings, names if words else modules, copies)
