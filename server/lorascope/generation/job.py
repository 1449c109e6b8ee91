"""One prompt, with all that it takes to answer it."""

from dataclasses import dataclass, field

from lorascope.core.prompt import Prompt
from lorascope.core.request import Sampling, ToolUse
from lorascope.engine.interface import EngineAdapter, ToolParser
from lorascope.prompts.style import PromptStyle


@dataclass(frozen=True)
class Job:
    model: str
    adapter: EngineAdapter | None
    style: PromptStyle
    prompt: Prompt
    sampling: Sampling  # With the model's own stops added.
    starts_turn: bool = False  # Otherwise the answer goes on from the prompt's last character.
    tools: ToolUse = field(default_factory=ToolUse)
    tool_parser: ToolParser | None = None  # Reads the calls, unless a grammar dictates them.
    dropped_images: int = 0

    @property
    def reduced_images(self) -> int:
        return sum(image.is_reduced for image in self.prompt.images)
