"""The requests of the benchmarks, and a client that times them."""

import base64
import io
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
from PIL import Image

REQUESTS = 16
CONCURRENCY = 8
OUTPUT_TOKENS = 32
PROMPT_WORDS = 200
WORDS = ("red", "table", "river", "seven", "open", "green", "paper", "walk", "house", "light")


def text_content(rng: random.Random) -> list[dict[str, Any]]:
    return [{"type": "text", "text": " ".join(rng.choices(WORDS, k=PROMPT_WORDS))}]


def image_content(rng: random.Random) -> list[dict[str, Any]]:
    picture = Image.frombytes("RGB", (16, 16), rng.randbytes(16 * 16 * 3)).resize((512, 512))
    file = io.BytesIO()
    picture.save(file, "JPEG")
    url = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
    return [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "Describe the picture."},
    ]


CONTENT = {"text": text_content, "image": image_content}


def requests_per_second(
    url: str, models: Sequence[str], kind: str, seed: str, count: int = REQUESTS
) -> float:
    """Send `count` requests, to `models` in turn. A new `seed` keeps them out of every cache."""
    rng = random.Random(seed)
    bodies = [
        {
            "model": models[index % len(models)],
            "messages": [{"role": "user", "content": CONTENT[kind](rng)}],
            "max_tokens": OUTPUT_TOKENS,
            "ignore_eos": True,
            "temperature": 0,
        }
        for index in range(count)
    ]
    with httpx.Client(base_url=url, timeout=1800) as client:

        def send(body: dict[str, Any]) -> None:
            usage = (
                client.post("/v1/chat/completions", json=body).raise_for_status().json()["usage"]
            )
            if usage["completion_tokens"] != OUTPUT_TOKENS:
                raise RuntimeError(f"Expected {OUTPUT_TOKENS} output tokens, got {usage}")

        start = time.perf_counter()
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            list(pool.map(send, bodies))
        return count / (time.perf_counter() - start)
