"""Drafts on the GPU's runner, graphs and Triton kernels, against PEFT."""

import pytest

from tests.support.device import HALF
from tests.support.every_family import at_once
from tests.support.gpu_route import serving_as_on_a_gpu
from tests.support.images import blotches, user
from tests.support.kinds import KINDS, write_adapter
from tests.support.reference import Reference
from tests.support.speculation import counting

NAMES = ["head", "dora", "lora-and-saved"]
CHAT = [user(blotches(1), "abcabba cabbac")]


@pytest.fixture(scope="module")
def adapters(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return {name: write_adapter(tiny_model, KINDS[name], folder / name) for name in NAMES}


def test_a_mixed_batch_with_drafts_matches_peft(tiny_model, adapters):
    reference = Reference(tiny_model, HALF)
    fields = {"allowed_token_ids": [reference.ids[letter] for letter in "abc"], "max_tokens": 10}
    with serving_as_on_a_gpu(
        *(tiny_model, "--lora-modules", *(f"{name}={path}" for name, path in adapters.items())),
        *("--speculate", "--spec-tokens", 3, "--max-num-batched-tokens", 512, "--max-num-seqs", 8),
    ) as server:
        assert "async-scheduling" not in server.events()
        with counting(server) as counts:
            rounds = [
                at_once(lambda name: reference.ask(server, name, CHAT, **fields), ["base", *NAMES])
                for _ in range(2)
            ]
        assert set(server.events()) == {"lora-kernel", "replay"}
    assert 20 < counts.accepted < counts.drafted
    for replies in rounds:
        for name, reply in replies.items():
            reference.check(reply, CHAT, adapters.get(name))
