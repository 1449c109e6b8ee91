"""The image sizes and the system prompts that an adapter may have been trained with."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lorascope.adapters.trainers.record import Guess, fitted_to
from lorascope.core.errors import StartupError, TemplateError
from lorascope.prompts import trainer_formats
from lorascope.prompts.image_rule import TILE_KEYS
from lorascope.prompts.processor_settings import token_side
from lorascope.prompts.settings import ImageSize, PromptSettings
from lorascope.prompts.style import PromptStyle
from lorascope.tasks.verify.loss.named import Named
from lorascope.tasks.verify.loss.training_set import Example

MAX_FROM_ROWS = 4
USUAL_SIDE = 512  # For Unsloth and Axolotl, where the tower has no size of its own.

# Small sizes come first, so that a costly one can be set aside early.
TILE_SIZES: dict[str, dict[str, Any]] = {
    "one tile": {"max_tiles": 1},
    "LLaMA-Factory's examples, one tile": {
        "max_pixels": 262144,
        "max_tiles": 1,
        "rule": "llama-factory",
    },
    "LLaMA-Factory's default, one tile": {
        "max_pixels": 589824,
        "max_tiles": 1,
        "rule": "llama-factory",
    },
    "InternVL's scripts": {"max_tiles": 6},
    "MiniCPM-V's script": {"max_tiles": 9},
    "ms-swift's default": {"max_tiles": 12},
}
GRID_SIZES: dict[str, dict[str, Any]] = {
    "Qwen's shell scripts": {"max_pixels": 50176, "rule": "processor"},
    "Qwen's script's default": {"max_pixels": 451584, "rule": "processor"},
    "ms-swift's IMAGE_MAX_TOKEN_NUM": {"max_tokens": 1024, "rule": "qwen-vl-utils"},
    "ms-swift's MAX_PIXELS": {"max_pixels": 1003520, "rule": "qwen-vl-utils"},
}
AREA_SIZES: dict[str, dict[str, Any]] = {
    "LLaMA-Factory's examples": {"max_pixels": 262144, "rule": "llama-factory"},
    "LLaMA-Factory's default": {"max_pixels": 589824, "rule": "llama-factory"},
    "ms-swift's examples": {"max_pixels": 1003520, "rule": "ms-swift"},
}


@dataclass(frozen=True)
class Candidate:
    origin: str  # Why it is likely.
    value: str | ImageSize | None = None  # None changes no setting.
    sends_system: bool = False  # Each row keeps its own system message.
    is_in_rows: bool = False  # All the rows have it, so a trainer would have used it.

    @property
    def stated(self) -> Any:
        """As lorascope.yaml spells it."""
        return self.value.stated if isinstance(self.value, ImageSize) else self.value


IN_FORCE = Candidate("in force")


def system_prompts(
    style: PromptStyle, examples: Sequence[Example], named: Named
) -> list[Candidate]:
    held = Counter(example.system_prompt for example in examples)
    texts = [text for text, _ in held.most_common() if text is not None][:MAX_FROM_ROWS]
    candidates = [Candidate("in the rows", text, is_in_rows=len(held) == 1) for text in texts]
    candidates += [Candidate("--try-system", text) for text in named.systems]
    candidates.append(Candidate("no system prompt", ""))
    plain = (style.plain or style).builder
    if usual := plain.family.system_prompt or plain.template.default_system_prompt:
        candidates.append(Candidate("the model's", usual))
    for name in trainer_formats.names():
        if default := trainer_formats.trainer_format(name).system_prompt:
            candidates.append(Candidate(f"as in {name}", default))
    own = Candidate("each row's own", sends_system=True, is_in_rows=True)
    return [IN_FORCE, *([own] if len(held) > 1 else []), *_distinct(candidates)]


def image_sizes(
    style: PromptStyle, config: Mapping[str, Any], named: Named, guess: Guess | None
) -> list[Candidate]:
    own = [Candidate("--try-image", size) for size in named.sizes]
    for candidate in own:
        if cause := _fault(style, candidate):
            raise StartupError(f"--try-image {candidate.stated} does not suit the model. {cause}")
    guessed = [("likely for its trainer", guess.likely)] if guess and guess.likely else []
    sizes = [*guessed, *_likely(style, config)]
    likely = (Candidate(origin, ImageSize(**keys)) for origin, keys in sizes)
    return [IN_FORCE, *_distinct([*own, *(c for c in likely if not _fault(style, c))])]


def _likely(style: PromptStyle, config: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    processor = style.images.settings
    largest = processor.get("max_image_size")  # In Aria's, it is a number.
    if isinstance(largest, dict) and (tile := largest.get("longest_edge")):
        for count in range(1, 5):
            yield f"{count} tile(s) a side", {"max_edge": count * tile, "rule": "processor"}
    if style.family.image_size_limits.keys() & TILE_KEYS:
        yield from TILE_SIZES.items()
    if token_side(processor):
        yield from GRID_SIZES.items()
    side = (config.get("vision_config") or {}).get("image_size") or USUAL_SIDE
    yield "Unsloth's default", fitted_to(side, "unsloth")
    yield from AREA_SIZES.items()
    yield "Axolotl's default", fitted_to(side, "axolotl")
    yield "the processor's own", {"rule": "processor"}


def _fault(style: PromptStyle, candidate: Candidate) -> str | None:
    try:
        style.with_settings(PromptSettings.model_validate({"image": candidate.value}))
    except TemplateError as error:
        return str(error)
    return None


def _distinct(candidates: Sequence[Candidate]) -> list[Candidate]:
    first: dict[object, Candidate] = {}
    for candidate in candidates:
        first.setdefault(candidate.value, candidate)
    return list(first.values())
