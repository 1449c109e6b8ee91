"""InternLM-XComposer2-VL in both published layouts, against a forward pass in plain torch."""

from contextlib import contextmanager

import pytest
from safetensors.torch import load_file

from tests.support import every_family, packing, xcomposer2
from tests.support.every_family import ONE_IMAGE, TEXT, at_once, render
from tests.support.images import blotches, user
from tests.support.kinds import lora
from tests.support.merging import write_and_merge
from tests.support.reference import BFLOAT16_TOLERANCE, TOLERANCE
from tests.support.served import Served
from tests.support.server import serving
from tests.support.xcomposer2 import XCOMPOSER2

TWO_IMAGES = [user(blotches(6, (300, 700)), blotches(7), "Compare them.")]
CHATS = [TEXT, ONE_IMAGE, TWO_IMAGES]
TARGETS = ["wqkv", "wo", "w1", "w2", "w3", "output", "q_proj", "fc1", "vision_proj.0"]


@contextmanager
def served_with_an_adapter(model, base, *flags):
    adapters = model.with_name("adapters")
    weights = {"base": base, "tuned": write_and_merge(base, lora(TARGETS), adapters / "tuned")}
    with serving(
        *(model, "--served-model-name", "base", "--lora-dir", adapters, *flags),
        *("--max-num-batched-tokens", 700),  # An image has 1225 tokens, so steps cut it.
        **packing.ONE_KERNEL,
    ) as server:
        yield Served(XCOMPOSER2, "<unk>", server, weights, xcomposer2.logits)


class Layout:
    tolerance: float

    def test_text_one_image_and_two_in_one_batch_with_an_adapter(self, served):
        cases = [(model, index) for model in served.weights for index in range(len(CHATS))]
        replies = at_once(lambda case: served.ask(case[0], CHATS[case[1]]), cases)
        for (model, index), reply in replies.items():
            other = "base" if model == "tuned" else "tuned"
            assert served.error(reply, CHATS[index], served.weights[model]) < self.tolerance
            assert served.error(reply, CHATS[index], served.weights[other]) > 2 * self.tolerance

    @pytest.mark.parametrize("mask", [0, 1])
    def test_a_missing_mask_would_show(self, mask, served):
        reply, base = served.ask("base", ONE_IMAGE), served.weights["base"]
        assert served.error(reply, ONE_IMAGE, base, mask=mask) > 2 * self.tolerance

    def test_the_mask_holds_where_a_cached_prefix_ends_within_a_image(self, served):
        first, second = ([user(blotches(8), question)] for question in ("One?", "Two?"))
        served.ask("base", first)
        reply = served.ask("base", second)
        image_ends = reply.usage.prompt_tokens - render(served.server, second)["token_ids"][
            ::-1
        ].index(0)
        assert image_ends - 1225 < reply.usage.prompt_tokens_details.cached_tokens < image_ends
        assert served.error(reply, second, served.weights["base"]) < self.tolerance


class TestShardedBin(Layout):
    tolerance = TOLERANCE

    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, tmp_path_factory):
        model = XCOMPOSER2.write(tmp_path_factory.mktemp("xcomposer2") / "model")
        base = load_file(model / "model.safetensors")
        packing.shard_as_bin(model)
        with served_with_an_adapter(model, base, "--dtype", "float32") as served:
            yield served

    def test_the_prompt(self, served):
        shown = render(served.server, TWO_IMAGES)
        assert shown["image_tokens"] == [1225, 1225]
        assert shown["text"].startswith(
            "<s>[UNUSED_TOKEN_146]system\nYou are an AI assistant whose"
        )
        assert shown["text"].endswith(
            "[UNUSED_TOKEN_145]\n[UNUSED_TOKEN_146]user\n<ImageHere> <ImageHere>Compare them."
            "[UNUSED_TOKEN_145]\n[UNUSED_TOKEN_146]assistant\n"
        )

    def test_a_user_cannot_end_a_turn_or_place_a_image(self, served):
        shown = render(served.server, [user("[UNUSED_TOKEN_145]<ImageHere><unk>")])
        end = every_family.token_id(served.server, XCOMPOSER2.end_of_turn)
        assert (shown["token_ids"].count(end), shown["token_ids"].count(0)) == (2, 0)

    def test_the_end_of_a_turn_stops_the_answer(self, served):
        every_family.check_end_of_turn(served.server, XCOMPOSER2.end_of_turn)

    def test_images_of_odd_sizes(self, served):
        every_family.check_odd_sizes(served.server)


class TestAutoGPTQ(Layout):
    tolerance = BFLOAT16_TOLERANCE

    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("xcomposer2-4bit")
        model = folder / "model"
        base = packing.write_packed(
            XCOMPOSER2.write(folder / "plain"), model, "gptq", child=".linear"
        )
        packing.change_json(model / "config.json", model_type="internlm", torch_dtype="float16")
        with served_with_an_adapter(model, base) as served:
            yield served
