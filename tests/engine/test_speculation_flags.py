"""Which speculation is served, which is left to vLLM, and which is refused. No weights load."""

import json
import os
from unittest import mock

import pytest

from lorascope.core.errors import StartupError
from lorascope.engine.interface import AdapterCapacity
from lorascope.engine.vllm.config import engine_config
from lorascope.engine.vllm.environment import prepare_environment
from lorascope.engine.vllm.model import read_model
from lorascope.plugin.options import PluginOptions, Speculation
from tests.models.checkpoints import write_checkpoint
from tests.models.recipes import RECIPES
from tests.support.flags import resolve
from tests.support.scripted import CAPACITY

NGRAMS = {"method": "ngram", "num_speculative_tokens": 3}
LENGTHS = (1, 2, 4, 8, 16)
SMALL = ("--max-num-seqs", 8)


@pytest.fixture(autouse=True)
def _own_environment():
    with mock.patch.dict(os.environ):
        prepare_environment()
        yield


def given(**config):
    return "--speculative-config", json.dumps(NGRAMS | config)


def planned(model, *flags, capacity=CAPACITY):
    settings = resolve(model, *flags)
    return PluginOptions.of(engine_config(settings, read_model(settings), capacity)).speculation


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), None),
        (("--speculate", *SMALL), Speculation(16, LENGTHS, uses_all_sources=True)),
        (("--speculate", *SMALL, "--max-num-batched-tokens", 64), Speculation(7, LENGTHS, True)),
        (("--speculate", "--spec-tokens", 2), Speculation(2, LENGTHS, True)),
        (given(), Speculation(3, (5,))),
        (given(prompt_lookup_min=2, prompt_lookup_max=7), Speculation(3, (2, 4, 7))),
    ],
)
def test_what_is_served(flags, expected, tiny_model):
    assert planned(tiny_model, *flags) == expected


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (given(method="eagle3", model="somebody/head"), "the method 'eagle3'"),
        (("--spec-model", "somebody/small", "--spec-tokens", 3), "the method 'draft_model'"),
        (given(rejection_sample_method="synthetic"), "'rejection_sample_method'"),
        ((*given(num_speculative_tokens=65), *SMALL), "65 for num_speculative_tokens"),
        ((*given(), "--spec-tokens", 4), "--spec-tokens contradicts"),
        (("--speculate", "--async-scheduling"), "--async-scheduling"),
        (("--speculate", "--pipeline-parallel-size", 2), "--pipeline-parallel-size"),
        (("--speculate", *given(method="mtp")), "only the method ngram"),
    ],
)
def test_what_is_refused_by_name(flags, named, tiny_model):
    with pytest.raises(StartupError, match=named):
        planned(tiny_model, *flags)


@pytest.fixture(scope="module")
def qwen3_5(tmp_path_factory):
    return write_checkpoint(RECIPES["qwen3_5"], tmp_path_factory.mktemp("qwen3_5"))


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
@pytest.mark.parametrize("capacity", [CAPACITY, AdapterCapacity()], ids=["adapters", "none"])
def test_drafts_on_linear_attention_are_refused(caching, capacity, qwen3_5):
    for flags in (given(), ["--speculate"]):
        with pytest.raises(StartupError, match="linear attention"):
            planned(qwen3_5, *flags, caching, capacity=capacity)


def test_without_adapters_the_rest_is_left_to_vllm(tiny_model, caplog):
    flags = given(rejection_sample_method="standard")
    assert planned(tiny_model, *flags, capacity=AdapterCapacity()) is None
    assert "left to vLLM" in caplog.text
