"""Writing a model's folder, and rounding weights on the way."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from lorascope.core.units import GIB
from lorascope.model.checkpoint import SMALL_FILES

SHARD_BYTES = 2 * GIB
MOVED_SHARE = 1 / 6  # Moving this share by one step adds the variance that `rounded` does.

Named = Iterable[tuple[str, Tensor]]


def write_model(folder: Path, like: Path, config: Mapping[str, Any], tensors: Named) -> None:
    """With the tokenizer and other small files of the folder `like`."""
    folder.mkdir()
    for file in (file for pattern in (*SMALL_FILES, "*.py") for file in like.glob(pattern)):
        if not file.name.endswith(".index.json"):
            shutil.copyfile(file, folder / file.name)
    (folder / "config.json").write_text(json.dumps(config))
    for number, shard in enumerate(_shards(tensors)):
        save_file(shard, folder / f"model-{number}.safetensors", {"format": "pt"})


def rounded(tensor: Tensor, dtype: torch.dtype, rng: torch.Generator) -> Tensor:
    """Up or down by chance. Rounding to the nearest would erase every change under half a step."""
    nearest = tensor.to(dtype)
    rest = tensor - nearest
    other = _neighbour(nearest, rest > 0)
    odds = rest / (other.float() - nearest)
    return torch.where(torch.rand(tensor.shape, generator=rng) < odds, other, nearest)


def jittered(tensor: Tensor, dtype: torch.dtype, rng: torch.Generator) -> Tensor:
    """As if it had been rounded once more."""
    draws, tensor = torch.rand(tensor.shape, generator=rng), tensor.to(dtype)
    return torch.where(draws < MOVED_SHARE, _neighbour(tensor, draws < MOVED_SHARE / 2), tensor)


def _neighbour(tensor: Tensor, is_above: Tensor) -> Tensor:
    return tensor.nextafter(torch.where(is_above, torch.inf, -torch.inf).to(tensor.dtype))


def _shards(tensors: Named) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors:
        if size > SHARD_BYTES:
            yield shard
            shard, size = {}, 0
        shard[name] = tensor.contiguous().clone()  # safetensors refuses shared memory.
        size += tensor.nbytes
    yield shard
