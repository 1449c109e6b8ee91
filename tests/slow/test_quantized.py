"""4-bit checkpoints, against transformers and PEFT on their dequantized weights."""

import shutil

import pytest
from safetensors.torch import save_file

from lorascope.core.units import GIB
from tests.engine.smolvlm.conftest import MODEL
from tests.support.every_family import ONE_IMAGE
from tests.support.images import user, word
from tests.support.kinds import KINDS, write_adapter
from tests.support.packing import ONE_KERNEL, write_packed
from tests.support.reference import BFLOAT16_TOLERANCE, Reference, load_model
from tests.support.server import serving

CACHE_GIB = 0.25


def packed_and_restored(model, folder, method, group):
    packed, restored = folder / "packed", folder / "restored"
    tensors = write_packed(model, packed, method, group)
    source = model if method != "gptq" else packed
    shutil.copytree(source, restored, ignore=shutil.ignore_patterns("*.safetensors", "quant*"))
    save_file(tensors, restored / "model.safetensors")
    return packed, restored


@pytest.mark.parametrize("method", ["awq", "compressed-tensors"])
def test_a_tiny_checkpoint(method, tiny_model, peft_adapters, tmp_path):
    packed, restored = packed_and_restored(tiny_model, tmp_path, method, 128)
    adapters, reference = tmp_path / "adapters", Reference(restored)
    adapter = shutil.copytree(peft_adapters / "all-linear", adapters / "tuned")
    flags = ("--served-model-name", "base", "--lora-dir", adapters, "--kv-cache-gib", CACHE_GIB)
    with serving(packed, *flags, **ONE_KERNEL) as server:
        base, tuned = (reference.ask(server, name, ONE_IMAGE) for name in ("base", "tuned"))
        refusal = server.load("dora", shutil.copytree(peft_adapters / "dora", adapters / ".dora"))
        cache = server.metric("lorascope_memory_bytes", use="cache")
    reference.check(base, ONE_IMAGE, None, BFLOAT16_TOLERANCE)
    reference.check(tuned, ONE_IMAGE, adapter, BFLOAT16_TOLERANCE, margin=2)
    unrounded = reference.error(base, load_model(tiny_model), reference.inputs(ONE_IMAGE))
    assert unrounded > 2 * BFLOAT16_TOLERANCE
    assert refusal.status_code == 400
    assert "stored quantized" in refusal.text
    assert 0.9 * CACHE_GIB < cache / GIB <= CACHE_GIB


def test_smolvlm_reads_a_word_and_serves_an_adapter(tmp_path):
    packed, restored = packed_and_restored(MODEL, tmp_path, "gptq", 32)
    adapter = write_adapter(restored, KINDS["all-linear"], tmp_path / "tuned", 0.1)
    messages, reference = (
        [user(word("TIGER"), "What is written here?", detail="low")],
        Reference(restored),
    )
    with serving(
        packed, "--served-model-name", "base", "--lora-modules", f"tuned={adapter}", **ONE_KERNEL
    ) as server:
        assert "tiger" in server.answer("base", messages, max_tokens=16).lower()
        reply = reference.ask(server, "tuned", messages)
    # Thirty layers add up more rounding than the tiny model's two.
    reference.check(reply, messages, adapter, 5 * BFLOAT16_TOLERANCE, 2, size={"longest_edge": 512})
