"""What we use of vLLM's objects. mypy holds our code to these."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# The configuration.


class EngineArgs(Protocol):
    model: str
    revision: str | None
    download_dir: str | None
    load_format: str
    dtype: str
    quantization: str | None
    tokenizer_mode: str
    trust_remote_code: bool
    hf_overrides: dict[str, Any]
    limit_mm_per_prompt: dict[str, Any]
    media_io_kwargs: dict[str, Any]
    mm_processor_kwargs: dict[str, Any] | None
    video_pruning_rate: float | None
    max_model_len: int | None
    enforce_eager: bool | None
    enable_lora: bool | None
    enable_prompt_embeds: bool
    gpu_memory_utilization: float
    cpu_offload_gb: float
    tensor_parallel_size: int
    pipeline_parallel_size: int
    data_parallel_size: int
    data_parallel_size_local: int | None
    enable_expert_parallel: bool
    nnodes: int
    node_rank: int
    distributed_executor_backend: str | None
    async_scheduling: bool | None
    logits_processors: Sequence[object] | None
    speculative_config: dict[str, Any] | None
    spec_method: str | None
    spec_model: str | None
    spec_tokens: int | None

    def create_model_config(self) -> "ModelConfig": ...
    def create_engine_config(self, usage_context: object, headless: bool) -> "VllmConfig": ...


class ImageLimits(Protocol):
    width: int | None
    height: int | None


class MultiModalConfig(Protocol):
    limit_per_prompt: Mapping[str, ImageLimits]
    mm_processor_cache_gb: float
    mm_tensor_ipc: str


class ModelConfig(Protocol):
    dtype: torch.dtype
    head_dtype: torch.dtype
    hf_config: Any  # transformers'.
    model_arch_config: Any  # vLLM's summary of that.
    max_model_len: int
    multimodal_config: MultiModalConfig | None
    is_multimodal_model: bool
    supports_multimodal_inputs: bool
    is_mm_prefix_lm: bool
    is_hybrid: bool
    is_moe: bool
    is_attention_free: bool
    use_mla: bool

    def using_transformers_backend(self) -> bool: ...
    def get_vocab_size(self) -> int: ...
    def get_hidden_size(self) -> int: ...
    def get_head_size(self) -> int: ...
    def get_total_num_hidden_layers(self) -> int: ...
    def get_num_layers(self, parallel: "ParallelConfig", /) -> int: ...
    def get_num_kv_heads(self, parallel: "ParallelConfig", /) -> int: ...
    def get_sliding_window(self) -> int | None: ...
    def get_diff_sampling_param(self) -> dict[str, Any]: ...


class ParallelConfig(Protocol):
    worker_cls: str
    world_size: int
    local_world_size: int
    nnodes: int
    tensor_parallel_size: int
    pipeline_parallel_size: int
    data_parallel_size: int
    data_parallel_size_local: int
    data_parallel_backend: str
    prefill_context_parallel_size: int
    enable_batch_sharded_sampling: bool | None
    numa_bind: bool
    use_ray: bool
    use_ubatching: bool
    use_sequence_parallel_moe: bool


class SchedulerConfig(Protocol):
    scheduler_cls: str | type | None
    policy: str
    max_num_seqs: int
    max_num_batched_tokens: int
    max_num_encoder_input_tokens: int
    encoder_cache_size: int

    def get_scheduler_cls(self) -> type: ...


class CacheConfig(Protocol):
    cache_dtype: str
    kv_cache_memory_bytes: int | None
    kv_sharing_fast_prefill: bool


class LoraConfig(Protocol):
    max_loras: int
    fully_sharded_loras: bool
    specialize_active_lora: bool
    enable_tower_connector_lora: bool


class CompilationConfig(Protocol):
    cudagraph_mm_encoder: bool
    compile_mm_encoder: bool
    static_forward_context: Mapping[str, Any]  # The attention layers, by name.


class ObservabilityConfig(Protocol):
    otlp_traces_endpoint: str | None


class VllmConfig(Protocol):
    model_config: ModelConfig
    parallel_config: ParallelConfig
    scheduler_config: SchedulerConfig
    cache_config: CacheConfig
    compilation_config: CompilationConfig
    lora_config: LoraConfig | None
    observability_config: ObservabilityConfig
    speculative_config: Any  # It may be None.
    ec_transfer_config: object
    additional_config: dict[str, Any]


# The engine, as the daemon sees it.


class Logprob(Protocol):
    logprob: float
    rank: int


class FlatLogprobs(Protocol):
    token_ids: Sequence[int]  # Of all positions together.
    logprobs: Sequence[float]
    start_indices: Sequence[int]
    end_indices: Sequence[int]

    def __iter__(self) -> Iterator[Mapping[int, Logprob]]: ...


class RequestStats(Protocol):
    queued_ts: float
    scheduled_ts: float


class CompletionOutput(Protocol):
    token_ids: Sequence[int]
    logprobs: FlatLogprobs | None
    finish_reason: Any  # One of more words than we pass on.
    stop_reason: int | str | None


class RequestOutput(Protocol):
    outputs: Sequence[CompletionOutput]
    prompt_logprobs: FlatLogprobs | None
    num_cached_tokens: int | None
    metrics: RequestStats | None
    finished: bool


class OutputQueue(Protocol):
    request_id: str

    def put(self, output: Exception) -> None: ...
    def get_nowait(self) -> RequestOutput | None: ...
    async def get(self) -> RequestOutput: ...


class LogprobsProcessor(Protocol):
    logprobs: Sequence[object] | None


class RequestState(Protocol):
    logprobs_processor: LogprobsProcessor
    stream_interval: int  # No more tokens than this are waiting to be sent.


class OutputProcessor(Protocol):
    request_states: Mapping[str, RequestState]


class InputProcessor(Protocol):
    mm_encoder_cache_size: int


class EngineCoreClient(Protocol):
    engine_ranks_managed: Sequence[int]

    async def call_utility_all_async(self, method: str, *arguments: object) -> list[Any]: ...


class AsyncLLM(Protocol):
    engine_core: EngineCoreClient
    input_processor: InputProcessor
    output_processor: OutputProcessor
    errored: bool

    async def add_request(
        self,
        request_id: str,
        prompt: object,
        params: object,
        lora_request: object,
        trace_headers: Mapping[str, str] | None,
        priority: int,
        data_parallel_rank: int | None,
    ) -> OutputQueue: ...
    async def abort(self, request_id: str) -> None: ...
    async def is_sleeping(self) -> bool: ...
    def get_num_unfinished_requests(self) -> int: ...
    def shutdown(self) -> None: ...


class SchedulerStats(Protocol):
    kv_cache_usage: float


# The scheduler and the runner.


class LoraRequest(Protocol):
    lora_int_id: int


class Span(Protocol):
    offset: int
    length: int


class MediaFeature(Protocol):
    data: object
    mm_position: Span


class SamplingParams(Protocol):
    extra_args: Mapping[str, str | None] | None
    seed: int | None
    all_stop_token_ids: set[int]


class StructuredOutput(Protocol):
    grammar: Any  # As our backend compiled it.


class Request(Protocol):
    request_id: str
    mm_features: Sequence[MediaFeature]
    sampling_params: SamplingParams | None
    client_index: int
    lora_request: LoraRequest | None
    arrival_time: float
    priority: int
    cache_salt: str | None
    structured_output_request: StructuredOutput | None
    prompt_token_ids: Sequence[int]
    output_token_ids: Sequence[int]
    spec_token_ids: list[int]  # The draft for its next step.
    max_tokens: int
    num_tokens: int
    num_computed_tokens: int


class CacheManager(Protocol):
    def get_block_ids(self, request_id: str) -> Sequence[Sequence[int]]: ...
    def evict_blocks(self, block_ids: set[int]) -> None: ...


class Scheduler(Protocol):
    kv_cache_manager: CacheManager

    def finish_requests(self, names: Iterable[str], status: object, /) -> Sequence[Request]: ...


class StepOutput(Protocol):
    num_nans_in_logits: Mapping[str, int] | None  # By request.


class AttentionGroup(Protocol):
    kv_cache_spec: object
    layer_names: Sequence[str]


class KvCacheConfig(Protocol):
    num_blocks: int


class CachedRequestState(Protocol):
    lora_request: LoraRequest | None
    num_computed_tokens: int


class LoraMapping(Protocol):
    index_mapping: Sequence[int]  # The adapter of each token, or 0.
    prompt_mapping: Sequence[int]  # That of each row that reaches the head.


class LoraManager(Protocol):
    """Ours, as it is handed to the runner."""

    last_mapping: LoraMapping | None

    def attach(self, model: nn.Module) -> None: ...
    def changes_language(self, adapter: int) -> bool: ...
    def with_heads(self, adapters: Sequence[int]) -> AbstractContextManager[None]: ...


class LoraState(Protocol):
    def get_activate_loras(self, request_ids: object, /) -> Iterable[LoraRequest]: ...


class InputBatch(Protocol):
    lora_id_to_lora_request: Mapping[int, LoraRequest]
    generators: dict[int, torch.Generator]
    req_output_token_ids: Sequence[list[int]]
    sampling_metadata: Any
    logitsprocs: Any


class DraftMetadata(Protocol):
    num_draft_tokens: list[int]  # By request.
    draft_token_ids: Tensor  # Of all requests together.


class RequestStates(Protocol):
    req_id_to_index: Mapping[str, int]
    draft_tokens: Tensor


class CpuGpuBuffer(Protocol):
    np: NDArray[np.bool_]


class ModelRunner(Protocol):
    vllm_config: VllmConfig
    device: torch.device
    model: Any
    lora_manager: LoraManager
    kv_caches: Iterable[object]
    # V2's.
    prompt_logprobs_worker: object
    rejection_sampler: object
    speculator: object
    req_states: RequestStates
    num_speculative_steps: int
    # V1's.
    sampler: Callable[..., Any]
    requests: Mapping[str, CachedRequestState]
    num_prompt_logprobs: Mapping[str, int]
    input_batch: InputBatch
    discard_request_mask: CpuGpuBuffer
    kv_cache_config: KvCacheConfig
    attn_groups: Sequence[Sequence[AttentionGroup]]
    runner_only_attn_layers: set[str]


# Layers and kernels.


class QuantMethod(Protocol):
    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor: ...


class LinearLayer(Protocol):
    prefix: str
    weight: Tensor
    requires_unquantized_input: bool
    cpu_linear: Callable[..., Tensor] | None


class PunicaWrapper(Protocol):
    token_mapping_meta: Any  # A dataclass of tensors.

    def update_metadata(
        self, mapping: object, occupants: Sequence[int | None], slots: int, vocab_size: int, /
    ) -> None: ...
    def add_lora_linear(
        self,
        y: Tensor,
        x: Tensor,
        a: Sequence[Tensor],
        b: Sequence[Tensor],
        scale: float,
        widths: Sequence[int],
        /,
    ) -> None: ...


class PackedLayerConfig(Protocol):
    partition_weight_shape: tuple[int, int]
    weight_type: object
    group_size: int


class PackedParameter(Protocol):
    data: Tensor
    packed_dim: int
    output_dim: int
