"""vLLM's options under which an adapter might not be applied whole."""

from vllm import envs

from lorascope.vllm_compat.protocols import VllmConfig


def bypassing_options(config: VllmConfig) -> list[str]:
    """The options in force that go around the plugin, or that it has never run with."""
    model, parallel, lora = config.model_config, config.parallel_config, config.lora_config
    images, compilation = model.multimodal_config, config.compilation_config
    in_force = {
        "cudagraph_mm_encoder": compilation.cudagraph_mm_encoder,
        "compile_mm_encoder": compilation.compile_mm_encoder,
        "--enable-tower-connector-lora": lora and lora.enable_tower_connector_lora,
        "--fully-sharded-loras": lora and lora.fully_sharded_loras,
        "--mm-processor-cache-gb": images is not None and images.mm_processor_cache_gb > 0,
        "--pipeline-parallel-size": parallel.pipeline_parallel_size > 1,
        "--data-parallel-size": parallel.data_parallel_size > 1,
        "--prefill-context-parallel-size": parallel.prefill_context_parallel_size > 1,
        "--enable-dbo": parallel.use_ubatching,
        "--speculative-config": config.speculative_config is not None,
        "--ec-transfer-config": config.ec_transfer_config is not None,
        "--kv-sharing-fast-prefill": config.cache_config.kv_sharing_fast_prefill,
        "head_dtype": model.head_dtype != model.dtype,
        "VLLM_LORA_ENABLE_DUAL_STREAM": envs.VLLM_LORA_ENABLE_DUAL_STREAM,
        "VLLM_USE_V2_MODEL_RUNNER": config.use_v2_model_runner,
    }
    return [name for name, is_on in in_force.items() if is_on]
