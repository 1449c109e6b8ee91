"""Which adapter sits in which slot. This stands in for vLLM's worker LoRA manager."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from vllm.logger import init_logger

from lorascope.core.naming import Part
from lorascope.core.normal_form import NormalForm
from lorascope.plugin.adapters.adapted_model import AdaptedModel, Placed, Staged
from lorascope.plugin.adapters.runs import Batch
from lorascope.plugin.kernels.library import Library
from lorascope.plugin.options import PluginOptions
from lorascope.vllm_compat.pinned import release_unused
from lorascope.vllm_compat.protocols import LoraMapping, VllmConfig

log = init_logger(f"vllm.{__name__}")


class AdapterManager:
    """Any error inside a step ends the engine. So an adapter is checked when it is registered,
    and moving it into a slot later needs no file and cannot fail."""

    def __init__(self, config: VllmConfig, device: torch.device, library: Library | None) -> None:
        self._config, self._options = config, PluginOptions.of(config)
        self._device, self._library = device, library
        # A placement is still a mapping of the compiled file, which takes no memory until used.
        self._registered: dict[int, Staged | Placed] = {}
        self._outside_language: set[int] = set()
        self._pinned_bytes: dict[int, int] = {}
        self._occupants: list[int | None] = [None] * self._options.slots
        self._slots: OrderedDict[int, int] = OrderedDict()  # Least recently used first.
        self.last_mapping: LoraMapping | None = None
        self._reserve: torch.Tensor | None = None

    def attach(self, model: torch.nn.Module) -> None:
        self._model = AdaptedModel(model, self._config, self._device, self._library)
        if self._device.type != "cpu":
            # vLLM gives the cache all memory that is free after loading. Hold some back.
            size = self._options.replacement_bytes + self._model.reserve_bytes
            self._reserve = torch.empty(size, dtype=torch.uint8, device=self._device)

    @property
    def language_side(self) -> tuple[Batch, dict[torch.nn.Module, str]]:
        return self._model.language_side if self._options.slots else (Batch(), {})

    def keep_out_of(self, draft_head: torch.nn.Module) -> None:
        self._model.keep_out_of(draft_head)

    def register(self, adapter: int, path: Path) -> list[str]:
        """Take this rank's share of the adapter, and return the modules that have no place here."""
        placement = self._model.place(NormalForm.load(path))
        self._registered[adapter] = placement
        if self._options.slot_tables:
            self._pin(adapter, self._model.stage(placement))
        parts = map(Part.of, [*placement.deltas, *placement.parameters])
        if Part.LANGUAGE not in parts and not placement.experts:
            self._outside_language.add(adapter)
        return placement.misfits

    def unregister(self, adapter: int) -> None:
        self._vacate(adapter)
        self._outside_language.discard(adapter)
        self._registered.pop(adapter, None)
        self._pinned_bytes.pop(adapter, None)
        release_unused()

    def end_start_up(self) -> None:
        self._reserve = self.last_mapping = None
        self._model.end_start_up()
        for dummy in list(self._slots):
            self._vacate(dummy)

    def changes_language(self, adapter: int) -> bool:
        """vLLM's dummies must count, or the graphs that it captures for adapters lack kernels."""
        return adapter not in self._outside_language

    def with_heads(self, adapters: Sequence[int]) -> AbstractContextManager[None]:
        return self._model.with_heads(adapters)

    def _pin(self, adapter: int, staged: Staged) -> None:
        if sum(self._pinned_bytes.values()) + staged.pinned_bytes > self._options.pinned_bytes:
            log.warning_once(
                "The adapters fill their share of host memory, so each further one holds up the "
                "batch as it moves into a slot: unload some, or give the server more memory."
            )
        else:
            self._registered[adapter], self._pinned_bytes[adapter] = staged, staged.pinned_bytes

    def _admit(self, adapter: int, needed: set[int]) -> None:
        if None not in self._occupants:
            self._vacate(next(other for other in self._slots if other not in needed))
        slot = self._occupants.index(None)
        # An id is unknown during warm-up, and in the last step of a request that was abandoned.
        own = self._registered.get(adapter, Placed())
        self._model.admit(adapter, slot, own if isinstance(own, Staged) else self._model.stage(own))
        self._occupants[slot] = adapter
        self._slots[adapter] = slot

    def _vacate(self, adapter: int) -> None:
        if adapter in self._slots:
            slot = self._slots.pop(adapter)
            self._occupants[slot] = None
            self._model.evict(adapter, slot)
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
        table_slots = {each: self._slots[each] for each in needed if self.changes_language(each)}
        self._model.begin_step(mapping, table_slots)
        self.last_mapping = mapping

    def remove_all_adapters(self) -> None:
        """vLLM calls this after every dummy step, which an idle replica may run at any time."""

    def supports_tower_connector_lora(self) -> bool:
        return False  # vLLM's own support stays off; image tags replace it.

    def dummy_lora_cache(self) -> AbstractContextManager[None]:
        return nullcontext()

    def add_dummy_lora(self, request: object, rank: int) -> bool:
        return True  # It gets an empty slot when a warm-up step names it.

    def get_dummy_lora_warmup_rank(self, default_rank: int) -> int:
        return default_rank
