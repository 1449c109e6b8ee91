"""Too many clients, and slow ones."""

import json
import time
import urllib.request

import pytest

from lorascope.api import transport
from tests.support.scripted import FOREVER, scripted_server
from tests.support.server import error_of, eventually

CHAT = "/v1/chat/completions"
BODY = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
HEAD = f"POST {CHAT} HTTP/1.1\ncontent-length: %d\n\n"


@pytest.fixture
def strict(engine, style, compiler):
    with scripted_server(
        engine, style, compiler, max_requests=3, client_timeout_seconds=0.3
    ) as client:
        yield client


def test_each_choice_takes_a_place_and_a_full_server_answers_from_the_header(strict, engine):
    engine.script = [65, FOREVER]
    with strict.http.stream("POST", CHAT, json=BODY | {"n": 2}):
        assert error_of(strict.http.post(CHAT, json=BODY | {"n": 2})) == (
            429,
            None,
            "rate_limit_exceeded",
        )
        with strict.http.stream("POST", CHAT, json=BODY), strict.raw(HEAD % 99) as connection:
            reply = connection.recv(4096)
            assert reply.startswith(b"HTTP/1.1 429")
            assert b"retry-after: 1" in reply
            assert strict.http.get("/ready").is_success
    engine.script = [65]
    eventually(lambda: strict.http.post(CHAT, json=BODY | {"n": 100}).is_success, 5)


def test_a_stalled_upload_gets_a_408(strict):
    with strict.raw(HEAD % 99, b"{") as connection:
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408")


def test_an_upload_that_breaks_off_frees_its_place(client):
    with client.raw(HEAD % 99, b"{"):
        eventually(lambda: client.metric("lorascope_places_taken") == 1, 5)
    eventually(lambda: client.metric("lorascope_places_taken") == 0, 5)


@pytest.mark.parametrize("head", ["", "GET /health HTTP/1.1\nhost:"])
def test_a_connection_without_headers_is_closed(head, strict):
    with strict.raw(head) as connection:
        assert connection.recv(4096) == b""


def test_headers_without_end_are_refused(client):
    with client.raw("GET /health HTTP/1.1\nx: " + "x" * 66_000) as connection:
        assert b"over the limit of 64 KiB" in connection.makefile("rb").read()


def test_a_reader_that_stalls_is_dropped_and_a_slow_one_is_not(engine, style, compiler):
    """The timeout outlasts a garbage collection, which pauses both reader and server."""
    engine.script = [*[[65] * 500] * 100, FOREVER]
    body = json.dumps(BODY | {"logprobs": True, "top_logprobs": 2}).encode()
    with (
        scripted_server(engine, style, compiler, client_timeout_seconds=2) as client,
        client.raw(HEAD % len(body), body) as connection,
    ):
        for _ in range(300):
            time.sleep(0.014)
            assert connection.recv(4096)
        assert engine.running
        eventually(lambda: not engine.running, 20)


def test_a_quiet_stream_gets_keep_alives(client, engine, monkeypatch):
    monkeypatch.setattr(transport, "QUIET_SECONDS", 0.02)
    engine.script = [FOREVER]
    with client.http.stream("POST", CHAT, json=BODY) as response:
        assert next(response.iter_raw()) == b"\n\n"


def test_a_refusal_reaches_a_client_that_is_still_uploading(client):
    request = urllib.request.Request(f"{client.url}/nothing", data=b" " * 2**23)
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(request)


def test_an_offer_of_http_2_is_passed_over(client):
    body = json.dumps(BODY).encode()
    head = (HEAD % len(body)).replace("\n\n", "\nconnection: Upgrade\nupgrade: h2c\n\n")
    with client.raw(head, body) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")


def test_a_client_that_leaves_with_a_second_request_behind_the_first(client, engine):
    engine.script = [FOREVER]
    body = json.dumps(BODY).encode()
    with client.raw(HEAD % len(body), body + b"GET /health HTTP/1.1\r\n\r\n"):
        eventually(lambda: engine.running, 5)
    eventually(lambda: not engine.running, 5)


def test_a_body_with_too_many_values(client):
    reply = client.http.post(CHAT, json=BODY | {"x": [[]] * 100_000})
    assert error_of(reply) == (413, None, "request_too_large")
