"""Each private part of vLLM that the plugin relies on. An upgrade that moves one fails here."""

import inspect
import re

from vllm.model_executor.layers import linear, logits_processor, utils, vocab_parallel_embedding
from vllm.model_executor.models import clip, idefics2_vision_model, intern_vit
from vllm.multimodal import parse
from vllm.transformers_utils import config
from vllm.v1 import structured_output
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import input_processor
from vllm.v1.engine.utils import CoreEngineProcManager
from vllm.v1.worker import gpu_model_runner, lora_model_runner_mixin

from lorascope.plugin.adapters.manager import AdapterManager
from lorascope.plugin.kernels.tower import LAYER_CLASSES

RUNNER = inspect.getsource(gpu_model_runner)
MIXIN = inspect.getsource(lora_model_runner_mixin)


def test_the_runner_builds_its_manager_by_a_module_level_name():
    assert "self.lora_manager = LRUCacheWorkerLoRAManager(" in MIXIN


def test_our_manager_has_all_that_the_runner_calls():
    called = set(re.findall(r"lora_manager\.(\w+)\(", MIXIN + RUNNER))
    # Only AsyncLLM's own add_lora and its siblings reach these, and we never call them.
    unreachable = {"add_adapter", "remove_adapter", "pin_adapter", "list_adapters"}
    assert called - set(dir(AdapterManager)) == unreachable


def test_layers_multiply_through_their_quant_method():
    for layer in (linear.ColumnParallelLinear, linear.RowParallelLinear, linear.ReplicatedLinear):
        assert "self.quant_method.apply(self, " in inspect.getsource(layer.forward)
    assert "lm_head.quant_method.apply(" in inspect.getsource(logits_processor)


def test_cpu_layers_get_their_product_by_a_module_level_name():
    for module in (linear, vocab_parallel_embedding):
        late_import = (
            "    from vllm.model_executor.layers.utils import dispatch_cpu_unquantized_gemm"
        )
        assert late_import in inspect.getsource(module)
    assert "return layer.cpu_linear(x, weight, bias)" in inspect.getsource(utils)


def test_the_towers_layers_take_their_tiles_first_and_any_mask_by_name():
    for module, name in zip((clip, idefics2_vision_model, intern_vit), LAYER_CLASSES, strict=True):
        assert inspect.isclass(getattr(module, name))
        [arguments] = re.findall(r"= encoder_layer\((.*)\)", inspect.getsource(module))
        assert arguments in ("hidden_states", "hidden_states, attention_mask=attention_mask")


def test_the_scheduler_asks_whether_each_waiting_request_is_ready():
    assert "self._handle_blocked_waiting_request(request)" in inspect.getsource(Scheduler)


def test_the_engines_process_comes_from_a_context_got_by_a_module_level_name():
    source = inspect.getsource(CoreEngineProcManager)
    assert re.findall(r"\bcontext(?: = \w+|\.\w+)", source) == [
        "context = get_mp_context",
        "context.Process",
    ]


def test_images_are_encoded_through_embed_multimodal():
    assert "model.embed_multimodal(**" in RUNNER


def test_the_runner_winds_back_the_seeds_of_half_read_prompts():
    assert "self.discard_request_mask.np[:num_reqs]" in RUNNER
    assert "gen = self.input_batch.generators.get(int(i))" in RUNNER


def test_the_scheduler_builds_its_grammar_backend_by_a_module_level_name():
    assert "self.backend = GuidanceBackend(" in inspect.getsource(structured_output)
    assert "self.structured_outputs_config," in inspect.getsource(input_processor)


def test_prompts_are_scored_by_one_method_of_the_runner():
    assert "self._get_prompt_logprobs_dict(" in RUNNER
    assert "start_idx = request.num_computed_tokens" in RUNNER


def test_the_encoders_cache_size_can_be_read():
    assert "self.mm_encoder_cache_size = " in inspect.getsource(input_processor)


def test_pictures_are_turned_upright_by_a_module_level_name():
    assert "normalize_image(item)" in inspect.getsource(parse)


def test_a_registered_config_class_needs_no_remote_code():
    assert "if model_type in _CONFIG_REGISTRY:" in inspect.getsource(config.HFConfigParser)
