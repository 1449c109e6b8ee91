import pytest

from tests.soak.traffic import STEADY, SWAPPED, VERSIONS, Traffic, publish


@pytest.fixture
def lora_dir(peft_adapters, tmp_path):
    for name in STEADY:
        publish(peft_adapters / name, tmp_path / "served" / name)
    publish(peft_adapters / VERSIONS[0], tmp_path / "served" / SWAPPED)
    return tmp_path / "served"


@pytest.fixture
def flags(tiny_model, lora_dir):
    return (
        *(tiny_model, "--served-model-name", "base", "--lora-dir", lora_dir, "--dtype", "float32"),
        *("--max-num-batched-tokens", 320, "--max-loras", 2, "--image-cache-gib", 0.02),
        # So small that requests are preempted.
        *("--max-model-len", 2560, "--kv-cache-memory-bytes", 7 * 2**20),
    )


@pytest.fixture
def traffic(tiny_model, peft_adapters, tmp_path):
    return Traffic(tiny_model, peft_adapters, tmp_path / "digests")
