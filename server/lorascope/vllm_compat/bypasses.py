"""vLLM's options under which an adapter might not be applied whole."""

from vllm import envs

from lorascope.vllm_compat.protocols import VllmConfig
from lorascope.vllm_compat.runner import HAS_V1_RUNNER, uses_v1_runner


def bypassing_options(config: VllmConfig, verifies_exactly: bool) -> list[str]:
    """The options in force that go around the plugin, or that it has never run with."""
    model, parallel, lora = config.model_config, config.parallel_config, config.lora_config
    images, compilation = model.multimodal_config, config.compilation_config
    in_force = {
        "cudagraph_mm_encoder": compilation.cudagraph_mm_encoder,
        "compile_mm_encoder": compilation.compile_mm_encoder,
        "--enable-tower-connector-lora": lora and lora.enable_tower_connector_lora,
        "--fully-sharded-loras": lora and lora.fully_sharded_loras,
        # 0.32 captures these graphs with no base rows, so one adapter would fall off their grid.
        "--specialize-active-lora": HAS_V1_RUNNER and lora and lora.specialize_active_lora,
        "--mm-processor-cache-gb": images is not None and images.mm_processor_cache_gb > 0,
        # Each rank's shared experts would get only a share of the step's rows.
        "--enable-expert-parallel beside both data and tensor parallelism": (
            model.is_moe and parallel.use_sequence_parallel_moe
        ),
        "--prefill-context-parallel-size": parallel.prefill_context_parallel_size > 1,
        # The head would get the rows in another order, and nobody would gather its logits.
        "--enable-batch-sharded-sampling": parallel.enable_batch_sharded_sampling,
        "--enable-dbo": parallel.use_ubatching,
        "--speculative-config": config.speculative_config is not None and not verifies_exactly,
        "--ec-transfer-config": config.ec_transfer_config is not None,
        "--kv-sharing-fast-prefill": config.cache_config.kv_sharing_fast_prefill,
        "--monokernel": config.additional_config.get("decode_backend") == "latency_specialized",
        "head_dtype": model.head_dtype != model.dtype,
        "VLLM_LORA_ENABLE_DUAL_STREAM": envs.VLLM_LORA_ENABLE_DUAL_STREAM,
        "VLLM_USE_V2_MODEL_RUNNER": HAS_V1_RUNNER and not uses_v1_runner(config),
    }
    return [name for name, is_on in in_force.items() if is_on]
