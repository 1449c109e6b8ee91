"""What an image costs the front end: Lorascope's and stock `vllm serve`'s, one after the other."""

import statistics
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import torch

from benchmarks import photos, servers
from lorascope.config.settings import EngineFlags, Settings
from lorascope.engine.vllm.environment import prepare_environment
from lorascope.media.fetch.sources import ImageFile
from lorascope.media.image.prepare import Preparer
from lorascope.prompts.image_rule import ImageOptions
from lorascope.runtime.status import Status

PHOTOS, PAGES = 6, 16
RUNS = 5
TARGETS = {"photo": ("photo", 0.25), "resent": ("photo", 0.1), "page": ("page", 1)}


def cpu_milliseconds(server: servers.Server, images: Iterable[bytes]) -> float:
    """For each request, in the process that speaks HTTP. The engine has its own."""
    bodies = [photos.request_body(servers.BASE, content) for content in images]
    process = psutil.Process(server.pid)
    with server.client() as client:
        before = sum(process.cpu_times()[:2])
        for body in bodies:
            client.post("/v1/chat/completions", content=body).raise_for_status()
        return 1000 * (sum(process.cpu_times()[:2]) - before) / len(bodies)


def front_end_costs(
    server: servers.Server, jpegs: list[bytes], pngs: list[bytes]
) -> dict[str, float]:
    cpu_milliseconds(server, [*jpegs[:2], *pngs[:2]])
    return {
        "photo": cpu_milliseconds(server, jpegs[2:]),
        "resent": cpu_milliseconds(server, jpegs[2:]),
        "page": cpu_milliseconds(server, pngs[2:]),
    }


class Workers:
    """The threads that prepare images, without the server around them."""

    def __init__(self) -> None:
        prepare_environment()
        from lorascope.runtime.preparation import Preparation

        settings = Settings(model=servers.MODEL, engine_flags=EngineFlags({"dtype": "float32"}))
        prepared = Preparation(settings, Path(), Status())
        self._low = prepared.style.images.options("low")
        self._preparer = Preparer(prepared.plan.images)
        torch.set_num_threads(1)

    def pixel_error(self, jpeg: bytes) -> float:
        """The mean difference that the reduced decode makes to the model's input, out of 255."""
        full = ImageOptions(self._low.processor, self._low.max_aspect_ratio, shortcut="none")
        chunks = (self._preparer.prepare(ImageFile.of(jpeg), form) for form in (self._low, full))
        quick, exact = (chunk.features.item["pixel_values"].data for chunk in chunks)
        return (quick - exact).abs().mean().item() * 255 / 2

    def speed_up(self, images: list[bytes]) -> float:
        files = [ImageFile.of(content) for content in images[:6]] * 4

        def seconds(threads: ThreadPoolExecutor) -> float:
            start = time.perf_counter()
            list(threads.map(lambda file: self._preparer.prepare(file, self._low), files))
            return time.perf_counter() - start

        with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(2) as two:
            ratios = [seconds(one) / seconds(two) for _ in range(RUNS + 1)]
        return statistics.median(ratios[1:])


def main() -> None:
    jpegs = [photos.photo(n) for n in range(PHOTOS + 2)]  # Two of each warm the server up.
    pngs = [photos.page(n) for n in range(PAGES + 2)]
    with servers.lorascope() as server:
        ours = front_end_costs(server, jpegs, pngs)
    with servers.stock(servers.fastest_dtype()) as server:
        peer = front_end_costs(server, jpegs, pngs)
    print("| Front end's CPU, ms | Lorascope | Stock, first sight | Ratio | Target |")
    print("|---|---|---|---|---|")
    for name, (first, target) in TARGETS.items():
        ratio = ours[name] / peer[first]
        verdict = f"{target}{'' if ratio <= target else ', missed'}"
        print(f"| {name} | {ours[name]:.0f} | {peer[first]:.0f} | {ratio:.2f} | {verdict} |")
    workers = Workers()
    error = max(map(workers.pixel_error, jpegs))
    print(f"\nPhotos have {statistics.mean(map(len, jpegs)) / 1e6:.1f} MB.")
    print(f"Mean pixel error of the worst photo: {error:.2f}/255 (target: at most 1.5)")
    for name, images in (("photos", jpegs), ("pages", pngs)):
        print(f"Two workers against one, {name}: {workers.speed_up(images):.2f} (target: 1.7)")


if __name__ == "__main__":
    main()
