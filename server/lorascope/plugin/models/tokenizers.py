"""Our tokenizer loaders, in the form that vLLM's registry takes."""

from pathlib import Path
from typing import Any

from vllm.tokenizers.hf import get_cached_tokenizer

from lorascope.model.checkpoint import SMALL_FILES
from lorascope.model.hub import Location
from lorascope.model.tokenizers import load_tokenizer


class JsonLoader:
    kind = "json"

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        revision: str | None = None,
        download_dir: str | None = None,
        **_: Any,
    ) -> Any:
        folder = Location(str(name), revision, download_dir).fetch(SMALL_FILES)
        return get_cached_tokenizer(load_tokenizer(folder, cls.kind))


class SentencePieceLoader(JsonLoader):
    kind = "sentencepiece"
