"""What the OTEL_* variables switch on. tests/slow/front_end has a trace of the real engine."""

import json
import uuid
from contextlib import contextmanager

import pytest

from lorascope.api.traces import CAPTURE_CONTENT, MAX_CONTENT, Traces
from tests.support.adapter_files import write_lora
from tests.support.images import blotches, image_part, user
from tests.support.otlp import PROMPTLY, grpc_receiver, http_receiver, traceparent
from tests.support.recipes import write_recipe
from tests.support.scripted import scripted_server
from tests.support.server import eventually

CHAT = "/v1/chat/completions"


@pytest.fixture
def traced(root, engine, style, compiler, monkeypatch):
    @contextmanager
    def start(*loaded, **variables):
        with http_receiver() as receiver:
            variables |= PROMPTLY | {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
            for name, value in (
                variables | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
            ).items():
                monkeypatch.setenv(name, value)
            with scripted_server(engine, style, compiler, [root]) as client:
                for name, folder in loaded:
                    client.load(name, folder).raise_for_status()

                def ask(path=CHAT, flags="01", **body):
                    trace_id = uuid.uuid4().hex
                    client.http.post(path, json=body, headers=traceparent(trace_id, flags))
                    return receiver.trace(trace_id) if flags == "01" else trace_id

                yield ask, receiver

    return start


def test_nothing_that_a_client_wrote_is_sent(traced):
    with traced() as (ask, receiver):
        unsampled = ask(flags="00", messages=[user("secret")])
        answered = ask(messages=[user(blotches(0), "secret")])["chat base"]
        failed = ask(messages=[user(image_part("secret://scan.png"))])
        unknown = ask(model="secret", messages=[user("Hi")])[f"POST {CHAT}"]
        assert list(ask("/secret")) == ["POST"]
    assert b"secret" not in receiver.received
    assert unsampled not in {span.trace for span in receiver.spans}
    assert (answered.service, answered.is_error) == ("lorascope", False)
    assert "lorascope.adapter.name" not in answered.attributes
    assert failed["fetch"].is_error
    assert unknown.attributes["error.type"] == "model_not_found"


def test_a_split_is_traced_with_its_arm(traced, root):
    alias = write_recipe(root / "traced-alias", "split: v1")
    with traced(("v1", write_lora(root / "traced")), ("prod", alias)) as (ask, _):
        told = ask(model="prod", messages=[user("Hi")])["chat prod"].attributes
    assert told["lorascope.split.arm"] == told["lorascope.adapter.name"] == "v1"


def test_content_is_sent_when_asked_for_without_images_and_up_to_a_limit(traced, engine):
    engine.max_model_len = 2 * MAX_CONTENT
    with traced(**{CAPTURE_CONTENT: "True", "OTEL_SERVICE_NAME": "receipts"}) as (ask, receiver):
        span = ask(messages=[user(blotches(0), "secret")])["chat base"]
        long = ask("/v1/completions", prompt="a" * MAX_CONTENT + "end")["text_completion base"]
    [question] = json.loads(span.attributes["gen_ai.input.messages"])
    assert question == {"role": "user", "parts": [{"type": "text", "content": "secret"}]}
    [answer] = json.loads(span.attributes["gen_ai.output.messages"])
    assert (answer["role"], answer["finish_reason"]) == ("assistant", "length")
    assert answer["parts"][0]["content"]
    [prompt] = json.loads(long.attributes["gen_ai.input.messages"])
    assert prompt["parts"][0]["content"] == "a" * (MAX_CONTENT - 3) + "end"
    assert b"base64" not in receiver.received
    assert span.service == "receipts"


def test_a_stream_that_fails_is_an_error(traced, engine):
    engine.script = [65, RuntimeError("secret")]
    with traced() as (ask, receiver):
        assert ask(messages=[user("Hi")], stream=True)["chat base"].is_error
    assert b"secret" not in receiver.received


def test_the_default_is_grpc_and_it_takes_none_for_a_compression(monkeypatch):
    with grpc_receiver() as receiver:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
        for name, value in (
            variables | PROMPTLY | {"OTEL_EXPORTER_OTLP_COMPRESSION": "none"}
        ).items():
            monkeypatch.setenv(name, value)
        Traces.from_environment(None).tracer.start_span("sent").end()
        assert eventually(lambda: receiver.spans, 20)[0].name == "sent"


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "must be otlp"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "must be grpc or http/protobuf"),
        ({"OTEL_EXPORTER_OTLP_COMPRESSION": "zstd"}, "zstd"),
    ],
)
def test_other_set_ups_send_nothing_and_do_not_stop_the_start(
    monkeypatch, caplog, variables, warning
):
    with http_receiver() as receiver:
        for name, value in ({"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url} | variables).items():
            monkeypatch.setenv(name, value)
        assert Traces.from_environment(None).tracer is None
    assert warning in caplog.text if warning else not caplog.text
