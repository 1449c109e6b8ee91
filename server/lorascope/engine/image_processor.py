"""Running the model's image processor on one picture at a time, apart from any text."""

import copy
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from PIL.Image import Image
from vllm.multimodal import MULTIMODAL_REGISTRY

from lorascope.core import ImageChunk
from lorascope.engine.translation import ImageFeatures


class ImageProcessor:
    def __init__(
        self, model_config: Any, tokenizer: Any, placeholder: str | None, margin: str
    ) -> None:
        self._model_config = model_config
        self._tokenizer = tokenizer
        self._per_thread = threading.local()
        self._placeholder = tokenizer.encode(placeholder or "", add_special_tokens=False)
        self._margin_tokens = len(tokenizer.encode(margin, add_special_tokens=False))
        self.max_images = 0
        if placeholder and model_config.supports_multimodal_inputs:
            self.max_images = self._processor().info.allowed_mm_limits.get("image", 0)

    def prepare(self, image: Image, digest: str, options: Mapping[str, Any]) -> ImageChunk:
        processor = self._processor()
        items = processor.info.parse_mm_data({"image": [image]})
        result = processor(list(self._placeholder), items, {"image": [digest]}, options)
        ids, span = result["prompt_token_ids"], result["mm_placeholders"]["image"][0]
        # The margins can merge with the text around them, so they are tokenized with it.
        if cut := self._margin_tokens:
            ids = ids[cut:-cut]
            span = replace(span, length=len(ids), is_embed=span.is_embed[cut:-cut])
        item, key = result["mm_kwargs"]["image"][0], result["mm_hashes"]["image"][0]
        return ImageChunk(tuple(ids), ImageFeatures(item, span, key))

    def _processor(self) -> Any:
        """Tokenizers, which processors hold, are not safe to share between threads."""
        if not hasattr(self._per_thread, "processor"):
            self._per_thread.processor = MULTIMODAL_REGISTRY.create_processor(
                self._model_config, tokenizer=copy.deepcopy(self._tokenizer)
            )
        return self._per_thread.processor
