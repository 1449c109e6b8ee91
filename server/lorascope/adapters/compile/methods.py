"""What PEFT computes for one matrix, restated as a `Delta`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum

import torch
from torch import Tensor

from lorascope.adapters.compile.base_weights import Target
from lorascope.adapters.compile.config import MERGE, AdapterConfig, Spellings
from lorascope.adapters.compile.pissa import principal_part
from lorascope.core.naming import Part
from lorascope.core.normal_form import Delta


class Fault(Enum):
    """Why tensors cannot be served: what is wrong with them, and the remedy."""

    UNKNOWN = "have no counterpart in the model", "check that it was trained on this model"
    SHAPE = "have the wrong shape for this model", "check that it was trained on this model"
    RESIZED = "are for a resized vocabulary", MERGE
    CONFIG = "do not agree with adapter_config.json", "copy both files from the same checkpoint"
    NOT_FINITE = "hold values that are not finite numbers", "use an earlier checkpoint"
    NOT_LINEAR = "tune something other than a linear layer", MERGE
    EXPERTS = "tune the experts of a mixture", MERGE
    PARTIAL_LORA = "tune the Partial-LoRA matrices of XComposer2", MERGE
    IN_LANGUAGE = "replace weights or norms of the language model", MERGE
    OVERLAP = "change rows that other tensors change too", "keep the fused or the split ones"
    PARTIAL_INPUT = "scale the input of only a part of a fused projection", MERGE
    QUANTIZED = "need base weights that are stored quantized", "serve the unquantized model"


class TensorError(Exception):
    def __init__(self, fault: Fault, detail: str = "") -> None:
        self.fault = fault
        self.detail = detail


def changed_value(saved: Tensor | None, base: Tensor | None) -> Tensor | None:
    """`saved`, unless it is merely the base's value, perhaps in another precision."""
    if saved is None:
        return None
    if base is None:
        raise TensorError(Fault.UNKNOWN)
    _check_shape(saved, *base.shape)
    return None if saved.equal(base.to(saved.dtype)) else saved


@dataclass(frozen=True)
class MatrixTuning:
    config: AdapterConfig
    module: Spellings
    target: Target
    tuned: Mapping[str, Tensor]
    weight: Tensor | None  # Saved whole.
    bias: Tensor | None

    def delta(self) -> Delta:
        rows, _ = self.target.shape
        delta = Delta(self.module[0], 0, rows, weight=self._new_weight())
        base_bias = self.target.bias()
        new_bias = changed_value(self.bias, base_bias)
        bias = _vector(base_bias if new_bias is None else new_bias, rows)
        if self.tuned and self.config.peft_type == "IA3":
            delta = self._with_ia3(delta)
            bias = bias * _vector(delta.scale, rows, 1)  # DoRA leaves the bias unscaled.
        elif self.tuned:
            delta = self._with_low_rank(delta)
            bias = bias + _vector(self._lora_bias(), rows)
        if delta.weight is None:  # The layer has already added the base's bias.
            bias = bias - _vector(base_bias, rows) * _vector(delta.scale, rows, 1)
        return _without_neutral_terms(replace(delta, shift=bias))

    def _new_weight(self) -> Tensor | None:
        if self.weight is None:
            return None
        self._require_plain_weights()
        is_embedding = self.target.part is Part.EMBEDDING
        weight = self.weight.t() if is_embedding and self.weight.ndim == 2 else self.weight
        self._check_vocabulary(weight)
        weight_if_new = changed_value(weight, self.target.weight())
        if weight_if_new is not None and self.target.part is Part.LANGUAGE:
            raise TensorError(Fault.IN_LANGUAGE)
        return weight_if_new

    def _with_ia3(self, delta: Delta) -> Delta:
        [vector] = self._take("ia3_l")
        rows, columns = self.target.shape
        if vector.shape == (1, columns):  # PEFT's "feedforward" modules.
            return replace(delta, input_scale=vector[0])
        _check_shape(vector, rows, 1)
        return replace(delta, scale=vector[:, 0])

    def _with_low_rank(self, delta: Delta) -> Delta:
        config, is_embedding = self.config, self.target.part is Part.EMBEDDING
        roles = ["lora_embedding_A", "lora_embedding_B"] if is_embedding else ["lora_A", "lora_B"]
        if config.peft_type == "ADALORA":
            a, b, singular_values = self._take(*roles, "lora_E")
            rank = self._check_pair(a, b)
            _check_shape(singular_values, rank, 1)
            return replace(delta, a=a * singular_values, b=b * config.scaling_of(self.module))
        roles += ["lora_magnitude_vector"] if config.use_dora else []
        roles += ["lora_B.bias"] if "lora_B.bias" in self.tuned and not config.use_dora else []
        a, b, *extra = self._take(*roles)
        if (rank := self._check_pair(a, b)) != (stated := config.rank_of(self.module)) or not rank:
            raise TensorError(Fault.CONFIG, f"rank {rank}, not {stated}")
        b = b * config.scaling_of(self.module)
        # A weight that was saved with the adapter already lacks the principal part.
        if config.is_pissa and self.weight is None and not is_embedding:
            self._require_plain_weights()
            removed_a, removed_b = principal_part(self.target.weight(), rank)
            a, b = torch.cat([a, removed_a]), torch.cat([b, -removed_b], dim=1)
        if not config.use_dora:
            return replace(delta, a=a, b=b)
        self._require_plain_weights()
        _check_shape(extra[0], len(b))
        weight = self.target.weight() if delta.weight is None else delta.weight
        return replace(delta, a=a, b=b, scale=extra[0] / weight.float().addmm(b, a).norm(dim=1))

    def _lora_bias(self) -> Tensor | None:
        if (bias := self.tuned.get("lora_B.bias")) is None:
            return None
        _check_shape(bias, self.target.shape[0])
        return bias.float() * self.config.scaling_of(self.module)

    def _take(self, *roles: str) -> list[Tensor]:
        if "lora_embedding_A" in self.tuned and self.target.part is not Part.EMBEDDING:
            raise TensorError(Fault.NOT_LINEAR)
        if set(roles) != set(self.tuned):
            raise TensorError(Fault.CONFIG, f"{self.config.kind} needs {', '.join(roles)}")
        return [self.tuned[role].float() for role in roles]

    def _check_pair(self, a: Tensor, b: Tensor) -> int:
        rows, columns = self.target.shape
        rank = len(a) if a.ndim else 0
        if a.ndim == b.ndim == 2:
            self._check_vocabulary(torch.empty(len(b), a.shape[1], device="meta"))
        _check_shape(a, rank, columns)
        _check_shape(b, rows, rank)
        return rank

    def _check_vocabulary(self, matrix: Tensor) -> None:
        axis = {Part.HEAD: 0, Part.EMBEDDING: 1}.get(self.target.part)
        if axis is not None and matrix.ndim == 2:
            found, wanted = matrix.shape, self.target.shape
            if found[axis] != wanted[axis] and found[1 - axis] == wanted[1 - axis]:
                raise TensorError(Fault.RESIZED, f"{found[axis]} tokens, not {wanted[axis]}")

    def _require_plain_weights(self) -> None:
        if self.target.is_quantized:
            raise TensorError(Fault.QUANTIZED)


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
