"""All that the engine needs to start on this host, or the reason why it cannot."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.encoder_budget import MultiModalBudget

from lorascope.config.settings import Settings
from lorascope.core.errors import CannotRunError
from lorascope.core.layout import Layout
from lorascope.core.units import format_bytes
from lorascope.engine.interface import AdapterCapacity
from lorascope.engine.vllm.config import engine_config
from lorascope.engine.vllm.fit import Budget
from lorascope.engine.vllm.host import set_up_environment
from lorascope.engine.vllm.image_processor import ImageProcessor
from lorascope.engine.vllm.memory import (
    AUTO_FIT,
    SPARE_CACHE_TOKENS,
    MemorySplit,
    allowance_of,
    cached_tokens,
    needs_of,
    slot_size_of,
    split_memory,
)
from lorascope.engine.vllm.model import VllmModel, as_startup_error
from lorascope.engine.vllm.preflight import check_host
from lorascope.vllm_compat import daemon
from lorascope.vllm_compat.probes import probe_patches
from lorascope.vllm_compat.protocols import VllmConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnginePlan:
    config: VllmConfig
    images: ImageProcessor
    memory: MemorySplit
    capacity: AdapterCapacity
    context: int  # An estimate, where vLLM will shorten it.
    allowance: int = 0  # The part of a GPU's planned cache that other uses are expected to take.


def plan_engine(
    settings: Settings, model: VllmModel, layout: Layout, *choices: AdapterCapacity
) -> EnginePlan:
    """`choices` run from the largest capacity to the smallest. A GPU gets the first that fits."""
    is_linear = model.checkpoint.has_linear_attention
    check_host(model.host, model.quantization, model.args.dtype, is_linear)
    if model.host.is_cpu and model.config.is_mm_prefix_lm:
        log.warning(
            "This model's image tokens should attend to later ones, which vLLM cannot do on "
            "CPU: answers about images will differ from a GPU's."
        )
    set_up_environment(model.host, model.args, model.quantization)
    config = engine_config(settings, model, choices[0])
    daemon.trust_image_orientation()
    with as_startup_error():
        images = ImageProcessor(model)
    daemon.grow_encoder_cache(config.scheduler_config, images.budget.tokens)
    if misses := probe_patches("daemon"):
        raise CannotRunError(*misses)
    if model.host.is_cpu:
        return _plan_for_cpu(settings, model, config, images, choices[0])
    return _plan_for_gpu(settings, model, layout, config, images, choices)


def _plan_for_cpu(
    settings: Settings,
    model: VllmModel,
    config: VllmConfig,
    images: ImageProcessor,
    capacity: AdapterCapacity,
) -> EnginePlan:
    needs = needs_of(model, config, images.has_tower)
    needs = replace(needs, adapters=capacity.known_values * model.value_bytes)
    memory = split_memory(model.host, needs, _cache_cap(settings, config))
    if config.cache_config.kv_cache_memory_bytes is None:
        config.cache_config.kv_cache_memory_bytes = memory.cache
    return EnginePlan(config, images, memory, capacity, needs.context)


def _plan_for_gpu(
    settings: Settings,
    model: VllmModel,
    layout: Layout,
    config: VllmConfig,
    images: ImageProcessor,
    choices: Sequence[AdapterCapacity],
) -> EnginePlan:
    budget, size = _budget_of(model, config, images), slot_size_of(layout, config)
    capacity = budget.choose(choices, size)
    adapters = size.bytes_for(capacity)
    memory = split_memory(model.host, budget.needs_with(adapters), _cache_cap(settings, config))
    must_shorten = budget.must_shorten(adapters)
    if must_shorten:
        model = replace(model, args=replace(model.args, max_model_len=AUTO_FIT))  # type: ignore[type-var]
    if must_shorten or capacity != choices[0]:
        config = engine_config(settings, model, capacity)
        daemon.grow_encoder_cache(config.scheduler_config, images.budget.tokens)
    context = _expected_context(budget, memory)
    _log_context(budget, adapters, context)
    return EnginePlan(config, images, memory, capacity, context, budget.allowance)


def _budget_of(model: VllmModel, config: VllmConfig, images: ImageProcessor) -> Budget:
    takes_images, image_tokens = images.has_tower, images.budget.tokens
    if takes_images and not image_tokens:  # The model's own largest size is the budget.
        with as_startup_error():
            largest = MultiModalBudget(config, MULTIMODAL_REGISTRY, enable_cache=False)
        image_tokens = largest.mm_max_toks_per_item.get("image", 0)
    return Budget(
        model.host.memory,
        needs_of(model, config, takes_images),
        allowance_of(model, config, image_tokens),
        image_tokens,
        None if model.args.max_model_len in (None, AUTO_FIT) else cached_tokens(config),
    )


def _cache_cap(settings: Settings, config: VllmConfig) -> int | None:
    caps = [settings.kv_cache_bytes, config.cache_config.kv_cache_memory_bytes]
    return min(filter(None, caps), default=None)


def _expected_context(budget: Budget, memory: MemorySplit) -> int:
    if budget.needs.is_context_open or not budget.must_shorten(memory.adapters):
        return budget.needs.context
    capped = memory.cache // budget.needs.token - SPARE_CACHE_TOKENS
    return min(capped, max(budget.tokens_beside(memory.adapters), budget.least_context))


def _log_context(budget: Budget, adapters: int, context: int) -> None:
    if budget.must_shorten(adapters):
        estimate = f": about {context}" if context < budget.needs.context else ""
        log.info(
            "The model's context of %d tokens may not fit this GPU, so vLLM will shorten it to "
            "what does%s. --max-model-len sets it.",
            budget.needs.context,
            estimate,
        )
    if not budget.needs.is_context_open and budget.tokens_beside(adapters) < context:
        log.warning(
            "A context of %d tokens leaves less than the %s allowed for a step and CUDA graphs, "
            "so vLLM may refuse it. If so, lower --max-model-len or --max-num-seqs, or raise "
            "--gpu-memory-utilization.",
            context,
            format_bytes(budget.allowance),
        )
