"""What is measured of each request: our Prometheus series, and the fields of its log line."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import prometheus_client
from cachetools import TTLCache, cached
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from lorascope.core.output import Output, Usage

MAX_MODEL_LABELS = 64
OTHER_MODELS = "other, unlisted"  # No model's name has a comma.
REUSE_SECONDS = 1.0  # Gateways scrape 20 times a second, but read only vLLM's gauges.
FIRST_TOKEN_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
NEXT_TOKEN_BUCKETS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.5, 5)
CLIENT_LEFT = 499
OUTCOMES = {200: "answered", 400: "refused", 429: "refused", CLIENT_LEFT: "abandoned"}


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


class Metrics:
    def __init__(self, is_served: Callable[[str], bool]) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._is_served = is_served
        self._labels: set[str] = set()
        self._registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "lorascope", "registry": self._registry}
        by_model: dict[str, Any] = own | {"labelnames": ["model"]}
        self._requests = Counter(
            "requests", "Requests that reached the engine.", ["model", "outcome"], **own
        )
        self._refusals = Counter("refusals", "Requests that did not.", ["status", "code"], **own)
        self._images = Counter("images", "Images, by what became of them.", ["treatment"], **own)
        self._prompt = Counter("prompt_tokens", "Tokens read, images included.", **by_model)
        self._image = Counter("image_tokens", "Tokens that stood for images.", **by_model)
        self._generated = Counter("generation_tokens", "Tokens written.", **by_model)
        self._first = Histogram(
            "time_to_first_token_seconds",
            "From a request's headers to its first token.",
            buckets=FIRST_TOKEN_BUCKETS,
            **by_model,
        )
        self._next = Histogram(
            "inter_token_seconds", "Between two tokens.", buckets=NEXT_TOKEN_BUCKETS, **by_model
        )
        self._preparing = Histogram(
            "image_request_preparation_seconds",
            "From the headers of a request with images until the engine has it.",
            buckets=FIRST_TOKEN_BUCKETS,
            **own,
        )
        self._own_text = cached(TTLCache(1, REUSE_SECONDS))(self._render)

    def add_gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(name, meaning, namespace="lorascope", registry=self._registry).set_function(read)

    def set_memory(self, by_use: Mapping[str, int]) -> None:
        meaning = "The engine's memory on one device."
        gauge = Gauge("memory_bytes", meaning, ["use"], "lorascope", registry=self._registry)
        for use, size in by_use.items():
            gauge.labels(use).set(size)

    def exposition(self) -> bytes:
        return prometheus_client.generate_latest() + self._own_text()

    async def timed(
        self, outputs: AsyncIterator[Output], record: RequestRecord
    ) -> AsyncIterator[Output]:
        if any(record.images.values()):
            self._preparing.observe(record.seconds)
        gaps = self._next.labels(self._label(record))
        last: dict[int, float] = {}
        async for output in outputs:
            now = record.seconds
            if not last:
                record.first_token_seconds = now
            elif output.index in last and output.tokens:
                gaps.observe((now - last[output.index]) / output.tokens)
            last[output.index] = now
            yield output

    def count(self, record: RequestRecord) -> None:
        if record.usage is None:
            if record.status >= 400 and record.status != CLIENT_LEFT:
                self._refusals.labels(record.status, record.code or "none").inc()
            return
        model = self._label(record)
        outcome = OUTCOMES.get(record.status, "failed")
        self._requests.labels(model, outcome).inc()
        self._prompt.labels(model).inc(record.usage.prompt_tokens)
        self._image.labels(model).inc(record.usage.image_tokens)
        self._generated.labels(model).inc(record.usage.completion_tokens)
        if record.first_token_seconds is not None:
            self._first.labels(model).observe(record.first_token_seconds)
        for treatment, count in record.images.items():
            self._images.labels(treatment).inc(count)

    def _render(self) -> bytes:
        return prometheus_client.generate_latest(self._registry)

    def _label(self, record: RequestRecord) -> str:
        model = record.model or OTHER_MODELS
        if model not in self._labels and len(self._labels) >= MAX_MODEL_LABELS:
            self._forget_unloaded()
        if len(self._labels) < MAX_MODEL_LABELS:
            self._labels.add(model)
        return model if model in self._labels else OTHER_MODELS

    def _forget_unloaded(self) -> None:
        series = self._requests, self._prompt, self._image, self._generated, self._first, self._next
        for model in [model for model in self._labels if not self._is_served(model)]:
            self._labels.remove(model)
            for each in series:
                each.remove_by_labels({"model": model})
