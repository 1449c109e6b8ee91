"""Phi-3-vision and Phi-3.5-vision, with our cropper and with adapters."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from vllm.model_executor.models.interfaces import SupportsLoRA
from vllm.model_executor.models.phi3v import Phi3VForCausalLM

from lorascope.plugin.models.processor import TilingInfo, register_tiling
from lorascope.plugin.models.tiling import Phi3Cropper
from lorascope.vllm_compat import ledger


class _Cropping(TilingInfo):
    placeholder = slot_token = "<|image|>"

    def new_tiler(self, settings: dict[str, Any]) -> Phi3Cropper:
        return Phi3Cropper.model_validate(settings)


class Phi3V(Phi3VForCausalLM, SupportsLoRA):  # type: ignore[misc]
    @ledger.PHI3V_IMAGES.override
    def _process_image_input(self, image_input: Mapping[str, Sequence[Tensor]]) -> list[Tensor]:
        """One image at a time, so that none needs blank crops to match the others."""
        images = zip(image_input["pixel_values"], image_input["image_sizes"], strict=True)
        return [self.vision_embed_tokens(crops[None], size[None])[0] for crops, size in images]


register_tiling(_Cropping, Phi3V)
