"""The body of POST /v1/responses, without the state that OpenAI keeps between requests."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from lorascope.core.request import Chat, Detail, ImageRef, Message, ToolUse
from lorascope.protocol.formats import FormatType, NamedSchema
from lorascope.protocol.generation import GenerationRequest, TokenCount, TopLogprobs
from lorascope.protocol.history import MAX_MESSAGES, MAX_PARTS, CallId, order_results, past_call
from lorascope.protocol.parsing import Body, JsonObject, Refused, or_text
from lorascope.protocol.tools import MAX_TOOLS, Function, ToolName, tool_use

STATELESS = "this server stores nothing, so send the whole conversation in input"
LOGPROBS = "message.output_text.logprobs"


class InputPart(Body):
    hints = frozenset({"annotations", "logprobs", "parsed", "prompt_cache_breakpoint"})
    refused: ClassVar = {"file_id": Refused("send image_url")}

    type: Literal["input_text", "input_image", "output_text", "refusal"]
    """The kind of part. `input_text` and `output_text` are treated alike."""
    text: str | None = None
    """The text of an `input_text` or `output_text`. It stays text even if it spells a control
    token."""
    refusal: str | None = None
    """The text of a `refusal`, which the model reads as ordinary text."""
    image_url: str | None = None
    """For an `input_image`: a `data:`, `http:` or `https:` URL, or a `file:` URL inside
    `--allowed-local-media-path`."""
    detail: Detail = "auto"
    """`low` is the model's smallest size, `high` its own preprocessing, and `original` the same of
    a full decode. `auto` is `--default-detail`, or less if only that fits."""

    def to_core(self, param: str) -> str | ImageRef:
        if self.type == "input_image":
            return ImageRef(self.require("image_url", param), self.detail, param)
        text: str = self.require("refusal" if self.type == "refusal" else "text", param)
        return text


Parts = Annotated[list[InputPart], Field(max_length=MAX_PARTS, fail_fast=True)]
Content = Annotated[
    Parts | None, or_text(Parts, lambda text: [{"type": "input_text", "text": text}])
]


class InputItem(Body):
    hints = frozenset({"id", "status", "phase", "caller", "async", "parsed_arguments"})
    refused: ClassVar = {"namespace": Refused()}

    type: Literal["message", "function_call", "function_call_output"] = "message"
    """A message, a call that the model made earlier, or the result of such a call."""
    role: Literal["system", "developer", "user", "assistant"] | None = None
    """Who speaks, which a message requires. `developer` counts as `system`."""
    content: Content = None
    """A message's content: a string, or text and image parts in the order that the prompt keeps."""
    call_id: CallId = ""
    """The id that joins a call and its result. Results are put in the order of their calls."""
    name: ToolName | None = None
    """The name of the function, which a `function_call` requires."""
    arguments: str = ""
    """A call's arguments, as a string of JSON. If it holds no object, the template gets the
    string."""
    output: Content = None
    """The result in a `function_call_output`: a string, or text and image parts."""

    def to_core(self, param: str) -> Message:
        if self.type == "function_call":
            call = past_call(self.call_id, self.require("name", param), self.arguments)
            return Message("assistant", ("",), (call,))
        if self.type == "function_call_output":
            return Message("tool", self._parts("output", param), call_id=self.call_id)
        role = self.require("role", param)
        return Message("system" if role == "developer" else role, self._parts("content", param))

    def _parts(self, name: str, param: str) -> tuple[str | ImageRef, ...]:
        parts: list[InputPart] = self.require(name, param)
        return tuple(part.to_core(f"{param}.{name}[{n}]") for n, part in enumerate(parts)) or ("",)


class Typed(Body):
    """Comes first among a tool's fields, so that another kind of tool is refused as such."""

    type: Literal["function"] = "function"
    """Only function tools are supported."""


class FlatFunction(Function, Typed):
    """A function that the model may call. In `tool_choice`, only its name counts."""

    hints = frozenset({"output_schema"})
    refused: ClassVar = {
        "allowed_callers": Refused(unless=(["direct"], [])),
        "async": Refused(),
        "defer_loading": Refused(),
    }


class FlatToolChoice(Body):
    type: Literal["none", "auto", "required", "function", "allowed_tools"]
    """A mode, `function` for exactly one call of a named function, or `allowed_tools`."""
    name: ToolName | None = None
    """For the type `function`, the function to call."""
    mode: Literal["auto", "required"] = "auto"
    """For `allowed_tools`, whether the model may make a call (`auto`) or must (`required`)."""
    tools: list[FlatFunction] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    """For `allowed_tools`, the tools that may be called. The prompt still lists all."""

    def to_core(self, functions: list[FlatFunction], is_parallel: bool) -> ToolUse:
        if self.type == "function":
            return tool_use(functions, "required", [self.require("name", "tool_choice")], False)
        if self.type == "allowed_tools":
            return tool_use(functions, self.mode, [tool.name for tool in self.tools], is_parallel)
        return tool_use(functions, self.type, None, is_parallel)


class FlatFormat(NamedSchema):
    hints = frozenset({"description"})

    type: FormatType = "text"
    """Free text, any JSON object, or JSON that fits `schema`."""
    name: str = "answer"
    """A label that the response repeats. It has no effect on the answer."""


class TextOptions(Body):
    refused: ClassVar = {"verbosity": Refused(unless=("medium",))}

    format: FlatFormat = FlatFormat()
    """Holds the answer to JSON, token by token. It cannot be combined with `min_tokens`,
    `ignore_eos`, `allowed_token_ids` or `bad_words`."""


Items = Annotated[list[InputItem], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]


class ResponsesRequest(GenerationRequest):
    """A conversation for the Responses API. A null counts as absent, and unknown fields are
    accepted and named in the `x-lorascope-ignored-fields` header."""

    hints = GenerationRequest.hints | {"access_programs", "max_tool_calls", "storage_routing"}
    refused: ClassVar = GenerationRequest.refused | {
        **dict.fromkeys(("conversation", "previous_response_id", "prompt"), Refused(STATELESS)),
        **dict.fromkeys(("background", "background_options"), Refused("send stream instead")),
        **dict.fromkeys(("context_management", "image"), Refused()),
        "reasoning": Refused(unless=({}, {"effort": "none"})),
        "truncation": Refused("shorten the input", unless=("disabled",)),
    }

    input: Annotated[Items, or_text(Items, lambda text: [{"role": "user", "content": text}])]
    """A user's text, or the whole conversation as items, since this server stores nothing."""
    instructions: str | None = None
    """A system message that comes before `input`."""
    max_output_tokens: TokenCount | None = None
    """The most tokens that the answer may have. The default is the model's own limit, or else what
    is left of the context."""
    include: list[str] = Field([], max_length=64)
    """`message.output_text.logprobs` asks for logprobs. Other values have no effect."""
    top_logprobs: TopLogprobs = 0
    """How many of the likeliest tokens to report at each position. Above 0 it turns logprobs on."""
    text: TextOptions = TextOptions()
    """The format of the answer."""
    tools: list[FlatFunction] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    """The functions that the prompt offers to the model, of 512 KiB in all."""
    tool_choice: Annotated[FlatToolChoice, or_text(FlatToolChoice, lambda mode: {"type": mode})] = (
        FlatToolChoice(type="auto")
    )
    """`none`, `auto`, `required`, or an object that names tools. `auto` needs a model with a known
    format for calls, or a JSON format for the answer."""
    parallel_tool_calls: bool = True
    """If false, an answer has at most one tool call."""
    metadata: dict[str, str] = Field({}, max_length=16)
    """Labels that the response repeats. They have no effect on the answer."""
    chat_template_kwargs: JsonObject = {}
    """Further variables for the chat template, of up to 256 KiB and 64 levels."""

    def to_core(self) -> Chat:
        tools = self.tool_choice.to_core(self.tools, self.parallel_tool_calls)
        shared = self.shared(
            self.max_output_tokens,
            self.top_logprobs if self.top_logprobs or LOGPROBS in self.include else None,
            self.text.format.constraint(self.text.format.type, "text.format"),
            tools,
        )
        messages = order_results(_as_turns(self._items()))
        return Chat(messages, "answer", "input", self.chat_template_kwargs, **shared)

    def _items(self) -> Iterator[Message]:
        if self.instructions:
            yield Message("system", (self.instructions,))
        yield from (item.to_core(f"input[{n}]") for n, item in enumerate(self.input))


def _as_turns(items: Iterator[Message]) -> list[Message]:
    """A turn's calls are items of their own here, and many templates take one system message."""
    turns = [next(items)]
    for item in items:
        last = turns[-1]
        if item.calls and last.role == "assistant":
            turns[-1] = replace(last, calls=(*last.calls, *item.calls))
        elif item.role == last.role == "system":
            turns[-1] = replace(last, parts=(*last.parts, "\n", *item.parts))
        else:
            turns.append(item)
    return turns
