"""Loading one request's images and pages, each at its detail, so that together they fit."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lorascope.core.context_budget import ContextBudget
from lorascope.core.errors import ContextLengthError, ImageTokensError
from lorascope.core.in_flight import Claim
from lorascope.core.prompt import ImageChunk
from lorascope.core.request import IMAGE_KWARGS, Chat, DocumentRef, ImageRef
from lorascope.core.tracing import span
from lorascope.media.document.outline import Query
from lorascope.media.document.pages import Page, pages_of
from lorascope.media.fetch.sources import ImageFile
from lorascope.media.isolation.file import IsolatedFile
from lorascope.media.loader import ImageLoader
from lorascope.media.tasks import for_each
from lorascope.prompts.image_rule import ImageOptions, ImageRule

PREPARED_AT_ONCE = 4  # For each request, so that one with many images does not starve others.
DOES_NOT_FIT = (ContextLengthError, ImageTokensError)
SMALLER = f"ask for smaller images with {IMAGE_KWARGS}"


@dataclass(frozen=True)
class _Fit:
    auto: ImageOptions  # What "detail": "auto" comes to.
    chunks: Mapping[str, ImageChunk]  # Those that it took to find out, by label.
    is_reduced: bool = False


class RequestMedia:
    def __init__(self, loader: ImageLoader, rule: ImageRule, claim: Claim) -> None:
        self._loader, self._rule, self._claim = loader, rule, claim
        self._files: dict[str, ImageFile] = {}  # By param.
        # Half of the processes at most, so that a file which hangs them holds up no other.
        self._processes = asyncio.Semaphore(loader.pool.count // 2)

    async def with_pages(self, chat: Chat, default_dpi: float) -> Chat:
        """With each document's pages in its place. Those far over the limit are only counted."""
        loader, pages = self._loader, dict[str, list[ImageRef]]()
        if not (refs := [ref for ref in chat.images if isinstance(ref, DocumentRef)]):
            return chat
        await self._fetch(refs)
        left = loader.budget.count  # Of the limit on images.

        async def read(index: int) -> None:
            nonlocal left
            ref, factor = refs[index], loader.sources.limit_factor
            query = Query(ref.pages, ref.dpi or default_dpi, ref.includes_text, left + 1, factor)
            file = self._files[ref.param]
            isolated = IsolatedFile(file.content, loader.pool, loader.sources.threads)
            document = await loader.documents.open(file, isolated, query, self._claim)
            pages[ref.param] = pages_of(ref, document)
            left = max(0, left - document.outline.selected)

        with span("decode"):
            await for_each(refs, read, at_once=1)
        return chat.with_images_replaced(lambda image: pages.get(image.param, [image]))

    async def load(self, images: Sequence[ImageRef], context: ContextBudget) -> list[ImageChunk]:
        if not images:
            return []
        await self._fetch(images)

        async def finish(index: int) -> ImageChunk:
            image = images[index]
            chunk = fit.chunks.get(image.label) or await self._prepare(image, fit.auto)
            is_reduced = fit.is_reduced and image.detail == "auto"
            return replace(chunk, is_reduced=True) if is_reduced else chunk

        with span("decode"):
            fit = await self._fit(images, context)
            return await for_each(images, finish, PREPARED_AT_ONCE)

    async def least_tokens(self, images: Sequence[ImageRef], most: int) -> dict[str, int]:
        """By label, what each takes if `auto` is `low`, until they come to more than `most`."""
        await self._fetch(images)
        low, of_shape, tokens = self._rule.options("low"), dict[Hashable, int](), dict[str, int]()

        async def measure(index: int) -> None:
            nonlocal most
            if most >= 0:
                if (shape := _shape(image := images[index])) not in of_shape:
                    of_shape[shape] = len((await self._prepare(image, low)).ids)
                tokens[image.label] = of_shape[shape]
                most -= of_shape[shape]

        with span("decode"):
            await for_each(images, measure, at_once=1)
        return tokens

    def remedy(self, images: Sequence[ImageRef]) -> str:
        """How they could be smaller, if at all. An `auto` one has been tried at low detail."""
        if self._rule.is_fixed:
            return SMALLER
        can_shrink = any(image.detail in ("high", "original") for image in images)
        return 'send images with "detail": "low"' if can_shrink else ""

    async def _fetch(self, images: Sequence[ImageRef]) -> None:
        if unread := [image for image in images if image.param not in self._files]:
            with span("fetch"):
                files = await self._loader.sources.read(unread, self._claim)
            self._files |= {image.param: file for image, file in zip(unread, files, strict=True)}

    async def _fit(self, images: Sequence[ImageRef], context: ContextBudget) -> _Fit:
        rule, default = self._rule, self._loader.default_detail
        attempt = partial(self._attempt, images)
        try:
            return await attempt(rule.options(default), context)
        except DOES_NOT_FIT:
            is_auto = any(image.detail == "auto" for image in images)
            if rule.is_fixed or default == "low" or not is_auto:
                raise
        best = await attempt(rule.options("low"), context)
        for times in rule.family.low_detail.steps:
            try:
                best = await attempt(rule.options("low", times), context.with_longer_answer)
            except DOES_NOT_FIT:
                break
        return replace(best, is_reduced=True)

    async def _attempt(
        self, images: Sequence[ImageRef], auto: ImageOptions, context: ContextBudget
    ) -> _Fit:
        """It prepares one image of each shape, so a document's pages are not drawn in vain."""
        counts, tokens = Counter(map(_shape, images)), 0
        first = {_shape(image): image for image in reversed(images)}
        samples = [first[shape] for shape in counts]

        async def prepare(index: int) -> tuple[str, ImageChunk]:
            nonlocal tokens
            chunk = await self._prepare(image := samples[index], auto)
            tokens += counts[_shape(image)] * len(chunk.ids)
            context.check(tokens)  # At once, to bound the pixels in memory.
            return image.label, chunk

        return _Fit(auto, dict(await for_each(samples, prepare, PREPARED_AT_ONCE)))

    async def _prepare(self, image: ImageRef, auto: ImageOptions) -> ImageChunk:
        loader, file = self._loader, self._files[image.param]
        options = auto if image.detail == "auto" else self._rule.options(image.detail)
        if isinstance(image, Page):
            chunk = await loader.documents.prepare(image, options, self._processes)
        else:
            work = partial(loader.preparer.prepare, file, options)
            chunk = await loader.cache.get((file.digest, options), work)
        if chunk.embeddings > loader.budget.tokens:
            remedy = SMALLER if options.is_fixed else 'send it with "detail": "auto"'
            raise ImageTokensError(
                f"The image takes {chunk.embeddings} tokens, and the limit is "
                f"{loader.budget.tokens}: {remedy}, or start the server with "
                f"--max-num-batched-tokens {chunk.embeddings}."
            )
        return chunk


def _shape(image: ImageRef) -> Hashable:
    """Images of one shape take the same number of tokens. Only a page's is known beforehand."""
    return image.param, image.outline.size if isinstance(image, Page) else None
