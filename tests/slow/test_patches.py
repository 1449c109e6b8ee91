"""On a vLLM that has changed under a patch, the real server refuses to start and says which."""

import os
import re

import pytest
import vllm

from lorascope.vllm_compat.probes import PROBES
from tests.support.adapter_files import write_lora
from tests.support.experts import write_adapters, write_mixture
from tests.support.gpu_route import SLOT_TABLES, on_the_gpu_route
from tests.support.server import START_SECONDS, VLLM_PRELOADS_TCMALLOC, on_edited_vllm, starting
from tests.support.tiny_families import TINY
from tests.support.tiny_native import write_native

RUNNER = "vllm.v1.worker.gpu_model_runner"
RUNNER_V2 = "vllm.v1.worker.gpu"
FUSED_MOE = "vllm.model_executor.layers.fused_moe"


def renamed(word, inside="vllm"):
    return [inside, rf"\b{word}\b", r"\g<0>_renamed"]


def called_on_the_class(method, inside):
    """The method is still there, but what we put on the object is passed over."""
    return [inside, rf"([\w.]+)\.{method}\(", rf"type(\1).{method}(\1, "]


DECODER_PASSED_OVER = [
    "vllm.model_executor.models.idefics3",
    r"(self\.model\.text_model)\(",
    r"type(\1).forward(\1, ",
]
TARGETS_TAKEN_AWAY = {
    "config-classes": renamed("_CONFIG_REGISTRY"),
    "lora-support": renamed("is_lora_supported"),
    "upright-images": renamed("normalize_image"),
    "encoder-cache": renamed("encoder_cache_size"),
    "prespawn": renamed("get_mp_context"),
    "grammar-checks": renamed(r"self\.structured_outputs_config", "vllm.v1.engine.input_processor"),
    "adapter-gauge": renamed("gauge_lora_info"),
    "grammar-backend": renamed(r"self\.backend", "vllm.v1.structured_output"),
    "fair-scheduling": renamed("_handle_blocked_waiting_request"),
    "cache-zeroing": renamed("needs_kv_cache_zeroing"),
    "cpu-zeroing": renamed("_zero_block_ids"),
    "adapter-manager": renamed("load_lora_model"),
    "prompt-scores": renamed("_get_prompt_logprobs_dict"),
    "prefill-seeds": renamed("sample_tokens"),
    "grammar-backends": renamed(r"self\.backends", "vllm.v1.structured_output"),
    "prompt-scores-v2": renamed("compute_prompt_logprobs"),
    "graph-choice": renamed("_determine_batch_execution_and_padding"),
    "graph-choice-v2": renamed("get_num_active_loras_for_dispatch"),
    "kernel-metadata": renamed("token_mapping_meta"),
    "expert-kernels": renamed("is_lora_enabled"),
    "expert-orientation": renamed("load_weights", f"{FUSED_MOE}.routed_experts"),
    "expert-routing": renamed("forward_modular"),
    "expert-lora": renamed("apply_w2_lora"),
    "stage-buffer": renamed(r"self\.intermediate_tensors", RUNNER),
    "draft-checks": renamed(r"self\.speculative_config", "vllm.v1.engine.input_processor"),
    "sent-logprobs": renamed("request_states", "vllm.v1.engine"),
    "group-aborts": renamed("abort_requests"),
    "verification": renamed("_sample", RUNNER),
    "verification-v2": renamed("_verify", f"{RUNNER_V2}.spec_decode"),
    "nan-counts": renamed("_get_nans_in_logits"),
    "nan-counts-v2": [f"{RUNNER_V2}.model_runner", r"(def |self\.)sample\(", r"\1renamed("],
    "logits-processors": [
        "vllm.v1.worker",
        r"(self|input_batch)\.logitsprocs\b",
        r"\g<0>_renamed",
    ],
    "draft-buffer": [f"{RUNNER_V2}.model_runner", r"(def |self\.)prepare_inputs\(", r"\1renamed("],
    "ngram-kernel": renamed("propose", RUNNER_V2),
    "matmul": renamed("quant_method"),
    # Every module inherits a `forward`, so this one can only fall out of use.
    "embedding": [
        "vllm.model_executor.layers.vocab_parallel_embedding",
        r"def forward\(",
        "def __call__(",
    ],
    "logits": renamed("compute_logits"),
    "image-encoding": renamed("embed_multimodal"),
    "cpu-linear": renamed("dispatch_cpu_unquantized_gemm"),
    "decoder": DECODER_PASSED_OVER,
    "tile-by-tile": renamed("Idefics2EncoderLayer"),
    "minicpm-resampler": renamed("init_resampler"),
    "minicpm2-tower": renamed("init_vision_module"),
    "minicpm2-features": renamed("get_vision_hidden_states"),
    "phi3v-images": renamed("_process_image_input"),
}
FAMILIES = {"minicpm": "minicpm-v2", "phi3v": "phi3-vision"}
FOR_GPUS = ("graph-choice", "kernel-metadata", "expert-lora")
FOR_DRAFTS = ("draft-", "verification", "nan-counts", "logits-processors", "ngram-kernel")
FOR_MIXTURES = ("expert-orientation", "expert-routing", "expert-lora")
NEEDED = {patch.name for patch in PROBES if patch.is_needed}

# Each group is probed at one moment of the start, so one start shows all of its misses.
BEHAVIOUR_CHANGED = {
    "while planning": {
        "config-classes": ["vllm.transformers_utils.config", "model_type in _CONFIG_REGISTRY", "0"],
        "lora-support": ["vllm.config.lora", "is_lora_supported", "_model_info.supports_lora"],
        "upright-images": ["vllm.multimodal.parse", r"normalize_image\(item\)", "item.copy()"],
        "encoder-cache": [
            "vllm.v1.core.encoder_cache_manager",
            r"scheduler_config\.max_num_encoder_input_tokens",
            "1",
        ],
    },
    "in the scheduler": {
        "grammar-backend": ["vllm.v1.structured_output", "=stop_token_ids", "=None"],
        "grammar-backends": ["vllm.v1.structured_output", "=stop_token_ids", "=None"],
        "fair-scheduling": ["vllm.v1.core.sched.scheduler", "if not ready_to_schedule", "if 0"],
        "cache-zeroing": ["vllm.v1.core", r"if self\._record_new_block_ids\b", "if 0"],
    },
    "while loading": {"adapter-manager": called_on_the_class("load_lora_model", "vllm.v1.worker")},
    "on a GPU": {
        "kernel-metadata": [
            "vllm.lora.punica_wrapper.punica_gpu",
            r"prepare_tensors\(self\.token_lora_indices",
            r"\g<0>.flip(0)",
        ],
        "graph-choice": called_on_the_class("_determine_batch_execution_and_padding", RUNNER),
        "graph-choice-v2": [
            "vllm.v1.worker.gpu.model_runner",
            r"= get_num_active_loras_for_dispatch\(",
            "= __import__('sys').modules['vllm.v1.worker.gpu.lora_utils']"
            ".get_num_active_loras_for_dispatch(",
        ],
        "expert-kernels": [
            "vllm.model_executor.layers.fused_moe.config",
            "is_lora_enabled: bool = False",
            "is_lora_enabled = False",
        ],
    },
    "after the warm-up": {
        "prespawn": [
            "vllm.v1.engine.utils",
            r"context = get_mp_context\(\)",
            "context = __import__('multiprocessing').get_context('spawn')",
        ],
        "grammar-checks": [
            "vllm.v1.engine.input_processor",
            r"self\.structured_outputs_config,",
            "self.vllm_config.structured_outputs_config,",
        ],
        "draft-checks": [
            "vllm.v1.engine.input_processor",
            r"self\.speculative_config,",
            "self.vllm_config.speculative_config,",
        ],
        "sent-logprobs": [
            "vllm.v1.engine.output_processor",
            r"logprobs\[-num_new_tokens:\]",
            "logprobs[:num_new_tokens]",
        ],
        "group-aborts": [
            "vllm.v1.engine.core",
            r"finish_requests\(request_ids,",
            "finish_requests([n for n in request_ids if n in self.scheduler.requests],",
        ],
        "verification": called_on_the_class("_sample", RUNNER),
        "verification-v2": called_on_the_class("_verify", f"{RUNNER_V2}.spec_decode"),
        "nan-counts": called_on_the_class("_get_nans_in_logits", RUNNER),
        "nan-counts-v2": called_on_the_class("sample", f"{RUNNER_V2}.model_runner"),
        "logits-processors": [
            "vllm.v1.worker.gpu_input_batch",
            r"logitsprocs=self\.logitsprocs",
            "logitsprocs=LogitsProcessors()",
        ],
        "draft-buffer": called_on_the_class("prepare_inputs", f"{RUNNER_V2}.model_runner"),
        "ngram-kernel": called_on_the_class("propose", f"{RUNNER_V2}.model_runner"),
        "adapter-gauge": [
            "vllm.v1.metrics.loggers",
            r"self\.gauge_lora_info = self\._gauge_cls\(",
            "self.gauge_lora_info = type('G', (self._gauge_cls,), {'clear': lambda _: None})(",
        ],
        "adapter-manager": ["vllm.v1.worker", r"self\.lora_manager\.set_active_adapters", "slice"],
        "prompt-scores": [RUNNER, r"start_idx = request\.num_computed_tokens", "start_idx = 0"],
        "prompt-scores-v2": [
            "vllm.v1.worker.gpu.sample.prompt_logprob",
            r"= logits_fn\(prompt_hidden_states\[start_idx:end_idx\]",
            r"\g<0>.clone()",
        ],
        "cpu-zeroing": called_on_the_class("_zero_block_ids", RUNNER),
        "prefill-seeds": called_on_the_class("sample_tokens", "vllm.v1.worker.gpu_worker"),
        "matmul": [
            "vllm.model_executor.layers.logits_processor",
            r"lm_head\.quant_method\.apply",
            "lm_head.quant_method.inner.apply",
        ],
        "image-encoding": called_on_the_class("embed_multimodal", "vllm.v1.worker"),
        "cpu-linear": [
            "vllm.model_executor.layers.utils",
            r"return layer\.cpu_linear\(x, weight, bias\)",
            "return (layer.cpu_linear if not weight.numel() else torch.nn.functional.linear)"
            "(x, weight, bias)",
        ],
        "decoder": DECODER_PASSED_OVER,
        "tile-by-tile": [
            "vllm.model_executor.models.idefics2_vision_model",
            r"= encoder_layer\(",
            "= type(encoder_layer).forward(encoder_layer, ",
        ],
    },
}


def patches_named_in_the_refusal(edits, *arguments, as_on_a_gpu=False):
    changes, flags = on_edited_vllm(edits), ("--dtype", "float32")
    if as_on_a_gpu:
        route, flags = on_the_gpu_route(), ("--dtype", "half", *SLOT_TABLES)
        paths = os.pathsep.join([changes["PYTHONPATH"], route["PYTHONPATH"]])
        changes |= route | {"PYTHONPATH": paths}
    with starting(*arguments, *flags, "--max-model-len", 2048, **changes) as server:
        server.await_line(r"(?m)^lorascope: |Lorascope is ready|Traceback", may_exit=True)
        assert "Lorascope is ready" not in server.log.read_text()
        assert server.process.wait(START_SECONDS) == 2
        [refusal] = re.findall(r"(?m)^lorascope: .*", server.log.read_text())
    named = rf"The patch '([\w-]+)' does not fit vLLM {re.escape(vllm.__version__)}"
    return set(re.findall(named, refusal))


@pytest.fixture
def with_adapter(tiny_model, tmp_path):
    return tiny_model, "--lora-modules", f"a={write_lora(tmp_path / 'adapter')}"


def with_tuned_experts(folder):
    write_adapters(write_mixture(folder / "model"), folder, ["stacks"])
    return folder / "model", "--lora-modules", f"a={folder / 'stacks'}"


def test_no_patch_is_left_out():
    assert set(TARGETS_TAKEN_AWAY) == {patch.name for patch in PROBES}


@pytest.mark.parametrize("name", sorted(NEEDED))
def test_a_missing_target_stops_the_start(name, with_adapter, tmp_path):
    if name == "prespawn" and VLLM_PRELOADS_TCMALLOC:
        pytest.skip("this build of vLLM gets no prespawned process")
    family = next((FAMILIES[start] for start in FAMILIES if name.startswith(start)), None)
    arguments = [TINY[family].write(tmp_path / "model")] if family else with_adapter
    if name == "stage-buffer":
        arguments = write_native("llava", tmp_path / "model"), "--pipeline-parallel-size", 2
    if name in FOR_MIXTURES:
        arguments = with_tuned_experts(tmp_path)
    if name.startswith(FOR_DRAFTS):
        arguments = *arguments, "--speculate"
    edits, as_on_a_gpu = [TARGETS_TAKEN_AWAY[name]], name.startswith(FOR_GPUS)
    assert patches_named_in_the_refusal(edits, *arguments, as_on_a_gpu=as_on_a_gpu) == {name}


@pytest.mark.parametrize("moment", BEHAVIOUR_CHANGED)
def test_a_target_that_stays_but_behaves_otherwise_stops_the_start(moment, with_adapter):
    edits = {name: edit for name, edit in BEHAVIOUR_CHANGED[moment].items() if name in NEEDED}
    expected = set(edits) - ({"prespawn"} if VLLM_PRELOADS_TCMALLOC else set())
    options = {"as_on_a_gpu": moment == "on a GPU"}
    arguments = *with_adapter, *["--speculate"] * (moment == "after the warm-up")
    assert patches_named_in_the_refusal(list(edits.values()), *arguments, **options) == expected


def test_experts_that_are_packed_otherwise_stop_the_start(tmp_path):
    edit = [r"prepack_moe_weight\(weight,", "prepack_moe_weight(weight.flip(1),"]
    edits = [[module, *edit] for module in ("vllm._custom_ops", "vllm._cpu_ops")]
    assert patches_named_in_the_refusal(edits, *with_tuned_experts(tmp_path)) == {"expert-routing"}


def test_an_override_that_is_passed_over_stops_the_start(tmp_path):
    edit = [
        "vllm.model_executor.models.phi3v",
        r"self\._process_image_input\(",
        "Phi3VForCausalLM._process_image_input(self, ",
    ]
    model = TINY["phi3-vision"].write(tmp_path / "model")
    assert patches_named_in_the_refusal([edit], model) == {"phi3v-images"}
