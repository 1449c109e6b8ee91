"""Finding a folder on this machine or on the Hugging Face Hub."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch

from lorascope.core.errors import UnreadableFileError, quoted

HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


@dataclass(frozen=True)
class Location:
    """A folder or a hub id."""

    name: str
    revision: str | None = None
    cache: str | None = None

    @property
    def _path(self) -> Path:
        return Path(os.path.expanduser(self.name))  # noqa: PTH111 (Path's raises for an unknown user)

    @property
    def is_local(self) -> bool:
        return self._path.is_dir()

    def fetch(self, patterns: Sequence[str]) -> Path:
        """The folder, in which the top-level files that match `patterns` are now present."""
        folder = self._path
        if self.is_local:
            return folder.absolute()
        if folder.exists():
            raise UnreadableFileError(f"{self.name} is a file: give the folder that holds it.")
        if not HUB_ID.fullmatch(self.name):
            raise UnreadableFileError(f"There is no folder {self.name}: check the path.")
        try:
            downloaded = huggingface_hub.snapshot_download(
                self.name,
                revision=self.revision,
                cache_dir=self.cache,
                allow_patterns=list(patterns),
                ignore_patterns=["*/*"],
            )
        except Exception as error:  # The hub client has no common base class for these.
            cause = quoted(str(error).strip().partition("\n")[0])
            raise UnreadableFileError(
                f"{self.name} is not a folder, and the Hugging Face Hub did not deliver it "
                f"({cause}): check the name, and HF_TOKEN if it is private."
            ) from error
        return Path(downloaded)

    def peek_at_weights(self) -> dict[str, torch.Tensor]:
        """The shapes in a hub model's safetensors files, if they can be had with no download."""
        hub, tensors = huggingface_hub.HfApi(), {}
        try:
            files = hub.list_repo_files(self.name, revision=self.revision)
            own = [name for name in files if re.fullmatch(r"(gptq_)?model[^/]*\.safetensors", name)]
            for file in own:
                header = hub.parse_safetensors_file_metadata(
                    self.name, file, revision=self.revision
                )
                for name, info in header.tensors.items():
                    dtype = safetensors.torch._getdtype(info.dtype)
                    tensors[name] = torch.empty(info.shape, dtype=dtype, device="meta")
        except Exception:  # Downloading them will then name the cause, or work.
            return {}
        return tensors
