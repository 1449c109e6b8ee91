"""The engine's adapter capacity, and whether one more fits."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from lorascope.adapters.compile.compiler import CompiledAdapter
from lorascope.adapters.compile.methods import explained_rank
from lorascope.config.settings import MAX_RANK, Settings
from lorascope.core.errors import AdapterBudgetError, AdapterRefusedError
from lorascope.core.units import GIB, MIB, format_bytes
from lorascope.engine.interface import AdapterCapacity


class Defaults(NamedTuple):
    slots: int
    rank: int  # This and the next are for the adapters that --lora-dir may bring later.
    replacement_bytes: int
    takes_experts: bool = False  # On a GPU their tables take gigabytes, and change the kernels.


SPARE_TOKENS = 1024  # With --lora-dir. Each costs only a column of the logits.
CPU_DEFAULTS = Defaults(32, 128, 2 * GIB, True)  # On CPU only what is in use takes memory.
# A GPU allocates all of it at the start, so a small one goes down this list. Fewer slots only
# make requests wait, while a lower rank refuses adapters; few adapters replace much.
GPU_DEFAULTS = (
    Defaults(8, 64, 2 * GIB),
    Defaults(8, 64, GIB),
    Defaults(4, 64, GIB),
    Defaults(4, 64, 512 * MIB),
    Defaults(2, 64, 512 * MIB),
    Defaults(2, 32, 256 * MIB),
    Defaults(2, 16, 128 * MIB),
    Defaults(1, 16, 0),
    Defaults(1, 8, 0),
)


def capacity_choices(
    settings: Settings, known: Collection[CompiledAdapter], is_cpu: bool, value_bytes: int
) -> list[AdapterCapacity]:
    """From the largest to the smallest. Each one keeps the flags, and fits what is known."""
    rows = [CPU_DEFAULTS] if is_cpu else GPU_DEFAULTS
    choices = [_capacity(settings, known, defaults, value_bytes) for defaults in rows]
    roomy = _with_room_for_blends(choices[0], settings, known, is_cpu)
    return choices if roomy == choices[0] else [roomy, *choices]


def _with_room_for_blends(
    capacity: AdapterCapacity, settings: Settings, known: Collection[CompiledAdapter], is_cpu: bool
) -> AdapterCapacity:
    """For those that requests may ask for, which --lora-dir's defaults have anyway. On a CPU it is
    free, so all the known adapters fit in one. On a GPU any two do, up to that default's rank."""
    parts = [each for each in known if not each.obstacle_to_sums and not each.recipe]
    if settings.lora_dir or not parts:
        return capacity
    ranks = sorted((part.rank for part in parts), reverse=True)
    summed = min(sum(ranks), MAX_RANK) if is_cpu else min(sum(ranks[:2]), GPU_DEFAULTS[0].rank)
    rank = settings.max_lora_rank or max(capacity.max_rank, summed)
    if not is_cpu:
        return replace(capacity, max_rank=rank)
    on_experts = max(capacity.expert_rank, sum(part.expert_rank for part in parts))
    return replace(
        capacity,
        slots=settings.max_loras or CPU_DEFAULTS.slots,
        max_rank=rank,
        expert_rank=min(settings.max_expert_lora_rank or on_experts, rank),
    )


def _capacity(
    settings: Settings, known: Collection[CompiledAdapter], defaults: Defaults, value_bytes: int
) -> AdapterCapacity:
    is_open = bool(settings.lora_dir)
    if not known and not is_open:
        return AdapterCapacity()
    slots = defaults.slots if is_open else min(defaults.slots, len(known))
    rank = max([settings.max_expert_lora_rank or 1, *(adapter.rank for adapter in known)])
    replacement = sum(adapter.replaced_values for adapter in known) * value_bytes
    if is_open:
        rank = max(rank, defaults.rank)
        replacement += defaults.replacement_bytes
    if settings.lora_replacement_gib is not None:
        replacement = int(settings.lora_replacement_gib * GIB)
    rank = settings.max_lora_rank or rank
    expert_rank = max([0, *(adapter.expert_rank for adapter in known)])
    if is_open and defaults.takes_experts:
        expert_rank = rank
    return AdapterCapacity(
        slots=settings.max_loras or slots,
        max_rank=rank,
        affine_language_layers=is_open or any(a.has_affine_language_layers for a in known),
        replacement_bytes=replacement,
        value_bytes=value_bytes,
        known_values=sum(adapter.values for adapter in known),
        spare_tokens=max([SPARE_TOKENS * is_open, *(adapter.growth for adapter in known)]),
        expert_rank=min(settings.max_expert_lora_rank or expert_rank, rank),
    )


def check_fits(
    adapter: CompiledAdapter, others: Collection[CompiledAdapter], capacity: AdapterCapacity
) -> None:
    if adapter.rank > capacity.max_rank:
        raise AdapterRefusedError(
            f"Its rank is {explained_rank(adapter.rank, adapter.kind)}, and the limit is "
            f"{capacity.max_rank}: start the server with --max-lora-rank {adapter.rank}."
        )
    if adapter.expert_rank > capacity.expert_rank:
        raise AdapterRefusedError(
            f"Its rank on experts is {adapter.expert_rank}, and the limit is "
            f"{capacity.expert_rank}: start the server with --max-expert-lora-rank "
            f"{adapter.expert_rank}."
        )
    if adapter.growth > capacity.spare_tokens:
        raise AdapterRefusedError(
            f"It grows the vocabulary by {adapter.growth} rows, and the limit is "
            f"{capacity.spare_tokens}: restart the server with it in place, which raises the limit."
        )
    needed = adapter.replaced_values * capacity.value_bytes
    used = sum(other.replaced_values for other in others) * capacity.value_bytes
    if needed and used + needed > capacity.replacement_bytes:
        enough = math.ceil((used + needed) / GIB * 100) / 100
        unload = "unload one, or " if needed <= capacity.replacement_bytes else ""
        raise AdapterBudgetError(
            f"It replaces {format_bytes(needed)} of weights whole, and other adapters or versions "
            f"hold {format_bytes(used)} of the {format_bytes(capacity.replacement_bytes)} budget: "
            f"{unload}start the server with --lora-replacement-gib {enough:g}."
        )
