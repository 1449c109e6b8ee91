"""From a chat to its prompt, within the context and the limits on media."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lorascope.core.context_budget import ContextBudget
from lorascope.core.errors import (
    ContextLengthError,
    RequestError,
    TooManyImagesError,
    TooManyPagesError,
    UnsupportedError,
)
from lorascope.core.in_flight import Claim
from lorascope.core.pages import DEFAULT_DPI
from lorascope.core.prompt import ImageChunk, Prompt
from lorascope.core.request import Chat, DocumentRef, FrameChoice, VideoRef
from lorascope.core.tracing import span
from lorascope.media.clips.fit import ClipFitter, ClipPlan
from lorascope.media.document.pages import Page, with_text_layers
from lorascope.media.loader import ImageLoader
from lorascope.media.request_clips import RequestClips
from lorascope.media.request_media import RequestMedia
from lorascope.prompts.builder import Draft
from lorascope.prompts.style import PromptStyle
from lorascope.runtime.text_limit import check_text

HIGHER_LIMIT = "start the server with a higher --limit-mm-per-prompt"
DROPPING = "start the server with --drop-oldest-images or a higher --limit-mm-per-prompt"


@dataclass(frozen=True)
class ChatPrompter:
    loader: ImageLoader
    drops_oldest_images: bool
    style: PromptStyle
    budget: ContextBudget
    clips: Sequence[ClipPlan] = ()  # Once they are planned. The budget then counts their frames.

    async def prompt(self, sent: Chat) -> Prompt:
        chat = self._within_image_limit(sent)  # Before any fetch, a document counts as one image.
        self.budget.check_characters(chat.characters)
        usual, pdf = self.style.images, self.style.settings.pdf
        rule = usual.as_requested(chat.image_sizes) if chat.image_sizes else usual
        with self.loader.in_flight.claims() as claim:
            media, videos = RequestMedia(self.loader, rule, claim), self._videos(chat, claim)
            prompter = await self._with_clips(chat, videos) if videos else self
            paged = await media.with_pages(chat, pdf.dpi if pdf else DEFAULT_DPI)
            try:
                shown = self._within_image_limit(paged)
                draft, images = await prompter._with_images(shown, media)
            except (ContextLengthError, TooManyImagesError):
                await prompter._check_pages(paged, media)
                raise
            clips = await videos.load(prompter.clips) if videos else []
        dropped = len(sent.images) - len(chat.images) + len(paged.images) - len(images)
        return draft.fill(_in_order(shown, images, clips), dropped)

    def _videos(self, chat: Chat, claim: Claim) -> RequestClips | None:
        videos, loader, style = chat.videos, self.loader.clips, self.style
        if not videos:
            return None
        if loader is None or len(videos) > loader.model.budget.count:
            raise self._refusal_of_videos(chat)
        options = style.images.frame_options(chat.image_sizes)
        fitter = ClipFitter(
            loader.model, style.builder, options, self.loader.budget.tokens, loader.limits
        )
        own = style.settings.video.choice if style.settings.video else FrameChoice()
        return RequestClips(loader, fitter, videos, chat.video_options, own, claim)

    def _refusal_of_videos(self, chat: Chat) -> RequestError:
        if not self.style.family.video_format:
            has_images = self.loader.budget.count > 0
            remedy = "send some of its frames as images" if has_images else "send text only"
            message = f"This model has no video format: {remedy}."
            return UnsupportedError(message, chat.videos[0].param)
        limit = self.loader.clips.model.budget.count if self.loader.clips else 0
        return RequestError(
            f"The request has {len(chat.videos)} video(s), counting those in earlier turns, and "
            f"the limit is {limit}: send fewer, or {HIGHER_LIMIT}.",
            chat.param,
        )

    async def _with_clips(self, chat: Chat, videos: RequestClips) -> "ChatPrompter":
        text = await self._draft(chat)
        plans = await videos.plan(self.budget.after(text.text_tokens), bool(chat.images))
        frames = sum(plan.cost.tokens for plan in plans)
        return replace(self, clips=plans, budget=self.budget.after(frames))

    async def _with_images(self, chat: Chat, media: RequestMedia) -> tuple[Draft, list[ImageChunk]]:
        draft = await self._draft(chat)
        remedy = media.remedy(chat.images) or "send fewer images"
        left = replace(self.budget.after(draft.text_tokens), image_remedy=remedy)
        return draft, await media.load(chat.images, left)

    async def _draft(self, chat: Chat) -> Draft:
        chat = with_text_layers(chat)
        texts = [text for message in chat.messages for text in message.texts]
        await check_text(texts, self.style.builder.encoder, self.budget)
        given = chat.messages, chat.ending, chat.tools.offered, chat.template_variables
        clips = [clip.text for clip in self.clips] or [""] * len(chat.videos)
        with span("tokenize"):
            return await asyncio.to_thread(self.style.builder.draft, *given, clips)

    def _within_image_limit(self, chat: Chat) -> Chat:
        images, limit = chat.images, self.loader.budget.count
        if len(images) <= limit:
            return chat
        if not limit:
            raise RequestError("This model takes no images: send text only.", images[0].param)
        has_pages = any(isinstance(image, DocumentRef | Page) for image in images[:-limit])
        if self.drops_oldest_images and not has_pages:
            return chat.without(images[:-limit])
        kind, remedy = ("images and files", HIGHER_LIMIT) if has_pages else ("images", DROPPING)
        raise TooManyImagesError(
            f"The request has {len(images)} {kind}, counting those in earlier turns, and the limit "
            f"is {limit}: send fewer, or {remedy}.",
            chat.param,
        )

    async def _check_pages(self, chat: Chat, media: RequestMedia) -> None:
        """For a chat that does not fit: if that is due to its pages, say how many of them would."""
        if not (pages := [image for image in chat.images if isinstance(image, Page)]):
            return
        others = [image for image in chat.images if not isinstance(image, Page)]
        tokens = await media.least_tokens([*others, *pages], self.budget.limit)
        fitting, too_many = -1, len(tokens) - len(others) + 1
        while too_many - fitting > 1:
            middle = (fitting + too_many) // 2
            fits = await self._fits(chat.without(pages[middle:]), tokens)
            fitting, too_many = (middle, too_many) if fits else (fitting, middle)
        if 0 <= fitting < len(pages):
            raise self._refusal(pages, fitting, len(others), media.remedy(chat.images))

    async def _fits(self, chat: Chat, tokens: Mapping[str, int]) -> bool:
        try:
            chat = self._within_image_limit(chat)
            of_images = sum(tokens[image.label] for image in chat.images)
            self.budget.check((await self._draft(chat)).text_tokens + of_images)
        except (ContextLengthError, TooManyImagesError):
            return False
        return True

    def _refusal(
        self, pages: Sequence[Page], fitting: int, other_images: int, smaller: str
    ) -> TooManyPagesError:
        budget, count = self.budget, self.loader.budget.count
        total = sum({page.param: page.document.outline.selected for page in pages}.values())
        remedies = ['select fewer with "pages"' if fitting else "shorten the rest of the prompt"]
        if fitting + other_images >= count:
            bound = f"the limit of {count} images, which each page counts toward"
            remedies += [HIGHER_LIMIT]
        else:
            bound = f"the model's context of {budget.context} tokens"
            has_text = any(page.outline.text for page in pages)
            remedies += [smaller, "leave out include_text" if has_text else ""]
            remedies += [f"lower {budget.answer_param}" if budget.answer > 1 else ""]
        return TooManyPagesError(
            f"The request has {total} page{'s' * (total > 1)}, and {fitting} would fit within "
            f"{bound}: {', or '.join(filter(None, remedies))}.",
            pages[fitting].param,
        )


def _in_order(
    chat: Chat, images: Sequence[ImageChunk], clips: Sequence[Sequence[ImageChunk]]
) -> Iterator[ImageChunk]:
    of_images, of_clips = iter(images), iter(clips)
    for part in chat.media:
        yield from next(of_clips) if isinstance(part, VideoRef) else [next(of_images)]
