"""What the daemon tells the plugin."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from lorascope.core.naming import Part
from lorascope.vllm_compat.protocols import VllmConfig

CONFIG_KEY = "lorascope"
IMAGE_TAG = "lorascope_adapter"  # An extra image feature: the id of the adapter to encode with.


@dataclass(frozen=True)
class PluginOptions:
    """Travels in vLLM's `additional_config`, which is part of the key of its compile cache."""

    version: str
    worker_base: str  # The classes that vLLM would have used, which ours extend.
    scheduler_base: str
    modules: dict[Part, tuple[str, ...]]
    text_tokens: tuple[str, ...]
    cache_cap: int | None  # In bytes.
    cpu_kernels: bool
    slot_tables: bool  # The GPU's way of running language layers; tests use it on CPU too.
    slots: int = 0
    max_rank: int = 0
    affine_tables: bool = False  # For the scales and biases of DoRA, IA3 and trained biases.
    replacement_bytes: int = 0

    @classmethod
    def of(cls, vllm_config: VllmConfig) -> "PluginOptions":
        return cls(**vllm_config.additional_config[CONFIG_KEY])

    @property
    def adapter_capacity(self) -> str:
        """What every node of an engine must agree on."""
        scales = "with" if self.affine_tables else "without"
        return f"{self.slots} slots of rank {self.max_rank} {scales} scales"


def new_extending(ours: type, base: str) -> Any:
    """The base depends on the device and the flags, so the subclass is made at the start."""
    return object.__new__(type(ours.__name__, (ours, pkgutil.resolve_name(base)), {}))
