"""How one device's memory will split, before any weights load."""

import math
from dataclasses import dataclass

from lorascope.core.errors import CannotRunError
from lorascope.core.layout import Layout
from lorascope.core.naming import Naming, Part
from lorascope.core.units import GIB, format_bytes
from lorascope.engine.vllm.model import VllmModel
from lorascope.engine.vllm.preflight import Host, weight_bytes
from lorascope.engine.vllm.slot_size import FLOAT32_BYTES, SlotSize
from lorascope.vllm_compat.protocols import VllmConfig

AUTO_FIT = -1  # As --max-model-len: vLLM shortens the context to the cache that it measures.
SPARE_CACHE_TOKENS = 512  # The cache is cut into blocks, and vLLM keeps one for itself.
USUAL_CPU_CACHE_BYTES = 2 * GIB
# Guesses at what vLLM will measure on a GPU.
GRAPH_BYTES = GIB  # CUDA graphs, and the buffers of libraries.
HIDDEN_STATES_PER_TOKEN = 16  # Alive at once in a layer; most are the MLP's.
LOGITS_PER_SEQUENCE = 10  # Copies, while the sampler sorts them for top-p.


@dataclass(frozen=True)
class Needs:
    """In bytes, on one device. A step's own working memory is not counted."""

    weights: int
    adapters: int
    images: int
    token: int  # Of the cache.
    context: int  # In tokens.
    is_context_open: bool = False  # vLLM will shorten it to what fits.

    @property
    def least_cache(self) -> int:
        return self.token * (SPARE_CACHE_TOKENS + (0 if self.is_context_open else self.context))


@dataclass(frozen=True)
class MemorySplit:
    weights: int
    adapters: int
    images: int
    cache: int

    def __str__(self) -> str:
        return ", ".join(f"{use} {format_bytes(size)}" for use, size in vars(self).items())


def needs_of(read: VllmModel, config: VllmConfig, takes_images: bool) -> Needs:
    """Without adapters."""
    model, parallel, args = config.model_config, config.parallel_config, read.args
    weights = weight_bytes(read.tensors, read.value_bytes) // parallel.world_size
    if args.quantization and not read.quantization:
        weights //= 4  # vLLM quantizes them as they load, to a quarter at best.
    encoded = config.scheduler_config.encoder_cache_size if takes_images else 0
    cache_dtype = config.cache_config.cache_dtype
    heads = model.get_num_layers(parallel) * model.get_num_kv_heads(parallel)
    values = heads * model.get_head_size() * (1 if model.use_mla else 2)
    # Layers with a window or a state keep less than a whole context: vLLM is the judge there.
    keeps_less = model.get_sliding_window() or model.is_hybrid or model.is_attention_free
    return Needs(
        weights=max(weights - int(args.cpu_offload_gb * GIB), 0),
        adapters=0,
        images=encoded * model.get_hidden_size() * read.value_bytes,
        token=max(values, 1) * (1 if "8" in cache_dtype else read.value_bytes),
        context=model.max_model_len,
        is_context_open=args.max_model_len == AUTO_FIT or bool(keeps_less and not read.host.is_cpu),
    )


def cached_tokens(config: VllmConfig) -> int:
    """What one full context takes of the cache, as a number of tokens in every layer."""
    model = config.model_config
    context, window = model.max_model_len, model.get_sliding_window()
    windowed = (
        min(context, window + config.scheduler_config.max_num_batched_tokens) if window else context
    )
    if kinds := getattr(model.hf_config.get_text_config(), "layer_types", None):
        kept = {"sliding_attention": windowed, "linear_attention": 0, "mamba": 0, "conv": 0}
        return sum(kept.get(kind, context) for kind in kinds) // len(kinds)
    return 0 if model.is_hybrid or model.is_attention_free else windowed


def slot_size_of(layout: Layout, config: VllmConfig) -> SlotSize:
    parallel, layers = config.parallel_config, config.model_config.get_total_num_hidden_layers()
    share = math.ceil(layers / parallel.pipeline_parallel_size) / layers if layers else 1
    return SlotSize.of(
        layout.layers,
        parallel.tensor_parallel_size,
        share,
        layout.mixtures.values(),
        layout.norm_values,
    )


def allowance_of(read: VllmModel, config: VllmConfig, image_tokens: int) -> int:
    """For what a GPU holds beyond `Needs`. The layers and the sampler do not run at once."""
    model, scheduler, parallel = (
        config.model_config,
        config.scheduler_config,
        config.parallel_config,
    )
    tokens = max(scheduler.max_num_batched_tokens, image_tokens)
    layers = tokens * HIDDEN_STATES_PER_TOKEN * model.get_hidden_size() * read.value_bytes
    sampler = scheduler.max_num_seqs * LOGITS_PER_SEQUENCE * model.get_vocab_size() * FLOAT32_BYTES
    # `Needs` spreads all weights evenly, but a pipeline's stages share only the language layers.
    canonical = Naming(read.family.modules).canonical
    ends = {n: t for n, t in read.tensors.items() if Part.of(canonical(n)) is not Part.LANGUAGE}
    uneven = weight_bytes(ends, read.value_bytes) * (parallel.pipeline_parallel_size - 1)
    return GRAPH_BYTES + max(layers, sampler) + uneven // parallel.world_size


def split_memory(host: Host, needs: Needs, cache_cap: int | None) -> MemorySplit:
    """On a GPU the cache gets what is left. On CPU it leaves most of that to other programs."""
    free = host.memory - needs.weights - needs.adapters - needs.images
    if free < needs.least_cache:
        raise CannotRunError(_shortfall(host, needs, free))
    if cache_cap is not None and cache_cap < needs.least_cache:
        raise CannotRunError(
            f"One full context needs {format_bytes(needs.least_cache)} of cache, and the cap is "
            f"{format_bytes(cache_cap)}: raise --kv-cache-gib, or lower --max-model-len."
        )
    wanted = min(max(USUAL_CPU_CACHE_BYTES, 4 * needs.least_cache), free // 4)
    usual = max(needs.least_cache, wanted) if host.is_cpu else free
    cache = usual if cache_cap is None else min(cache_cap, free)
    return MemorySplit(needs.weights, needs.adapters, needs.images, cache)


def _shortfall(host: Host, needs: Needs, free: int) -> str:
    least = MemorySplit(needs.weights, needs.adapters, needs.images, needs.least_cache)
    missing, tokens = needs.least_cache - free, free // needs.token - SPARE_CACHE_TOKENS
    remedies = {
        f"--max-model-len {tokens}": tokens >= SPARE_CACHE_TOKENS,
        "a lower --max-loras, --max-lora-rank or --lora-replacement-gib": needs.adapters > missing,
        "a lower --max-num-batched-tokens": needs.images > missing,
        "a higher --gpu-memory-utilization or --tensor-parallel-size": not host.is_cpu,
    }
    flags = "".join(f"{flag}; or " for flag, helps in remedies.items() if helps)
    return (
        f"The model does not fit: the {host.name} has {format_bytes(max(host.memory, 0))} for it, "
        f"and it needs {format_bytes(missing)} more ({least} for one context of {needs.context} "
        f"tokens). Give {flags}a smaller or quantized checkpoint."
    )
