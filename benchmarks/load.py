"""The requests of the benchmarks, and a client that times them."""

import base64
import io
import random
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import httpx
from PIL import Image

OUTPUT_TOKENS = 32
PROMPT_WORDS = 200
WORDS = ("red", "table", "river", "seven", "open", "green", "paper", "walk", "house", "light")

Json = dict[str, Any]


def words(rng: random.Random, count: int = PROMPT_WORDS) -> list[Json]:
    return [{"type": "text", "text": " ".join(rng.choices(WORDS, k=count))}]


def images(rng: random.Random, count: int = 1) -> list[Json]:
    return [*(image_part(rng) for _ in range(count)), {"type": "text", "text": "Describe it."}]


def image_part(rng: random.Random, size: tuple[int, int] = (512, 512)) -> Json:
    image = Image.frombytes("RGB", (16, 16), rng.randbytes(16 * 16 * 3)).resize(size)
    file = io.BytesIO()
    image.save(file, "JPEG")
    url = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


CONTENT = {"text": words, "image": images}
REQUESTS = {"text": 16, "image": 8}


def ask(
    client: httpx.Client, model: str, messages: list[Json], tokens: int = OUTPUT_TOKENS
) -> None:
    fields = {"max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    body = {"model": model, "messages": messages, **fields}
    usage = client.post("/v1/chat/completions", json=body).raise_for_status().json()["usage"]
    if usage["completion_tokens"] != tokens:
        raise RuntimeError(f"Expected {tokens} output tokens, got {usage}")


def register(client: httpx.Client, adapters: Mapping[str, Path]) -> None:
    for name, path in adapters.items():
        body = {"lora_name": name, "lora_path": str(path)}
        client.post("/v1/load_lora_adapter", json=body).raise_for_status()


def chats(kind: str, count: int) -> list[list[Json]]:
    """They never repeat, so no cache has them."""
    return [[{"role": "user", "content": CONTENT[kind](random.Random())}] for _ in range(count)]


def requests_per_second(
    client: httpx.Client, models: Sequence[str], kind: str, count: int = 0, at_once: int = 8
) -> float:
    """The requests go to `models` in turn."""
    messages = chats(kind, count or REQUESTS[kind])
    start = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(partial(ask, client), cycle(models), messages))
    speed = len(messages) / (time.perf_counter() - start)
    print(f"  {kind}, {models[0]}: {speed:.3f}", file=sys.stderr, flush=True)
    return speed
