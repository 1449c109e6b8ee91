"""A `Tiler` as a vLLM multimodal processor. Tokens and tiles have one source, so they agree."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from transformers import BatchFeature
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.inputs import MultiModalFieldConfig
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseMultiModalProcessor,
    BaseProcessingInfo,
    PromptReplacement,
    PromptUpdateDetails,
)
from vllm.transformers_utils.repo_utils import get_hf_file_to_dict
from vllm.utils.jsontree import json_map_leaves

from lorascope.plugin.models.tiling import Tiler


class TilingInfo(BaseProcessingInfo):  # type: ignore[misc]
    placeholder: str
    slot_token: str  # Its positions in the expansion get the image's embeddings.

    def new_tiler(self, settings: dict[str, Any]) -> Tiler:
        raise NotImplementedError

    def tiler(self, options: Mapping[str, Any]) -> Tiler:
        return self.new_tiler(self._stored_settings | self.ctx.get_merged_mm_kwargs(options))

    def get_supported_mm_limits(self) -> dict[str, None]:
        return {"image": None}

    @cached_property
    def _stored_settings(self) -> dict[str, Any]:
        model = self.ctx.model_config
        stored = get_hf_file_to_dict("preprocessor_config.json", model.model, model.revision)
        return dict(self.get_hf_config().to_dict()) | (stored or {})


class _DummyInputs(BaseDummyInputsBuilder):  # type: ignore[misc]
    def get_dummy_text(self, mm_counts: Mapping[str, int]) -> str:
        return str(self.info.placeholder * mm_counts.get("image", 0))

    def get_dummy_mm_data(
        self, seq_len: int, mm_counts: Mapping[str, int], mm_options: Mapping[str, object]
    ) -> dict[str, Any]:
        width, height = self.info.tiler({}).costliest_size()
        count = mm_counts.get("image", 0)
        images = self._get_dummy_images(
            width=width, height=height, num_images=count, overrides=mm_options.get("image")
        )
        return {"image": images}


class _Processor(BaseMultiModalProcessor):  # type: ignore[misc]
    def _call_hf_processor(self, hf_data: Mapping[str, Any], hf_kwargs: Mapping[str, Any]) -> Any:
        each = list(map(self.info.tiler(hf_kwargs).features, hf_data["images"]))
        batch = {key: [features[key] for features in each] for key in each[0]}
        dtype = self.info.ctx.model_config.dtype
        batch["pixel_values"] = json_map_leaves(lambda t: t.to(dtype), batch["pixel_values"])
        return BatchFeature(batch)

    def _get_mm_fields_config(self, hf_inputs: Any, hf_processor_mm_kwargs: Any) -> dict[str, Any]:
        return {
            key: MultiModalFieldConfig.batched("image", keep_on_cpu=key != "pixel_values")
            for key in hf_inputs
        }

    def _get_prompt_updates(
        self, mm_items: Any, hf_processor_mm_kwargs: Mapping[str, Any], out_mm_kwargs: Any
    ) -> list[object]:
        tiler, tokenizer = self.info.tiler(hf_processor_mm_kwargs), self.info.get_tokenizer()
        slot = tokenizer.convert_tokens_to_ids(self.info.slot_token)

        def expand(index: int) -> object:
            text = tiler.expansion(mm_items["image"].get_image_size(index))
            ids = tokenizer.encode(text, add_special_tokens=False)
            return PromptUpdateDetails.select_token_id(ids, slot)

        target = tokenizer.encode(self.info.placeholder, add_special_tokens=False)
        return [PromptReplacement(modality="image", target=target, replacement=expand)]


def register_tiling(info: type[TilingInfo], *models: type) -> None:
    register = MULTIMODAL_REGISTRY.register_processor
    for model in models:
        register(_Processor, info=info, dummy_inputs=_DummyInputs)(model)
