"""Those of vLLM's decoders whose layers a CPU kernel can run in their place."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from vllm.forward_context import get_forward_context

from lorascope.vllm_compat import ledger

# A subclass may compute something else. So may an attention that has a module more.
CLASSES = {
    ("LlamaModel", "LlamaDecoderLayer", "LlamaAttention", "LlamaMLP"),
    ("Qwen2Model", "Qwen2DecoderLayer", "Qwen2Attention", "Qwen2MLP"),
}
IN_ATTENTION = {"qkv_proj", "o_proj", "rotary_emb", "attn"}
PLAIN_ATTENTION = {
    "alibi_slopes": None,
    "attn_type": "decoder",
    "kv_cache_dtype": "auto",
    "kv_sharing_target_layer_name": None,
    "logits_soft_cap": 0,
    "sinks": None,
    "sliding_window": -1,
}


class Step(NamedTuple):
    module: nn.Module
    kernel: Any  # A linear layer's. A norm has None.
    vector: Tensor | None  # The layer's bias, or the norm's weight.


@dataclass(frozen=True)
class Layer:
    steps: Sequence[Step]
    attention: Any

    @classmethod
    def of(cls, layer: Any) -> "Layer":
        attention, mlp = layer.self_attn, layer.mlp
        steps = (
            _norm(layer.input_layernorm),
            *map(_linear, (attention.qkv_proj, attention.o_proj)),
            _norm(layer.post_attention_layernorm),
            *map(_linear, (mlp.gate_up_proj, mlp.down_proj)),
        )
        return cls(steps, attention.attn)


def _norm(norm: Any) -> Step:
    return Step(norm, None, norm.weight)


def _linear(linear: Any) -> Step:
    return Step(linear, getattr(linear, "cpu_linear", linear), linear.bias)


class Decoder:
    def __init__(self, model: Any) -> None:
        self._model, first = model, model.layers[0]
        self._rotary = first.self_attn.rotary_emb
        self.layers = [Layer.of(layer) for layer in model.layers]
        attention = first.self_attn.attn
        self.heads: int = attention.num_heads
        self.kv_heads: int = attention.num_kv_heads
        self.head_size: int = attention.head_size
        self.scale: float = attention.impl.scale
        self.epsilon: float = first.input_layernorm.variance_epsilon
        self.inner_size: int = first.mlp.down_proj.input_size

    def replace_layers(self, run: Callable[[Tensor, Tensor], Tensor]) -> None:
        """`run` gets the embeddings and the positions, and gives the last norm's input."""
        model = self._model

        def forward(
            _: object,
            input_ids: Tensor,
            positions: Tensor,
            intermediate_tensors: None = None,
            inputs_embeds: Tensor | None = None,
        ) -> Any:
            given = model.embed_input_ids(input_ids) if inputs_embeds is None else inputs_embeds
            return model.norm(run(given, positions))

        ledger.DECODER.wrap(model, forward)

    def sequence_tables(self) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
        """This step's first rows, lengths, blocks and slots. All layers have the same."""
        if not (by_layer := get_forward_context().attn_metadata):
            return None
        own = by_layer[self.layers[0].attention.layer_name]
        return own.query_start_loc, own.seq_lens, own.block_table, own.slot_mapping

    def rotations(self, positions: Tensor) -> Tensor:
        """Each row's cosines and sines, whatever the kind of RoPE: what it makes of (1, 0)."""
        query = self._unit.repeat(positions.shape[-1], 1)
        rotated: Tensor = self._rotary(positions, query, query.clone())[0]
        return rotated.contiguous()

    @cached_property
    def _unit(self) -> Tensor:
        dtype = self._model.norm.weight.dtype
        return torch.tensor([1, 0], dtype=dtype).repeat_interleave(self.head_size // 2)


def plain_decoders(model: nn.Module) -> Iterator[Decoder]:
    return (Decoder(module) for module in model.modules() if _is_plain(module))


def _is_plain(model: Any) -> bool:
    is_vllms = type(model).__module__.startswith("vllm.")  # transformers has the same names.
    if not (is_vllms and any(type(model).__name__ == name for name, *_ in CLASSES)):
        return False
    # A draft model may read the layers' outputs.
    return not model.aux_hidden_state_layers and all(
        _is_plain_layer(model, each) for each in model.layers
    )


def _is_plain_layer(model: Any, layer: Any) -> bool:
    attention: Any = getattr(layer, "self_attn", None)
    classes = (
        type(each).__name__ for each in (model, layer, attention, getattr(layer, "mlp", None))
    )
    if tuple(classes) not in CLASSES or dict(attention.named_children()).keys() != IN_ATTENTION:
        return False
    rotary, impl = attention.rotary_emb, attention.attn.impl
    return (
        all(getattr(impl, name, ...) == value for name, value in PLAIN_ATTENTION.items())
        and rotary is model.layers[0].self_attn.rotary_emb
        and getattr(rotary, "is_neox_style", False)
        and rotary.rotary_dim == attention.attn.head_size
    )
