"""One budget of count and size, which the engine's memory profile and the requests both keep."""

import pytest

from tests.support.images import blotches, user
from tests.support.server import serving
from tests.support.tiny_families import TINY

LIMITS = '{"image": {"count": 4, "width": 900, "height": 900}}'
TILE = 256


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = TINY["internvl-qwen2"].write(tmp_path_factory.mktemp("budget"))
    flags = ("--limit-mm-per-prompt", LIMITS, "--max-num-batched-tokens", 512, "--max-num-seqs", 8)
    with serving(model, *flags, "--max-model-len", "4K", "--dtype", "float32") as server:
        yield server


def ask(server, *sizes, detail="auto"):
    """The tiles of each image and how many were reduced, or else the error's message."""
    body = {"messages": [user(*(blotches(n, s) for n, s in enumerate(sizes)), detail=detail)]}
    response = server.http.post("/v1/chat/completions", json=body | {"stop": "x", "max_tokens": 2})
    if response.is_error:
        return response.json()["error"]["message"]
    shown = server.http.post("/v1/chat/completions/render", json=body | {"max_tokens": 2}).json()
    assert len(shown["token_ids"]) == response.json()["usage"]["prompt_tokens"]
    tiles = [tokens // TILE for tokens in shown["image_tokens"]]
    return tiles, response.headers.get("x-lorascope-reduced-images")


def test_a_image_within_the_budget_is_left_alone(server):
    assert ask(server, (900, 900)) == ask(server, (900, 900), detail="original") == ([5], None)


def test_a_larger_image_is_resized_unless_it_is_original(server):
    assert ask(server, (2000, 2000)) == ask(server, (2000, 2000), detail="high") == ([5], "1")
    assert "allows 810,000" in ask(server, (2000, 2000), detail="original")


def test_a_shape_that_costs_more_than_was_profiled(server):
    assert ask(server, (800, 600)) == ([5], "1")
    assert "takes 3328 tokens, and the limit is 1280" in ask(server, (800, 600), detail="high")


def test_the_largest_admitted_request_runs(server):
    assert ask(server, *[(900, 900)] * 3) == ([5] * 3, None)
    assert ask(server, *[(1800, 900)] * 4) == ([3] * 4, "4")
    assert "the limit is 4" in ask(server, *[(8, 8)] * 5)
