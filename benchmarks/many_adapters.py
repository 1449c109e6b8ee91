"""Lorascope against itself: 32 adapters at once against the base, and DoRA against LoRA."""

from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks import servers
from benchmarks.adapters import write_adapters
from benchmarks.load import register, requests_per_second
from benchmarks.report import RUNS, Row, print_table

REGISTERED, IN_FLIGHT, FEW = 200, 32, 4
MANY_TARGET, DORA_TARGET = 0.7, 0.85


def speeds(client: httpx.Client, plain: list[str], dora: list[str]) -> list[Row]:
    """Each run of many takes adapters that are in no slot, so it pays for moving them in."""
    runs = defaultdict(list)
    for run in range(RUNS):
        for name, models in (("base", [servers.BASE]), ("many", plain[FEW + run * IN_FLIGHT :])):
            runs[name].append(requests_per_second(client, models, "text", IN_FLIGHT, IN_FLIGHT))
        for name, models in (("plain", plain[:FEW]), ("dora", dora)):
            runs[name].append(requests_per_second(client, models, "text"))
    many = f"{IN_FLIGHT} of {REGISTERED} adapters against the base"
    return [
        Row(many, runs["many"], runs["base"], MANY_TARGET),
        Row("DoRA against LoRA", runs["dora"], runs["plain"], DORA_TARGET),
    ]


def main() -> None:
    with TemporaryDirectory() as scratch:
        shelf = Path(scratch, servers.SHELF)
        plain = {path.name: path for path in write_adapters(servers.MODEL, shelf, REGISTERED, 8)}
        dora = {path.name: path for path in write_adapters(servers.MODEL, shelf, FEW, 8, dora=True)}
        flags = [*servers.shared_flags(), "--lora-dir", scratch]
        with servers.lorascope_on(servers.MODEL, flags) as server, server.client() as client:
            register(client, plain | dora)
            print_table("Requests/s on text", "This", "Against", speeds(client, [*plain], [*dora]))


if __name__ == "__main__":
    main()
