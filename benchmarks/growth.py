"""How time and memory grow at ten times the usual turns, images and adapters."""

import random
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from transformers import AutoConfig

from benchmarks import servers
from benchmarks.adapters import write_adapters
from benchmarks.load import Json, ask, images, register, words
from benchmarks.memory import forget_peak, peak_mib
from benchmarks.report import RUNS, Row, print_table

TIMES = 10
USUAL = {"turns": 10, "images": 1, "adapters": 20}
WORDS_PER_TURN = 10
# Or a small request fits in memory that malloc has kept, and seems to take none.
NO_POOLS = {"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=65536:glibc.malloc.trim_threshold=0"}
LEAST_MIB = 0.1  # The kernel counts a process's pages in batches.

Work = Callable[[], object]


def turns(count: int) -> list[Json]:
    roles = (["user", "assistant"] * count)[:-1]
    return [{"role": role, "content": words(random.Random(), WORDS_PER_TURN)} for role in roles]


def album(count: int) -> list[Json]:
    return [{"role": "user", "content": images(random.Random(), count)}]


def work_of(kind: str, count: int, client: httpx.Client, adapter: Path) -> Work:
    if kind == "adapters":
        return partial(register, client, {f"{count}-{n}": adapter for n in range(count)})
    return partial(ask, client, servers.BASE, {"turns": turns, "images": album}[kind](count), 1)


def tidy_up(client: httpx.Client) -> None:
    """The engine keeps a request's pixels until the next, whose own memory they would hide."""
    for card in client.get("/v1/models").json()["data"]:
        if card["id"] != servers.BASE:
            body = {"lora_name": card["id"]}
            client.post("/v1/unload_lora_adapter", json=body).raise_for_status()
    ask(client, servers.BASE, turns(1), 1)


def seconds(pid: int, work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def added_mib(pid: int, work: Work) -> float:
    forget_peak(pid)
    before = peak_mib(pid)
    work()
    return max(peak_mib(pid) - before, LEAST_MIB)


def arithmetic(tokens: int) -> int:
    """The language layers' multiplications for a prompt. Attention's grow with its square."""
    text = AutoConfig.from_pretrained(servers.MODEL).text_config
    keys = text.head_dim * text.num_key_value_heads
    per_token = 2 * text.hidden_size + 2 * keys + 3 * text.intermediate_size + tokens
    return text.num_hidden_layers * text.hidden_size * tokens * per_token


def tokens_in(client: httpx.Client, messages: list[Json]) -> int:
    return client.post("/tokenize", json={"messages": messages}).raise_for_status().json()["count"]


def measure(
    cost: Callable[[int, Work], float], adapter: Path, environment: Mapping[str, str]
) -> list[Row]:
    flags = [*servers.shared_flags(), "--lora-dir", str(adapter.parents[1])]
    rows = []
    with (
        servers.lorascope_on(servers.MODEL, flags, environment) as server,
        server.client() as client,
    ):

        def cost_of(kind: str, count: int) -> float:
            tidy_up(client)
            return cost(server.pid, work_of(kind, count, client, adapter))

        for kind, usual in USUAL.items():
            # What unloaded adapters have freed would hold later ones, which would seem to be free.
            runs = 1 if kind == "adapters" and cost is added_mib else RUNS
            counts = usual, usual * TIMES
            costs = [[cost_of(kind, count) for count in counts] for _ in range(runs)]
            less, more = zip(*costs, strict=True)
            target = float(TIMES)
            if kind == "turns":
                short, long = (tokens_in(client, turns(count)) for count in counts)
                target = arithmetic(long) / arithmetic(short) if cost is seconds else long / short
            rows.append(Row(f"{counts[1]} {kind} against {usual}", more, less, target, True))
    return rows


def main() -> None:
    with TemporaryDirectory() as scratch:
        [adapter] = write_adapters(servers.MODEL, Path(scratch, servers.SHELF), 1, 8)
        print_table("Seconds", "Ten times", "Usual", measure(seconds, adapter, {}))
        print_table("Added MiB", "Ten times", "Usual", measure(added_mib, adapter, NO_POOLS))


if __name__ == "__main__":
    main()
