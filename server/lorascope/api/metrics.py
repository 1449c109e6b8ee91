"""All our Prometheus series."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import prometheus_client
from cachetools import TTLCache, cached
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from lorascope.api.errors import NOT_FINITE
from lorascope.api.record import CLIENT_LEFT, RequestRecord
from lorascope.core.in_flight import ConcurrencySlots
from lorascope.core.output import Output
from lorascope.runtime.wiring import Runtime

MAX_MODEL_LABELS = 64
MAX_ARM_LABELS = 256  # Pairs of a split and an arm.
OTHER_MODELS = "other, unlisted"  # No model's name has a comma.
REUSE_SECONDS = 1.0  # Gateways scrape 20 times a second, but read only vLLM's gauges.
FIRST_TOKEN_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
NEXT_TOKEN_BUCKETS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.5, 5)
LAG_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
LAG_INTERVAL = 0.05
OUTCOMES = {200: "answered", 400: "refused", 429: "refused", CLIENT_LEFT: "abandoned"}


class Metrics:
    def __init__(self, runtime: Runtime, slots: ConcurrencySlots) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        pipeline, images = runtime.pipeline, runtime.pipeline.images
        self._base_names, self._adapters = pipeline.settings.base_names, pipeline.adapters.served
        self._labels: set[str] = set()
        self._arms: set[tuple[str, str]] = set()
        self._registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "lorascope", "registry": self._registry}
        by_model: dict[str, Any] = own | {"labelnames": ["model"]}
        self._requests = Counter(
            "requests", "Requests that reached the engine.", ["model", "outcome"], **own
        )
        self._split_requests = Counter(
            "split_requests",
            "Those that named a split, by the arm that answered.",
            ["model", "arm", "outcome"],
            **own,
        )
        self._refusals = Counter("refusals", "Requests that did not.", ["status", "code"], **own)
        self._overflows = Counter(
            "overflows", "Requests whose numbers were not finite.", **by_model
        )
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
        self._lag = Histogram(
            "event_loop_lag_seconds", "How late a timer ran.", buckets=LAG_BUCKETS, **own
        )
        self._is_watching = False
        memory = Gauge("memory_bytes", "The engine's memory on one device.", ["use"], **own)
        for use, size in runtime.memory.items():
            memory.labels(use).set(size)

        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            Gauge(name, meaning, **own).set_function(read)

        watcher, adapters = runtime.watcher, pipeline.adapters
        refused, unreadable = watcher.refused, watcher.folders.unreadable
        held_back = adapters.held_back
        gauge("places", "The limit on choices in flight.", lambda: slots.limit)
        gauge("places_taken", "Choices of all requests in flight.", lambda: slots.taken)
        gauge("in_flight_bytes", "Bodies and images held.", lambda: images.in_flight.held)
        gauge("image_cache_bytes", "Prepared images held.", lambda: images.cache.size)
        gauge("adapters", "Adapters in service.", lambda: len(self._adapters))
        gauge("refused_adapters", "Folders that are refused.", lambda: len({*refused, *held_back}))
        gauge("request_blends", "Blends held for requests.", lambda: len(adapters.requested))
        gauge("request_blend_bytes", "Their memory.", lambda: adapters.requested.size)
        gauge("unreadable_lora_dirs", "Each --lora-dir that is away.", lambda: len(unreadable))
        gauge(
            "unreadable_state",
            "1 while --state-dir cannot be read.",
            lambda: watcher.is_state_unreadable,
        )
        render = partial(generate_latest, self._registry)
        self._own_text = cached(TTLCache(1, REUSE_SECONDS))(render)

    def exposition(self) -> bytes:
        return generate_latest() + self._own_text()

    def watch_event_loop(self) -> None:
        """From the first call on."""

        def tick(due: float) -> None:
            self._lag.observe(max((now := time.monotonic()) - due, 0))
            asyncio.get_running_loop().call_later(LAG_INTERVAL, tick, now + LAG_INTERVAL)

        if not self._is_watching:
            self._is_watching = True
            tick(time.monotonic())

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
            record.note(output)
            yield output

    def count(self, record: RequestRecord) -> None:
        if record.usage is None:
            if record.status >= 400 and record.status != CLIENT_LEFT:
                self._refusals.labels(record.status, record.code or "none").inc()
            return
        model = self._label(record)
        outcome = OUTCOMES.get(record.status, "failed")
        self._requests.labels(model, outcome).inc()
        if record.model and record.arm:
            self._split_requests.labels(*self._arm_labels(record.model, record.arm), outcome).inc()
        self._overflows.labels(model).inc(record.code == NOT_FINITE)
        self._prompt.labels(model).inc(record.usage.prompt_tokens)
        self._image.labels(model).inc(record.usage.image_tokens)
        self._generated.labels(model).inc(record.usage.completion_tokens)
        if record.first_token_seconds is not None:
            self._first.labels(model).observe(record.first_token_seconds)
        for treatment, count in record.images.items():
            self._images.labels(treatment).inc(count)

    def _label(self, record: RequestRecord) -> str:
        model = record.model or OTHER_MODELS
        if model not in self._labels and len(self._labels) >= MAX_MODEL_LABELS:
            self._forget_unloaded()
        if len(self._labels) < MAX_MODEL_LABELS:
            self._labels.add(model)
        return model if model in self._labels else OTHER_MODELS

    def _arm_labels(self, split: str, arm: str) -> tuple[str, str]:
        if (split, arm) not in self._arms and len(self._arms) >= MAX_ARM_LABELS:
            served = {*self._base_names, *self._adapters}
            for pair in [pair for pair in self._arms if not served.issuperset(pair)]:
                self._arms.remove(pair)
                self._split_requests.remove_by_labels({"model": pair[0], "arm": pair[1]})
        if len(self._arms) < MAX_ARM_LABELS:
            self._arms.add((split, arm))
        return (split, arm) if (split, arm) in self._arms else (OTHER_MODELS, OTHER_MODELS)

    def _forget_unloaded(self) -> None:
        counters = self._requests, self._overflows, self._prompt, self._image, self._generated
        for model in self._labels - {*self._base_names, *self._adapters}:
            self._labels.remove(model)
            for each in (*counters, self._first, self._next):
                each.remove_by_labels({"model": model})
