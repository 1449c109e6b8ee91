"""The language model's RMS norms, with a weight for each request.

A norm is linear in its weight, so an adapter adds `(its weight - the base's) * normalize(x)` to the
base's output. That holds for Gemma's `1 + weight` too, and divides by no weight, which may be 0.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, cast

from torch import Tensor, nn
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.model_executor.layers.linear import ColumnParallelLinear

from lorascope.core.naming import Part
from lorascope.plugin.adapters.parts import Parts
from lorascope.plugin.kernels.fused_ops import FusedRmsNorm

PLAIN_NORMS = (RMSNorm, FusedRmsNorm, GemmaRMSNorm)  # Another subclass may compute something else.
# Those of vLLM's transformers backend, by name, since importing it takes seconds.
BACKEND_NORMS = ("TPAwareRMSNorm", "TPAwareGemmaRMSNorm")


class AddGain(Protocol):
    @property
    def is_idle(self) -> bool:
        """Whether this step has no adapter that changes the norm."""

    def __call__(self, y: Tensor, x: Tensor, normalize: Callable[[Tensor], Tensor]) -> Tensor:
        """`y` and `x` are the base's output and input, as (tokens, heads, width)."""


@dataclass(frozen=True)
class Norm:
    module: Any
    heads: int  # How many vectors of each token it normalizes on this rank.

    @property
    def width(self) -> int:
        return len(self.module.weight)

    def gain_for(self, weight: Tensor) -> Tensor:
        base: Tensor = self.module.weight.detach()
        return weight.float() - base.cpu().float()

    def intercept(self, add_gain: AddGain) -> None:
        shape, epsilon = (-1, self.heads, self.width), self.module.variance_epsilon
        vars(self.module)["forward"] = _AdaptedNorm(self.module.forward, add_gain, shape, epsilon)


@dataclass(frozen=True)
class _AdaptedNorm:
    base: Callable[..., Any]
    add_gain: AddGain
    shape: tuple[int, int, int]
    epsilon: float

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Any:
        if residual is None:
            return self._adapted(self.base(x), x)
        y, total = self.base(x, residual)
        return self._adapted(y, total), total

    def _adapted(self, y: Tensor, x: Tensor) -> Tensor:
        if self.add_gain.is_idle:
            return y
        adapted = self.add_gain(y.reshape(self.shape), x.reshape(self.shape), self._normalize)
        return adapted.view(y.shape)

    def _normalize(self, x: Tensor) -> Tensor:
        x = x.float()
        return x * (x.square().mean(dim=-1, keepdim=True) + self.epsilon).rsqrt()


def find_norms(model: nn.Module, parts: Parts) -> dict[str, Norm]:
    """By the names of their weights: those that are called, on rows whose tokens can be told."""
    language = {path: m for path, m in model.named_modules() if parts.of(path) is Part.LANGUAGE}
    linears = (m for m in language.values() if isinstance(m, ColumnParallelLinear))
    hidden = max((layer.input_size for layer in linears), default=0)
    norms = {}
    for path, module in language.items():
        *levels, name = path.split(".")
        if not _is_plain(module, model.get_submodule(".".join(levels))):
            continue
        above = [model.get_submodule(".".join(levels[:n])) for n in range(len(levels), -1, -1)]
        heads = _heads(name, len(module.weight), above[0], hidden)
        if heads and _is_only_called(name, above):
            norms[parts.name(f"{path}.weight")] = Norm(module, heads)
    return norms


def _is_plain(module: Any, parent: nn.Module) -> bool:
    if type(module).__name__ in BACKEND_NORMS:
        # Inside attention, transformers' code may put the heads first, or have a rank's share.
        is_known = not any(isinstance(child, ColumnParallelLinear) for child in parent.children())
    else:
        is_known = type(module) in PLAIN_NORMS
    is_partial = getattr(module, "variance_size_override", None) is not None
    return is_known and isinstance(module.weight, nn.Parameter) and not is_partial


def _heads(name: str, width: int, parent: nn.Module, hidden: int) -> int | None:
    attention = next((child for child in parent.children() if isinstance(child, Attention)), None)
    if attention is not None and attention.head_size == width:
        return {"q": attention.num_heads, "k": attention.num_kv_heads}.get(name[0])
    return 1 if width == hidden else None


def _is_only_called(name: str, above: Sequence[nn.Module]) -> bool:
    """Some classes hand a norm's weight to a fused kernel on some devices, and never call the norm.

    No run on one device would show that, so their source is read. `above` starts with the parent.
    """
    uses = [
        is_call
        for module in above
        for kind in type(module).__mro__
        if issubclass(kind, nn.Module) and kind is not nn.Module
        for is_of_self, is_call in _attribute_uses(cast(type, kind)).get(name, ())
        if module is above[0] or not is_of_self
    ]
    return bool(uses) and all(uses)


@cache
def _attribute_uses(kind: type) -> dict[str, set[tuple[bool, bool]]]:
    """For each attribute that the class reads: whether it is `self`'s, and whether it is called."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    except (OSError, TypeError, SyntaxError):  # It was made at run time.
        return {}
    uses: dict[str, set[tuple[bool, bool]]] = {}
    for node, attribute in _reads(tree):
        is_of_self = isinstance(attribute.value, ast.Name) and attribute.value.id == "self"
        is_call = isinstance(node, ast.Call) and node.func is attribute
        uses.setdefault(attribute.attr, set()).add((is_of_self, is_call))
    return uses


def _reads(tree: ast.AST) -> Iterator[tuple[ast.AST, ast.Attribute]]:
    """Each attribute that is read, with the node that uses it. A test for None is no use."""
    for node in ast.walk(tree):
        for child in () if isinstance(node, ast.Compare) else ast.iter_child_nodes(node):
            if isinstance(child, ast.Attribute) and isinstance(child.ctx, ast.Load):
                yield node, child
