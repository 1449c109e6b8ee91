"""What the daemon tells the plugin."""

from dataclasses import dataclass

from lorascope.normal_form.naming import Part

CONFIG_KEY = "lorascope"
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
