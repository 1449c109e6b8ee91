"""Choosing a clip's frames and their size, before any is decoded, so that it fits."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from lorascope.core.errors import ContextLengthError, VideoTooLargeError
from lorascope.core.prompt import ClipCost
from lorascope.core.video import Selection, Size
from lorascope.engine.interface import ClipPreparation
from lorascope.media.clips.footage import Footage
from lorascope.media.image.memory import BYTES_PER_PIXEL
from lorascope.media.video.limits import VideoLimits
from lorascope.prompts.builder import PromptBuilder

# Steps this coarse keep a clip the same, and in the caches, while the chat around it grows.
STEP = 0.8
SMALLEST_PIXELS = 224 * 224
PROCESSOR_BYTES_PER_PIXEL = 48  # Four copies in float32, as it is scaled and cut into patches.


@dataclass(frozen=True)
class ContextShare:
    """The tokens that one clip may take."""

    most: int
    fair: int  # With space for other media, and for an answer of unknown length.


@dataclass(frozen=True)
class ClipPlan:
    footage: Footage
    selection: Selection
    size: Size
    cost: ClipCost
    text: str
    text_tokens: int
    is_reduced: bool = False

    @property
    def count(self) -> int:
        return len(self.selection.indices)

    @property
    def tokens(self) -> int:
        return self.cost.tokens + self.text_tokens

    @property
    def processor_memory(self) -> int:
        """The most bytes that the model's processor takes, beside the decoded frames."""
        decoded = math.prod(self.size)
        each = 3 * decoded + PROCESSOR_BYTES_PER_PIXEL * self.cost.pixels
        return self.count * each + BYTES_PER_PIXEL * decoded


@dataclass(frozen=True)
class ClipFitter:
    """Frames first get smaller, if the model's can, and then fewer. Its methods block."""

    model: ClipPreparation
    builder: PromptBuilder
    options: Mapping[str, Any]  # For the model's processor.
    max_embeddings: int  # Of the frames that are encoded at once.
    limits: VideoLimits

    def fit(self, footage: Footage, share: ContextShare) -> ClipPlan:
        for tried, (count, size) in enumerate(self._candidates(footage)):
            plan = self._plan(footage, count, size)
            plan = replace(plan, is_reduced=tried > 0 or count < footage.count)
            if self._fits(plan, share.fair):
                break
        if not self._fits(plan, share.most):
            self._refuse(plan, share)
        return replace(plan, size=self._decoded_size(plan))

    def _candidates(self, footage: Footage) -> Iterator[tuple[int, Size]]:
        count = self._allowed_count(footage)
        size = self.model.within(footage.size, self.options, self.model.budget.pixels)
        yield count, size
        for pixels in _steps_down(self.model.cost(count, size, self.options).pixels):
            if (smaller := self.model.within(footage.size, self.options, pixels)) != size:
                yield count, (size := min(size, smaller))
        while not footage.is_count_stated and (count := int(count * STEP)):
            yield count, size

    def _allowed_count(self, footage: Footage) -> int:
        count, most = footage.count, self.model.budget.frames
        if not footage.is_count_stated:
            return min(count, most or count, max(self.limits.max_frames, 1))
        self.limits.check_frames(count)
        if most and count > most:
            raise VideoTooLargeError(
                f"The model would get {count} frames, and --limit-mm-per-prompt allows {most}: "
                "ask for fewer."
            )
        return count

    def _plan(self, footage: Footage, count: int, size: Size) -> ClipPlan:
        selection = footage.select(count)
        cost = self.model.cost(len(selection.indices), size, self.options)
        return ClipPlan(footage, selection, size, cost, *self.builder.clip(selection))

    def _fits(self, plan: ClipPlan, tokens: int) -> bool:
        return plan.tokens <= tokens and plan.cost.embeddings <= self.max_embeddings

    def _decoded_size(self, plan: ClipPlan) -> Size:
        """Divided by a whole number, as far as the model would shrink the frames anyway."""
        width, height = plan.size
        for divisor in range(int(min(plan.size) / math.sqrt(plan.cost.pixels)), 1, -1):
            size = width // divisor, height // divisor
            if self.model.cost(plan.count, size, self.options) == plan.cost:
                return size
        return plan.size

    def _refuse(self, plan: ClipPlan, share: ContextShare) -> NoReturn:
        def is_too_long(count: int) -> bool:
            return not self._fits(self._plan(plan.footage, count, plan.size), share.most)

        fitting = bisect_left(range(1, plan.count), True, key=is_too_long)
        fitting = fitting and len(plan.footage.select(fitting).indices)
        fewer = f'send "frames": {fitting} or fewer, or ' if fitting else ""
        subject = f"{plan.count} frames of the video take" if plan.count > 1 else "A frame takes"
        if (embeddings := plan.cost.embeddings) > self.max_embeddings:
            raise VideoTooLargeError(
                f"{subject} {embeddings} tokens in one run of the vision tower, and the limit is "
                f"{self.max_embeddings}: {fewer}start the server with --max-num-batched-tokens "
                f"{embeddings}."
            )
        raise ContextLengthError(
            f"{subject} {plan.tokens} tokens, and the model's context has {max(share.most, 0)} "
            f"left: {fewer}shorten the rest of the prompt, or the answer."
        )


def _steps_down(pixels: int) -> Iterator[int]:
    """It ends on a size of its own, or a model with a cap on the whole clip would make fewer
    frames larger."""
    while (smaller := int(pixels * STEP)) > SMALLEST_PIXELS:
        yield (pixels := smaller)
    yield min(pixels, SMALLEST_PIXELS)
