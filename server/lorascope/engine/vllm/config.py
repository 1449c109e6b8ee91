"""vLLM's whole configuration, with our plugin in it."""

from dataclasses import replace
from importlib.metadata import version

from vllm.usage.usage_lib import UsageContext

from lorascope.config.settings import Settings
from lorascope.core.errors import StartupError
from lorascope.engine.interface import AdapterCapacity
from lorascope.engine.vllm import cpu
from lorascope.engine.vllm.mixtures import are_stacks_upright, obstacle_in_set_up
from lorascope.engine.vllm.model import VllmModel, as_startup_error
from lorascope.engine.vllm.speculation import speculation_of, speculative_arguments
from lorascope.plugin.kernels.library import FORMATS
from lorascope.plugin.options import PluginOptions
from lorascope.plugin.scheduler import Scheduler
from lorascope.vllm_compat.bypasses import bypassing_options
from lorascope.vllm_compat.daemon import widen_sampler
from lorascope.vllm_compat.protocols import VllmConfig
from lorascope.vllm_compat.runner import prefer_v1_runner
from lorascope.vllm_compat.speculation import replace_ngram_proposer

RANK_STEP = 8  # vLLM's kernels load ranks in aligned groups.
PINNED_SHARE = 0.25  # Of the host's free memory. It can be neither swapped nor reclaimed.
CPU_STEP_ROWS, GPU_STEP_ROWS = 8, 32


def engine_config(settings: Settings, model: VllmModel, capacity: AdapterCapacity) -> VllmConfig:
    if settings.headless != (model.args.node_rank > 0):
        raise StartupError("Give --headless on every node but the one with --node-rank 0.")
    obstacle = obstacle_in_set_up(model) if model.config.is_moe else "the model has none"
    if settings.max_expert_lora_rank and obstacle:
        raise StartupError(
            f"No adapter can change experts here, since {obstacle}: remove --max-expert-lora-rank."
        )
    args = replace(model.args, **_adapter_arguments(model, capacity))  # type: ignore[type-var]
    speculative = speculative_arguments(settings, model, args)
    args = replace(args, **speculative)  # type: ignore[type-var]
    if capacity.slots or model.host.is_cpu:
        prefer_v1_runner()
    with as_startup_error():
        config = args.create_engine_config(UsageContext.OPENAI_API_SERVER, settings.headless)
    if capacity.slots and (flags := bypassing_options(config, bool(speculative))):
        raise StartupError(
            f"With {', '.join(flags)}, vLLM could answer without part of an adapter: "
            "start without that."
        )
    speculation = speculation_of(settings, config) if speculative else None
    if speculation and not speculation.has_head:
        replace_ngram_proposer(config)
    scheduler, is_cpu = config.scheduler_config.get_scheduler_cls(), model.host.is_cpu
    # torch.compile cannot trace calls to our kernels.
    suits_kernels = is_cpu and model.config.dtype in FORMATS and bool(args.enforce_eager)
    parallel = config.parallel_config
    ranks_here = parallel.local_world_size * max(parallel.data_parallel_size_local, 1)
    options = PluginOptions(
        version=version("lorascope"),
        worker_base=parallel.worker_cls,
        scheduler_base=f"{scheduler.__module__}:{scheduler.__qualname__}",
        modules=model.family.modules,
        text_tokens=(*model.family.text_tokens, *sorted(model.markup)),
        cache_cap=settings.kv_cache_bytes,
        cpu_kernels=settings.cpu_kernels and suits_kernels,
        slot_tables=not is_cpu,
        slots=capacity.slots,
        max_rank=table_rank(capacity.max_rank),
        expert_rank=0 if obstacle else table_rank(capacity.expert_rank),
        upright_experts=bool(are_stacks_upright(model.tensors)),
        affine_tables=capacity.affine_language_layers,
        spare_tokens=capacity.spare_tokens,
        replacement_bytes=capacity.replacement_bytes,
        pinned_bytes=int(cpu.free_memory() * PINNED_SHARE) // ranks_here,
        speculation=speculation,
        step_rows=CPU_STEP_ROWS if is_cpu else GPU_STEP_ROWS,
    )
    options.store_in(config)
    widen_sampler(config, capacity.spare_tokens)
    parallel.worker_cls = "lorascope.plugin.worker.Worker"
    config.scheduler_config.scheduler_cls = Scheduler
    return config


def table_rank(rank: int) -> int:
    return -(-rank // RANK_STEP) * RANK_STEP


def _adapter_arguments(model: VllmModel, capacity: AdapterCapacity) -> dict[str, object]:
    if not capacity.slots:
        return {"enable_lora": False}
    if model.args.enable_lora is False:
        raise StartupError("--no-enable-lora contradicts the adapters given: remove it.")
    if not model.host.is_cpu and model.value_bytes != 2:
        raise StartupError(
            "vLLM's GPU kernels apply adapters in 16 bits only: give --dtype bfloat16 or half."
        )
    # Without images, vLLM embeds inside the compiled graph unless this is on.
    embeds = model.args.enable_prompt_embeds or not model.config.supports_multimodal_inputs
    slots = {"max_loras": capacity.slots, "max_cpu_loras": None}
    return {"enable_lora": True, "enable_prompt_embeds": embeds, **slots}
