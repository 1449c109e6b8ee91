"""Every kind of adapter again, on the engine set-ups that GPU users have."""

import json

import pytest

from tests.support import mixed_batch
from tests.support.images import blotches, user
from tests.support.reference import Reference
from tests.support.server import on_edited_vllm, serving
from tests.support.tiny_native import write_native

SLOT_TABLES = ("--additional-config", json.dumps({"lorascope": {"slot_tables": True}}))
AS_ON_A_GPU = (*SLOT_TABLES, "--no-cpu-kernels")
BFLOAT16 = {"tolerance": 0.11, "margin": 2}  # PEFT in bfloat16 strays by 0.06 from itself.
SET_UPS = {
    "bfloat16": ("--dtype", "bfloat16"),
    "tensor-parallel-2": ("--tensor-parallel-size", 2),
    "slot-tables-on-2-ranks": (*AS_ON_A_GPU, "--tensor-parallel-size", 2, "--max-lora-rank", 70),
}
# On a GPU the warm-up makes it. On a CPU vLLM has no warm-up unless it compiles.
BUFFER_BETWEEN_STAGES = [
    "vllm.v1.worker.gpu_model_runner",
    r"assert self\.intermediate_tensors is not None",
    "self.intermediate_tensors = self.model.make_empty_intermediate_tensors("
    "self.max_num_tokens, self.dtype, self.device)",
]


@pytest.fixture(scope="module")
def reference(tiny_model):
    return Reference(tiny_model)


@pytest.fixture(scope="module", params=SET_UPS)
def set_up(request):
    return request.param


@pytest.fixture(scope="module")
def replies(set_up, tiny_model, peft_adapters, reference):
    with serving(
        *(tiny_model, "--served-model-name", "base", "--lora-dir", peft_adapters),
        *("--dtype", "float32", "--max-loras", 5, "--max-num-batched-tokens", 512),
        *SET_UPS[set_up],
        VLLM_PLUGINS="",  # Ours needs no entry point.
    ) as server:
        return mixed_batch.ask_all_at_once(server, reference)


@pytest.mark.parametrize("name", mixed_batch.NAMES)
def test_matches_peft(name, set_up, replies, reference, peft_adapters):
    limits = BFLOAT16 if set_up == "bfloat16" else {}
    mixed_batch.check(replies, reference, peft_adapters, name, **limits)


@pytest.mark.parametrize("flag", ["--pipeline-parallel-size", "--data-parallel-size"])
def test_no_probe_refuses_a_set_up_in_which_some_ranks_see_less(flag, tmp_path):
    reference = Reference(write_native("llava", tmp_path))  # vLLM cannot split Idefics3 in stages.
    messages = [user(blotches(1), "What?")]
    flags = ("--served-model-name=base", "--dtype=float32", flag, 2)
    with serving(reference.name, *flags, **on_edited_vllm([BUFFER_BETWEEN_STAGES])) as server:
        reference.check(reference.ask(server, "base", messages), messages, None)
