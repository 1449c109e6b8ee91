"""What each PEFT method computes, as a `Delta`. A new one needs a class and a `METHODS` entry."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from lorascope.adapters.compile.base_weights import PLAIN_FLOATS, Target
from lorascope.adapters.compile.config import (
    MERGE,
    RUN_WITH_PEFT,
    AdapterConfig,
    Alpha,
    ModulePaths,
    TokenIds,
)
from lorascope.adapters.compile.lycoris import Pair, hadamard, kronecker
from lorascope.adapters.compile.pissa import principal_part
from lorascope.config.settings import MAX_RANK
from lorascope.core.errors import AdapterRefusedError, quoted
from lorascope.core.naming import Part
from lorascope.core.normal_form import Delta

# Why the rank that counts against the limits is not the `r` in adapter_config.json.
HIGHER_RANKS = {
    "PiSSA": "PiSSA doubles it",
    "LoHa": "LoHa's is the square of its r",
    "LoKr": "LoKr's is the product of the ranks of its two Kronecker factors",
    "Blend": "a blend's is the sum of its parts'",
}


class Fault(Enum):
    """Why tensors cannot be served: what is wrong with them, and the remedy."""

    UNKNOWN = "have no counterpart in the model", "check that it was trained on this model"
    SHAPE = "have the wrong shape for this model", "check that it was trained on this model"
    RESIZED = "are for a resized vocabulary", MERGE
    CONFIG = "do not agree with adapter_config.json", "copy both files from the same checkpoint"
    NOT_FINITE = "hold values that are not finite numbers", "use an earlier checkpoint"
    NOT_LINEAR = "tune something other than a linear layer or a vision convolution", MERGE
    UNREACHABLE = "change what vLLM runs in a way that an adapter cannot reach", MERGE
    FIXED_EXPERTS = "tune experts that no adapter can change here", f"change that, or {MERGE}"
    EXPERT_METHOD = "tune experts with something other than plain LoRA", MERGE
    PARTIAL_LORA = "tune the Partial-LoRA matrices of XComposer2", MERGE
    IN_LANGUAGE = "replace weights of the language model other than its norms", MERGE
    OVERLAP = "change rows that other tensors change too", "keep the fused or the split ones"
    PARTIAL_INPUT = "scale the input of only a part of a fused projection", MERGE
    QUANTIZED = "need base weights that are stored quantized", "serve the unquantized model"


class TensorError(Exception):
    def __init__(self, fault: Fault, detail: str = "") -> None:
        self.fault = fault
        self.detail = detail


def if_changed(saved: Tensor | None, base: Tensor | None) -> Tensor | None:
    """Return `saved`, unless it is merely the base's value, perhaps in another precision."""
    if saved is None:
        return None
    if base is None:
        raise TensorError(Fault.UNKNOWN)
    _check_shape(saved, *base.shape)
    return None if saved.equal(base.to(saved.dtype)) else saved


@dataclass(frozen=True)
class MatrixTuning:
    method: "Method"
    paths: ModulePaths
    target: Target
    tuned: Mapping[str, Tensor]
    weight: Tensor | None  # The adapter's own, if it saved the layer whole.
    bias: Tensor | None

    @property
    def is_embedding(self) -> bool:
        return self.target.part is Part.EMBEDDING

    def delta(self) -> Delta:
        rows, _ = self.target.shape
        delta = Delta(self.paths[0], 0, rows, weight=self._new_weight())
        base_bias = self.target.bias()
        new_bias = if_changed(self.bias, base_bias)
        bias = _vector(base_bias if new_bias is None else new_bias, rows)
        if self.tuned:
            delta, bias = self.method.apply(self, delta, bias)
        if delta.weight is None:  # The layer has already added the base's bias.
            bias = bias - _vector(base_bias, rows) * _vector(delta.scale, rows, 1)
        return _without_neutral_terms(replace(delta, shift=bias))

    def take(self, *roles: str) -> list[Tensor]:
        """Return the tuned tensors with these roles. Any other role is a fault."""
        if "lora_embedding_A" in self.tuned and not self.is_embedding:
            raise TensorError(Fault.NOT_LINEAR)
        if set(roles) != set(self.tuned):
            raise TensorError(Fault.CONFIG, f"{self.method.kind} needs {', '.join(roles)}")
        return [self.tuned[role].float() for role in roles]

    def take_pair(self, *other_roles: str) -> list[Tensor]:
        """Return LoRA's A and B, checked against the matrix, and then the other tensors."""
        prefix = "lora_embedding" if self.is_embedding else "lora"
        a, b, *others = self.take(f"{prefix}_A", f"{prefix}_B", *other_roles)
        (rows, columns), rank = self.target.shape, len(a) if a.ndim else 0
        if a.ndim == b.ndim == 2:
            self._check_vocabulary(len(b), a.shape[1])
        _check_shape(a, rank, columns)
        _check_shape(b, rows, rank)
        return [a, b, *others]

    def base_weight(self) -> Tensor:
        if any(block.weight.dtype not in PLAIN_FLOATS for block in self.target.blocks):
            raise TensorError(Fault.QUANTIZED)
        return self.target.weight()

    def _new_weight(self) -> Tensor | None:
        if self.weight is None:
            return None
        base, weight = self.base_weight(), self.weight
        if weight.ndim == 2:
            weight = weight.t() if self.is_embedding else weight
            self._check_vocabulary(*weight.shape)
        weight_if_new = if_changed(weight, base)
        if weight_if_new is not None and self.target.part is Part.LANGUAGE:
            raise TensorError(Fault.IN_LANGUAGE)
        return weight_if_new

    def _check_vocabulary(self, *found: int) -> None:
        axis, wanted = {Part.HEAD: 0, Part.EMBEDDING: 1}.get(self.target.part), self.target.shape
        if axis is not None and found[axis] != wanted[axis] and found[1 - axis] == wanted[1 - axis]:
            raise TensorError(Fault.RESIZED, f"{found[axis]} tokens, not {wanted[axis]}")


def _check_shape(tensor: Tensor, *wanted: int) -> None:
    if tensor.shape != wanted:
        raise TensorError(Fault.SHAPE, f"{list(tensor.shape)}, not {list(wanted)}")


def _vector(values: Tensor | None, length: int, neutral: float = 0) -> Tensor:
    return torch.full((length,), float(neutral)) if values is None else values.float()


def _without_neutral_terms(delta: Delta) -> Delta:
    """Layers that got no gradient cost nothing, and need not even exist in the engine."""
    neutral = {"b": 0, "shift": 0, "scale": 1, "input_scale": 1}
    idle = {name for name, t in delta.tensors.items() if (t == neutral.get(name, torch.nan)).all()}
    if "b" in idle or (delta.a is not None and not delta.a.any()):
        idle |= {"a", "b"}
    return replace(delta, **dict.fromkeys(idle))  # type: ignore[arg-type]


class Method(AdapterConfig):
    """A PEFT method. The fields that a subclass declares are read from adapter_config.json."""

    @property
    def kind(self) -> str:
        return type(self).__name__

    @abstractmethod
    def apply(self, matrix: MatrixTuning, delta: Delta, bias: Tensor) -> tuple[Delta, Tensor]:
        """Return the delta and the layer's whole bias, with the tuned tensors' effect added."""


class LoRA(Method):
    @property
    def kind(self) -> str:
        is_pissa = self.init_lora_weights == "pissa"
        variants = {"DoRA": self.use_dora, "rsLoRA": self.use_rslora, "PiSSA": is_pissa}
        return " + ".join(name for name, is_used in variants.items() if is_used) or "LoRA"

    def apply(self, matrix: MatrixTuning, delta: Delta, bias: Tensor) -> tuple[Delta, Tensor]:
        bias_role = ["lora_B.bias"] if "lora_B.bias" in matrix.tuned else []
        vector_role = ["lora_magnitude_vector"] if self.use_dora else bias_role
        a, b, *vector = matrix.take_pair(*vector_role)
        scaling = self.scaling(self.as_targeted(matrix.paths), rank := len(a))
        b = b * scaling
        # A weight that was saved with the adapter already lacks the principal part.
        if self.init_lora_weights == "pissa" and matrix.weight is None and not matrix.is_embedding:
            removed_a, removed_b = principal_part(matrix.base_weight(), rank)
            a, b = torch.cat([a, removed_a]), torch.cat([b, -removed_b], dim=1)
        if self.use_dora:  # DoRA leaves the bias unscaled.
            weight = matrix.base_weight() if delta.weight is None else delta.weight
            _check_shape(vector[0], len(b))
            delta = replace(delta, scale=vector[0] / weight.float().addmm(b, a).norm(dim=1))
        elif vector:
            _check_shape(vector[0], len(b))
            bias = bias + vector[0] * scaling
        return replace(delta, a=a, b=b), bias

    def scaling(self, paths: ModulePaths, rank: int) -> float:
        stated, alpha = self.rank_and_alpha(paths, self.lora_alpha)
        if rank != stated or not rank:
            raise TensorError(Fault.CONFIG, f"rank {rank}, not {stated}")
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


class AdaLoRA(Method):
    def apply(self, matrix: MatrixTuning, delta: Delta, bias: Tensor) -> tuple[Delta, Tensor]:
        a, b, singular_values = matrix.take_pair("lora_E")
        _check_shape(singular_values, len(a), 1)
        # Pruning lowers the rank, but does not change the scaling.
        scaling = (self.lora_alpha if self.lora_alpha > 0 else self.init_r) / (self.init_r + 1e-5)
        return replace(delta, a=a * singular_values, b=b * scaling), bias


class IA3(Method):
    def apply(self, matrix: MatrixTuning, delta: Delta, bias: Tensor) -> tuple[Delta, Tensor]:
        [vector] = matrix.take("ia3_l")
        rows, columns = matrix.target.shape
        if vector.shape == (1, columns):  # PEFT scales the input of its "feedforward" modules.
            return replace(delta, input_scale=vector[0]), bias
        _check_shape(vector, rows, 1)
        return replace(delta, scale=vector[:, 0]), bias * vector[:, 0]


class Lycoris(Method):
    """The change is a product of two factors, each of them whole, a pair, or a pair and a core."""

    alpha: Alpha = 8
    # These steer training, or choose among forms that the tensors show anyway.
    rank_dropout: Any = None
    rank_dropout_scale: Any = None
    module_dropout: Any = None
    init_weights: Any = None
    use_effective_conv2d: Any = None
    decompose_both: Any = None
    decompose_factor: Any = None

    def apply(self, matrix: MatrixTuning, delta: Delta, bias: Tensor) -> tuple[Delta, Tensor]:
        if matrix.is_embedding:
            raise TensorError(Fault.NOT_LINEAR)
        rank, alpha = self.rank_and_alpha(matrix.paths, self.alpha)
        if not rank:
            raise TensorError(Fault.CONFIG, "rank 0")
        roles = self.roles(matrix)
        matrix.take(*roles[0], *roles[1])
        first, second = (_factor(matrix, own, rank) for own in roles)
        a, b = self.product(first, second, matrix.target)
        a, b = Pair(a, b * (alpha / rank)).balanced()
        return replace(delta, a=a, b=b), bias

    @abstractmethod
    def roles(self, matrix: MatrixTuning) -> tuple[list[str], list[str]]:
        """The tensors of each factor."""

    @abstractmethod
    def product(self, first: Pair, second: Pair, target: Target) -> Pair: ...

    def _check_product(self, shape: tuple[int, int], rank: int, target: Target) -> None:
        """Before it is computed, since a small file can stand for gigabytes."""
        if shape != target.shape:
            raise TensorError(Fault.SHAPE, f"for {list(shape)}, not {list(target.shape)}")
        if rank > MAX_RANK and not target.kernel:
            raise AdapterRefusedError(
                f"Its rank is {explained_rank(rank, self.kind)}, and the limit is {MAX_RANK}: "
                f"{MERGE}."
            )


class LoHa(Lycoris):
    def roles(self, matrix: MatrixTuning) -> tuple[list[str], list[str]]:
        return _pair_roles(matrix, "hada", 1), _pair_roles(matrix, "hada", 2)

    def product(self, first: Pair, second: Pair, target: Target) -> Pair:
        for factor in (first, second):
            self._check_product(factor.shape, min(first.rank * second.rank, *target.shape), target)
        return hadamard(first, second)


class LoKr(Lycoris):
    def roles(self, matrix: MatrixTuning) -> tuple[list[str], list[str]]:
        first, second = (
            [f"lokr_w{n}"] if f"lokr_w{n}" in matrix.tuned else _pair_roles(matrix, "lokr", n)
            for n in (1, 2)
        )
        return first, second

    def product(self, first: Pair, second: Pair, target: Target) -> Pair:
        first, second = first.shortest(), second.shortest()
        rows, columns = (first.shape[axis] * second.shape[axis] for axis in (0, 1))
        self._check_product((rows, columns), first.rank * second.rank, target)
        return kronecker(first, second)


def _pair_roles(matrix: MatrixTuning, prefix: str, number: int) -> list[str]:
    core = f"{prefix}_t{number}"
    has_core = matrix.target.kernel and core in matrix.tuned
    return [f"{prefix}_w{number}_a", f"{prefix}_w{number}_b", *([core] if has_core else [])]


def _factor(matrix: MatrixTuning, roles: list[str], rank: int) -> Pair:
    """LyCORIS calls the output side `a`, where LoRA calls it `B`."""
    first, *others = tensors = [matrix.tuned[role].float() for role in roles]
    shapes = [list(tensor.shape) for tensor in tensors]
    if list(map(len, shapes)) != [2, 2, 4][: len(shapes)] or not all(map(torch.numel, tensors)):
        raise TensorError(Fault.SHAPE, " and ".join(map(str, shapes)))
    if not others:
        return Pair.of(first)
    a, *core = others
    b = first.T if core else first
    ranks = {len(a), b.shape[1], *(core[0].shape[:2] if core else ())}
    if ranks != {rank}:
        raise TensorError(Fault.CONFIG, f"rank {max(ranks - {rank})}, not {rank}")
    rows, columns = len(b), a.shape[1] * (core[0][0, 0].numel() if core else 1)
    if rows > matrix.target.shape[0] or columns > matrix.target.shape[1]:
        raise TensorError(Fault.SHAPE, f"for {[rows, columns]}, not {list(matrix.target.shape)}")
    return Pair(torch.einsum("ijkl,jc->ickl", core[0], a).flatten(1) if core else a, b)


class TrainableTokens(Method):
    """Its rows are compiled in tokens.py, as are those that LoRA trains beside its own."""

    token_indices: TokenIds
    init_weights: bool = True

    @property
    def trained_tokens(self) -> dict[str, list[int]]:
        return {"": self.token_indices}

    def apply(self, matrix: MatrixTuning, delta: Delta, bias: Tensor) -> tuple[Delta, Tensor]:
        raise TensorError(Fault.CONFIG, "only the rows of the embedding or the head can be trained")


METHODS: Mapping[str, type[Method]] = {
    "LORA": LoRA,
    "ADALORA": AdaLoRA,
    "IA3": IA3,
    "LOHA": LoHa,
    "LOKR": LoKr,
    "TRAINABLE_TOKENS": TrainableTokens,
}


def explained_rank(rank: int, kind: str) -> str:
    reasons = (f" ({reason})" for name, reason in HIGHER_RANKS.items() if name in kind)
    return f"{rank}{next(reasons, '')}"


def method_of(config: Mapping[str, Any]) -> Method:
    if not isinstance(name := config.get("peft_type"), str) or name not in METHODS:
        is_prompt = "num_virtual_tokens" in config or name == "ADAPTION_PROMPT"
        raise AdapterRefusedError(
            f"Its peft_type is {quoted(name)}, and only {', '.join(METHODS)} can share a batch "
            f"with other adapters: {RUN_WITH_PEFT if is_prompt else MERGE}."
        )
    return METHODS[name].parse(config)
