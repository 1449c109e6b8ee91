"""The model and the adapter under test, as `serve` would set them up."""

import json
import logging
import math
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from lorascope.adapters import source
from lorascope.config.settings import OWN_FLAGS, LoraModule, Settings
from lorascope.core.errors import StartupError
from lorascope.core.models import AdapterChanges
from lorascope.core.request import Message
from lorascope.model.checkpoint import Checkpoint
from lorascope.model.dequantize import check_format
from lorascope.model.dtypes import dtype_name
from lorascope.prompts.style import PromptStyle
from lorascope.runtime.status import Status
from lorascope.tasks.downloads import download_dir
from lorascope.tasks.verify.questions import ANSWER_TOKENS, MAX_EDGE, Material, Question
from lorascope.tasks.verify.weights import write_dequantized

log = logging.getLogger(__name__)

BASE, ADAPTER = "base", "adapter"  # Their names on the server.
# The rest say where to listen, who may ask and what else to serve, which a private server ignores.
KEPT_SETTINGS = {
    *("model", "family", "chat_template", "tool_call_parser", "default_detail"),
    *("max_loras", "max_lora_rank", "lora_replacement_gib", "kv_cache_gib"),
    *("image_workers", "image_cache_gib", "in_flight_gib", "stall_seconds", "cpu_kernels"),
    *("max_expert_lora_rank", "allow_untested_vllm", "media_limit_factor", "body_limit_factor"),
    "speculate",
}


class Subject:
    def __init__(self, given: Settings, adapter: str, scratch: Path, has_variants: bool) -> None:
        """Raises whatever would stop `serve` before its engine starts."""
        self.scratch = scratch
        self.adapter = scratch / ADAPTER  # A copy, which a running trainer cannot change.
        self.adapter.mkdir()
        found = source.fetch(adapter, download_dir(given))
        self.digest = source.snapshot(found, self.adapter)
        self.variants = scratch / "variants"  # Where the server may load other settings from.
        self.variants.mkdir()
        self.served_detail = given.default_detail  # `serve`'s default is not ours.
        settings = _private(given, self.adapter, [self.variants] if has_variants else [])
        from lorascope.runtime.preparation import Preparation  # vLLM takes seconds to import.

        prepared = Preparation(settings, scratch, Status())
        model, config = prepared.model, prepared.plan.config
        self.quantization = model.quantization
        if self.quantization:
            check_format(self.quantization)
        if config.parallel_config.nnodes > 1:
            raise StartupError("`lorascope verify` runs on one machine: remove --nnodes.")
        # Each engine must have the same, whatever memory is free when it starts.
        self.dtype = config.model_config.dtype
        self.settings = with_engine_flags(settings, "--dtype", dtype_name(self.dtype))
        self.stored = model.checkpoint
        self.host = model.host
        self.layout = prepared.layout
        self.naming = prepared.layout.naming
        self.base_style = prepared.style
        compiled = prepared.adapters.named[ADAPTER]
        self.style = compiled.style
        self.vocabulary_size = compiled.vocabulary_size  # None if it is the base's.
        self.guesses = compiled.prompts.guesses(compiled.style.sources)
        self.origin = _origin(compiled.changes, found)
        self.context = prepared.plan.context
        self.images = prepared.plan.images.budget
        multimodal = config.model_config.multimodal_config
        self._processor_flags = getattr(multimodal, "mm_processor_kwargs", None) or {}

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """With plain weights, as a reference needs them."""
        if not self.quantization:
            return self.stored
        log.info("Dequantizing the model into a copy.")
        return write_dequantized(self.scratch / "dequantized", self.stored, self.dtype)

    def for_processor(
        self, image: Image.Image, style: PromptStyle
    ) -> tuple[Image.Image, dict[str, Any]]:
        """The image after the trainer's own step, and the options of the model's processor."""
        options = style.images.options(self.settings.default_detail)
        given = {**self._processor_flags, **json.loads(options.processor)}
        resized = options.resizing.apply(image) if options.resizing else image
        return resized, {key: value for key, value in given.items() if value is not None}

    def questions(self, material: Material) -> list[Question]:
        for prompt in material.prompts:
            draft = self.style.builder.draft([Message("user", (prompt,))])
            tokens = draft.text_tokens + ANSWER_TOKENS
            if tokens > self.context:
                raise StartupError(
                    f"A --prompt and its answer take {tokens} tokens, and the context has "
                    f"{self.context}: shorten it, or raise --max-model-len."
                )
        if not self.images.count:
            return material.as_text()
        # Small enough that the server hands them to the model's processor as they are.
        budget = math.isqrt(self.images.pixels) if self.images.pixels else MAX_EDGE
        rules = self.style.images, self.base_style.images
        edges = (rule.options(self.settings.default_detail).max_edge or MAX_EDGE for rule in rules)
        return material.with_images(min(budget, *edges))


def with_engine_flags(settings: Settings, *words: str) -> Settings:
    flags = settings.engine_flags
    flags = replace(flags, command_line=(*flags.command_line, *words))
    return settings.model_copy(update={"engine_flags": flags})


def _origin(changes: AdapterChanges, found: source.AdapterFiles) -> dict[str, Any]:
    """Under the keys of `check`. Our copy no longer shows which checkpoint it was."""
    return {
        "trainer": changes.trainer,
        "checkpoint": found.checkpoint,
        "settings": {key: asdict(setting) for key, setting in changes.settings.items()},
        "warnings": list(dict.fromkeys([*found.warnings, *changes.warnings])),
    }


def _private(given: Settings, adapter: Path, lora_dir: list[Path]) -> Settings:
    if unused := sorted(given.model_fields_set & OWN_FLAGS.keys() - KEPT_SETTINGS):
        flags = (f"--{name.replace('_', '-')}" for name in unused)
        log.info("These have no bearing on a verification: %s.", ", ".join(flags))
    own = {
        "served_model_name": BASE,
        "lora_modules": LoraModule(name=ADAPTER, path=str(adapter)),
        "lora_dir": lora_dir,
        "default_detail": "low",
        "engine_flags": given.engine_flags,
    }
    kept = given.model_dump(include=KEPT_SETTINGS, exclude_unset=True)
    return Settings.model_validate(own | kept)
