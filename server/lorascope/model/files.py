"""Readers for text, JSON and tensor files, which fail with the file's name and the cause."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from lorascope.core.errors import UnreadableFileError, quoted
from lorascope.core.units import MIB, format_bytes

MAX_TEXT_BYTES = 64 * MIB
MAX_TENSORS = 200_000
LFS_POINTER = b"version https://git-lfs"


def read_text(path: Path) -> str:
    """Read UTF-8 or UTF-16 text, with or without a byte order mark."""
    try:
        if (size := path.stat().st_size) > MAX_TEXT_BYTES:
            raise UnreadableFileError(
                f"{path.name} has {format_bytes(size)}; "
                f"the limit is {format_bytes(MAX_TEXT_BYTES)}."
            )
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content)).replace("\r\n", "\n")
    except OSError as error:
        raise UnreadableFileError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UnreadableFileError(f"{path.name} is not text: save it as UTF-8.") from error


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. A file that does not exist reads as an empty one."""
    if not path.exists():
        return {}
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UnreadableFileError(
            f"{path.name} is not valid JSON ({error}): correct it or copy it again."
        ) from error
    if not isinstance(content, dict):
        raise UnreadableFileError(f"{path.name} must hold a JSON object, not {quoted(content)}.")
    return content


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """Map a safetensors or PyTorch file into memory. Pickled code is never run."""
    try:
        if path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            mappable = zipfile.is_zipfile(path)
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=mappable)
    except Exception as error:  # Damaged files raise every type of error.
        raise UnreadableFileError(f"{path.name} {_diagnosis(path, error)}.") from error
    # A pickle can set attributes that hide an object's methods, so the classes' are called.
    if not isinstance(content, dict) or not all(map(_is_named_tensor, dict.items(content))):
        raise UnreadableFileError(f"{path.name} must hold named tensors and nothing else.")
    if len(content) > MAX_TENSORS:
        raise UnreadableFileError(
            f"{path.name} has {len(content)} tensors; the limit is {MAX_TENSORS}."
        )
    return {name: torch.Tensor.detach(tensor) for name, tensor in dict.items(content)}


def _is_named_tensor(item: tuple[object, object]) -> bool:
    name, tensor = item
    return (
        isinstance(name, str)
        and isinstance(tensor, torch.Tensor)
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_nested)
        # A pickle can stretch a few bytes over a shape of any size.
        and tensor.nbytes <= torch.Tensor.untyped_storage(tensor).nbytes()
    )


def _diagnosis(path: Path, error: Exception) -> str:
    if not path.is_file():
        return "is missing: copy it again"
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            return "is a Git LFS pointer, not the weights: run `git lfs pull`"
    if isinstance(error, pickle.UnpicklingError):
        return "is damaged or holds pickled code, which is never run: save it as safetensors"
    return f"is truncated or damaged ({quoted(str(error))}): copy it again"
