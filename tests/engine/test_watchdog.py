"""Which steps count as progress. tests/slow stops a real engine."""

import asyncio
from types import SimpleNamespace

import pytest

from lorascope.engine.vllm import watchdog


@pytest.mark.parametrize("fills_the_cache", [True, False])
def test_an_engine_that_steps_without_writing_tokens(fills_the_cache, monkeypatch):
    monkeypatch.setattr(watchdog, "TICK_SECONDS", 0.001)
    dog = watchdog.Watchdog()

    class Engine:
        steps = 0
        errored = property(lambda self: self.steps > 100)

        async def is_sleeping(self):
            return False

        def get_num_unfinished_requests(self):
            self.steps += 1
            dog.record(SimpleNamespace(kv_cache_usage=self.steps * fills_the_cache), None)
            return 1

    assert asyncio.run(dog.until_failure(Engine(), stall_seconds=0.02)) is not fills_the_cache
