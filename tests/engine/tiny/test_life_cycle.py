"""Adapters come, change and go while the server answers."""

import shutil

import openai
import psutil
import pytest

from lorascope.core.units import MIB
from tests.support.adapter_files import WEIGHTS, altered_copy, lora_pair, truncate, write_lora
from tests.support.images import blotches, user
from tests.support.server import eventually

MESSAGES = [user(blotches(6), "A long prompt, so that whole blocks of it are cached. " * 8)]


def finish_reasons(stream):
    return [chunk.choices[0].finish_reason for chunk in stream if chunk.choices[0].finish_reason]


def test_a_name_one_letter_off_is_a_404_with_the_right_one(server):
    with pytest.raises(openai.NotFoundError, match="Did you mean 'rslora'") as caught:
        server.chat("rslara", MESSAGES)
    assert caught.value.code == "model_not_found"


def test_names_may_hold_colons_and_slashes_but_no_comma(server, reference, lora_dir):
    assert server.load("acme/receipts:v2", lora_dir / "dora").status_code == 200
    reply = reference.ask(server, "acme/receipts:v2", MESSAGES)
    reference.check(reply, MESSAGES, lora_dir / "dora")
    assert reply.model == "acme/receipts:v2"
    assert server.unload("acme/receipts:v2").status_code == 200
    assert "comma" in server.load("a,b", lora_dir / "dora").json()["error"]["message"]


def test_an_overwritten_folder_answers_as_after_a_cold_start(server, reference, lora_dir, shelf):
    digests = []
    for version in ("all-linear", "dora", "all-linear"):
        assert server.load("tuned", altered_copy(lora_dir / version, shelf)).status_code == 200
        reply = reference.ask(server, "tuned", MESSAGES)
        reference.check(reply, MESSAGES, lora_dir / version)
        assert reply.system_fingerprint == server.models()["tuned"]["digest"]
        digests.append(reply.system_fingerprint)
    assert digests[0] == digests[2] != digests[1]


def test_a_request_in_flight_finishes_on_its_own_version(server, long_stream, lora_dir, shelf):
    def text(stream):
        return "".join(chunk.choices[0].delta.content for chunk in [stream.first_chunk, *stream])

    server.load("swapped", altered_copy(lora_dir / "saved-head", shelf))
    undisturbed = text(long_stream("swapped"))
    stream = long_stream("swapped")
    assert server.load("swapped", altered_copy(lora_dir / "head", shelf)).status_code == 200
    assert server.metric("vllm:num_requests_running") == 1
    assert text(stream) == undisturbed != text(long_stream("swapped"))


def test_unloading_lets_a_stream_finish(server, long_stream, lora_dir):
    server.load("leaving", lora_dir / "all-linear")
    stream = long_stream("leaving", n=4, temperature=1)
    assert server.unload("leaving").status_code == 200
    assert server.metric("vllm:num_requests_running") > 0
    with pytest.raises(openai.NotFoundError):
        server.chat("leaving", MESSAGES)
    assert finish_reasons(stream) == ["length"] * 4


def test_memory_is_flat_over_50_cycles(server, lora_dir):
    daemon = psutil.Process(server.process.pid)

    def memory_after(cycles):
        for _ in range(cycles):
            assert server.load("cycled", lora_dir / "rank-70").status_code == 200
            server.chat("cycled", [user("Hi")], max_tokens=1)
            assert server.unload("cycled").status_code == 200
        return sum(process.memory_info().rss for process in [daemon, *daemon.children()])

    if_leaked = 50 * (lora_dir / "rank-70" / WEIGHTS).stat().st_size
    assert if_leaked > 150 * MIB
    before = memory_after(10)
    assert memory_after(50) - before < if_leaked / 4


def test_broken_adapters_do_not_touch_a_stream(server, long_stream, shelf):
    truncate(write_lora(shelf / "truncated") / WEIGHTS)
    (write_lora(shelf / "no-config") / "adapter_config.json").unlink()
    write_lora(shelf / "unknown", lora_pair("model.layers.0.mystery", 256, 256))
    write_lora(shelf / "too-high", r=200)
    stream = long_stream("dora")
    causes = {
        "truncated": "truncated or damaged",
        "no-config": "has no adapter_config.json",
        "unknown": "no counterpart in the model",
        "too-high": "--max-lora-rank 200",
    }
    for name, cause in causes.items():
        response = server.load(name, shelf / name)
        assert (response.status_code, cause in response.text) == (400, True), response.text
    assert server.metric("vllm:num_requests_running") == 1
    assert server.http.get("/health").status_code == 200
    assert finish_reasons(stream) == ["length"]


def test_the_lora_dir_is_followed(server, reference, lora_dir):
    def digest():
        return server.models().get("arrival", {}).get("digest")

    def check_is(version):
        reference.check(reference.ask(server, "arrival", MESSAGES), MESSAGES, lora_dir / version)

    folder = altered_copy(lora_dir / "rslora", lora_dir / "arrival")
    first = eventually(digest)
    check_is("rslora")

    truncate(folder / WEIGHTS)
    eventually(lambda: "previous version stays in service" in server.log.read_text())
    assert digest() == first
    check_is("rslora")

    altered_copy(lora_dir / "pissa", folder)
    eventually(lambda: digest() != first)
    check_is("pissa")

    shutil.rmtree(folder)
    eventually(lambda: digest() is None)
