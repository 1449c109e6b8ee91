"""The engine's adapter capacity, and whether one more fits."""

from collections.abc import Collection

from lorascope.adapters.compile.compiler import CompiledAdapter
from lorascope.config.settings import Settings
from lorascope.core.errors import AdapterBudgetError, AdapterRefusedError
from lorascope.core.units import GIB, format_bytes
from lorascope.engine.interface import AdapterCapacity

# A GPU allocates every slot at the highest rank. On CPU only what is in use takes memory.
CPU_SLOTS, GPU_SLOTS = 32, 8
CPU_OPEN_RANK, GPU_OPEN_RANK = 128, 64
OPEN_REPLACEMENT_BYTES = 2 * GIB


def plan_capacity(
    settings: Settings, known: Collection[CompiledAdapter], is_cpu: bool, value_bytes: int
) -> AdapterCapacity:
    """Fit the adapters that are known, and with --lora-dir those that may come later."""
    is_open = bool(settings.lora_dir)
    if not known and not is_open:
        return AdapterCapacity()
    slots = CPU_SLOTS if is_cpu else GPU_SLOTS
    rank = max([1, *(adapter.rank for adapter in known)])
    replacement = sum(adapter.replaced_values for adapter in known) * value_bytes
    if is_open:
        rank = max(rank, CPU_OPEN_RANK if is_cpu else GPU_OPEN_RANK)
        replacement += OPEN_REPLACEMENT_BYTES
    if settings.lora_replacement_gib is not None:
        replacement = int(settings.lora_replacement_gib * GIB)
    return AdapterCapacity(
        slots=settings.max_loras or (slots if is_open else min(slots, len(known))),
        max_rank=settings.max_lora_rank or rank,
        affine_language_layers=is_open or any(a.has_affine_language_layers for a in known),
        replacement_bytes=replacement,
        value_bytes=value_bytes,
        known_values=sum(adapter.values for adapter in known),
    )


def check_fits(
    adapter: CompiledAdapter, others: Collection[CompiledAdapter], capacity: AdapterCapacity
) -> None:
    if adapter.rank > capacity.max_rank:
        doubled = " (PiSSA doubles it)" if "PiSSA" in adapter.kind else ""
        raise AdapterRefusedError(
            f"Its rank is {adapter.rank}{doubled}, and the limit is {capacity.max_rank}: "
            f"start the server with --max-lora-rank {adapter.rank}."
        )
    needed = adapter.replaced_values * capacity.value_bytes
    used = sum(other.replaced_values for other in others) * capacity.value_bytes
    if used + needed > capacity.replacement_bytes:
        raise AdapterBudgetError(
            f"It replaces {format_bytes(needed)} of weights whole, and other adapters or versions "
            f"hold {format_bytes(used)} of the {format_bytes(capacity.replacement_bytes)} budget: "
            "unload one, or raise --lora-replacement-gib."
        )
