import shutil

import pytest

from tests.support.reference import Reference
from tests.support.server import eventually, serving


@pytest.fixture(scope="package")
def lora_dir(peft_adapters, tmp_path_factory):
    return shutil.copytree(peft_adapters, tmp_path_factory.mktemp("served"), dirs_exist_ok=True)


@pytest.fixture(scope="package")
def media(tmp_path_factory):
    return tmp_path_factory.mktemp("media")


@pytest.fixture(scope="package")
def server(tiny_model, lora_dir, media):
    with serving(
        *(tiny_model, "--served-model-name", "base", "alias", "--lora-dir", lora_dir),
        *("--dtype", "float32", "--allow-private-media", "--max-loras", 5),
        *("--allowed-local-media-path", media),
        # Small steps cut prompts, and images, in two.
        *("--max-num-batched-tokens", 320, "--max-num-seqs", 32),
    ) as server:
        yield server


@pytest.fixture(scope="package")
def reference(tiny_model):
    return Reference(tiny_model)


@pytest.fixture
def shelf(lora_dir, request):
    """A folder that clients may load from, and that the server does not follow."""
    return lora_dir / f".{request.node.name}".replace("/", "-")


@pytest.fixture
def long_stream(server):
    """Start a stream that is still running when the test acts on the server."""

    def start(model, **fields):
        messages = [{"role": "user", "content": "Go on."}]
        fields = {"max_tokens": 800, "ignore_eos": True, **fields}
        stream = server.chat(model, messages, stream=True, **fields)
        stream.first_chunk = next(stream)  # How many tokens it holds depends on timing.
        eventually(lambda: server.metric("vllm:num_requests_running"))
        return stream

    return start


@pytest.fixture
def token(reference):
    return reference.processor.tokenizer.convert_tokens_to_ids
