"""What is measured of one request, for its log line, the metrics and its span."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lorascope.core.output import Output, Usage
from lorascope.core.request import Chat, Completion

CLIENT_LEFT = 499


@dataclass
class RequestRecord:
    id: str
    method: str
    route: str | None = None
    status: int = CLIENT_LEFT
    code: str | None = None
    model: str | None = None
    arm: str | None = None  # What answered, if `model` is a split.
    digest: str | None = None
    usage: Usage | None = None
    images: Mapping[str, int] = field(default_factory=dict)  # By what became of them.
    started: float = field(default_factory=time.monotonic)
    first_token_seconds: float | None = None
    trace_id: str | None = None
    request: Chat | Completion | None = None
    finish_reasons: dict[int, str] = field(default_factory=dict)  # By choice.
    texts: dict[int, str] = field(default_factory=dict)
    spare_text: int = 0  # How many more characters of the answers are to be kept.

    def note(self, output: Output) -> None:
        if output.finish_reason:
            self.finish_reasons[output.index] = output.finish_reason
        if text := output.text[: self.spare_text]:
            self.texts[output.index] = self.texts.get(output.index, "") + text
            self.spare_text -= len(text)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def as_json(self) -> dict[str, Any]:
        """It has nothing that the client wrote but its ids and served models' names."""
        usage, first = self.usage, self.first_token_seconds
        fields = {
            "request_id": self.id,
            "trace_id": self.trace_id,
            "method": self.method,
            "route": self.route,
            "status": self.status,
            "code": self.code,
            "model": self.model,
            "arm": self.arm,
            "digest": self.digest,
            "images": usage and sum(self.images.values()),
            "prompt_tokens": usage and usage.prompt_tokens,
            "cached_tokens": usage and usage.cached_tokens,
            "completion_tokens": usage and usage.completion_tokens,
            "first_token_seconds": first and round(first, 4),
            "seconds": round(self.seconds, 4),
        }
        return {name: value for name, value in fields.items() if value is not None}
