"""A merge, from the two folders to the report."""

import filecmp
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError

from lorascope.adapters import source as sources
from lorascope.adapters.trainers.layout import CONFIG_FILE
from lorascope.core.errors import (
    AdapterRefusedError,
    CannotRunError,
    LorascopeError,
    RefusalError,
    TemplateError,
    UnreadableFileError,
)
from lorascope.model.checkpoint import Checkpoint
from lorascope.model.dtypes import dtype_name
from lorascope.model.families.catalog import FALLBACK, choose_family
from lorascope.model.families.family import Family
from lorascope.model.files import read_json
from lorascope.model.hub import Location
from lorascope.tasks.merge.destination import check_destination, staging
from lorascope.tasks.merge.method import MergeMethod
from lorascope.tasks.merge.model_files import (
    ModelFiles,
    shard_files,
    with_dtype,
    with_vocabulary,
    write_json,
)
from lorascope.tasks.merge.placing import place_tensors
from lorascope.tasks.merge.prompts import PromptCarrier
from lorascope.tasks.merge.rounding import Rounding
from lorascope.tasks.merge.shards import ShardWriter, ShowProgress
from lorascope.tasks.merge.stored_model import StoredModel
from lorascope.tasks.merge.tokenizer import require_rows
from lorascope.tasks.merge.tying import untied

# vLLM's classes for these language models use the embedding as the head, whatever the config says.
ALWAYS_TIED = (
    *("cohere", "cohere2", "cohere2_moe", "cohere_compass_text"),
    *("gemma2", "gemma3n_text", "lfm2", "lfm2_moe"),
)


@dataclass(frozen=True)
class Order:
    """What the user asked for."""

    model: Location
    adapter: str
    out: Path
    dtype: str | None = None
    family: str | None = None


def merge(order: Order, show: ShowProgress) -> dict[str, Any]:
    checkpoint = Checkpoint(order.model)
    family = _family(checkpoint, order.family)
    _require_plain_weights(checkpoint)
    try:
        with TemporaryDirectory(prefix="lorascope-") as copy:
            found = sources.fetch(order.adapter, order.model.cache)
            check_destination(order.out, checkpoint.folder, found.folder)
            origin = {"digest": sources.snapshot(found, Path(copy)), "checkpoint": found.checkpoint}
            report = _Merge(order, checkpoint, family, Path(copy)).run(show)
            return origin | report | {"warnings": [*found.warnings, *report["warnings"]]}
    except (OSError, SafetensorError) as error:  # Saving to a full disk raises the latter.
        raise LorascopeError(f"Nothing was merged, since a file failed: {error}") from error


def _family(model: Checkpoint, choice: str | None) -> Family:
    try:
        return choose_family(model.config, choice)
    except CannotRunError:  # What vLLM cannot serve can still be merged.
        return choose_family(model.config, FALLBACK)


def _require_plain_weights(model: Checkpoint) -> None:
    if model.quantization:
        raise RefusalError(
            f"{model.location} is quantized ({model.quantization}), and so few bits cannot hold "
            "an update: merge into the 16-bit model that it was made from, which takes the same "
            "adapters, and quantize the result."
        )
    if any(".lora_A." in name for name in model.stored_tensors):
        raise RefusalError(
            f"{model.location} has a LoRA inside: first merge it, as ADAPTER, into the model that "
            "it was trained from."
        )


class _Merge:
    def __init__(self, order: Order, checkpoint: Checkpoint, family: Family, adapter: Path) -> None:
        self._order, self._checkpoint = order, checkpoint
        try:
            self._method = MergeMethod(read_json(adapter / CONFIG_FILE))
            self._carrier = carrier = PromptCarrier(adapter, checkpoint, family)
            tensors = sources.read_weights(adapter)
        except (TemplateError, UnreadableFileError) as error:
            raise AdapterRefusedError(str(error)) from error
        self._model = model = StoredModel(checkpoint, family, shard_files(checkpoint))
        layout, tokens = carrier.prompts.stated.expert_layout, carrier.tokenizer.count
        self._changes = place_tensors(tensors, self._method, model, layout, tokens)
        if self._growth < 0 and not carrier.tokenizer.replacement:
            require_rows(self._changes.heights[model.embedding], checkpoint, family)
        self._rounding = Rounding(getattr(torch, order.dtype) if order.dtype else None)
        self._files = ModelFiles.of(checkpoint)

    def run(self, show: ShowProgress) -> dict[str, Any]:
        base, shards = self._checkpoint, ShardWriter(self._model, self._changes, self._rounding)
        small = sum((base.folder / path).stat().st_size for path in self._files.kept)
        with staging(self._order.out, shards.most_bytes + small) as folder:
            for path in self._files.kept:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(base.folder / path, folder / path)
            self._carrier.carry(folder)
            carried = self._differing_files(folder)
            shards.write(folder, show)
            if (config := self._config()) != base.config:
                write_json(folder / "config.json", config)
            size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        return self._report() | {"bytes": size, "carried": carried}

    @property
    def _vocabulary_size(self) -> int | None:
        """None if it is the base's."""
        return self._changes.heights.get(self._model.embedding)

    @property
    def _growth(self) -> int:
        """Of the vocabulary, in rows."""
        size = self._vocabulary_size
        return 0 if size is None else size - len(self._model.shapes[self._model.embedding])

    def _config(self) -> dict[str, Any]:
        config = self._checkpoint.config
        if self._changes.unties:
            config = untied(config)
        if size := self._vocabulary_size:
            config = with_vocabulary(config, size)
        if self._order.dtype and self._rounding.has_widened:
            config = with_dtype(config, self._order.dtype)
            if config.keys().isdisjoint(("dtype", "torch_dtype")):
                config["dtype"] = self._order.dtype
        return config

    def _differing_files(self, folder: Path) -> list[str]:
        base, files = self._checkpoint.folder, filter(Path.is_file, folder.iterdir())
        _, different, new = filecmp.cmpfiles(base, folder, [file.name for file in files], False)
        return sorted([*different, *new])

    def _warnings(self) -> list[str]:
        warnings = [*self._method.warnings, *self._carrier.warnings, *self._rounding.warnings]
        if not self._rounding.parts:
            warnings.append("The adapter changes no weight: check that it has been trained.")
        if self._growth > 0 and not self._carrier.tokenizer.count:
            warnings.append(
                "Its vocabulary is larger than the model's, and its folder names no new tokens: "
                "if it was trained with some, copy that tokenizer's files into the merged folder."
            )
        kind = self._checkpoint.language_config.get("model_type")
        if self._changes.unties and kind in ALWAYS_TIED:
            warnings.append(
                f"vLLM ties the head of every {kind} model to its embedding, so it cannot serve "
                "this one as trained: serve the adapter unmerged, or run this with transformers."
            )
        return warnings

    def _report(self) -> dict[str, Any]:
        rounding = self._rounding
        return {
            "kind": self._method.kind,
            "changed_tensors": rounding.total.tensors,
            "dtypes": sorted(map(dtype_name, rounding.dtypes)),
            "survived": rounding.total.share,
            "parts": {
                part.value: {"tensors": each.tensors, "survived": each.share}
                for part, each in sorted(rounding.parts.items())
            },
            "untied": self._changes.unties,
            "vocabulary_size": self._vocabulary_size,
            "settings": self._carrier.settings.stated,
            "left_out": list(map(str, self._files.left_out)),
            "warnings": self._warnings(),
        }
