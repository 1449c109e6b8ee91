"""All that the engine needs to start on this host, or the reason why it cannot."""

import logging
from dataclasses import dataclass

from lorascope.config.settings import Settings
from lorascope.core.errors import CannotRunError
from lorascope.engine.interface import AdapterCapacity
from lorascope.engine.vllm.config import engine_config
from lorascope.engine.vllm.host import set_up_environment
from lorascope.engine.vllm.image_processor import ImageProcessor
from lorascope.engine.vllm.memory import MemorySplit, needs_of, split_memory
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


def plan_engine(settings: Settings, model: VllmModel, capacity: AdapterCapacity) -> EnginePlan:
    check_host(model.host, model.quantization, model.args.dtype)
    if model.host.is_cpu and model.config.is_mm_prefix_lm:
        log.warning(
            "This model's image tokens should attend to later ones, which vLLM cannot do on "
            "CPU: answers about images will differ from a GPU's."
        )
    set_up_environment(model.host, model.args, model.quantization)
    config = engine_config(settings, model, capacity)
    daemon.trust_image_orientation()
    with as_startup_error():
        images = ImageProcessor(model)
    daemon.grow_encoder_cache(config.scheduler_config, images.budget.tokens)
    if misses := probe_patches("daemon"):
        raise CannotRunError(*misses)
    cache, needs = config.cache_config, needs_of(model, config, capacity, images.budget.count > 0)
    cap = min(filter(None, [settings.kv_cache_bytes, cache.kv_cache_memory_bytes]), default=None)
    memory = split_memory(model.host, needs, cap)
    if model.host.is_cpu and cache.kv_cache_memory_bytes is None:
        cache.kv_cache_memory_bytes = memory.cache
    return EnginePlan(config, images, memory)
