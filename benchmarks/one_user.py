"""One user with an adapter, against llama.cpp with the base model in 16 bits."""

import argparse
import json
import random
import statistics
import sys
import time
from collections import defaultdict
from contextlib import AbstractContextManager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks import servers
from benchmarks.adapters import write_adapters
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.load import Json, image_part
from benchmarks.report import RUNS, Row, print_table

TOKENS = 256
SIZE = 1024, 512  # Two tiles and an overview. llama.cpp cannot be made to take a single tile.
SPEED, FIRST_TOKEN = "tokens/s on free text", "first token about an image, s"
FORMATS, FLASH_ATTENTION = ("f16", "bf16"), ("on", "off")
SPEED_TARGET = 0.8

Figures = dict[str, list[float]]


def timed(client: httpx.Client, model: str, content: list[Json], tokens: int) -> tuple[float, Json]:
    """The seconds until a streamed answer's end, and its usage."""
    body = {"model": model, "messages": [{"role": "user", "content": content}], "temperature": 0}
    body |= {"max_tokens": tokens, "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    start = time.perf_counter()
    *_, last, _ = (
        client.post("/v1/chat/completions", json=body).raise_for_status().text.split("data: ")
    )
    seconds, usage = time.perf_counter() - start, json.loads(last)["usage"]
    if usage["completion_tokens"] != tokens:
        raise RuntimeError(f"Expected {tokens} output tokens, got {usage}")
    return seconds, usage


def measure(starting: AbstractContextManager[servers.Server], model: str, figures: Figures) -> None:
    def look() -> tuple[float, Json]:
        question = {"type": "text", "text": "Describe it."}
        return timed(client, model, [image_part(random.Random(), SIZE), question], 1)

    with starting as server, server.client() as client:
        look()
        seconds, usage = look()
        figures[FIRST_TOKEN].append(seconds)
        seconds, _ = timed(client, model, [{"type": "text", "text": "Tell a long story."}], TOKENS)
        figures[SPEED].append(TOKENS / seconds)
    latest = ", ".join(f"{values[-1]:.3g} {name}" for name, values in figures.items())
    print(f"  {model}: {latest}, of {usage['prompt_tokens']} tokens", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--converter", type=Path, required=True, help="convert_hf_to_gguf.py")
    arguments = parser.parse_args()
    ours, peers = defaultdict(list), defaultdict(lambda: defaultdict(list))
    with TemporaryDirectory() as scratch:
        peer = LlamaCpp(arguments.llama_server, arguments.converter, Path(scratch))
        for number_format in FORMATS:
            peer.convert(number_format, max(SIZE))
        adapters = write_adapters(servers.MODEL, Path(scratch), 1, 8)
        flags = servers.shared_flags(adapters, json.dumps({"size": {"longest_edge": max(SIZE)}}))
        for _ in range(RUNS):
            measure(servers.lorascope_on(servers.MODEL, flags), adapters[0].name, ours)
            for number_format, flash in product(FORMATS, FLASH_ATTENTION):
                name = f"{number_format}, flash attention {flash}"
                measure(peer.serving(number_format, "--flash-attn", flash), name, peers[name])

    rows = []
    for figure, best, target in ((SPEED, max, SPEED_TARGET), (FIRST_TOKEN, min, 1)):
        _, name = best((statistics.median(own[figure]), name) for name, own in peers.items())
        rows.append(
            Row(f"{figure} ({name})", ours[figure], peers[name][figure], target, best is min)
        )
    print_table("One user (llama.cpp's best set-up)", "Lorascope", "llama.cpp", rows)
    print(f"\nllama-server: {peer.build}")


if __name__ == "__main__":
    main()
