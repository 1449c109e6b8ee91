"""The ways in which a real server ends. Nothing may be left of it."""

import os
import signal
import ssl
from pathlib import Path

import httpx
import openai
import pytest

from tests.support.certificates import write_certificate
from tests.support.images import user
from tests.support.server import (
    LORASCOPE,
    VLLM_PRELOADS_TCMALLOC,
    await_the_end_of,
    eventually,
    serving,
    starting,
)

ENDLESS = {"stream": True, "max_tokens": 4000, "ignore_eos": True}


def begun_stream(server, **fields):
    stream = server.chat(None, [user("Hi")], **ENDLESS | fields)
    next(stream)
    return stream


def test_a_dead_engine_fails_the_probes_the_streams_and_the_process(tiny_model, tmp_path):
    certificate, key = write_certificate(tmp_path)
    with serving(tiny_model, "--ssl-certfile", certificate, "--ssl-keyfile", key) as server:
        http = httpx.Client(
            base_url=server.url, verify=ssl.create_default_context(cafile=certificate)
        )
        children, body = server.descendants(), {"messages": [user("Hi")], **ENDLESS}
        with http.stream("POST", "/v1/chat/completions", json=body) as response:
            lines = response.iter_lines()
            next(lines)
            server.engine_process().kill()
            assert any("The engine has stopped" in line for line in lines)
        assert [http.get(path).status_code for path in ("/health", "/ready")] == [503, 503]
        assert server.process.wait(60) == 1
        await_the_end_of(children)


def test_a_drain_ends_at_its_deadline_also_when_the_whole_group_is_signalled(tiny_model):
    with serving(tiny_model, "--drain-seconds", 1, command=("setsid", LORASCOPE)) as server:
        children, stream = server.descendants(), begun_stream(server, n=64)
        os.killpg(server.process.pid, signal.SIGTERM)
        with pytest.raises(openai.APIError, match="shut down before the answer was complete"):
            list(stream)
        assert server.process.wait(60) == 0
        await_the_end_of(children)


def test_sigkill_leaves_no_process_and_no_shared_memory(tiny_model, tmp_path_factory):
    scratch, before = tmp_path_factory.mktemp("tmp"), set(Path("/dev/shm").iterdir())
    with (
        serving(tiny_model, "--tensor-parallel-size", 2, TMPDIR=str(scratch)) as server,
        begun_stream(server),
    ):
        children = server.descendants()
        assert set(Path("/dev/shm").iterdir()) > before
        assert list(scratch.glob("lorascope-*"))
        server.process.kill()
        await_the_end_of(children)
        eventually(lambda: set(Path("/dev/shm").iterdir()) <= before, 10)
        assert not list(scratch.glob("lorascope-*"))


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_a_signal_while_the_engine_starts(sent, status, tiny_model):
    with starting(tiny_model) as server:
        server.await_line("Reading the model")
        children = server.descendants()
        was_prespawned = eventually(server.engine_process) in children
        assert was_prespawned or VLLM_PRELOADS_TCMALLOC
        children = server.descendants()
        server.process.send_signal(sent)
        assert server.process.wait(60) == status
        await_the_end_of(children)
        assert "Traceback" not in server.log.read_text()
