"""What the daemon tells the plugin."""

import pkgutil
from dataclasses import dataclass, replace
from typing import Any, cast

from lorascope.core.naming import Part
from lorascope.vllm_compat.protocols import VllmConfig

CONFIG_KEY = "lorascope"
IMAGE_TAG = "lorascope_adapter"  # An extra image feature: the id of the adapter to encode with.
SHAPE_THE_GRAPH = (
    "version",
    "modules",
    "slot_tables",
    "slots",
    "max_rank",
    "expert_rank",
    "affine_tables",
)


@dataclass(frozen=True)
class Speculation:
    tokens: int  # The most in one draft.
    lengths: tuple[int, ...] = ()  # Of the contexts to look up.
    uses_all_sources: bool = False  # Drafts also come from grammars and from earlier answers.
    has_head: bool = False  # The model drafts by itself instead.


@dataclass(frozen=True)
class PluginOptions:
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
    expert_rank: int = 0  # With 0, no adapter changes experts.
    upright_experts: bool = False  # The checkpoint stacks them as (experts, outputs, inputs).
    affine_tables: bool = False  # For the scales and biases of DoRA, IA3 and trained biases.
    spare_tokens: int = 0  # The sampler's columns past the model's vocabulary.
    replacement_bytes: int = 0
    pinned_bytes: int = 0  # The most host memory that one rank pins for adapters.
    speculation: Speculation | None = None
    step_rows: int = 1  # So many more rows would double the time of a step with a single one.

    @classmethod
    def of(cls, vllm_config: VllmConfig) -> "PluginOptions":
        return cast(_CompileKey, vllm_config.additional_config[CONFIG_KEY]).options

    def store_in(self, vllm_config: VllmConfig) -> None:
        """Tests override some of them through --additional-config."""
        given = vllm_config.additional_config
        options = replace(self, **given.get(CONFIG_KEY, {}))
        key = _CompileKey({name: getattr(options, name) for name in SHAPE_THE_GRAPH})
        key.options = options
        vllm_config.additional_config = given | {CONFIG_KEY: key}

    @property
    def adapter_capacity(self) -> str:
        """What every node of an engine must agree on."""
        scales = "with" if self.affine_tables else "without"
        experts = f" and rank {self.expert_rank} on experts" if self.expert_rank else ""
        tokens = f" and {self.spare_tokens} added tokens" if self.spare_tokens else ""
        return f"{self.slots} slots of rank {self.max_rank} {scales} scales{experts}{tokens}"


class _CompileKey(str):
    """`additional_config` reaches every process, but all of its text goes into the key of vLLM's
    compile cache. So the text has only what shapes the graph, and the options ride on it."""

    options: PluginOptions


def new_extending(ours: type, base: str) -> Any:
    """The base depends on the device and the flags, so the subclass is made at the start."""
    return object.__new__(type(ours.__name__, (ours, pkgutil.resolve_name(base)), {}))
