"""The live model with its layers intercepted, and the adapters that are in its slots."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.models import supports_multimodal

from lorascope.core.mixture import ExpertDelta
from lorascope.core.naming import Naming, Part
from lorascope.core.normal_form import NormalForm
from lorascope.core.token_rows import VOCABULARY_PARTS, TokenRows
from lorascope.plugin.adapters.expert_runs import ExpertRuns
from lorascope.plugin.adapters.expert_tables import ExpertTables
from lorascope.plugin.adapters.norms import find_norms
from lorascope.plugin.adapters.parts import Parts
from lorascope.plugin.adapters.placement import Placement, place
from lorascope.plugin.adapters.resident import PackedResident, Resident
from lorascope.plugin.adapters.runs import Batch, RunLayer, RunNorm, look_up
from lorascope.plugin.adapters.shards import LayerDelta, cut_experts
from lorascope.plugin.adapters.survey import Layer, find_layers, find_parameters, runs_here
from lorascope.plugin.adapters.tables import NO_SLOT, Blocks, SlotTables
from lorascope.plugin.adapters.tokens import TokenLayers
from lorascope.plugin.kernels.library import Library
from lorascope.plugin.options import IMAGE_TAG, PluginOptions
from lorascope.vllm_compat import layers
from lorascope.vllm_compat.experts import find_expert_layers
from lorascope.vllm_compat.lora_kernels import LoraKernels, are_kernels_tritons
from lorascope.vllm_compat.pinned import pinned_bytes
from lorascope.vllm_compat.protocols import LoraMapping, VllmConfig


@dataclass
class Placed(Placement):
    experts: dict[int, ExpertDelta] = field(default_factory=dict)  # By decoder layer.
    tokens: TokenRows | None = None


@dataclass(frozen=True)
class Staged:
    """An adapter on the host, cut to this rank and in the engine's format."""

    resident: Resident | PackedResident
    blocks: Blocks = ()
    experts: Any = None  # As ExpertRuns or ExpertTables staged them.

    @property
    def pinned_bytes(self) -> int:
        packed = [self.resident.buffer] if isinstance(self.resident, PackedResident) else []
        tensors = (*packed, *self.blocks, *(self.experts or ()))
        return sum(pinned_bytes(each) for each in tensors if isinstance(each, Tensor))


def has_expert_tables(options: PluginOptions) -> bool:
    """vLLM has expert LoRA only among its Triton kernels."""
    return options.slot_tables and options.expert_rank > 0 and are_kernels_tritons()


class AdaptedModel:
    def __init__(
        self, model: nn.Module, config: VllmConfig, device: torch.device, library: Library | None
    ) -> None:
        self._device = device
        self._dtype = config.model_config.dtype
        self._options = options = PluginOptions.of(config)
        parts = Parts(model, Naming(options.modules))
        self._layers = find_layers(model, parts)
        takes_norms = options.affine_tables or not options.slot_tables
        self._norms = find_norms(model, parts) if takes_norms else {}
        self._parameters = {
            name: parameter
            for name, parameter in find_parameters(model, parts).items()
            if Part.of(name).is_vision or name in self._norms
        }
        self._residents: dict[int, Resident] = {}
        # A row is a token in the first, a request in the second, and a patch in the third.
        self._tokens, self._requests, self._patches = Batch(library), Batch(library), Batch(library)
        self._tables = self._slot_tables(config) if options.slot_tables else None
        self._in_tables = dict(self._tables.layers()) if self._tables else {}
        found = find_expert_layers(model) if options.expert_rank else {}
        self._expert_layers = {number: each for number, each in found.items() if not each.obstacle}
        self._experts = self._adapted_experts()
        shards = {name: layer.shard for name, layer in self._layers.items()}
        sizes = config.model_config.get_vocab_size(), options.spare_tokens
        self._token_layers = TokenLayers(shards, self._tokens, self._requests, *sizes)
        ends = (self._layers[part].module for part in VOCABULARY_PARTS if part in self._layers)
        self._untouched = {module: copy(module) for module in ends}
        for name, layer in self._layers.items():
            self._intercept(name, layer)
        norm_tables = dict(self._tables.norms()) if self._tables else {}
        for name, norm in self._norms.items():
            norm.intercept(norm_tables.get(name) or RunNorm(name, self._tokens))
        if runs_here(Part.HEAD):
            layers.intercept_logits(model, self._token_layers.logits)
        if supports_multimodal(model) and runs_here(Part.TOWER):
            layers.intercept_image_encoding(model, self._encode_images)

    @property
    def language_side(self) -> tuple[Batch, dict[nn.Module, str]]:
        """Each token's adapter, and what adapters call the modules."""
        names = {layer.module: name for name, layer in self._layers.items()}
        return self._tokens, names | {norm.module: name for name, norm in self._norms.items()}

    def keep_out_of(self, draft_head: nn.Module) -> None:
        """It shares the embedding and the head, but its rows are not the step's. So it gets twins
        with the same weights, and an embedding that takes any added token for the last row."""
        if embedding := self._layers.get(Part.EMBEDDING):
            layers.clamp_ids(self._untouched[embedding.module], embedding.shard.columns - 1)
        for parent in list(draft_head.modules()):
            for name, child in list(parent.named_children()):
                if child in self._untouched:
                    setattr(parent, name, self._untouched[child])

    def end_start_up(self) -> None:
        self._token_layers.marks_overflow = True

    @property
    def reserve_bytes(self) -> int:
        """The most that low-rank matrices can come to take, beside the slot tables: those of the
        other layers for every slot, and one slot's blocks on their way into the tables."""
        shards = [each.shard for name, each in self._layers.items() if name not in self._in_tables]
        per_rank = sum(s.width + len(s.own_rows) * len(s.own_columns) for s in shards)
        per_slot = per_rank * self._options.max_rank * self._dtype.itemsize
        swap = sum(each.bytes_per_slot for each in (self._tables, self._experts) if each)
        return self._options.slots * per_slot + swap

    def place(self, form: NormalForm) -> Placed:
        shapes = {name: layer.shape for name, layer in self._layers.items()}
        placement = Placed(**vars(place(form, shapes, self._parameters)))
        if form.tokens:
            placement.tokens = form.tokens
            placement.misfits += self._token_layers.misfits(form.tokens)
        for number, delta in form.experts.items():
            if number in self._expert_layers:
                placement.experts[number] = delta
            else:
                placement.misfits.append(f"the experts of layer {number}")
        return placement

    def stage(self, placement: Placed) -> Staged:
        tokens = placement.tokens
        deltas = self._token_layers.stage(tokens, self._dtype) if tokens else {}
        for name, pieces in placement.deltas.items():
            shard = self._layers[name].shard
            if own := [piece for piece in map(shard.cut, pieces) if piece is not None]:
                deltas[name] = LayerDelta.join(own, shard.width, self._dtype)
        parameters = {}
        for name, tensor in placement.parameters.items():
            if name in self._norms:
                deltas[name] = LayerDelta(gain=self._norms[name].gain_for(tensor))
            else:
                parameters[name] = tensor.to(self._parameters[name].dtype)
        experts = self._staged_experts(placement)
        if self._tables is None:
            return Staged(Resident(deltas, parameters), experts=experts)
        in_tables = {
            name: deltas.pop(name) for name in deltas.keys() & {*self._in_tables, *self._norms}
        }
        return Staged(
            PackedResident(Resident(deltas, parameters)), self._tables.blocks(in_tables), experts
        )

    def admit(self, adapter: int, slot: int, staged: Staged) -> None:
        if self._tables:
            self._tables.write(slot, staged.blocks)
        if self._experts and staged.experts:
            self._experts.write(slot, staged.experts)
        own = staged.resident
        self._residents[adapter] = own.to(self._device) if isinstance(own, PackedResident) else own

    def evict(self, adapter: int, slot: int) -> None:
        del self._residents[adapter]
        if self._experts:
            self._experts.clear(slot)
        self._tokens.assign_all(None)
        self._requests.assign_all(None)

    def begin_step(self, mapping: LoraMapping, table_slots: Mapping[int, int]) -> None:
        """`table_slots` has the adapters that change a language layer."""
        self._assign(self._tokens, mapping.index_mapping)
        self._assign(self._requests, mapping.prompt_mapping)
        for by_slot in (self._tables, self._experts):
            if isinstance(by_slot, SlotTables | ExpertRuns):  # ExpertTables shares the first's map.
                by_slot.assign([table_slots.get(each, NO_SLOT) for each in mapping.index_mapping])

    @contextmanager
    def with_heads(self, adapters: Sequence[int]) -> Iterator[None]:
        before = dict(vars(self._requests))
        self._assign(self._requests, adapters)
        try:
            yield
        finally:
            vars(self._requests).update(before)

    def _assign(self, batch: Batch, adapters: Sequence[int]) -> None:
        deltas = {adapter: resident.deltas for adapter, resident in self._residents.items()}
        batch.assign(adapters, deltas, self._device)

    def _slot_tables(self, config: VllmConfig) -> SlotTables:
        options, parts = self._options, self._layers.items()
        shards = {name: layer.shard for name, layer in parts if Part.of(name) is Part.LANGUAGE}
        kernels = LoraKernels.of(config, self._device)
        norms = {name: norm.width for name, norm in self._norms.items()}
        return SlotTables(
            shards, kernels, options.max_rank, self._dtype, options.affine_tables, norms
        )

    def _adapted_experts(self) -> ExpertRuns | ExpertTables | None:
        if not self._expert_layers:
            return None
        if self._tables and has_expert_tables(self._options):
            rank = self._options.expert_rank
            return ExpertTables(self._expert_layers, self._tables.kernels, rank, self._dtype)
        return ExpertRuns(self._expert_layers)

    def _staged_experts(self, placement: Placed) -> object:
        own = {
            number: cut_experts(delta, self._expert_layers[number].own_width, self._dtype)
            for number, delta in placement.experts.items()
        }
        return self._experts.stage(own) if self._experts and own else None

    def _intercept(self, name: str, layer: Layer) -> None:
        part = Part.of(name)
        if part is Part.EMBEDDING:
            tuned = RunLayer(name, self._tokens, look_up)
            layers.intercept_embedding(layer.module, self._token_layers.around_embedding(tuned))
            return
        around: layers.Around
        if part is Part.HEAD:
            around = self._token_layers.around_head(RunLayer(name, self._requests))
        elif part.is_vision:
            around = RunLayer(name, self._patches)
        else:
            around = self._in_tables.get(name) or RunLayer(name, self._tokens)
        layers.intercept_matmul(layer.module, around)

    def _encode_images(self, encode: Callable[..., Any], /, **features: Any) -> Any:
        resident = self._residents.get(int(features.pop(IMAGE_TAG, 0)))
        if resident is None:
            return encode(**features)
        originals = {name: self._parameters[name].data for name in resident.parameters}
        self._set_parameters(resident.parameters)
        self._patches.assign_all(resident.deltas)
        try:
            return encode(**features)
        finally:
            self._patches.assign_all(None)
            self._set_parameters(originals)

    def _set_parameters(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self._parameters[name].data = value
