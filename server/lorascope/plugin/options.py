"""What the daemon tells the plugin."""

from dataclasses import dataclass
from typing import Any

from lorascope.core.naming import Part

CONFIG_KEY = "lorascope"
TEXT_TOKENS_KEY = "lorascope_text_tokens"  # Set in every engine of ours, with adapters or not.
CACHE_CAP_KEY = "lorascope_cache_cap"  # In bytes.
CPU_KERNELS_KEY = "lorascope_cpu_kernels"
IMAGE_TAG = "lorascope_adapter"  # An extra image feature: the id of the adapter to encode with.
TOKENIZER_MODES = {"json": "lorascope_json", "sentencepiece": "lorascope_sentencepiece"}


@dataclass(frozen=True)
class PluginOptions:
    """Travels in vLLM's `additional_config`, which is part of the key of its compile cache."""

    version: str
    modules: dict[Part, tuple[str, ...]]
    max_rank: int
    affine_tables: bool  # Room for the scales and biases of DoRA, IA3 and trained biases.
    replacement_bytes: int
    slot_tables: bool  # The GPU's way of running language layers; tests use it on CPU too.


def extra(vllm_config: Any, key: str) -> Any:
    """None in an engine that is not ours: vLLM loads the plugin into every one."""
    values = getattr(vllm_config, "additional_config", None)
    return values.get(key) if isinstance(values, dict) else None


def room_for_adapters(vllm_config: Any) -> str:
    """What every node of an engine must agree on."""
    if vllm_config.lora_config is None:
        return "none"
    options = PluginOptions(**vllm_config.additional_config[CONFIG_KEY])
    scales = "with" if options.affine_tables else "without"
    return f"{vllm_config.lora_config.max_loras} slots of rank {options.max_rank} {scales} scales"
