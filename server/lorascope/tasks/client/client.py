"""Posting requests, and telling one request's failure from the server's."""

import asyncio
import json
import logging
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any
from urllib.parse import unquote

import httpx

from lorascope.core.errors import EngineError, StartupError, quoted
from lorascope.core.units import KIB
from lorascope.tasks.client.media_limit import MediaLimit, has_media

log = logging.getLogger(__name__)

CHAT = "/v1/chat/completions"
PAUSES = (0.25, 1.0, 3.0)  # Seconds before each new try of a request that got no answer.
PATIENCE_SECONDS = 600  # For a server that answers nothing but "later", as while it starts.
MAX_RETRY_AFTER = 60
SMALL_BODY = 64 * KIB  # A larger one is decoded in a thread.
NO_ANSWER = (502, 503, 504)

Json = dict[str, Any]
Send = Callable[[str, str, bytes | None], Awaitable[httpx.Response]]  # Method, path and body.


@dataclass(frozen=True)
class Reply:
    status: int
    body: Json  # A reply of plain text is under "text".
    request_id: str = ""
    ignored_fields: tuple[str, ...] = ()

    @classmethod
    def failure(
        cls, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> "Reply":
        kind = "invalid_request_error" if status < 500 else "server_error"
        error = {"message": message, "type": kind, "param": param, "code": code}
        return cls(status, {"error": error})

    @property
    def error(self) -> str | None:
        """The message, if the request failed."""
        return None if self.status == 200 else str(self.body["error"]["message"])


class Client:
    """A request that fails gives a `Reply`. A server that fails, or refuses the key, raises."""

    def __init__(self, send: Send, name: str, concurrency: int) -> None:
        self._send = send
        self._name = name
        self.concurrency = concurrency  # The requests in flight that keep the engine full.
        self._media: MediaLimit | None = MediaLimit()
        self._answered_at = time.monotonic()
        self._has_said_starting = False

    def fix_concurrency(self, requests: int) -> None:
        """The user's own number holds, whatever the requests carry."""
        self.concurrency, self._media = requests, None

    async def post(self, path: str, body: Mapping[str, Any] | bytes) -> Reply:
        content = body if isinstance(body, bytes) else await asyncio.to_thread(_encode, body)
        is_small = len(content) < SMALL_BODY  # A search of a larger one would hold up the loop.
        if not self._media or (is_small and not has_media(content)):
            return await self._request("POST", path, content)
        async with self._media.admitted():
            reply = await self._request("POST", path, content)
            self._media.learn(reply.body.get("usage") or {})
            return reply

    def forget_sizes(self) -> None:
        """For after a request that is unlike those to come."""
        self._media = self._media and MediaLimit()

    async def get(self, path: str) -> Reply:
        return await self._request("GET", path, None)

    async def models(self) -> dict[str, Json]:
        """Each name's card. The base model's comes first."""
        reply = await self.get("/v1/models")
        with suppress(KeyError, TypeError):
            if cards := {card["id"]: card for card in reply.body["data"]}:
                return cards
        raise StartupError(
            f"{self._name} gave no list of models at /v1/models (status {reply.status}): "
            "check --url."
        )

    async def _request(self, method: str, path: str, content: bytes | None) -> Reply:
        pauses, began = iter(PAUSES), time.monotonic()
        for tries in count(1):
            reply, retry_after = await self._try(method, path, content)
            if reply.status == 401:
                raise StartupError(f"{self._name} refused the key: give one with --api-key.")
            if reply.status != 429 and reply.status not in NO_ANSWER:
                self._answered_at = time.monotonic()
                break
            if _means_later(reply):
                self._check_patience(reply, began)
                await asyncio.sleep(retry_after * random.uniform(1, min(tries, 4)))
            elif pause := next(pauses, None):
                await asyncio.sleep(pause)
            else:
                await self._check_alive(reply)
                break
        return reply

    async def _try(self, method: str, path: str, content: bytes | None) -> tuple[Reply, float]:
        try:
            response = await self._send(method, path, content)
        except httpx.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            return Reply.failure(502, f"The connection failed: {cause}."), 0
        is_small = len(response.content) < SMALL_BODY
        reply = _read(response) if is_small else await asyncio.to_thread(_read, response)
        seconds = response.headers.get("retry-after", "")
        return reply, min(float(seconds), MAX_RETRY_AFTER) if seconds.isdecimal() else 1

    def _check_patience(self, reply: Reply, began: float) -> None:
        if time.monotonic() - max(began, self._answered_at) > PATIENCE_SECONDS:
            raise EngineError(
                f"{self._name} has taken no request for {PATIENCE_SECONDS} seconds. {reply.error}"
            )
        if reply.status != 429 and not self._has_said_starting:
            self._has_said_starting = True
            log.info("Waiting, for up to %d seconds. %s", PATIENCE_SECONDS, reply.error)

    async def _check_alive(self, reply: Reply) -> None:
        health, _ = await self._try("GET", "/health", None)
        if health.status != 200:
            raise EngineError(f"{self._name} does not answer. {reply.error}")


def _means_later(reply: Reply) -> bool:
    code = reply.body["error"].get("code")
    return reply.status == 429 or code in ("not_ready", "storage_unavailable")


def _encode(body: Mapping[str, Any]) -> bytes:
    return json.dumps(body).encode()


def _read(response: httpx.Response) -> Reply:
    status, body = response.status_code, None
    with suppress(ValueError):
        body = response.json()
    if not isinstance(body, dict):
        body = {"text": response.text}
    if status != 200 and not (isinstance(body.get("error"), dict) and "message" in body["error"]):
        message = f"The reply has status {status}: {quoted(response.text)}"  # From a proxy.
        body = Reply.failure(status, message).body
    ignored = response.headers.get_list("x-lorascope-ignored-fields", split_commas=True)
    request_id = response.headers.get("x-request-id", "")
    return Reply(status, body, request_id, tuple(map(unquote, ignored)))
