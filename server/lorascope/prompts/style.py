"""How one model, or one adapter, wants to be prompted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from lorascope.core.errors import RequestError, TemplateError, first_few, quoted
from lorascope.core.prompt import ImageChunk, Prompt, TextChunk
from lorascope.core.request import Ending, ImageRef, Message, Sampling, Tool
from lorascope.model.detokenizer import Spelling
from lorascope.model.families.family import Family
from lorascope.model.prompt_files import PromptFiles
from lorascope.prompts.encoder import IMAGE, Encoder
from lorascope.prompts.image_settings import changed_settings
from lorascope.prompts.template import ANSWERED, PROBE, QUESTION, ChatTemplate
from lorascope.prompts.tools import OWN_FORMAT

CUT = f"{PROBE}cut"  # Marks where a message that is to be continued breaks off.


@dataclass(frozen=True)
class Draft:
    """A prompt whose pictures are still missing."""

    text: str
    ids: list[int]

    @property
    def text_tokens(self) -> int:
        return len(self.ids) - self.ids.count(IMAGE)

    def fill(self, images: Iterable[ImageChunk]) -> Prompt:
        remaining = iter(images)
        chunks: list[TextChunk | ImageChunk] = []
        for is_image, run in groupby(self.ids, lambda token: token == IMAGE):
            ids = tuple(run)
            chunks += [next(remaining) for _ in ids] if is_image else [TextChunk(ids)]
        return Prompt(self.text, tuple(chunks))


@dataclass(frozen=True)
class PromptStyle:
    family: Family
    files: PromptFiles
    tokenizer: Any
    placeholder: str | None  # None if the model takes no pictures.
    encoder: Encoder
    spelling: Spelling
    template: ChatTemplate
    stop_token_ids: frozenset[int]
    image_options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of_model(
        cls, family: Family, files: PromptFiles, tokenizer: Any, placeholder: str | None
    ) -> "PromptStyle":
        source = family.template or files.template
        if source is None:
            raise TemplateError("The model has no chat template: give one with --chat-template.")
        variables = _variables(tokenizer, files)
        template = ChatTemplate(source, variables, placeholder, family.content_template)
        if family.tool_parser not in (None, OWN_FORMAT) and not template.takes_tools:
            raise TemplateError(
                f"The tool parser {family.tool_parser!r} needs a chat template that writes tools, "
                "their calls and their results: give one with --chat-template."
            )
        markers = [*family.stop_tokens, *_end_of_turn(template, tokenizer)]
        stop_ids = _token_ids([*markers, tokenizer.eos_token], tokenizer) | files.end_token_ids
        encoder = Encoder(tokenizer, placeholder, markers, family.text_tokens)
        spelling = Spelling(tokenizer, family.text_tokens)
        return cls(family, files, tokenizer, placeholder, encoder, spelling, template, stop_ids)

    def for_adapter(self, own: PromptFiles) -> "PromptStyle":
        """This style, changed wherever the adapter's files differ from the model's."""
        _token_ids(own.added_tokens, self.tokenizer)
        end_ids = own.end_token_ids - self.files.end_token_ids
        if strays := [str(token) for token in end_ids if not 0 <= token < len(self.tokenizer)]:
            raise TemplateError(f"The end token ids {first_few(strays)} are not in the vocabulary.")
        variables = _variables(self.tokenizer, self.files)
        if own.end_token and own.end_token != self.files.end_token:
            variables["eos_token"] = own.end_token
        is_copy = own.template in self.files.templates
        source = own.template if own.template and not is_copy else self.template.source
        template = ChatTemplate(source, variables, self.placeholder, self.family.content_template)
        markers = [variables.get("eos_token"), *_end_of_turn(template, self.tokenizer)]
        return replace(
            self,
            template=template,
            stop_token_ids=self.stop_token_ids | end_ids | _token_ids(markers, self.tokenizer),
            image_options=changed_settings(
                own.image_settings, self.files.image_settings, self.family.image_size_limits
            ),
        )

    def with_own_stops(self, sampling: Sampling) -> Sampling:
        """Also as text: a model can spell its end marker out in several ordinary tokens."""
        if sampling.ignore_eos:
            return sampling
        return replace(
            sampling,
            stop=(*sampling.stop, *self.stop_markers),
            stop_token_ids=sampling.stop_token_ids | self.stop_token_ids,
        )

    @cached_property
    def stop_markers(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.spelling.text([n]) for n in sorted(self.stop_token_ids))))

    @cached_property
    def answers_start_with_space(self) -> bool:
        """Whether the format, not the answer, owns a space that the model writes first."""
        asked, answered = (
            self.spelling.text(self.encoder.encode(self.template.render(turns), False))
            for turns in ([QUESTION], ANSWERED)
        )
        return answered.startswith(f"{asked} {PROBE}")

    @property
    def tool_format(self) -> str | None:
        """The name of the parser for calls that the model makes of its own accord."""
        named, template = self.family.tool_parser, self.template
        if template.writes_calls_as_we_do:
            return OWN_FORMAT
        return named if template.takes_tools or named == OWN_FORMAT else None

    def lead(self, starts_turn: bool) -> str:
        """What the format puts before an answer. A grammar demands it, and the reader drops it."""
        return " " if starts_turn and self.answers_start_with_space else ""

    def draft(
        self,
        messages: Sequence[Message],
        ending: Ending = "answer",
        tools: Sequence[Tool] = (),
        variables: Mapping[str, Any] | None = None,
    ) -> Draft:
        shielded, tools, variables = self.encoder.shield_all((messages, tools, variables))
        has_system = any(message.role == "system" for message in messages)
        default = None if has_system else self.family.system_prompt
        turns = [Message("system", (default,)), *shielded] if default else list(shielded)
        if ending == "continued":
            turns[-1] = _with_cut(turns[-1])
        try:
            rendered = self.template.render(turns, ending == "answer", tools, variables)
        except TemplateError as error:
            raise RequestError(self.encoder.unshield(str(error)), "messages") from error
        if ending == "continued":
            rendered = _up_to_cut(rendered)
        if (placeholder := self.placeholder) and (margin := self.family.image_margin):
            rendered = rendered.replace(placeholder, margin + placeholder + margin)
        # As in transformers: a processor adds BOS unless the template did, a tokenizer never.
        bos = self.tokenizer.bos_token
        add_special_tokens = self.placeholder is not None and not (bos and rendered.startswith(bos))
        ids = self.encoder.encode(rendered, add_special_tokens)
        draft = Draft(self.encoder.unshield(rendered), ids)
        _check_nothing_is_lost(shielded, rendered, draft)
        return draft


def _with_cut(message: Message) -> Message:
    *parts, last = message.parts
    ending = (last + CUT,) if isinstance(last, str) else (last, CUT)
    return replace(message, parts=(*parts, *ending))


def _up_to_cut(rendered: str) -> str:
    if CUT not in rendered:
        raise RequestError(
            "The model's chat template leaves out the last message, so it cannot be continued.",
            "continue_final_message",
        )
    return rendered.rpartition(CUT)[0]


def _variables(tokenizer: Any, files: PromptFiles) -> dict[str, Any]:
    named = {name: t for name, t in tokenizer.special_tokens_map.items() if isinstance(t, str)}
    return named | {"add_bos_token": files.add_bos_token}


def _end_of_turn(template: ChatTemplate, tokenizer: Any) -> list[str]:
    """The token that the template ends an answer with, if it uses one."""
    after = template.render(ANSWERED).partition(PROBE)[2].lstrip()
    added = (token.content for token in tokenizer.added_tokens_decoder.values())
    return sorted((text for text in added if after.startswith(text)), key=len)[-1:]


def _token_ids(tokens: Iterable[str | None], tokenizer: Any) -> frozenset[int]:
    ids = {token: tokenizer.convert_tokens_to_ids(token) for token in tokens if token}
    unknown = (None, tokenizer.unk_token_id)
    if missing := [
        quoted(t) for t in sorted(ids) if ids[t] in unknown and t != tokenizer.unk_token
    ]:
        raise TemplateError(
            f"The model's vocabulary lacks the tokens {first_few(missing)}: correct them, or if "
            "an adapter added them, merge it into a model of its own."
        )
    return frozenset(ids.values())


def _check_nothing_is_lost(messages: Sequence[Message], rendered: str, draft: Draft) -> None:
    """Templates skip what they do not expect, such as a second system message."""
    position = 0
    for index, message in enumerate(messages):
        # Templates cut the reasoning out of past answers on purpose, and quote tools' results.
        texts = [] if message.role in ("assistant", "tool") else message.parts
        for text in (part.strip() for part in texts if isinstance(part, str)):
            found = rendered.find(text, position)
            if found < 0 and text not in rendered:
                raise RequestError(
                    f"The model's chat template leaves out this {message.role} message: "
                    "move its text into another one.",
                    f"messages[{index}]",
                )
            position = max(position, found)
    images = sum(isinstance(part, ImageRef) for message in messages for part in message.parts)
    if (placed := draft.ids.count(IMAGE)) != images:
        raise RequestError(
            f"The model's chat template placed {placed} images for the {images} sent: "
            "send images in user messages only.",
            "messages",
        )
