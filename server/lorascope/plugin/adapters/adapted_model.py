"""The live model with its layers intercepted, and the adapters that are in its slots."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from vllm.lora.punica_wrapper import get_punica_wrapper
from vllm.model_executor.models import supports_multimodal

from lorascope.core.naming import Naming, Part
from lorascope.core.normal_form import NormalForm
from lorascope.plugin.adapters.placement import Placement, place
from lorascope.plugin.adapters.runs import Batch, RunLayer, look_up
from lorascope.plugin.adapters.shards import LayerDelta
from lorascope.plugin.adapters.survey import Layer, find_layers, find_parameters, find_unused
from lorascope.plugin.adapters.tables import SlotIndex, TableLayer
from lorascope.plugin.kernels.library import Library
from lorascope.plugin.options import IMAGE_TAG, PluginOptions
from lorascope.vllm_compat import layers
from lorascope.vllm_compat.protocols import LoraMapping, VllmConfig


@dataclass(frozen=True)
class Resident:
    """An adapter's tensors on the device, other than those written into slot tables."""

    deltas: dict[str, LayerDelta]
    parameters: dict[str, Tensor]


class AdaptedModel:
    def __init__(
        self, model: nn.Module, config: VllmConfig, device: torch.device, library: Library | None
    ) -> None:
        self._device = device
        self._dtype = config.model_config.dtype
        self._vocab_size = config.model_config.get_vocab_size()
        self._options = options = PluginOptions.of(config)
        naming = Naming(options.modules)
        self._layers = find_layers(model, naming)
        self._parameters = find_parameters(model, naming)
        self._is_unused = find_unused(model, naming)
        self._residents: dict[int, Resident] = {}
        # A row is a token in the first, a request in the second, and a patch in the third.
        self._tokens, self._requests, self._patches = Batch(library), Batch(library), Batch(library)
        self._index = _slot_index(config, options.slots, device) if options.slot_tables else None
        self._tables: dict[str, TableLayer] = {}
        for name, layer in self._layers.items():
            self._intercept(name, layer)
        if supports_multimodal(model):
            layers.intercept_image_encoding(model, self._encode_images)

    @property
    def bytes_per_slot(self) -> int:
        """The most that an adapter's low-rank matrices take outside the slot tables."""
        shards = [layer.shard for name, layer in self._layers.items() if name not in self._tables]
        per_rank = sum(s.width + len(s.own_rows) * len(s.own_columns) for s in shards)
        return int(per_rank * self._options.max_rank * self._dtype.itemsize)

    def place(self, form: NormalForm) -> Placement:
        shards = {name: layer.shard for name, layer in self._layers.items()}
        return place(form, shards, self._parameters, self._is_unused)

    def admit(self, adapter: int, slot: int, placement: Placement) -> None:
        deltas = {}
        for name, pieces in placement.deltas.items():
            shard = self._layers[name].shard
            if own := [piece for piece in map(shard.cut, pieces) if piece is not None]:
                deltas[name] = LayerDelta.join(own, shard.width, self._device, self._dtype)
        for name, table in self._tables.items():
            table.write(slot, deltas.pop(name, LayerDelta()))
        parameters = {
            name: tensor.to(self._parameters[name]) for name, tensor in placement.parameters.items()
        }
        self._residents[adapter] = Resident(deltas, parameters)

    def evict(self, adapter: int) -> None:
        del self._residents[adapter]
        self._tokens.assign_all(None)
        self._requests.assign_all(None)

    def begin_step(self, mapping: LoraMapping, occupants: Sequence[int | None]) -> None:
        deltas = {adapter: resident.deltas for adapter, resident in self._residents.items()}
        self._tokens.assign(mapping.index_mapping, deltas, self._device)
        self._requests.assign(mapping.prompt_mapping, deltas, self._device)
        if self._index is not None:
            self._index.update(mapping, occupants, self._vocab_size)

    @contextmanager
    def with_head_of(self, adapter: int) -> Iterator[None]:
        """Meanwhile, every row that reaches the head is this adapter's."""
        before = dict(vars(self._requests))
        resident = self._residents.get(adapter)
        self._requests.assign_all(resident.deltas if resident else None)
        try:
            yield
        finally:
            vars(self._requests).update(before)

    def _intercept(self, name: str, layer: Layer) -> None:
        part, options = Part.of(name), self._options
        if part is Part.EMBEDDING:
            layers.intercept_embedding(layer.module, RunLayer(name, self._tokens, look_up))
            return
        around: layers.Around
        if part is Part.HEAD:
            around = RunLayer(name, self._requests)
        elif part.is_vision:
            around = RunLayer(name, self._patches)
        elif self._index is None:
            around = RunLayer(name, self._tokens)
        else:
            around = self._tables[name] = TableLayer(
                self._index, layer.shard, options.max_rank, self._dtype, options.affine_tables
            )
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


def _slot_index(config: VllmConfig, slots: int, device: torch.device) -> SlotIndex:
    scheduler, lora = config.scheduler_config, config.lora_config
    tokens = scheduler.max_num_batched_tokens
    kernels = get_punica_wrapper(
        tokens, max_batches=scheduler.max_num_seqs, device=device, lora_config=lora
    )
    return SlotIndex(kernels, slots, tokens, device)
