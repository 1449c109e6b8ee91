"""The patches to the layers of a live model."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

from lorascope.vllm_compat import ledger
from lorascope.vllm_compat.protocols import LinearLayer, QuantMethod

# Their arguments all begin with a dimension for the tiles.
TOWER_LAYERS = {
    "vllm.model_executor.models.clip": "CLIPEncoderLayer",
    "vllm.model_executor.models.idefics2_vision_model": "Idefics2EncoderLayer",
    "vllm.model_executor.models.intern_vit": "InternVisionEncoderLayer",
}

Matmul = Callable[[Tensor], Tensor]
Around = Callable[[Tensor, Matmul], Tensor]  # Gets the input and the unchanged operation.


class _InterceptedMethod:
    def __init__(self, inner: QuantMethod, around: Around) -> None:
        self.inner = inner
        self.around = around

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.around(x, lambda x: self.inner.apply(layer, x, bias))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


def intercept_matmul(layer: Any, around: Around) -> None:
    """`layer` is one of vLLM's linear layers, its head, or an `nn.Linear`."""
    if isinstance(layer, nn.Linear):
        forward = layer.forward
        vars(layer)["forward"] = lambda x: around(x, forward)
    else:
        ledger.MATMUL.apply(layer, lambda method: _InterceptedMethod(method, around))
        layer.requires_unquantized_input = True


def extend_matmul(layer: LinearLayer, extend: Callable[[Tensor, Tensor], Tensor]) -> None:
    """For use before vLLM has repacked the weights, when the method must still keep its type.
    `extend` gets the output and the input."""

    def extended(method: QuantMethod) -> QuantMethod:
        apply = method.apply
        vars(method)["apply"] = lambda layer, x, bias=None: extend(apply(layer, x, bias), x)
        return method

    ledger.MATMUL.apply(layer, extended)
    layer.requires_unquantized_input = True


def intercept_embedding(embedding: nn.Module, around: Around) -> None:
    if not hasattr(embedding, "embed_scale"):
        ledger.EMBEDDING.wrap(embedding, lambda forward, ids: around(ids, forward))
        return
    # This class scales the rows that it looks up, and must scale an adapter's too, as in PEFT.
    scaling, beneath = type(embedding), type("Intercepted", (VocabParallelEmbedding,), {})
    ledger.EMBEDDING.wrap(beneath, lambda forward, own, ids: around(ids, partial(forward, own)))
    embedding.__class__ = type(scaling.__name__, (scaling, beneath), {})


def clamp_ids(embedding: nn.Module, last: int) -> None:
    forward = embedding.forward
    vars(embedding)["forward"] = lambda ids: forward(ids.clamp(max=last))


def intercept_logits(model: nn.Module, around: Callable[..., Tensor | None]) -> None:
    ledger.LOGITS.wrap(model, around)


def intercept_image_encoding(model: nn.Module, around: Callable[..., object]) -> None:
    """The runner ends a batch of images wherever a shared feature, such as our tag, changes."""
    ledger.IMAGE_ENCODING.wrap(model, around)


def keep_expert_kernels() -> None:
    config_class = ledger.EXPERT_KERNELS.find(ledger.EXPERT_KERNELS.target.rpartition(".")[0])
    never = property(lambda _: False, lambda *_: None)
    ledger.EXPERT_KERNELS.apply(config_class, lambda _: never)


def use_cpu_linear(kernel_for: Callable[[Tensor], Callable[..., Tensor] | None]) -> None:
    """`kernel_for` gets each unquantized weight, and may leave it to vLLM."""

    def ours_first(dispatch: Callable[..., None], layer: LinearLayer, remove_weight: bool) -> None:
        layer.cpu_linear = kernel_for(layer.weight)
        if layer.cpu_linear is None:
            dispatch(layer, remove_weight)
        elif remove_weight:
            layer.weight = nn.Parameter(layer.weight.new_empty(0), requires_grad=False)

    ledger.CPU_LINEAR.wrap("vllm.model_executor.layers.utils", ours_first)


def make_inputs_contiguous(model: nn.Module) -> None:
    """transformers' own code may hand a layer a transposed view, which ends vLLM's CPU kernel."""
    for layer in model.modules():
        if hasattr(layer, "cpu_linear"):
            layer.register_forward_pre_hook(lambda _, inputs: tuple(x.contiguous() for x in inputs))


def rotate_every_head(model: nn.Module) -> None:
    """Given a dimension for heads, as LFM2 gives, vLLM's CPU kernel rotates the wrong rows."""
    for layer in model.modules():
        if type(layer) is RotaryEmbedding:
            vars(layer)["forward"] = partial(_rotate, layer)


def _rotate(layer: Any, positions: Tensor, query: Tensor, key: Tensor | None = None) -> Any:
    forward = layer.forward_native if query.ndim == 3 else partial(RotaryEmbedding.forward, layer)
    return forward(positions, query, key)


def encode_tile_by_tile(model: nn.Module) -> None:
    for path in TOWER_LAYERS:
        if find_spec(path) is None:
            raise ledger.TILE_BY_TILE.miss(f"{path} is missing")
    imported = (f"{path}:{name}" for path, name in TOWER_LAYERS.items() if path in sys.modules)
    classes = set(map(ledger.TILE_BY_TILE.find, imported))
    for module in model.modules():
        if type(module) in classes:
            ledger.TILE_BY_TILE.wrap(module, _by_tile)


def _by_tile(forward: Callable[..., Tensor], hidden: Tensor, **masks: Tensor | None) -> Tensor:
    if hidden.ndim != 3 or len(hidden) < 2:
        return forward(hidden, **masks)
    outputs = []
    for tile in range(len(hidden)):
        own = {name: m if m is None else m[tile : tile + 1] for name, m in masks.items()}
        outputs.append(forward(hidden[tile : tile + 1], **own))
    return torch.cat(outputs)
