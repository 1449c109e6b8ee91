"""All that the rest of the daemon knows of the engine."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from PIL.Image import Image

from lorascope.core.output import CallPiece, Step
from lorascope.core.prompt import ClipBudget, ClipCost, ImageBudget, ImageChunk, Prompt
from lorascope.core.reasoning import ReasoningBlock
from lorascope.core.request import Sampling, Stopping, Tool
from lorascope.core.units import format_bytes
from lorascope.core.video import Clip, FrameSampling
from lorascope.model.detokenizer import OwnToken


@dataclass(frozen=True)
class AdapterCapacity:
    """It is fixed when the engine starts. With no slots, the engine runs without adapters."""

    slots: int = 0
    max_rank: int = 0
    affine_language_layers: bool = False
    replacement_bytes: int = 0
    value_bytes: int = 0  # Of one number in the engine's format.
    known_values: int = 0  # In the adapters that are there at the start.
    expert_rank: int = 0  # The highest on a mixture's experts. With 0, none is adapted.
    spare_tokens: int = 0  # How far an adapter may grow the vocabulary.

    def __str__(self) -> str:
        experts = (
            f" ({self.expert_rank} on experts)" if 0 < self.expert_rank != self.max_rank else ""
        )
        return (
            f"slots {self.slots}, rank {self.max_rank}{experts}, "
            f"replacement budget {format_bytes(self.replacement_bytes)}"
        )


@dataclass(frozen=True)
class EngineAdapter:
    id: int  # Never used twice.
    name: str
    digest: str
    changes_vision: bool
    vocabulary_size: int | None = None  # If it is not the base's.


@dataclass(frozen=True)
class EngineRequest:
    """One sequence. The caller sees to choices, beams and stop strings."""

    prompt: Prompt
    adapter: EngineAdapter | None
    sampling: Sampling
    stopping: Stopping  # With the model's own stops.
    grammar: str | None = None
    reasoning: ReasoningBlock | None = None  # The grammar waits for its end.
    seed: int | None = None
    top_logprobs: int | None = None
    prompt_logprobs: int | None = None
    priority: int = 0
    cache_salt: str | None = None
    caller: str = ""  # Drafts come only from answers to the same one.
    own_tokens: Sequence[OwnToken] = ()  # The adapter's, for the grammar.
    longest_answer: int | None = None  # It bounds the default of `max_tokens`.
    group: str | None = None  # Its sequences share their images until this id is aborted.


class ImagePreparation(Protocol):
    budget: ImageBudget

    def prepare(self, image: Image, digest: str, options: Mapping[str, Any]) -> ImageChunk:
        """Run the model's image processor. It blocks, and may run on several threads at once."""


class ClipPreparation(Protocol):
    """Its methods block. A size is a width and a height, and `options` are those of an image."""

    budget: ClipBudget
    sampling: FrameSampling  # Where neither the request nor the adapter has its own.

    def cost(self, count: int, size: tuple[int, int], options: Mapping[str, Any]) -> ClipCost:
        """Of so many frames, before any is decoded."""

    def within(
        self, size: tuple[int, int], options: Mapping[str, Any], pixels: int | None
    ) -> tuple[int, int]:
        """A frame's size under the options' cap and under `pixels`, if that saves tokens."""

    def prepare(self, clip: Clip, key: str, options: Mapping[str, Any]) -> list[ImageChunk]:
        """One chunk for each group of frames that is encoded at once."""


class CallReader(Protocol):
    def feed(self, text: str) -> Sequence[CallPiece]:
        """What the next text adds to an answer's calls. It blocks."""


class ToolParser(Protocol):
    opener: str  # No call begins before this text, which may be empty.

    def parse(self, text: str, tools: Sequence[Tool]) -> tuple[str, list[CallPiece]]:
        """The calls in the rest of an answer, and what else it says. It blocks."""

    def reader(self, tools: Sequence[Tool]) -> CallReader | None:
        """For one answer, if the parser can follow calls as they are written. It blocks."""


class Engine(Protocol):
    max_model_len: int
    max_sequences: int

    @property
    def failure(self) -> str | None:
        """Why it will answer no more, if that is so."""

    def halt(self, reason: str) -> None:
        """Fail every request that is waiting for the engine, and all later ones."""

    async def submit(self, request_id: str, request: EngineRequest) -> AsyncIterator[Step]:
        """Start the sequence, or refuse it."""

    async def abort(self, request_id: str) -> None:
        """End whatever is still running under this id."""

    async def load_adapter(self, adapter: EngineAdapter, compiled: Path) -> None:
        """Take a compiled adapter whole or refuse it. The file is not needed afterwards."""

    async def unload_adapter(self, adapter: EngineAdapter) -> None: ...
