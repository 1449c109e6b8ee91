"""The arithmetic of fitting the defaults to a GPU."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest

from lorascope.adapters.capacity import capacity_choices, check_fits
from lorascope.config.settings import Settings
from lorascope.core.errors import AdapterBudgetError
from lorascope.core.layout import LayerShape
from lorascope.core.units import GIB, MIB
from lorascope.engine.interface import AdapterCapacity
from lorascope.engine.vllm.fit import Budget
from lorascope.engine.vllm.memory import SPARE_CACHE_TOKENS, Needs, cached_tokens
from lorascope.engine.vllm.slot_size import SlotSize

TOKEN = MIB // 8
NEEDS = Needs(weights=15 * GIB, adapters=0, images=0, token=TOKEN, context=32768)
SIZE = SlotSize(tables=2 * MIB, others=MIB // 2, affine=MIB)


def adapter(rank=8, replaced_values=0):
    others = {"kind": "LoRA", "has_affine_language_layers": False, "values": 0, "growth": 0}
    others |= {"obstacle_to_sums": None, "recipe": None}
    return SimpleNamespace(rank=rank, expert_rank=0, replaced_values=replaced_values, **others)


def choices(*known, is_cpu=False, **flags):
    return capacity_choices(Settings(model="m", **flags), known, is_cpu, 2)


def budget(left, context=8192, image_tokens=3328, given_tokens=None):
    """`left` is for adapters, beside a cache of `context` tokens and the allowance."""
    memory = NEEDS.weights + 2 * GIB + (context + SPARE_CACHE_TOKENS) * TOKEN + left
    return Budget(memory, NEEDS, 2 * GIB, image_tokens, given_tokens)


def test_each_slice_of_a_fused_layer_has_an_a_of_its_own():
    layers = {"language.0.qkv": LayerShape((64, 16, 16), 64)}
    assert SlotSize.of(layers) == SlotSize(tables=96 + 3 * 64, others=0, affine=2 * 96 + 64)


def test_ranks_split_one_side_of_a_matrix_and_stages_split_the_layers():
    layers = {
        "language.0.up": LayerShape((1000,), 10, "rows"),
        "language.0.down": LayerShape((10,), 1000, "columns"),
    }
    assert SlotSize.of(layers, ranks=2).tables == 2 * (500 + 10)
    assert SlotSize.of(layers, share=0.5).tables == 1010


def test_the_other_parts_lie_outside_the_tables():
    layers = {"head": LayerShape((100,), 10, "rows"), "tower.fc1": LayerShape((30,), 20, "rows")}
    assert SlotSize.of(layers, ranks=2) == SlotSize(tables=0, others=60 + 50, affine=0)


def test_the_bytes_of_a_capacity():
    size, capacity = SlotSize(100, 10, 1), AdapterCapacity(3, 9, False, 7, value_bytes=2)
    plain = (3 + 1) * 100 * 16 * 2 + 3 * 10 * 16 * 2 + 7
    assert size.bytes_for(capacity) == plain
    assert size.bytes_for(replace(capacity, affine_language_layers=True)) == plain + (3 + 2) * 4
    assert size.bytes_for(AdapterCapacity()) == 0


def test_each_choice_is_taken_when_it_just_fits(tmp_path):
    offered = choices(lora_dir=tmp_path)
    for larger, smaller in pairwise(offered):
        size = SIZE.bytes_for(larger)
        assert budget(size).choose(offered, SIZE) == larger
        if size > 256 * MIB:
            assert budget(size - 1).choose(offered, SIZE) == smaller
    assert budget(-9 * GIB).choose(offered, SIZE) == offered[-1]


@pytest.mark.parametrize("larger", [{"image_tokens": 16384 - 1024}, {"given_tokens": 16384}])
def test_a_useful_cache_holds_an_image_and_a_given_context(larger, tmp_path):
    offered = choices(lora_dir=tmp_path)
    size = SIZE.bytes_for(offered[0])
    assert budget(size, 16384, **larger).choose(offered, SIZE) == offered[0]
    assert budget(size, 16383, **larger).choose(offered, SIZE) == offered[1]


def test_small_adapters_give_way_only_if_they_cannot_fit_at_all():
    offered = choices(adapter(), adapter())
    assert budget(-GIB, 32768, given_tokens=32768).choose(offered, SIZE).slots == 2
    assert budget(80 * MIB - 2 * GIB, 32768, given_tokens=32768).choose(offered, SIZE).slots == 1


def test_every_choice_fits_what_is_known_and_keeps_the_flags(tmp_path):
    known = adapter(rank=48, replaced_values=GIB), adapter(replaced_values=GIB)
    for capacity in choices(*known, lora_dir=tmp_path):
        check_fits(known[0], known[1:], capacity)
    flags = {"max_loras": 5, "max_lora_rank": 20, "lora_replacement_gib": 0}
    given = {
        (c.slots, c.max_rank, c.replacement_bytes) for c in choices(lora_dir=tmp_path, **flags)
    }
    assert given == {(5, 20, 0)}
    assert len(choices(lora_dir=tmp_path, is_cpu=True)) == 1


def test_only_a_context_that_was_not_given_is_shortened():
    assert not budget(0, 32768).must_shorten(0)
    assert budget(0, 32768).must_shorten(1)
    assert budget(0).needs_with(1) == replace(NEEDS, adapters=1, context=3328 + 1024)
    assert budget(0, given_tokens=32768).needs_with(1) == replace(NEEDS, adapters=1)


@pytest.mark.parametrize(
    ("window", "kinds", "tokens"),
    [
        (None, None, 9000),
        (20000, None, 9000),
        (500, None, 600),
        (500, ["sliding_attention", "sliding_attention", "full_attention"], 3400),
        (None, ["linear_attention", "linear_attention", "full_attention"], 3000),
    ],
)
def test_layers_with_a_window_or_a_state_cache_less(window, kinds, tokens):
    model = SimpleNamespace(max_model_len=9000, is_hybrid=False, is_attention_free=False)
    model.get_sliding_window = lambda: window
    model.hf_config = SimpleNamespace(get_text_config=lambda: SimpleNamespace(layer_types=kinds))
    scheduler = SimpleNamespace(max_num_batched_tokens=100)
    assert cached_tokens(SimpleNamespace(model_config=model, scheduler_config=scheduler)) == tokens


def test_an_adapter_beyond_the_budget_is_told_one_that_is_enough(tmp_path):
    large = adapter(replaced_values=379_000_000)
    with pytest.raises(
        AdapterBudgetError, match=r"budget: start .* --lora-replacement-gib 0\.71\."
    ):
        check_fits(large, [], choices(lora_dir=tmp_path)[-1])
    [enough, *_] = choices(lora_dir=tmp_path, lora_replacement_gib=0.71)
    check_fits(large, [], enough)
    with pytest.raises(AdapterBudgetError, match=r"unload one, or .* 1\.42\."):
        check_fits(large, [large], enough)
