"""The base model's folder."""

from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from lorascope.checkpoint.files import read_json, read_tensors
from lorascope.checkpoint.hub import Location
from lorascope.checkpoint.prompt_files import PromptFiles
from lorascope.errors import UnreadableFileError

SMALL_FILES = ("*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken")
WEIGHT_FORMATS = (
    ("*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model*.bin", "pytorch_model.bin.index.json"),
)
LANGUAGE_CONFIG_KEYS = ("text_config", "llm_config", "language_config")


class Checkpoint:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.folder = location.fetch(SMALL_FILES)
        self.config = read_json(self.folder / "config.json")
        if not self.config:
            is_adapter = (self.folder / "adapter_config.json").exists()
            remedy = (
                "it is an adapter, so serve its base model with --lora-modules NAME=PATH"
                if is_adapter
                else "give a model in the Hugging Face layout"
            )
            raise UnreadableFileError(f"{location.name} has no config.json: {remedy}.")
        self.prompt_files = PromptFiles.read(self.folder)

    @property
    def language_config(self) -> dict[str, Any]:
        nested = (self.config[key] for key in LANGUAGE_CONFIG_KEYS if self.config.get(key))
        return next(nested, self.config)

    @cached_property
    def weight_files(self) -> list[Path]:
        """The weights, downloaded if need be."""
        for pattern, index in WEIGHT_FORMATS:
            folder = self.location.fetch([pattern])
            listed = set(read_json(folder / index).get("weight_map", {}).values())
            if files := sorted(folder.glob(pattern)):
                return [folder / name for name in sorted(listed)] or files
        raise UnreadableFileError(
            f"{self.location.name} has neither *.safetensors nor pytorch_model*.bin files."
        )

    def read_weights(self) -> dict[str, Tensor]:
        """Every tensor, mapped into memory: only what is used is ever read."""
        return {name: t for file in self.weight_files for name, t in read_tensors(file).items()}
