"""Which adapter sits in which slot. This stands in for vLLM's worker LoRA manager."""

from collections import OrderedDict
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch

from lorascope.core.normal_form import NormalForm
from lorascope.plugin.adapters.adapted_model import AdaptedModel
from lorascope.plugin.adapters.placement import Placement
from lorascope.plugin.kernels.library import Library
from lorascope.plugin.options import PluginOptions
from lorascope.vllm_compat.protocols import LoraMapping, VllmConfig


class AdapterManager:
    """Any error inside a step ends the engine. So an adapter is checked and mapped into memory
    when it is registered, and moving it into a slot later needs no file and cannot fail."""

    def __init__(self, config: VllmConfig, device: torch.device, library: Library | None) -> None:
        self._config, self._options = config, PluginOptions.of(config)
        self._device, self._library = device, library
        self._registered: dict[int, Placement] = {}
        self._occupants: list[int | None] = [None] * self._options.slots
        self._slots: OrderedDict[int, int] = OrderedDict()  # Least recently used first.
        self.last_mapping: LoraMapping | None = None
        self._reserve: torch.Tensor | None = None

    def attach(self, model: torch.nn.Module) -> None:
        self._model = AdaptedModel(model, self._config, self._device, self._library)
        if self._device.type != "cpu":
            # vLLM gives the cache all memory that is free after loading. Hold some back.
            size = self._options.replacement_bytes
            size += len(self._occupants) * self._model.bytes_per_slot
            self._reserve = torch.empty(size, dtype=torch.uint8, device=self._device)

    def register(self, adapter: int, path: Path) -> list[str]:
        """Take the adapter, or else return the modules that have no place in the live model."""
        placement = self._model.place(NormalForm.load(path))
        if not placement.misfits:
            self._registered[adapter] = placement
        return placement.misfits

    def unregister(self, adapter: int) -> None:
        self._registered.pop(adapter, None)
        self._vacate(adapter)

    def end_start_up(self) -> None:
        self._reserve = self.last_mapping = None
        self.remove_all_adapters()

    def with_head_of(self, adapter: int) -> AbstractContextManager[None]:
        return self._model.with_head_of(adapter)

    def _admit(self, adapter: int, needed: set[int]) -> None:
        if None not in self._occupants:
            self._vacate(next(other for other in self._slots if other not in needed))
        slot = self._occupants.index(None)
        # An id is unknown during warm-up, and in the last step of a request that was abandoned.
        self._model.admit(adapter, slot, self._registered.get(adapter, Placement()))
        self._occupants[slot] = adapter
        self._slots[adapter] = slot

    def _vacate(self, adapter: int) -> None:
        if adapter in self._slots:
            self._occupants[self._slots.pop(adapter)] = None
            self._model.evict(adapter)
            self.last_mapping = None

    # The model runner calls the rest.

    def set_active_adapters(self, requests: object, mapping: LoraMapping) -> None:
        if mapping == self.last_mapping:
            return
        needed = {*mapping.prompt_mapping, *mapping.index_mapping} - {0}
        for adapter in needed:
            if adapter not in self._slots:
                self._admit(adapter, needed)
            self._slots.move_to_end(adapter)
        self._model.begin_step(mapping, self._occupants)
        self.last_mapping = mapping

    def remove_all_adapters(self) -> None:
        for adapter in list(self._slots):
            self._vacate(adapter)

    def supports_tower_connector_lora(self) -> bool:
        return False  # vLLM's own support stays off; image tags replace it.

    def dummy_lora_cache(self) -> AbstractContextManager[None]:
        return nullcontext()

    def add_dummy_lora(self, request: object, rank: int) -> bool:
        return True  # It gets an empty slot when a warm-up step names it.

    def get_dummy_lora_warmup_rank(self, default_rank: int) -> int:
        return default_rank
