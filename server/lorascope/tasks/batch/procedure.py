"""A run: index the input, review the output, and send what has no result yet."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lorascope.core.errors import StartupError, printable, quoted
from lorascope.media.image.sample import data_url_of_word
from lorascope.tasks.batch.folder import Folder, Question
from lorascope.tasks.batch.formats import Csv, Format, JsonLines
from lorascope.tasks.batch.items import Input, Item
from lorascope.tasks.batch.ledger import temporary_ledger
from lorascope.tasks.batch.lines import open_lines
from lorascope.tasks.batch.output import Output
from lorascope.tasks.batch.versions import Versions
from lorascope.tasks.client.client import CHAT, Client, Reply
from lorascope.tasks.client.concurrency import for_each

log = logging.getLogger(__name__)

SHOWN_FAILURES = 100
SHOWN_IGNORED = 20
OF_THE_SAMPLE = ("context_length_exceeded", "image_too_large")  # A smaller file may pass.

Progress = Callable[[int, str, int], AbstractContextManager[Callable[[bool], None]]]


@dataclass(frozen=True)
class Order:
    input: Path
    output: Path
    question: Question | None  # For a folder.
    retries: bool

    @property
    def is_csv(self) -> bool:
        return self.output.suffix.lower() == ".csv"


@dataclass
class Batch:
    order: Order
    source: Input
    output: Output
    total: int
    cut_short: int = 0  # Of this run's answers.
    _failures: int = 0
    _ignored: set[str] = field(default_factory=set)

    async def run(self, client: Client, root: str, progress: Progress) -> None:
        """`root` is where the base model came from."""
        versions = Versions(client, await client.models(), self.output)
        versions.check_earlier_runs(root)
        if (done := self.output.succeeded + self.output.failed) < self.total:
            await self._try_question(client)
        await asyncio.to_thread(self.output.begin)
        with progress(self.total, self.source.unit, done) as advance:

            async def answer(item: Item) -> None:
                reply = item.fault or await client.post(item.route, item.body)
                await versions.admit(item, reply)
                self._note_ignored((*item.ignored_keys, *reply.ignored_fields))
                reply = await asyncio.to_thread(self.output.append, item, reply)
                self._note(item, reply)
                advance(reply.error is not None)

            await for_each(self.source.pending(), answer, client.concurrency, lambda i: len(i.body))

    async def _try_question(self, client: Client) -> None:
        """A fault in the question would be every file's, so it is found before any is sent."""
        if not (question := self.order.question):
            return
        sample = {"url": data_url_of_word("TRY"), "detail": "low"}
        body = question.body({"type": "image_url", "image_url": sample})
        reply = await client.post(f"{CHAT}/render", body)
        if reply.status == 200:  # Only an answer compiles the schema.
            short = {"max_tokens": 1, "max_completion_tokens": None, "min_tokens": None}
            reply = await client.post(CHAT, body | short)
            client.forget_sizes()
        if reply.status in (400, 404) and reply.body["error"].get("code") not in OF_THE_SAMPLE:
            raise StartupError(f"Every file would be refused. {printable(reply.error or '')}")

    def _note(self, item: Item, reply: Reply) -> None:
        if reply.error is None:
            self.cut_short += _is_cut_short(reply)
            return
        self._failures += 1
        if self._failures <= SHOWN_FAILURES:
            place = f"Line {item.line}" if item.line else quoted(item.custom_id)
            log.warning("%s failed. %s", place, printable(reply.error))
        elif self._failures == SHOWN_FAILURES + 1:
            log.warning("Further failures are only in %s.", self.output.path)

    def _note_ignored(self, names: tuple[str, ...]) -> None:
        for name in names:
            if name not in self._ignored and len(self._ignored) < SHOWN_IGNORED:
                self._ignored.add(name)
                log.warning("The field %s is unknown, and has no effect.", quoted(name))


@contextmanager
def open_batch(order: Order) -> Iterator[Batch]:
    """All that can be refused without an engine is refused here."""
    question = order.question
    form: Format = Csv(question.schema) if question and order.is_csv else JsonLines()
    with ExitStack() as stack:
        ledger = stack.enter_context(temporary_ledger())
        source: Input
        if question:
            source = folder = Folder(order.input, question, ledger)
            folder.index()
        else:
            source = stack.enter_context(open_lines(order.input, ledger))
        asked = asdict(question) if question else None
        output = stack.enter_context(closing(Output(order.output, form, asked)))
        output.review(source, ledger, order.retries)
        yield Batch(order, source, output, ledger.total)


def _is_cut_short(reply: Reply) -> bool:
    reasons = (choice.get("finish_reason") for choice in reply.body.get("choices", ()))
    return "length" in reasons or reply.body.get("status") == "incomplete"
