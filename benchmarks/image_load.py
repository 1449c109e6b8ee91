"""The daemon under a flood of images: how fast /health answers, and whether memory levels off."""

import itertools
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

from benchmarks import photos, servers
from lorascope.core.units import MIB
from tests.support.images import blotches, encoded
from tests.support.tiny_idefics3 import write_checkpoint

CLIENTS = 32
FLOOD_SECONDS = 30
DISTINCT_IMAGES, CHECKPOINTS = 2000, 8
CHAT = "/v1/chat/completions"


def health_milliseconds(url: str) -> list[float]:
    """This runs in a process of its own, so that it does not wait for the clients' threads."""
    times, end = [], time.monotonic() + FLOOD_SECONDS
    with httpx.Client(base_url=url) as client:
        while (start := time.monotonic()) < end:
            client.get("/health").raise_for_status()
            times.append(1000 * (time.monotonic() - start))
            time.sleep(0.02)
    return times


def flood(name: str, server: servers.Server) -> None:
    jpeg, numbers = photos.photo(0), itertools.count()
    with (
        server.client() as client,
        ProcessPoolExecutor(1, get_context("spawn")) as prober,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        prober.submit(photos.page, 0).result()  # Its imports are done before the flood begins.
        probe = prober.submit(health_milliseconds, server.url)

        def keep_sending(_: int) -> None:
            while not probe.done():
                body = photos.request_body(servers.BASE, photos.distinct_copy(jpeg, next(numbers)))
                client.post(CHAT, content=body).raise_for_status()

        list(clients.map(keep_sending, range(CLIENTS)))
    percentiles = statistics.quantiles(probe.result(), n=100)
    print(
        f"/health on {name}, during {next(numbers)} photos: median {percentiles[49]:.0f} ms, "
        f"99th percentile {percentiles[98]:.0f} ms (target: 100)"
    )


def memory(server: servers.Server) -> None:
    daemon, step = psutil.Process(server.pid), DISTINCT_IMAGES // CHECKPOINTS

    def send(number: int) -> None:
        image = encoded(blotches(number, (800 + number % 400, 600)), "JPEG")
        leaves = number % 10 == 0
        body = photos.request_body(servers.BASE, image, "high", 3000 if leaves else 1)
        with suppress(httpx.ReadTimeout):
            timeout = httpx.Timeout(600, read=0.05 if leaves else 600)
            client.post(CHAT, content=body, timeout=timeout).raise_for_status()

    print("\n| Distinct images | Front end, MiB | Engine, MiB |\n|---|---|---|")
    with server.client() as client:
        for done in range(step, DISTINCT_IMAGES + 1, step):
            with ThreadPoolExecutor(8) as clients:
                list(clients.map(send, range(done - step, done)))
            engine = sum(child.memory_info().rss for child in daemon.children(recursive=True))
            print(f"| {done} | {daemon.memory_info().rss // MIB} | {engine // MIB} |", flush=True)


def main() -> None:
    with servers.lorascope() as server:
        flood("SmolVLM", server)
    # With a tiny model the front end is the bottleneck, as it is beside a large GPU. Its caches
    # are made small too, so that they fill.
    caches = ["--image-cache-gib", "0.125", "--kv-cache-memory-bytes", str(64 * MIB)]
    with (
        TemporaryDirectory() as folder,
        servers.lorascope_on(str(write_checkpoint(Path(folder))), caches) as server,
    ):
        memory(server)
        flood("a tiny model", server)


if __name__ == "__main__":
    main()
