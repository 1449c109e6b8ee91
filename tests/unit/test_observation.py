"""The request log and our own metrics."""

import json
import logging
from unittest import mock

import pytest

from lorascope.api import metrics
from lorascope.api.record import RequestRecord
from lorascope.core.errors import EngineError
from lorascope.core.in_flight import ConcurrencySlots
from lorascope.core.output import Usage
from tests.support.images import blotches, user
from tests.support.server import eventually

CHAT = "/v1/chat/completions"
ASK = {"messages": [user(blotches(1), "Private words")]}


@pytest.fixture
def lines(caplog, monkeypatch):
    logger = logging.getLogger("lorascope.requests")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, logger.name)

    def of(response):
        own = response.headers["x-request-id"]
        return eventually(lambda: [json.loads(m) for m in caplog.messages if own in m], 5)

    return of


def test_one_line_for_each_request(client, lines):
    response = client.http.post(f"{CHAT}?private", json=ASK, headers={"x-request-id": "trace-7"})
    [line] = lines(response)
    assert 0 < line.pop("first_token_seconds") <= line.pop("seconds")
    assert line.pop("time").endswith("+00:00")
    assert line == {
        **{"request_id": "trace-7", "method": "POST", "route": CHAT, "status": 200},
        **{"model": "base", "images": 1, "cached_tokens": 0, "completion_tokens": 1},
        "prompt_tokens": response.json()["usage"]["prompt_tokens"],
    }


def test_failures_are_logged_without_the_clients_text(client, engine, lines):
    engine.script = [65, EngineError("Gone.")]
    replies = [
        client.http.get("/private", headers={"x-request-id": 'private "'}),
        client.http.post(CHAT, json=ASK | {"model": "private"}),
        client.http.post(CHAT, json=ASK | {"stream": True}),
    ]
    logged = [line for reply in replies for line in lines(reply)]
    assert [(line["status"], line.get("code")) for line in logged] == [
        *((404, None), (404, "model_not_found"), (503, "engine_unavailable"))
    ]
    assert "private" not in json.dumps(logged).lower()


def test_labels_are_bounded_and_unloaded_adapters_make_room(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_MODEL_LABELS", 2)
    monkeypatch.setattr(metrics, "REUSE_SECONDS", 0)
    served = {"a", 'b"\\', "c", "d"}
    runtime = mock.Mock(memory={}, **{"pipeline.settings.base_names": ()})
    runtime.pipeline.adapters.served, runtime.watcher.refused = served, ()
    runtime.pipeline.adapters.held_back = ()
    runtime.pipeline.adapters.requested = mock.MagicMock(size=0)
    runtime.watcher.folders.unreadable, runtime.watcher.is_state_unreadable = (), False
    runtime.pipeline.images.in_flight.held = runtime.pipeline.images.cache.size = 0
    counted = metrics.Metrics(runtime, ConcurrencySlots(1))

    def labels_after(*models):
        for model in models:
            counted.count(RequestRecord("", "POST", status=200, model=model, usage=Usage(1, 0)))
        text = counted.exposition().decode().splitlines()
        return [line.split("model=")[1] for line in text if line.startswith("lorascope_prompt")]

    assert labels_after("a", 'b"\\', "c", "d") == [
        '"a"} 1.0',
        r'"b\"\\"} 1.0',
        '"other, unlisted"} 2.0',
    ]
    served.remove("a")
    assert labels_after("d")[1:] == ['"other, unlisted"} 2.0', '"d"} 1.0']
