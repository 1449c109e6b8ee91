"""Each request as an OpenTelemetry span, under the caller's. The SDK reads the OTEL_* variables."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

from opentelemetry import propagate
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, format_trace_id
from starlette.datastructures import Headers
from starlette.types import Scope

from lorascope.api.record import RequestRecord
from lorascope.core.request import Chat, Completion
from lorascope.core.tracing import current_tracer

log = logging.getLogger(__name__)

CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MAX_CONTENT = 16_384  # Characters of the input, and as many of the output.
MAX_PARTS = 256


@dataclass(frozen=True)
class Traces:
    tracer: Tracer | None = None
    captures_content: bool = False

    @classmethod
    def from_environment(cls, endpoint: str | None) -> Self:
        """`endpoint` is the flag's, which overrides the variables'."""
        try:
            if (exporter := _exporter(endpoint)) is None:
                return cls()
            provider = TracerProvider(resource=_resource())  # It sends what is left at exit.
            provider.add_span_processor(BatchSpanProcessor(exporter))
        except Exception as error:  # A cluster may set these variables for all its pods.
            log.warning("No traces are sent: %s", error)
            return cls()
        captures = _variable(CAPTURE_CONTENT).lower() in ("true", "span_only", "span_and_event")
        return cls(provider.get_tracer("lorascope", version("lorascope")), captures)

    @contextmanager
    def request(self, scope: Scope, record: RequestRecord) -> Iterator[None]:
        if self.tracer is None:
            yield
            return
        current_tracer.set(self.tracer)
        with self.tracer.start_as_current_span(
            f"{record.method} {record.route or ''}".strip(),
            propagate.extract(Headers(scope=scope)),
            SpanKind.SERVER,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            if span.is_recording():
                record.trace_id = format_trace_id(span.get_span_context().trace_id)
                record.spare_text = MAX_CONTENT if self.captures_content else 0
            try:
                yield
            finally:
                if span.is_recording():
                    self._describe(span, record)

    def _describe(self, span: Span, record: RequestRecord) -> None:
        attributes = _http_attributes(record)
        if record.request:
            attributes |= _gen_ai_attributes(record, record.request)
            span.update_name(f"{attributes['gen_ai.operation.name']} {record.model}")
            if self.captures_content:
                attributes |= _content_attributes(record, record.request)
        span.set_attributes({key: value for key, value in attributes.items() if value is not None})
        if record.status >= 500:
            span.set_status(StatusCode.ERROR)


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _exporter(endpoint: str | None) -> SpanExporter | None:
    address = _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    chosen = _variable("OTEL_TRACES_EXPORTER").lower() or ("otlp" if address else "none")
    protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if not endpoint and "otlp" not in map(str.strip, chosen.split(",")):
        if chosen != "none":
            raise ValueError("OTEL_TRACES_EXPORTER must be otlp.")
        return None
    match protocol.lower():
        case "" | "grpc":
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

            for name in ("OTEL_EXPORTER_OTLP_COMPRESSION", "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION"):
                if _variable(name).lower() == "none":  # The standard has it, and this one fails.
                    del os.environ[name]
            # As in vLLM, the flag's address has TLS only if it begins with https.
            return grpc.OTLPSpanExporter(endpoint, insecure=True if endpoint else None)
        case "http/protobuf":
            from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

            return http.OTLPSpanExporter(endpoint)
    raise ValueError("OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf.")


def _resource() -> Resource:
    given = Resource.create({SERVICE_VERSION: version("lorascope")})
    is_named = not str(given.attributes[SERVICE_NAME]).startswith("unknown_service")
    return given if is_named else given.merge(Resource({SERVICE_NAME: "lorascope"}))


def _http_attributes(record: RequestRecord) -> dict[str, Any]:
    return {
        "http.request.method": record.method,
        "http.route": record.route,
        "http.response.status_code": record.status,
        "error.type": (record.code or str(record.status)) if record.status >= 400 else None,
        "lorascope.request_id": record.id,
    }


def _gen_ai_attributes(record: RequestRecord, request: Chat | Completion) -> dict[str, Any]:
    sampling, usage = request.sampling, record.usage
    is_named_adapter = record.digest and not request.lora
    return {
        "gen_ai.operation.name": "chat" if isinstance(request, Chat) else "text_completion",
        "gen_ai.provider.name": "lorascope",
        "gen_ai.request.model": record.model,
        "gen_ai.request.max_tokens": request.stopping.max_tokens,
        "gen_ai.request.choice.count": request.choices.n,
        "gen_ai.request.seed": request.seed,
        "gen_ai.request.temperature": sampling.temperature,
        "gen_ai.request.top_p": sampling.top_p,
        "gen_ai.request.top_k": sampling.top_k,
        "gen_ai.request.frequency_penalty": sampling.frequency_penalty,
        "gen_ai.request.presence_penalty": sampling.presence_penalty,
        "gen_ai.response.model": record.model,
        "gen_ai.response.finish_reasons": [r for _, r in sorted(record.finish_reasons.items())],
        "gen_ai.usage.input_tokens": usage and usage.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage and usage.cached_tokens,
        "gen_ai.usage.output_tokens": usage and usage.completion_tokens,
        "lorascope.image_tokens": usage and usage.image_tokens,
        "lorascope.split.arm": record.arm,
        "lorascope.adapter.name": (record.arm or record.model) if is_named_adapter else None,
        "lorascope.adapter.digest": record.digest,
    }


def _content_attributes(record: RequestRecord, request: Chat | Completion) -> dict[str, Any]:
    answers = [
        _message("assistant", [text]) | {"finish_reason": record.finish_reasons.get(index, "error")}
        for index, text in sorted(record.texts.items())
    ]
    return {
        "gen_ai.input.messages": json.dumps(_input_messages(request)),
        "gen_ai.output.messages": json.dumps(answers),
    }


def _input_messages(request: Chat | Completion) -> list[Mapping[str, Any]]:
    """The end of the conversation's text, since that is what is new. Media never go into it."""
    turns: list[tuple[str, tuple[object, ...]]]
    if isinstance(request, Chat):
        turns = [(message.role, message.parts) for message in request.messages[-MAX_PARTS:]]
    else:
        turns = [("user", (prompt,)) for prompt in request.prompts]
    messages, spare = [], MAX_CONTENT
    for role, parts in reversed(turns):
        texts = []
        for part in reversed(parts[-MAX_PARTS:]):
            if isinstance(part, str) and part and spare:
                texts.append(part[-spare:])
                spare -= len(texts[-1])
        if texts:
            messages.append(_message(role, texts[::-1]))
    return list(reversed(messages))


def _message(role: str, texts: list[str]) -> dict[str, Any]:
    return {"role": role, "parts": [{"type": "text", "content": text} for text in texts]}
