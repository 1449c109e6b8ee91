"""Keeping one output to one version of each model, between runs and during one."""

import asyncio
from collections.abc import Mapping
from urllib.parse import quote

from lorascope.core.errors import quoted
from lorascope.tasks.batch.items import Item, OutputRefusedError, StoppedError
from lorascope.tasks.batch.output import START_OVER, Output
from lorascope.tasks.client.client import Client, Json, Reply

SHOWN_DIGITS = 12
MAX_REMEMBERED = 4096  # Each blend that a line asks for has a fingerprint of its own.


class Versions:
    def __init__(self, client: Client, cards: Mapping[str, Json], output: Output) -> None:
        self._client, self._output = client, output
        self._cards = dict(cards)  # As they were before any request was sent.
        self._vouched: set[tuple[tuple[str, ...], str | None]] = set()
        self._saving = asyncio.Lock()

    def check_earlier_runs(self, root: str) -> None:
        """`root` is where the base model came from."""
        record, settings = self._output.record, next(iter(self._cards.values())).get("settings")
        base = {"root": root, "settings": {k: v["value"] for k, v in (settings or {}).items()}}
        if not self._output.succeeded:  # There is nothing to mix with.
            record.base, record.digests = base, {}
        if record.base != base:
            earlier = (record.base or {}).get("root")
            change = "under another lorascope.yaml" if earlier == root else f"not {quoted(root)}"
            raise OutputRefusedError(
                f"{self._output.path} has answers of {quoted(earlier)}, {change}: {START_OVER}."
            )
        for name in record.digests.keys() & self._cards.keys():
            self._compare(name, record.digests[name], self._cards[name].get("digest"))

    async def admit(self, item: Item, reply: Reply) -> None:
        """Raises if the reply must not join the output."""
        if reply.status == 404:
            await self._check_still_served(item)
        if reply.error is not None:
            return
        if "object" not in reply.body:  # Such as a proxy's page for signing in.
            raise StoppedError(f"The reply is not the server's: {quoted(reply.body)}")
        fingerprint = reply.body.get("system_fingerprint")
        has_fingerprint = "system_fingerprint" in reply.body  # A response has none.
        if has_fingerprint and (item.models, fingerprint) in self._vouched:
            return
        for name in filter(None, item.models):
            card = await self._card(name)
            before = self._cards.setdefault(name, card).get("digest")
            self._compare(name, before, card.get("digest"))
            if has_fingerprint and len(item.models) == 1 and not card.get("split"):
                self._compare(name, before, fingerprint)  # Replicas may differ for a while.
            await self._pin(name, before)
        if len(self._vouched) < MAX_REMEMBERED:
            self._vouched.add((item.models, fingerprint))

    async def _check_still_served(self, item: Item) -> None:
        for name in item.models:
            if name in self._cards or name in self._output.record.digests:
                await self._card(name)

    async def _card(self, name: str) -> Json:
        step = quote(name, safe="").replace(".", "%2E")  # In a URL, . and .. are relative paths.
        reply = await self._client.get(f"/v1/models/{step}")
        if reply.error is not None:
            raise StoppedError(f"{quoted(name)} is no longer served. {reply.error}")
        return reply.body

    async def _pin(self, name: str, digest: str | None) -> None:
        """The record is on disk before the first answer is."""
        async with self._saving:
            if name not in (digests := self._output.record.digests):
                digests[name] = digest
                await asyncio.to_thread(self._output.save_record)
        self._compare(name, digests[name], digest)

    def _compare(self, name: str, before: str | None, now: str | None) -> None:
        if before != now:
            old, new = (digest[:SHOWN_DIGITS] if digest else "the base" for digest in (before, now))
            raise OutputRefusedError(
                f"{self._output.path} is for another version of {quoted(name)} ({old}, and now it "
                f"is {new}): serve that one again, {START_OVER}."
            )
