"""Running each layer of a vision tower on one tile at a time.

A CPU gains nothing from a larger batch. Its tensors would outgrow both the cache and malloc's
pools, so that every layer would fault in hundreds of megabytes of fresh pages.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

# By name, which saves importing them. Their arguments all begin with a dimension for the tiles.
LAYER_CLASSES = ("CLIPEncoderLayer", "Idefics2EncoderLayer", "InternVisionEncoderLayer")


def encode_tile_by_tile(model: Any) -> None:
    for module in model.modules():
        kind = type(module)  # transformers has classes of these names, with other arguments.
        if kind.__name__ in LAYER_CLASSES and kind.__module__.startswith("vllm."):
            module.forward = partial(_by_tile, module.forward)


def _by_tile(forward: Callable[..., Tensor], hidden: Tensor, **masks: Tensor | None) -> Tensor:
    if hidden.ndim != 3 or len(hidden) < 2:
        return forward(hidden, **masks)
    outputs = []
    for tile in range(len(hidden)):
        own = {name: m if m is None else m[tile : tile + 1] for name, m in masks.items()}
        outputs.append(forward(hidden[tile : tile + 1], **own))
    return torch.cat(outputs)
