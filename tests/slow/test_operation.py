"""One real server as an operator would set it up, from its first probe to a stuck engine."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import openai
import pytest

from lorascope.core.units import MIB
from tests.support.every_family import token_id
from tests.support.images import blotches, data_url, image_part, user
from tests.support.server import (
    Client,
    await_the_end_of,
    error_of,
    eventually,
    starting,
)

CHAT = "/v1/chat/completions"
KEY, ADMIN_KEY = "client-secret", "admin-secret"
HI = [user("Hi")]
ENDLESS = {"max_tokens": 4000, "ignore_eos": True}
PLACES = 8


@pytest.fixture(scope="module")
def started(tiny_model, peft_adapters, tmp_path_factory):
    folder = tmp_path_factory.mktemp("operated")
    shutil.copytree(peft_adapters / "all-linear", folder / "tuned")
    (folder / "broken").mkdir()
    (folder / ".key").write_text(f"{ADMIN_KEY}\n")
    with starting(
        *(tiny_model, "--served-model-name", "base", "--lora-dir", folder),
        *("--admin-key-file", folder / ".key", "--allowed-origins", '["*"]'),
        *("--max-num-seqs", PLACES // 2, "--client-timeout-seconds", 2, "--stall-seconds", 10),
        *("--stop-loops", "--scheduling-policy", "priority", "--allow-private-media"),
        *("--image-cache-gib", 0.01, "--kv-cache-memory-bytes", 64 * MIB),
        key=KEY,
        VLLM_API_KEY=KEY,
    ) as server:
        phases = []

        def is_ready():
            assert server.process.poll() is None
            with suppress(httpx.TransportError):  # As the stand-in hands the port over.
                assert server.http.get("/health").status_code == 200
                phases.append(server.http.get("/ready").text)
            return phases[-1:] == ["ready\n"]

        eventually(is_ready, 600)
        yield server, phases


@pytest.fixture
def server(started):
    await_idleness(started[0])
    return started[0]


def await_idleness(server):
    gauges = ("lorascope_places_taken", "vllm:num_requests_running", "vllm:num_requests_waiting")
    eventually(lambda: not any(map(server.metric, gauges)), 20)


def open_streams(server, stack, count, model="tuned"):
    return [
        stack.enter_context(server.chat(model, HI, stream=True, **ENDLESS)) for _ in range(count)
    ]


def test_the_port_answers_at_once_and_readiness_names_each_phase(started):
    server, phases = started
    for phase in ("loading vLLM", "loading the weights"):
        assert any(phase in seen and "not_ready" in seen for seen in phases)
    assert server.metric("vllm:generation_tokens_total") > 0  # From the warm-up.


def test_keys_and_cors(server):
    with pytest.raises(openai.AuthenticationError):
        Client(server.url, "wrong").chat("base", HI)
    assert server.load("again", "tuned").status_code == 403
    admin = Client(server.url, ADMIN_KEY)
    assert admin.load("again", "tuned").is_success
    assert admin.unload("again").is_success
    reply = server.http.get("/v1/models", headers={"origin": "https://app.example"})
    assert reply.headers["access-control-allow-origin"] == "*"


def test_a_saturated_server_refuses_at_once_stays_healthy_and_shows_its_queue(server):
    with ExitStack() as stack:
        open_streams(server, stack, PLACES)
        refused = server.http.post(CHAT, json={"messages": HI})
        assert error_of(refused) == (429, None, "rate_limit_exceeded")
        assert refused.headers["retry-after"] == "1"
        eventually(lambda: server.metric("vllm:num_requests_waiting") == PLACES // 2)
        assert server.metric("vllm:num_requests_running") == PLACES // 2
        assert 0 < server.metric("vllm:kv_cache_usage_perc") < 1
        [adapters] = server.samples("vllm:lora_requests_info")
        assert adapters.labels["running_lora_adapters"] == "tuned"
        assert server.http.get("/ready").is_success
    eventually(lambda: server.metric("lorascope_refusals_total", status="429"))


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_in_the_queue_or_during_a_download_frees_its_place(
    stream, server, web
):
    with ExitStack() as stack:
        open_streams(server, stack, PLACES // 2)
        for messages in (HI, [user(image_part(f"{web.url}/stalls"))]):
            body = {"model": "tuned", "messages": messages, "stream": stream}
            with pytest.raises(httpx.ReadTimeout):
                server.http.post(CHAT, json=body, timeout=0.3)
        eventually(lambda: server.metric("vllm:num_requests_waiting") == 0, 5)
        eventually(lambda: server.metric("lorascope_places_taken") <= PLACES // 2, 5)


def test_an_urgent_request_overtakes_the_queue(server):
    with ExitStack() as stack:
        running = open_streams(server, stack, PLACES // 2)
        open_streams(server, stack, 2)
        urgent = server.chat("base", HI, stream=True, priority=-1)
        generated = server.metric("vllm:generation_tokens_total")
        running[0].close()
        list(urgent)
        assert server.metric("vllm:generation_tokens_total") - generated < 4000


def test_slow_clients_are_dropped(server):
    head = f"POST {CHAT} HTTP/1.1\nauthorization: Bearer {KEY}\ncontent-length: %d\n\n"
    with server.raw(head % 99, b"{") as upload:
        assert upload.recv(4096).startswith(b"HTTP/1.1 408")
    fields = {"messages": HI, "stream": True, "n": PLACES, "logprobs": True, "top_logprobs": 20}
    body = json.dumps(fields | ENDLESS).encode()
    abandoned = server.metric("lorascope_requests_total", model="base", outcome="abandoned")
    with server.raw(head % len(body), body):
        eventually(
            lambda: (
                server.metric("lorascope_requests_total", model="base", outcome="abandoned")
                > abandoned
            )
        )


def test_the_operators_loop_guard(server):
    only_x = {token_id(server, "x"): 100}
    choice = server.chat("base", HI, logit_bias=only_x, max_tokens=500).choices[0]
    assert (len(choice.message.content), choice.stop_reason) == (64, "repetition_detected")


def test_each_adapter_has_its_own_series(server):
    names = ["prompt_tokens_total", "generation_tokens_total", "time_to_first_token_seconds_count"]

    def figures():
        return [server.metric(f"lorascope_{name}", model="tuned") for name in names]

    before, usage = figures(), server.chat("tuned", [user(blotches(1), "What?")], n=3).usage
    gains = [usage.prompt_tokens, usage.completion_tokens, 1]
    eventually(
        lambda: figures() == [old + gain for old, gain in zip(before, gains, strict=True)], 5
    )
    assert server.metric("lorascope_inter_token_seconds_count", model="tuned") > 0
    assert server.metric("lorascope_images_total", treatment="as_asked") == 1
    assert server.metric("lorascope_refused_adapters") == 1


def test_2000_distinct_images_some_cancelled_reach_a_plateau(server):
    def ask(number):
        messages = [user(*(blotches(4 * number + n) for n in range(4)), detail="low")]
        body = {"model": "tuned", "messages": messages, "max_tokens": 1}
        with suppress(httpx.TimeoutException):
            status = server.http.post(
                CHAT, json=body, timeout=60 if number % 5 else 0.01
            ).status_code
            assert status == 200

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(250)))
        halfway = server.memory()
        list(pool.map(ask, range(250, 500)))
    # Keeping the second thousand would take 48 MiB.
    assert server.memory() - halfway < 24 * MIB


def test_a_stuck_engine_fails_the_probes_the_streams_and_the_process(server, web):
    children = server.descendants()
    for url in (f"{web.url}/missing?signature=url-secret", data_url(b"image-secret")):
        reply = server.http.post(CHAT, json={"messages": [user("prompt-secret", image_part(url))]})
        assert (reply.status_code, "secret" in reply.text) == (400, False)
    stream = server.chat("tuned", [user("prompt-secret")], stream=True, **ENDLESS)
    next(stream)
    server.engine_process().send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.http.post, CHAT, json={"messages": HI})
        loading = pool.submit(Client(server.url, ADMIN_KEY).load, "late", "tuned")
        with pytest.raises(openai.APIError, match="no progress for 10 seconds"):
            list(stream)
        assert [server.http.get(path).status_code for path in ("/health", "/ready")] == [503, 503]
        assert waiting.result().status_code == loading.result().status_code == 503
    assert server.process.wait(60) == 1
    await_the_end_of(children)
    log = server.log.read_text()
    assert "secret" not in log
    assert f'"request_id": "{stream.response.headers["x-request-id"]}"' in log
