"""`lorascope batch` as a process: with an engine of its own, and killed again and again."""

import random
import signal
import subprocess
import time
from contextlib import contextmanager

import psutil
import pytest

from tests.support.batches import batch, content_of, failures, line, results, write_lines
from tests.support.images import blotches, image_part
from tests.support.server import LORASCOPE, await_the_end_of, eventually, serving

KILLS = 20


@pytest.fixture(scope="module")
def flags(tiny_model, peft_adapters):
    modules = ("--lora-modules", f"tuned={peft_adapters / 'all-linear'}", "--enable-lora")
    return ("--model", tiny_model, "--served-model-name", "base", "--dtype", "float32", *modules)


@pytest.fixture(scope="module")
def stopped(flags, tmp_path_factory):
    """A run with its own engine, which died after some results."""
    folder = tmp_path_factory.mktemp("own-engine")
    picture = [image_part(blotches(1)), {"type": "text", "text": "What is this?"}]
    short = [line(model, picture, model=model, max_tokens=8) for model in ("base", "tuned")]
    long = [line(f"long-{n}", max_tokens=200, ignore_eos=True) for n in range(4)]
    source, out = write_lines(folder / "in.jsonl", [*short, *long]), folder / "out.jsonl"
    with running("-i", source, "-o", out, *flags, "--max-inflight", 1) as process:
        await_results(process, out, 2, seconds=600)
        family = psutil.Process(process.pid).children(recursive=True)
        sockets = [s for s in psutil.Process(process.pid).net_connections() if s.status == "LISTEN"]
        next(each for each in family if "EngineCor" in each.name()).kill()
        log = process.communicate(timeout=120)[1]
    await_the_end_of(family)
    return process.returncode, log, sockets, source, out


@pytest.fixture(scope="module")
def server(flags, stopped):
    with serving(*flags) as server:
        yield server


@contextmanager
def running(*words):
    command = [LORASCOPE, "batch", *map(str, words)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def count(out):
    return out.read_bytes().count(b"\n") if out.exists() else 0


def await_results(process, out, number, seconds=60):
    eventually(lambda: count(out) >= number or process.poll() is not None, seconds)
    assert process.poll() is None, process.stderr.read()


def test_its_own_engine_answers_as_a_server_does_and_its_death_loses_nothing(stopped, server):
    code, log, sockets, source, out = stopped
    assert (code, sockets, failures(out)) == (3, [], {}), log
    assert "The same command resumes." in log
    again = out.with_name("again.jsonl")
    assert batch(server, source, again) == 0
    own, served = (
        [content_of(results(f)[name]) for name in ("base", "tuned")] for f in (out, again)
    )
    assert own == served
    assert own[0] != own[1]
    assert batch(server, source, out) == 0
    assert results(out).keys() == results(again).keys()


def test_twenty_kills_leave_one_result_for_each_id(server, tmp_path):
    rng, out = random.Random(0), tmp_path / "out.jsonl"
    models = (
        "base",
        "tuned",
        "base",
        "tuned",
        "nobody",
    )  # Failures make each run rewrite the file.
    lines = [line(f"id-{n}", f"Say {n}.", model=rng.choice(models)) for n in range(1500)]
    source = write_lines(tmp_path / "in.jsonl", lines)
    words, kept = ("--url", server.url, "-i", source, "-o", out, "--retry-failed"), set()
    for _ in range(KILLS):
        with running(*words, "--max-inflight", 8) as process:
            if rng.random() < 0.25:  # While it starts, reviews or rewrites.
                time.sleep(rng.uniform(0.2, 0.8))
            else:
                await_results(process, out, count(out) + rng.randint(1, 20))
                time.sleep(rng.uniform(0, 0.02))
        assert process.returncode == -signal.SIGKILL
        whole = out.read_bytes().split(b"\n")[:-1] if out.exists() else []
        assert kept <= set(whole)
        kept = {each for each in whole if each.endswith(b'"error":null}')}
        if whole and rng.random() < 0.5:  # A kill seldom falls inside a write by itself.
            with out.open("r+b") as file:
                file.truncate(sum(len(each) + 1 for each in whole) - rng.randint(1, len(whole[-1])))
            kept -= {whole[-1]}
    assert len(kept) > KILLS
    assert batch(server, source, out) == 1
    assert kept <= set(out.read_bytes().split(b"\n"))
    assert results(out).keys() == {each["custom_id"] for each in lines}
    assert failures(out).keys() == {e["custom_id"] for e in lines if e["body"]["model"] == "nobody"}
