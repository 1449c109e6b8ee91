"""The body of POST /v1/chat/completions."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from lorascope.core.errors import RequestError, UnsupportedError
from lorascope.core.request import Chat, Detail, Ending, ImageRef, Message, Role, ToolUse
from lorascope.protocol.formats import ResponseFormat
from lorascope.protocol.generation import ChoicesRequest, TokenCount, TopLogprobs
from lorascope.protocol.history import MAX_MESSAGES, MAX_PARTS, CallId, order_results, past_call
from lorascope.protocol.parsing import Body, JsonObject, Refused, or_text
from lorascope.protocol.tools import MAX_TOOLS, Function, ToolName, tool_use

USE_TOOLS = "send tools, tool_choice and tool messages instead"


class ImageUrl(Body):
    url: str
    detail: Detail = "auto"


class ContentPart(Body):
    hints = frozenset({"prompt_cache_breakpoint"})

    type: Literal["text", "image_url", "refusal"]
    text: str | None = None
    refusal: str | None = None
    image_url: Annotated[ImageUrl | None, or_text(ImageUrl, lambda url: {"url": url})] = None

    def to_core(self, param: str) -> str | ImageRef:
        value: str | ImageUrl = self.require(self.type, param)
        return value if isinstance(value, str) else ImageRef(value.url, value.detail, param)


class CalledFunction(Body):
    hints = frozenset({"parsed_arguments"})  # The SDK's helpers add it.

    name: ToolName
    arguments: str = ""


class PastCall(Body):
    hints = frozenset({"index"})

    type: Literal["function"] = "function"
    id: CallId = ""
    function: CalledFunction


Parts = Annotated[list[ContentPart], Field(max_length=MAX_PARTS, fail_fast=True)]


class ChatMessage(Body):
    hints = frozenset({"name", "annotations", "parsed"})
    refused: ClassVar = {"audio": Refused(), "function_call": Refused(USE_TOOLS)}

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[Parts, or_text(Parts, lambda text: [{"type": "text", "text": text}])] = []
    refusal: str | None = None
    tool_calls: list[PastCall] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_call_id: CallId | None = None

    def to_core(self, param: str) -> Message:
        if self.role == "function":
            raise UnsupportedError(
                f"The role function is not supported: {USE_TOOLS}.", f"{param}.role"
            )
        role: Role = "system" if self.role == "developer" else self.role
        parts = [part.to_core(f"{param}.content[{n}]") for n, part in enumerate(self.content)]
        if not parts and role in ("system", "user"):
            raise RequestError(f"{param}.content is required.", f"{param}.content")
        if self.tool_calls and role != "assistant":
            raise RequestError("Only an assistant's message has tool_calls.", f"{param}.tool_calls")
        calls = (past_call(c.id, c.function.name, c.function.arguments) for c in self.tool_calls)
        return Message(role, tuple(parts) or (self.refusal or "",), tuple(calls), self.tool_call_id)


class FunctionTool(Body):
    type: Literal["function"] = "function"
    function: Function


class AllowedTools(Body):
    mode: Literal["auto", "required"]
    tools: list[FunctionTool] = Field(max_length=MAX_TOOLS, fail_fast=True)


class ToolChoice(Body):
    type: Literal["none", "auto", "required", "function", "allowed_tools"] = "function"
    function: Function | None = None
    allowed_tools: AllowedTools | None = None

    def to_core(self, functions: list[Function], is_parallel: bool) -> ToolUse:
        if self.type == "function":
            named: Function = self.require("function", "tool_choice")
            return tool_use(functions, "required", [named.name], is_parallel=False)
        if self.type == "allowed_tools":
            allowed: AllowedTools = self.require("allowed_tools", "tool_choice")
            names = [tool.function.name for tool in allowed.tools]
            return tool_use(functions, allowed.mode, names, is_parallel)
        return tool_use(functions, self.type, None, is_parallel)


Messages = Annotated[
    list[ChatMessage], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
]


class ChatRequest(ChoicesRequest):
    hints = ChoicesRequest.hints | {"prediction"}
    refused: ClassVar = ChoicesRequest.refused | {
        "audio": Refused(),
        "chat_template": Refused("start the server with --chat-template"),
        "function_call": Refused(USE_TOOLS, unless=("none", "auto")),
        "functions": Refused(USE_TOOLS),
        "modalities": Refused(unless=(["text"], [])),
        "reasoning_effort": Refused(unless=("none",)),
        "verbosity": Refused(unless=("medium",)),
        "web_search_options": Refused(unless=()),
    }

    messages: Messages
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    response_format: ResponseFormat = ResponseFormat(type="text")
    tools: list[FunctionTool] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: Annotated[ToolChoice, or_text(ToolChoice, lambda mode: {"type": mode})] = (
        ToolChoice(type="auto")
    )
    parallel_tool_calls: bool = True
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    chat_template_kwargs: JsonObject = {}

    def to_core(self) -> Chat:
        if self.top_logprobs and not self.logprobs:
            raise RequestError('top_logprobs needs "logprobs": true.', "top_logprobs")
        messages = (m.to_core(f"messages[{n}]") for n, m in enumerate(self.messages))
        functions = [tool.function for tool in self.tools]
        tools = self.tool_choice.to_core(functions, self.parallel_tool_calls)
        shared = self.shared(
            self.max_completion_tokens or self.max_tokens,
            self.top_logprobs if self.logprobs else None,
            self.response_format.to_core(),
            tools,
        )
        turns = order_results(messages)
        return Chat(turns, self._ending(), "messages", self.chat_template_kwargs, **shared)

    @property
    def echoed_text(self) -> str:
        """As in vLLM, `echo` repeats the last message if the answer has the same speaker."""
        last = self.messages[-1]
        is_echoed = self.echo and (last.role == "assistant" or self._ending() != "answer")
        return "".join(part.text or "" for part in last.content) if is_echoed else ""

    def _ending(self) -> Ending:
        if not self.continue_final_message:
            return "closed" if self.add_generation_prompt is False else "answer"
        if self.add_generation_prompt or self.messages[-1].tool_calls:
            raise RequestError(
                "continue_final_message cannot be combined with add_generation_prompt, or with "
                "tool_calls in the last message: remove one.",
                "continue_final_message",
            )
        return "continued"
