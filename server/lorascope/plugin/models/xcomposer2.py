"""InternLM-XComposer2-VL, which vLLM lacks, from its CLIP and its InternLM2."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from vllm.model_executor.models.clip import CLIPVisionModel
from vllm.model_executor.models.interfaces import SupportsLoRA, SupportsMultiModal
from vllm.model_executor.models.internlm2 import InternLM2ForCausalLM
from vllm.model_executor.models.utils import AutoWeightsLoader

from lorascope.core.naming import unwrapped
from lorascope.plugin.models.partial_lora import ImageMask, PartialLora
from lorascope.plugin.models.processor import TilingInfo, register_tiling
from lorascope.plugin.models.tiling import Stretcher
from lorascope.vllm_compat.protocols import VllmConfig

PLACEHOLDER = "<ImageHere>"
# vLLM's layers, and the checkpoint's matrices in each.
MATRICES = {
    "attention.wqkv": ["attention.wqkv"],
    "attention.wo": ["attention.wo"],
    "feed_forward.gate_up_proj": ["feed_forward.w1", "feed_forward.w3"],
    "feed_forward.w2": ["feed_forward.w2"],
}


class _Stretching(TilingInfo):
    placeholder = PLACEHOLDER
    slot_token = "<unk>"

    def new_tiler(self, settings: dict[str, Any]) -> Stretcher:
        tower = self.get_hf_config().vision_config
        return Stretcher(tower.image_size, tower.patch_size)


class XComposer2(nn.Module, SupportsMultiModal, SupportsLoRA):  # type: ignore[misc]
    packed_modules_mapping = InternLM2ForCausalLM.packed_modules_mapping

    @classmethod
    def get_placeholder_str(cls, modality: str, index: int) -> str:
        return PLACEHOLDER

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        self.config = config = vllm_config.model_config.hf_config
        tower, width = config.vision_config, config.hidden_size
        with self._mark_tower_model(vllm_config, "image"):  # type: ignore[operator]
            clip = CLIPVisionModel(tower, require_post_norm=False, prefix="vit.vision_tower")
            self.vit = nn.ModuleDict({"vision_tower": clip})
            self.vision_proj = nn.Sequential(
                nn.Linear(tower.hidden_size, width), nn.GELU(), nn.Linear(width, width)
            )
        with self._mark_language_model(vllm_config):  # type: ignore[operator]
            self.language_model = InternLM2ForCausalLM(
                vllm_config=vllm_config, prefix="language_model"
            )
        self._mask = ImageMask(vllm_config.scheduler_config.max_num_batched_tokens)

    def embed_multimodal(self, pixel_values: Tensor, **_: object) -> list[Tensor]:
        patches = self.vit["vision_tower"](pixel_values)[:, 1:]  # Without the class token.
        return list(self.vision_proj(patches))

    def embed_input_ids(
        self, input_ids: Tensor, multimodal_embeddings: Any = None, *, is_multimodal: Any = None
    ) -> Any:
        """The runner calls this for the very rows of each step, whatever is cached or cut."""
        self._mask.update(is_multimodal)
        return super().embed_input_ids(
            input_ids, multimodal_embeddings, is_multimodal=is_multimodal
        )

    def forward(
        self,
        input_ids: Tensor | None,
        positions: Tensor,
        intermediate_tensors: object = None,
        inputs_embeds: Tensor | None = None,
        **_: object,
    ) -> Any:
        return self.language_model(input_ids, positions, intermediate_tensors, inputs_embeds)

    def compute_logits(self, hidden_states: Tensor) -> Any:
        return self.language_model.compute_logits(hidden_states)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        partial: dict[str, Tensor] = {}

        def others() -> Iterator[tuple[str, Tensor]]:
            for stored_name, tensor in weights:
                name = unwrapped(stored_name)
                if ".Plora_" in name:
                    partial[name] = tensor
                elif name.endswith("position_embedding.weight"):
                    yield name, self._resized(tensor)
                elif name.startswith(("vit.", "vision_proj.")):
                    yield from [] if name.endswith("position_ids") else [(name, tensor)]
                else:
                    yield f"language_model.{name}", tensor

        loaded: set[str] = AutoWeightsLoader(self).load_weights(others())
        self._add_partial_lora(partial)
        return loaded | {name for name, _ in self.named_parameters() if ".partial_lora." in name}

    def _add_partial_lora(self, tensors: dict[str, Tensor]) -> None:
        """Its alpha equals its rank, so there is no scale."""
        for index, block in enumerate(self.language_model.model.layers):
            for layer_name, matrices in MATRICES.items():
                names = [f"model.layers.{index}.{matrix}.Plora_%s.weight" for matrix in matrices]
                pairs = [(tensors[name % "A"], tensors[name % "B"]) for name in names]
                layer = block.get_submodule(layer_name)
                layer.partial_lora = PartialLora(layer, pairs, self._mask)

    def _resized(self, positions: Tensor) -> Tensor:
        """A checkpoint may still have the table of CLIP's own, smaller grid."""
        tower = self.config.vision_config
        stored, side = math.isqrt(len(positions) - 1), tower.image_size // tower.patch_size
        if stored == side:
            return positions
        grid = positions[1:].T.reshape(1, -1, stored, stored).float()
        resized = interpolate(grid, (side, side), mode="bicubic", align_corners=False)
        return torch.cat([positions[:1], resized.flatten(2)[0].T.to(positions)])


register_tiling(_Stretching, XComposer2)
