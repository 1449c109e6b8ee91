"""What `batch` and `eval` stand on: the client, the bounded map, and their flags."""

import argparse
import asyncio
from unittest import mock

import httpx
import pytest

from lorascope.cli import progress, target
from lorascope.core.errors import EngineError, StartupError
from lorascope.tasks.client import client as client_module
from lorascope.tasks.client.client import Client, Reply
from lorascope.tasks.client.concurrency import MAX_BYTES_IN_FLIGHT, for_each
from lorascope.tasks.client.own_engine import client_of
from lorascope.tasks.client.remote import Remote, running_server
from tests.support import scripted
from tests.support.scripted import FOREVER, scripted_server

CHAT = "/v1/chat/completions"
HELLO = {"model": "base", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
LOST = httpx.ConnectError("refused")


def failing(status, code=None, **headers):
    return httpx.Response(status, json=Reply.failure(status, "No.", code).body, headers=headers)


@pytest.fixture
def slept(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    stand_in = argparse.Namespace(sleep=sleep, to_thread=asyncio.to_thread)
    monkeypatch.setattr(client_module, "asyncio", stand_in)
    return pauses


def post_to(*replies, health=200):
    """The last reply repeats."""
    waiting = list(replies)

    async def send(method, path, content):
        if path == "/health":
            return httpx.Response(health)
        if isinstance(reply := waiting.pop(0) if waiting[1:] else waiting[0], Exception):
            raise reply
        return reply

    return asyncio.run(Client(send, "The server", 1).post(CHAT, HELLO))


@pytest.mark.parametrize(("status", "code"), [(429, None), (503, "not_ready")])
def test_later_means_a_wait_of_retry_after_or_more(slept, status, code):
    later = failing(status, code, **{"retry-after": "7"})
    assert post_to(*[later] * 9, httpx.Response(200, json={"a": 1})) == Reply(200, {"a": 1})
    assert len(slept) == 9
    assert slept[0] == 7 == min(slept)


def test_a_server_that_only_says_later_ends_the_run(slept, monkeypatch):
    monkeypatch.setattr(client_module, "PATIENCE_SECONDS", 0)
    with pytest.raises(EngineError, match="has taken no request"):
        post_to(failing(429))


@pytest.mark.parametrize(
    "fault", [LOST, failing(503, "engine_unavailable"), httpx.Response(504, text="<html>")]
)
def test_no_answer_is_the_requests_failure_only_on_a_healthy_server(slept, fault):
    assert post_to(fault, httpx.Response(200, json={})).error is None
    assert post_to(fault).error
    with pytest.raises(EngineError, match="does not answer"):
        post_to(fault, health=503)


@pytest.mark.parametrize("status", [400, 404, 500])
def test_a_refusal_is_not_tried_again(slept, status):
    assert post_to(failing(status), httpx.Response(200, json={})).status == status


def test_a_running_server_gives_its_concurrency_and_wants_its_key(engine, style, compiler):
    async def ask(remote):
        async with running_server(remote) as client:
            return client.concurrency, await client.post(CHAT, HELLO)

    with scripted_server(engine, style, compiler, max_requests=40, api_key="secret") as server:
        concurrency, reply = asyncio.run(ask(Remote(server.url, "secret")))
        with pytest.raises(StartupError, match="--api-key"):
            asyncio.run(ask(Remote(server.url, "wrong")))
    assert (concurrency, reply.body["model"]) == (30, "base")
    assert reply.request_id


def test_without_a_socket_errors_and_cancelling_still_work(engine, style, compiler, caplog):
    async def use(runtime):
        async with client_of(runtime) as client:
            assert (await client.post(CHAT, HELLO)).body["model"] == "base"
            engine.script = [ZeroDivisionError()]
            assert (await client.post(CHAT, HELLO)).status == 500
            engine.script = [FOREVER]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.post(CHAT, HELLO), 0.1)
            engine.script, engine.failure = [EngineError("It died.")], "It died."
            try:
                with pytest.raises(EngineError, match="It died"):
                    await client.post(CHAT, HELLO)
            finally:
                del engine.failure

    spy = mock.patch.object(scripted, "create_application", wraps=scripted.create_application)
    with spy as created, scripted_server(engine, style, compiler):
        asyncio.run(use(created.call_args.args[0]))
    assert "ZeroDivisionError" in caplog.text
    assert not engine.running


@pytest.mark.parametrize(
    ("size", "most"), [(0, 5), (MAX_BYTES_IN_FLIGHT // 2, 2), (MAX_BYTES_IN_FLIGHT * 2, 1)]
)
def test_for_each_fills_its_bounds_and_reads_one_item_ahead(size, most):
    done, started, ahead, is_full = [], [], [], asyncio.Event()

    def items():
        for item in range(30):
            ahead.append(item - len(done))
            yield item

    async def work(item):
        started.append(len(started) + 1 - len(done))
        if len(started) == most:
            asyncio.get_running_loop().call_later(0.02, is_full.set)
        await is_full.wait()
        done.append(item)

    asyncio.run(for_each(items(), work, 5, lambda _: size))
    assert sorted(done) == list(range(30))
    assert max(started) == max(ahead) == most


def test_for_each_raises_the_first_error_and_cancels_the_rest():
    async def work(item):
        if item == 2:
            raise EngineError("Dead.")
        await asyncio.Event().wait()

    with pytest.raises(EngineError, match="Dead"):
        asyncio.run(for_each(range(10**9), work, 4))


@pytest.mark.parametrize(
    ("part", "tokens", "fixed", "at_first", "later"),
    [
        ("text", 8192, False, 100, 100),
        ("image_url", 64, False, 32, 100),
        ("image_url", 8192, False, 32, 16),
        ("image_url", 8192, True, 100, 100),
    ],
)
def test_large_images_go_fewer_at_once(part, tokens, fixed, at_first, later):
    running, seen = set(), []

    async def send(method, path, content):
        running.add(asyncio.current_task())
        seen.append(len(running))
        await asyncio.sleep(0.001)
        running.remove(asyncio.current_task())
        return httpx.Response(200, json={"usage": {"prompt_tokens": tokens}})

    async def two_rounds():
        client = Client(send, "The server", 100)
        if fixed:
            client.fix_concurrency(100)
        for _ in range(2):
            await asyncio.gather(
                *(client.post(CHAT, b'{"%s": 1}' % part.encode()) for _ in range(100))
            )

    asyncio.run(two_rounds())
    assert seen[:at_first] == list(range(1, at_first + 1))
    assert at_first == 100 or seen[at_first] <= at_first
    assert max(seen[100:]) == later


def resolve(*words):
    target.add_flags(parser := argparse.ArgumentParser())
    return target.resolve(*parser.parse_known_args(words))


@pytest.mark.parametrize("end", ["", "/", "/v1", "/v1/"])
def test_a_url_may_be_a_clients_base_url(end):
    assert resolve("--url", f"http://localhost:1/a{end}") == Remote("http://localhost:1/a")


def test_a_typed_key_outranks_a_variable(monkeypatch):
    monkeypatch.setenv("LORASCOPE_ADMIN_KEY", "variable")
    assert resolve("--url", "http://localhost:1").key == "variable"
    assert resolve("--url", "http://localhost:1", "--api-key", "typed").key == "typed"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--url http://localhost:1 --max-loras 2", "'--max-loras' has no use with --url"),
        ("m --url http://localhost:1 --dtype=half", "'--dtype' has no use with --url"),
        ("--url http://localhost:1 --config a.yaml", "'--config' has no use with --url"),
        ("--url localhost:1", "such as http://"),
        ("--url http://localhost:port", "such as http://"),
        ("--url http://me:secret@localhost:1", "--api-key"),
        ("m --port 1", "--port has no use"),
        ("m --api-key k", "give --url too"),
        ("m --max-inflight 0", "from 1 to"),
        ("", "or give --url"),
    ],
)
def test_flags_that_would_have_no_effect_are_refused(words, message):
    with pytest.raises(StartupError, match=message):
        resolve(*words.split())


def test_the_rate_leaves_out_what_an_earlier_run_did(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress, "time", argparse.Namespace(monotonic=lambda: now))
    with progress.progress(1_260, "lines", done=1_000) as advance:
        for step in range(1, 21):
            now = step / 2
            advance(step == 3)
    line = "1,020 of 1,260 lines, 1 failed, 2.0 a second, 0:02:00 left\n"
    assert capsys.readouterr().err == line
