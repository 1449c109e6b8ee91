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
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: Detail = "auto"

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
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content = None
    call_id: CallId = ""
    name: ToolName | None = None
    arguments: str = ""
    output: Content = None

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


class FlatFunction(Function, Typed):
    hints = frozenset({"output_schema"})
    refused: ClassVar = {
        "allowed_callers": Refused(unless=(["direct"], [])),
        "async": Refused(),
        "defer_loading": Refused(),
    }


class FlatToolChoice(Body):
    type: Literal["none", "auto", "required", "function", "allowed_tools"]
    name: ToolName | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: list[FlatFunction] = Field([], max_length=MAX_TOOLS, fail_fast=True)

    def to_core(self, functions: list[FlatFunction], is_parallel: bool) -> ToolUse:
        if self.type == "function":
            return tool_use(functions, "required", [self.require("name", "tool_choice")], False)
        if self.type == "allowed_tools":
            return tool_use(functions, self.mode, [tool.name for tool in self.tools], is_parallel)
        return tool_use(functions, self.type, None, is_parallel)


class FlatFormat(NamedSchema):
    hints = frozenset({"description"})

    type: FormatType = "text"
    name: str = "answer"


class TextOptions(Body):
    refused: ClassVar = {"verbosity": Refused(unless=("medium",))}

    format: FlatFormat = FlatFormat()


Items = Annotated[list[InputItem], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]


class ResponsesRequest(GenerationRequest):
    hints = GenerationRequest.hints | {"access_programs", "max_tool_calls", "storage_routing"}
    refused: ClassVar = GenerationRequest.refused | {
        **dict.fromkeys(("conversation", "previous_response_id", "prompt"), Refused(STATELESS)),
        **dict.fromkeys(("background", "background_options"), Refused("send stream instead")),
        **dict.fromkeys(("context_management", "image"), Refused()),
        "reasoning": Refused(unless=({}, {"effort": "none"})),
        "truncation": Refused("shorten the input", unless=("disabled",)),
    }

    input: Annotated[Items, or_text(Items, lambda text: [{"role": "user", "content": text}])]
    instructions: str | None = None
    max_output_tokens: TokenCount | None = None
    include: list[str] = Field([], max_length=64)
    top_logprobs: TopLogprobs = 0
    text: TextOptions = TextOptions()
    tools: list[FlatFunction] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: Annotated[FlatToolChoice, or_text(FlatToolChoice, lambda mode: {"type": mode})] = (
        FlatToolChoice(type="auto")
    )
    parallel_tool_calls: bool = True
    metadata: dict[str, str] = Field({}, max_length=16)
    chat_template_kwargs: JsonObject = {}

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
