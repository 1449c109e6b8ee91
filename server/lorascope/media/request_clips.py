"""Loading one request's videos, each with its share of the context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lorascope.core.context_budget import ContextBudget
from lorascope.core.errors import (
    ContextLengthError,
    ImageTooLargeError,
    UnsupportedError,
    VideoTooLargeError,
)
from lorascope.core.in_flight import Claim
from lorascope.core.prompt import ImageChunk
from lorascope.core.request import IMAGE_KWARGS, FrameChoice, VideoOptions, VideoRef
from lorascope.core.tracing import span
from lorascope.media.clips.fit import ClipFitter, ClipPlan, ContextShare
from lorascope.media.clips.footage import Footage
from lorascope.media.clips.loader import ClipLoader
from lorascope.media.fetch.sources import ImageFile
from lorascope.media.tasks import for_each
from lorascope.media.video.ready import is_ready_frames

VLLM_DEFAULT_FRAMES = 32  # What vLLM takes if the model's processor is not to sample.


@dataclass(frozen=True)
class RequestClips:
    """They are decoded one at a time, so a file that hangs its worker holds up no other request."""

    loader: ClipLoader
    fitter: ClipFitter
    videos: Sequence[VideoRef]
    asked: VideoOptions
    adapters_choice: FrameChoice
    claim: Claim

    async def plan(self, context: ContextBudget, has_images: bool) -> list[ClipPlan]:
        """All the images together get the share of one clip."""
        self._check_options()
        files = await self._fetch()
        most, fair = context.left, context.with_longer_answer.left

        async def plan(index: int) -> ClipPlan:
            nonlocal most, fair
            video, shares = self.videos[index], len(self.videos) - index + has_images
            footage = await self._open(video, files.get(video.param))
            try:
                share = ContextShare(most, fair // shares)
                made = await self.loader.fit(self.fitter, footage, share)
            except ContextLengthError as error:
                raise ContextLengthError(f"{video.param}: {error}", video.param) from None
            most, fair = most - made.tokens, fair - made.tokens
            return made

        with span("decode"):
            return await for_each(self.videos, plan, at_once=1)

    async def load(self, plans: Sequence[ClipPlan]) -> list[list[ImageChunk]]:
        async def load(index: int) -> list[ImageChunk]:
            plan, param = plans[index], self.videos[index].param
            first, *others = await self.loader.prepare(plan, self.fitter.options)
            thumbnails = tuple(replace(each, param=param) for each in first.thumbnails)
            chunks = replace(first, thumbnails=thumbnails), *others
            return [replace(chunk, is_reduced=plan.is_reduced) for chunk in chunks]

        with span("decode"):
            return await for_each(self.videos, load, at_once=1)

    def _check_options(self) -> None:
        has_ready_frames = any(is_ready_frames(video.url) for video in self.videos)
        if has_ready_frames and self.asked.processor_samples:
            raise UnsupportedError(
                'Ready frames are not sampled again: leave out do_sample_frames, or send "frames".',
                f"{IMAGE_KWARGS}.do_sample_frames",
            )
        described = (k for k, v in vars(self.asked.source).items() if v is not None and k != "fps")
        if not has_ready_frames and (key := next(described, None)):
            param = f"media_io_kwargs.video.{key}"
            raise UnsupportedError(f"{param} is only for ready frames: remove it.", param)

    async def _fetch(self) -> dict[str, ImageFile]:
        videos = [video for video in self.videos if not is_ready_frames(video.url)]
        try:
            with span("fetch"):
                files = await self.loader.sources.read(videos, self.claim)
        except ImageTooLargeError as error:
            raise VideoTooLargeError(str(error), error.param) from None
        return {video.param: file for video, file in zip(videos, files, strict=True)}

    async def _open(self, video: VideoRef, file: ImageFile | None) -> Footage:
        asked, usual = self.asked, self.loader.model.sampling
        if file is None:
            source = replace(asked.source, fps=video.choice.fps or asked.source.fps)
            choice = video.choice if video.choice.frames else asked.choice
            return await self.loader.open_frames(video.url, source, choice, self.claim)
        choices = video.choice, asked.choice, self.adapters_choice
        if stated := next((choice for choice in choices if choice.is_stated), None):
            usual = usual.asked(stated.fps, stated.frames)
        elif asked.processor_samples is False:
            usual = usual.asked(None, VLLM_DEFAULT_FRAMES)
        return await self.loader.open_file(file, usual, stated is not None, self.claim)
