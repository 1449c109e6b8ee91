"""A tiny InternLM-XComposer2-VL, and its forward pass in plain torch."""

from functools import partial

import torch
import transformers
from torch.nn import functional

from tests.support import layouts
from tests.support.images import images_in
from tests.support.layouts import HEAD_SIZE, KEY_HEADS, LAYERS, PATCH, TOWER_WIDTH, WIDTH
from tests.support.tiny_families import TOWER, VOCABULARY, Tiny, language_config
from tests.support.tokenizers import write_sentencepiece

SIZE, RANK = 490, 16
TURN_MARKS = ["[UNUSED_TOKEN_145]", "[UNUSED_TOKEN_146]"]
CLIP_PREFIX = "vit.vision_tower.vision_model"


def _shapes():
    shapes = layouts.decoder("internlm2", VOCABULARY)
    for name, shape in list(shapes.items()):
        if ".layers." in name and len(shape) == 2:
            pair = layouts.weights(Plora_A=(RANK, shape[1]), Plora_B=(shape[0], RANK))
            shapes |= layouts.under(name.removesuffix(".weight"), pair)
    tower = layouts.clip(TOWER_WIDTH, layouts.TOWER_INNER, (SIZE // PATCH) ** 2 + 1)
    projector = layouts.biased(**{"0": (WIDTH, TOWER_WIDTH), "2": (WIDTH, WIDTH)})
    return shapes | layouts.under(CLIP_PREFIX, tower) | layouts.under("vision_proj", projector)


_CONFIG = language_config(
    "internlmxcomposer2",
    "InternLMXComposer2ForCausalLM",
    img_size=SIZE,
    bias=False,
    rope_scaling={"type": "dynamic", "factor": 1.0},
    vision_config=TOWER,
)
XCOMPOSER2 = Tiny(
    _CONFIG,
    _shapes(),
    partial(write_sentencepiece, special_tokens=[], own_pieces=TURN_MARKS),
    TURN_MARKS[0],
    _CONFIG,
)


@torch.no_grad()
def logits(tiny, tensors, ids, slot, messages, mask=None):
    """`mask` puts one value in the place of every position's own."""
    tensors, ids = {name: t.float() for name, t in tensors.items()}, torch.tensor(ids)
    x = tensors["model.tok_embeddings.weight"][ids]
    if images := images_in(messages):
        x[ids == slot] = torch.cat([_features(tensors, image) for image in images])
    is_image = (ids == slot)[:, None] if mask is None else mask

    def norm(name, x):
        return functional.rms_norm(x, [WIDTH], tensors[f"{name}.weight"], 1e-5)

    def project(name, x):
        w, a, b = (tensors[f"{name}{child}.weight"] for child in ("", ".Plora_A", ".Plora_B"))
        return x @ w.T + is_image * (x @ a.T @ b.T)

    for layer in (f"model.layers.{n}" for n in range(LAYERS)):
        qkv = project(f"{layer}.attention.wqkv", norm(f"{layer}.attention_norm", x))
        x = x + project(f"{layer}.attention.wo", _attend(qkv, tiny.language["rope_theta"]))
        normed = norm(f"{layer}.ffn_norm", x)
        gate, up = (project(f"{layer}.feed_forward.{name}", normed) for name in ("w1", "w3"))
        x = x + project(f"{layer}.feed_forward.w2", functional.silu(gate) * up)
    return norm("model.norm", x) @ tensors["output.weight"].T


def _attend(qkv, theta):
    groups = qkv.view(len(qkv), KEY_HEADS, -1, HEAD_SIZE).permute(1, 2, 0, 3)
    angles = torch.arange(len(qkv))[:, None] * theta ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)

    def rotated(x):
        (first, second), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    q, k, v = rotated(groups[:, :-2]), rotated(groups[:, -2:-1]), groups[:, -1:]
    read = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return read.permute(2, 0, 1, 3).flatten(1)


def _features(tensors, image):
    size = {"height": SIZE, "width": SIZE}
    processor = transformers.CLIPImageProcessorPil(size=size, do_center_crop=False)
    tower = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**TOWER, image_size=SIZE))
    tower.load_state_dict({name: tensors[f"{CLIP_PREFIX}.{name}"] for name in tower.state_dict()})
    patches = tower.eval()(**processor(image, return_tensors="pt")).last_hidden_state[0, 1:]

    def project(index, x):
        weight, bias = (tensors[f"vision_proj.{index}.{name}"] for name in ("weight", "bias"))
        return functional.linear(x, weight, bias)

    return project(2, functional.gelu(project(0, patches)))
