"""The changes that Lorascope makes to vLLM's private parts.

tests/engine/test_vllm_seams.py fails when an upgrade moves one of them.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from lorascope.plugin.options import CACHE_CAP_KEY, CONFIG_KEY, TEXT_TOKENS_KEY, extra
from lorascope.plugin.scheduler import who_yields

SCORED_AT_ONCE = 256  # Prompt tokens. Each takes a row as wide as the vocabulary.

Matmul = Callable[[Tensor], Tensor]
Around = Callable[[Tensor, Matmul], Tensor]  # Gets the input and the unchanged operation.


def install_adapter_manager() -> None:
    """Both model runners build their LoRA manager through this module-level name."""
    from vllm.v1.worker import lora_model_runner_mixin

    lora_model_runner_mixin.LRUCacheWorkerLoRAManager = _new_manager


def install_grammar_backend() -> None:
    """The scheduler builds its backend for structured output through this module-level name."""
    from vllm.v1 import structured_output

    structured_output.GuidanceBackend = _new_grammar_backend


def choose_grammar_backend(structured_outputs: Any) -> None:
    structured_outputs._backend = "guidance"


def skip_grammar_checks(input_processor: Any) -> None:
    """vLLM would compile each grammar on the event loop, and refuse some of our tokenizers."""
    input_processor.structured_outputs_config = None


def install_cache_cap() -> None:
    """vLLM's own flag sets the cache's size, and then does not look whether that much is free."""
    from vllm.v1.executor.abstract import Executor

    measure = Executor.determine_available_memory

    def capped(executor: Any) -> list[int]:
        cap = extra(executor.vllm_config, CACHE_CAP_KEY)
        return [min(free, cap or free) for free in measure(executor)]

    Executor.determine_available_memory = capped


def install_cpu_linear(choose: Callable[[Tensor, Any], Callable[..., Tensor] | None]) -> None:
    """Each unquantized layer gets its product through this module-level name. `choose` gets the
    weight and the engine's configuration, and may leave the layer to vLLM."""
    from vllm.config import get_current_vllm_config_or_none
    from vllm.model_executor.layers import utils

    dispatch = utils.dispatch_cpu_unquantized_gemm

    def ours_first(layer: Any, remove_weight: bool) -> None:
        layer.cpu_linear = choose(layer.weight, get_current_vllm_config_or_none())
        if layer.cpu_linear is None:
            dispatch(layer, remove_weight)
        elif remove_weight:
            layer.weight = nn.Parameter(layer.weight.new_empty(0), requires_grad=False)

    utils.dispatch_cpu_unquantized_gemm = ours_first


def install_turns() -> None:
    """The scheduler asks this method about each waiting request, and passes over a refused one."""
    from vllm.v1.core.sched.scheduler import Scheduler

    schedule, is_ready = Scheduler.schedule, Scheduler._handle_blocked_waiting_request

    def in_turn(scheduler: Any, *arguments: Any, **named: Any) -> Any:
        if extra(scheduler.vllm_config, CONFIG_KEY):
            slots = scheduler.lora_config.max_loras
            yields = who_yields(scheduler.running, scheduler.waiting, slots, time.time())
            scheduler._handle_blocked_waiting_request = lambda request: (
                is_ready(scheduler, request) and not yields(request)
            )
        return schedule(scheduler, *arguments, **named)

    Scheduler.schedule = in_turn


@contextmanager
def engine_process_from(new_process: Callable[..., Any]) -> Iterator[None]:
    """vLLM makes the engine's process with a context that it gets by this module-level name."""
    from vllm.v1.engine import utils

    get_context = utils.get_mp_context

    def with_our_process() -> Any:
        get_context()  # It also settles some variables for the process.
        return SimpleNamespace(Process=new_process)

    utils.get_mp_context = with_our_process
    try:
        yield
    finally:
        utils.get_mp_context = get_context


def install_config_classes(classes: Mapping[str, type]) -> None:
    """A config class in this table needs no remote code."""
    from vllm.transformers_utils.config import _CONFIG_REGISTRY

    _CONFIG_REGISTRY.update(classes)


def trust_image_orientation() -> None:
    """vLLM copies a picture each time it checks that it is upright, which ours always are."""
    from vllm.multimodal import parse

    parse.normalize_image = lambda image: image


def is_installed() -> bool:
    from vllm.v1.worker import lora_model_runner_mixin

    return lora_model_runner_mixin.LRUCacheWorkerLoRAManager is _new_manager


def _new_manager(vllm_config: Any, device: Any, embedding_modules: Any) -> Any:
    from vllm.lora.worker_manager import LRUCacheWorkerLoRAManager

    from lorascope.plugin.adapters.manager import AdapterManager

    if extra(vllm_config, CONFIG_KEY):
        return AdapterManager(vllm_config, device)
    return LRUCacheWorkerLoRAManager(vllm_config, device, embedding_modules)


def _new_grammar_backend(vllm_config: Any, tokenizer: Any, vocab_size: int) -> Any:
    from vllm.v1.structured_output.backend_guidance import GuidanceBackend

    from lorascope.plugin.grammar import GrammarBackend

    if (text_tokens := extra(vllm_config, TEXT_TOKENS_KEY)) is not None:
        return GrammarBackend(tokenizer, vocab_size, text_tokens)
    return GuidanceBackend(vllm_config, tokenizer=tokenizer, vocab_size=vocab_size)


def score_prompts_one_by_one(
    worker: Any, with_head_of: Callable[[int], AbstractContextManager[None]]
) -> None:
    """The runner gives the head a whole prompt's rows while it expects one for each request."""
    runner = worker.model_runner
    if not hasattr(runner, "_get_prompt_logprobs_dict"):
        return  # The V2 runner, which never has adapters.
    score = runner._get_prompt_logprobs_dict

    def one_by_one(hidden: Tensor, scheduled: Mapping[str, int]) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for name in [name for name in runner.num_prompt_logprobs if name in scheduled]:
            request = runner.requests[name]
            done, count = request.num_computed_tokens, scheduled[name]
            with with_head_of(request.lora_request.lora_int_id if request.lora_request else 0):
                for start in range(0, count, SCORED_AT_ONCE):
                    request.num_computed_tokens = done + start
                    scores |= score(hidden[start:], {name: min(count - start, SCORED_AT_ONCE)})
            request.num_computed_tokens = done
        return scores

    runner._get_prompt_logprobs_dict = one_by_one


def cache_tensors_of(worker: Any) -> list[Any]:
    return list(worker.model_runner.kv_caches)


def manager_of(worker: Any) -> Any:
    return worker.model_runner.lora_manager


def spare_seeds_in_mid_prompt(worker: Any) -> None:
    """The runner samples for a prompt that it has only half read, and then winds the request's
    generator back. A CPU's cannot be wound back, and the attempt would end the engine."""
    runner = worker.model_runner
    if runner.device.type != "cpu" or not hasattr(runner, "discard_request_mask"):
        return
    sample = runner.sample_tokens

    def without_their_seeds(grammar_output: Any) -> Any:
        generators, is_unread = runner.input_batch.generators, runner.discard_request_mask.np
        spared = {row: generators.pop(row) for row in list(generators) if is_unread[row]}
        try:
            return sample(grammar_output)
        finally:
            generators.update(spared)

    runner.sample_tokens = without_their_seeds


class _InterceptedMethod:
    def __init__(self, inner: Any, around: Around) -> None:
        self.inner = inner
        self.around = around

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.around(x, lambda x: self.inner.apply(layer, x, bias))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


def intercept_matmul(layer: Any, around: Around) -> None:
    """`quant_method.apply` sees this rank's shard, before any reduction across ranks."""
    layer.quant_method = _InterceptedMethod(layer.quant_method, around)
    layer.requires_unquantized_input = True


def extend_matmul(layer: Any, extend: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Like `intercept_matmul`, but before vLLM has repacked the weights, so the method must keep
    its type. `extend` gets the output and the input."""
    apply = layer.quant_method.apply
    layer.quant_method.apply = lambda layer, x, bias=None: extend(apply(layer, x, bias), x)
    layer.requires_unquantized_input = True


def intercept_forward(module: Any, around: Around) -> None:
    forward = module.forward
    module.forward = lambda x: around(x, forward)


def intercept_image_encoding(model: Any, around: Callable[..., Any]) -> None:
    """The runner ends a batch of images wherever a shared feature, such as our tag, changes."""
    model.embed_multimodal = partial(around, model.embed_multimodal)
