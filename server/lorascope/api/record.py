"""What is measured of one request, for its log line and the metrics."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lorascope.core.output import Usage

CLIENT_LEFT = 499


@dataclass
class RequestRecord:
    """It holds nothing that the client wrote but its id and a served model's name."""

    id: str
    method: str
    route: str | None = None
    status: int = CLIENT_LEFT
    code: str | None = None
    model: str | None = None
    digest: str | None = None
    usage: Usage | None = None
    images: Mapping[str, int] = field(default_factory=dict)  # By what became of them.
    started: float = field(default_factory=time.monotonic)
    first_token_seconds: float | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def as_json(self) -> dict[str, Any]:
        usage, first = self.usage, self.first_token_seconds
        fields = {
            "request_id": self.id,
            "method": self.method,
            "route": self.route,
            "status": self.status,
            "code": self.code,
            "model": self.model,
            "digest": self.digest,
            "images": usage and sum(self.images.values()),
            "prompt_tokens": usage and usage.prompt_tokens,
            "cached_tokens": usage and usage.cached_tokens,
            "completion_tokens": usage and usage.completion_tokens,
            "first_token_seconds": first and round(first, 4),
            "seconds": round(self.seconds, 4),
        }
        return {name: value for name, value in fields.items() if value is not None}
