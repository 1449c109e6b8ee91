"""Blends against the dense sum of PEFT's updates, and splits, on the real engine."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.device import PRECISION, tokens
from tests.support.images import blotches, user
from tests.support.recipes import BLENDS, check_blend, lora_of, write_recipe
from tests.support.reference import logprobs_of

MESSAGES = [user(blotches(5), "What is this?")]


@pytest.fixture(scope="module")
def batch(server, reference):
    def ask(case, max_tokens):
        model, lora = ("base", lora_of(BLENDS[case])) if case in BLENDS else (case, None)
        return reference.ask(server, model, MESSAGES, lora=lora, max_tokens=max_tokens)

    cases, length = [*BLENDS, "base", "dora"], tokens(24, on_gpu=128)
    with server.watching_batches() as seen, ThreadPoolExecutor(len(cases)) as pool:
        return dict(zip(cases, pool.map(ask, cases, [length] * len(cases)), strict=True)), seen


@pytest.mark.parametrize("case", BLENDS)
def test_a_blend_is_the_sum_of_dense_updates(case, batch, reference, peft_adapters):
    check_blend(batch[0][case], MESSAGES, reference, peft_adapters, BLENDS[case])


def test_blends_share_a_batch_with_others_and_one_label(batch, reference, peft_adapters):
    replies, seen = batch
    reference.check(replies["base"], MESSAGES, None)
    reference.check(replies["dora"], MESSAGES, peft_adapters / "dora")
    assert {"(blend)", "dora"} in seen
    assert len({reply.system_fingerprint for reply in replies.values()}) == len(replies)


def test_caches_never_carry_over_between_scales(server, reference, peft_adapters):
    messages = [user(blotches(6), "Describe this in great detail. " * 10)]

    def ask(*scales):
        lora = [{"name": "rslora", "scale": scale} for scale in scales]
        return reference.ask(server, "base", messages, lora=lora, max_tokens=3)

    first, at_zero, empty, cancelled, last = ask(1), ask(0), ask(), ask(1, -1), ask(1)
    reference.check(first, messages, peft_adapters / "rslora")
    assert first.system_fingerprint == server.models()["rslora"]["digest"]
    assert logprobs_of(last) == pytest.approx(logprobs_of(first), abs=PRECISION.tolerance)
    for reply in (at_zero, empty, cancelled):
        reference.check(reply, messages, None)
        assert reply.system_fingerprint is None
    for scale in (0.5, -0.5):  # vLLM has these two under one name.
        reply = ask(scale)
        assert not reply.usage.prompt_tokens_details.cached_tokens
        check_blend(reply, messages, reference, peft_adapters, {"rslora": scale})


def test_each_arm_of_a_split_answers_as_itself(server, reference, peft_adapters, shelf):
    recipes = {
        "mean": "blend: {rank-1: 0.5, rslora: 0.5}",
        "off": "blend: {rslora: 0}",
        "rollout": "split: {mean: 40, dora: 30, base: 30}",
    }
    for name, text in recipes.items():
        server.load(name, write_recipe(shelf / name, text)).raise_for_status()
    try:
        cards = server.models()
        replies = [
            reference.ask(server, "rollout", MESSAGES, user=f"user-{n}", max_tokens=2)
            for n in range(10)
        ]
        reference.check(reference.ask(server, "off", MESSAGES, max_tokens=2), MESSAGES, None)
    finally:
        for name in reversed(recipes):
            server.unload(name).raise_for_status()
    assert {reply.model for reply in replies} == {"rollout"}
    by_digest = {reply.system_fingerprint: reply for reply in replies}
    reference.check(by_digest[None], MESSAGES, None)
    reference.check(by_digest[cards["dora"]["digest"]], MESSAGES, peft_adapters / "dora")
    mean = by_digest[cards["mean"]["digest"]]
    check_blend(mean, MESSAGES, reference, peft_adapters, BLENDS["unequal ranks"])
