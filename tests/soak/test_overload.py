"""Ten times as many clients as places, for SOAK_SECONDS, while an adapter keeps changing."""

import asyncio
import itertools
import os
import statistics
import time

from lorascope.core.units import MIB
from tests.soak.traffic import SWAPPED, VERSIONS, publish
from tests.support.server import eventually, serving

SECONDS = float(os.environ.get("SOAK_SECONDS", 900))
PLACES, SWAP_SECONDS = 16, 6
KINDS = [
    *["plain", "streamed"] * 4,
    "searched",
    "constrained",
    "cancelled",
    "cancelled",
    "bad",
    "bad",
]


def test_only_right_answers_and_refusals_with_level_memory(flags, traffic, lora_dir, peft_adapters):
    memory = []

    async def soak(server):
        end = time.monotonic() + SECONDS

        def operate():
            for version in itertools.takewhile(
                lambda _: time.monotonic() < end, itertools.cycle(VERSIONS)
            ):
                publish(peft_adapters / version, lora_dir / SWAPPED)
                time.sleep(SWAP_SECONDS)
                assert server.http.get("/ready").is_success
                memory.append(server.memory() / MIB)

        load = traffic.run(server.url, 10 * PLACES, KINDS, lambda: time.monotonic() > end)
        await asyncio.gather(load, asyncio.to_thread(operate))

    with serving(*flags, "--max-num-seqs", PLACES // 2) as server:
        asyncio.run(soak(server))
        eventually(lambda: server.metric("lorascope_places_taken") == 0)
        assert server.metric("lorascope_in_flight_bytes") == 0
        assert server.metric("lorascope_requests_total", outcome="failed") == 0
        assert "Traceback" not in server.log.read_text()
        preemptions = server.metric("vllm:num_preemptions_total")

    third = len(memory) // 3
    middle, last = statistics.median(memory[third:-third]), statistics.median(memory[-third:])
    print(f"Outcomes: {dict(traffic.outcomes)}. Preemptions: {preemptions:.0f}.")
    print(f"Memory: {middle:.0f} MiB in the middle third, and {last:.0f} MiB in the last.")
    assert {kind for kind, outcome in traffic.outcomes if outcome != 429} == set(KINDS)
    assert set(VERSIONS) <= set(traffic.versions_seen)
    assert last < 1.02 * middle
