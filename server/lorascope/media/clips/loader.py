"""Reading, decoding and preparing clips, with the workers and the cache that images use."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from PIL import Image

from lorascope.core.in_flight import Claim
from lorascope.core.prompt import ImageChunk
from lorascope.core.request import FrameChoice, FrameSource
from lorascope.core.video import Clip, FrameSampling
from lorascope.engine.interface import ClipPreparation
from lorascope.media.cache import ImageCache
from lorascope.media.clips.fit import ClipFitter, ClipPlan, ContextShare
from lorascope.media.clips.footage import Footage, SentFrames, VideoFile
from lorascope.media.fetch.sources import ImageFile, Sources
from lorascope.media.image.memory import BYTES_PER_PIXEL
from lorascope.media.image.thumbnail import thumbnail_of
from lorascope.media.isolation.file import IsolatedFile
from lorascope.media.isolation.pool import ProcessPool
from lorascope.media.reservations import Reservations
from lorascope.media.video.limits import VideoLimits
from lorascope.media.video.probe import probe
from lorascope.media.video.ready import ReadyFrames
from lorascope.media.workers import Require, Workers


@dataclass(frozen=True)
class _Frames:
    chunks: list[ImageChunk]

    @property
    def nbytes(self) -> int:
        thumbnails = sum(len(each.jpeg) for each in self.chunks[0].thumbnails)
        return thumbnails + sum(chunk.nbytes for chunk in self.chunks)


@dataclass(frozen=True)
class ClipLoader:
    model: ClipPreparation
    limits: VideoLimits
    sources: Sources  # With the limit on a video's bytes.
    pool: ProcessPool
    cache: ImageCache
    workers: Workers
    reservations: Reservations

    async def open_file(
        self, file: ImageFile, sampling: FrameSampling, is_stated: bool, claim: Claim
    ) -> VideoFile:
        claim(len(file.content))  # For the workers' copy.
        isolated = IsolatedFile(file.content, self.pool, self.sources.threads)
        read = partial(isolated.run, probe, self.limits)
        video = await self.cache.get_or_make((file.digest, self.limits), read)
        claim(video.nbytes)
        return VideoFile(file.digest, video, isolated, sampling, is_stated)

    async def open_frames(
        self, url: str, source: FrameSource, choice: FrameChoice, claim: Claim
    ) -> SentFrames:
        def read(require: Require) -> SentFrames:
            frames = ReadyFrames.read(url, self.limits, **vars(source), require=require)
            return SentFrames(frames.digest, frames, choice, self.workers)

        claim(len(url))  # Their files take less than their base64.
        return await self.workers.submit(read)

    async def fit(self, fitter: ClipFitter, footage: Footage, share: ContextShare) -> ClipPlan:
        def fit(require: Require) -> ClipPlan:
            require(BYTES_PER_PIXEL * math.prod(footage.size))  # A blank frame may be tried.
            return fitter.fit(footage, share)

        return await self.workers.submit(fit)

    async def prepare(self, plan: ClipPlan, options: Mapping[str, Any]) -> list[ImageChunk]:
        """The first chunk has the thumbnails of all the frames."""
        chosen = plan.selection.indices, plan.selection.times, plan.size, options
        key = hashlib.sha256(json.dumps([plan.footage.digest, *chosen]).encode()).hexdigest()
        frames = await self.cache.get_or_make(key, partial(self._make, plan, key, options))
        return frames.chunks

    async def _make(self, plan: ClipPlan, key: str, options: Mapping[str, Any]) -> _Frames:
        async with self.reservations.hold(plan.footage.memory(plan.count, plan.size)):
            clip = await plan.footage.decode(plan.selection, plan.size)
            return await self.workers.submit(partial(self._process, plan, clip, key, options))

    def _process(
        self, plan: ClipPlan, clip: Clip, key: str, options: Mapping[str, Any], require: Require
    ) -> _Frames:
        require(plan.processor_memory)
        first, *others = self.model.prepare(clip, key, options)
        thumbnails = (
            thumbnail_of(Image.fromarray(frame), seconds=time)
            for frame, time in zip(clip.frames, clip.selection.times, strict=True)
        )
        return _Frames([replace(first, thumbnails=tuple(thumbnails)), *others])
