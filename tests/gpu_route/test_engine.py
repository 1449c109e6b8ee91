"""The GPU's runner, scheduler, graphs and Triton kernels, against PEFT."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import vllm

from tests.support import mixed_batch, prompt_scores
from tests.support.device import HALF
from tests.support.gpu_route import serving_as_on_a_gpu
from tests.support.images import blotches, user
from tests.support.overflow import harmed_by, overflowing
from tests.support.recipes import BLENDS, check_blend, lora_of
from tests.support.reference import Reference
from tests.support.token_kinds import TokenAdapters

RUNNERS = {"0.32": "vllm.v1.worker.gpu_model_runner", "0.35": "vllm.v1.worker.gpu.model_runner"}


@pytest.fixture(scope="module")
def reference(tiny_model):
    return Reference(tiny_model, HALF)


@pytest.fixture(scope="module")
def server(tiny_model, peft_adapters):
    with serving_as_on_a_gpu(
        *(tiny_model, "--lora-dir", peft_adapters, "--max-loras", 5, "--max-lora-rank", 70),
        *("--max-num-batched-tokens", 512, "--max-num-seqs", 32),
    ) as server:
        server.start_up = server.events()
        yield server


@pytest.fixture(scope="module")
def batch(server, reference):
    server.events()
    with server.watching_batches() as seen:
        return mixed_batch.ask_all_at_once(server, reference), seen, server.events()


def test_it_starts_as_a_gpu_does(server):
    assert {RUNNERS[vllm.__version__[:4]], "async-scheduling", "capture"} <= set(server.start_up)


def test_an_overflow_changes_no_other_answer(server, peft_adapters):
    """The tests that follow take over its slot."""
    folder = overflowing(peft_adapters / "language", peft_adapters / ".huge")
    server.load("huge", folder).raise_for_status()
    assert harmed_by(server, "huge", HALF.repeat_tolerance) == 0


@pytest.mark.parametrize("name", mixed_batch.NAMES)
def test_every_kind_matches_peft_in_a_mixed_batch_with_eviction(
    name, batch, reference, peft_adapters
):
    mixed_batch.check(batch[0], reference, peft_adapters, name)


def test_every_kind_ran_mixed_on_tritons_kernels_and_on_graphs_from_the_start(batch):
    _, seen, events = batch
    assert max(map(len, seen)) >= 4
    assert set(events) == {"lora-kernel", "replay"}


def test_blends_match_dense_updates_in_a_mixed_batch(server, reference, peft_adapters):
    messages = [user(blotches(5), "What is this?")]

    def ask(case):
        fields = {"lora": lora_of(BLENDS[case])} if case in BLENDS else {}
        return reference.ask(server, None if fields else case, messages, max_tokens=4, **fields)

    cases = ["dora", *BLENDS]
    with ThreadPoolExecutor(len(cases)) as pool:
        replies = dict(zip(cases, pool.map(ask, cases), strict=True))
    reference.check(replies["dora"], messages, peft_adapters / "dora")
    for case, scales in BLENDS.items():
        check_blend(replies[case], messages, reference, peft_adapters, scales)


def test_prompt_scores_under_several_heads(server, reference, peft_adapters):
    prompt_scores.check(prompt_scores.ask_all_at_once(server), reference, peft_adapters)


@pytest.mark.parametrize(
    ("name", "runs_kernels"),
    [
        *((name, False) for name in ("base", "tower", "head")),
        *((name, True) for name in ("language", "dora", "saved-norms")),
    ],
)
def test_only_adapters_on_language_layers_run_lora_kernels(
    name, runs_kernels, server, reference, peft_adapters
):
    messages = [user(blotches(name), "What?")]
    server.events()
    reply = reference.ask(server, name, messages, max_tokens=3)
    events = server.events()
    assert events["replay"]
    assert bool(events["lora-kernel"]) == runs_kernels
    reference.check(reply, messages, None if name == "base" else peft_adapters / name)


def test_trainable_and_added_tokens_match_peft_in_a_mixed_batch(server, tiny_model, peft_adapters):
    adapters = TokenAdapters(tiny_model, peft_adapters / ".tokens", HALF)
    for name in adapters.kinds:
        server.load(name, adapters.folder / name).raise_for_status()
    replies = adapters.ask_all_at_once(server)
    for name in adapters.names:
        adapters.check(replies, name)
