"""Every patch to vLLM: where it is applied, its target and its reason. probes.py tries each."""

from lorascope.vllm_compat.patch import Patch

CONFIG_CLASSES = Patch(
    "config-classes",
    "daemon",
    "vllm.transformers_utils.config:_CONFIG_REGISTRY",
    "A config class in this table needs no remote code, wherever vLLM reads config.json.",
)
LORA_SUPPORT = Patch(
    "lora-support",
    "daemon",
    "vllm.config:ModelConfig.is_lora_supported",
    "vLLM refuses adapters on a class that its own LoRA manager cannot take. Ours takes any.",
    needed_from=(0, 35),
)
UPRIGHT_IMAGES = Patch(
    "upright-images",
    "daemon",
    "vllm.multimodal.parse:normalize_image",
    "vLLM copies an image each time it checks that it is upright. Ours always are.",
)
ENCODER_CACHE = Patch(
    "encoder-cache",
    "daemon",
    "vllm.config:SchedulerConfig.encoder_cache_size",
    "vLLM sizes it by cropping its costliest shape to the budget, which can cost much less.",
)
PRESPAWN = Patch(
    "prespawn",
    "daemon",
    "vllm.v1.engine.utils:get_mp_context",
    "vLLM takes our prespawned process for a new one, which saves importing it all again.",
)
GRAMMAR_CHECKS = Patch(
    "grammar-checks",
    "daemon",
    "vllm.v1.engine.input_processor:InputProcessor.structured_outputs_config",
    "vLLM would compile each grammar on the event loop, and refuse some of our tokenizers.",
)
ADAPTER_GAUGE = Patch(
    "adapter-gauge",
    "daemon",
    "vllm.v1.metrics.loggers:PrometheusStatLogger.gauge_lora_info",
    "It would keep a series for every combination of adapters that it has ever seen.",
)
DRAFT_CHECKS = Patch(
    "draft-checks",
    "daemon",
    "vllm.v1.engine.input_processor:InputProcessor.speculative_config",
    "vLLM refuses min_p and logit_bias under speculation. Our verification applies them.",
    obsolete_from=(0, 35),
)
SENT_LOGPROBS = Patch(
    "sent-logprobs",
    "daemon",
    "vllm.v1.engine.output_processor:OutputProcessor.request_states",
    "vLLM keeps a sequence's logprobs until it ends, and each garbage collection visits each.",
)
GROUP_ABORTS = Patch(
    "group-aborts",
    "daemon",
    "vllm.v1.engine.core:EngineCore.abort_requests",
    "vLLM aborts only the ids of running sequences, and a group's pixels have an id of their own.",
)
GRAMMAR_BACKEND = Patch(
    "grammar-backend",
    "scheduler",
    "vllm.v1.structured_output:StructuredOutputManager.backend",
    "vLLM's backends take no SentencePiece tokenizer, and let only EOS end an answer.",
    obsolete_from=(0, 35),
)
GRAMMAR_BACKENDS = Patch(
    "grammar-backends",
    "scheduler",
    "vllm.v1.structured_output:StructuredOutputManager.backends",
    GRAMMAR_BACKEND.reason,
    needed_from=(0, 35),
)
FAIR_SCHEDULING = Patch(
    "fair-scheduling",
    "scheduler",
    "vllm.v1.core.sched.scheduler:Scheduler._handle_blocked_waiting_request",
    "Under steady traffic to others, an adapter without a slot would wait for ever. And 0.32 gives "
    "away the slot of a running request that sits out a step, which ends the engine.",
)
CACHE_ZEROING = Patch(
    "cache-zeroing",
    "scheduler",
    "vllm.v1.kv_cache_interface:KVCacheConfig.needs_kv_cache_zeroing",
    "Attention multiplies the rest of a block by zero, so an earlier request's NaN would spread.",
)
CPU_ZEROING = Patch(
    "cpu-zeroing",
    "worker",
    "vllm.v1.worker.cpu_model_runner:CPUModelRunner._zero_block_ids",
    "On a CPU, vLLM zeroes only the layers that attend to the whole context.",
    obsolete_from=(0, 35),
)
ADAPTER_MANAGER = Patch(
    "adapter-manager",
    "worker",
    "vllm.v1.worker.lora_model_runner_mixin:LoRAModelRunnerMixin.load_lora_model",
    "Only the LoRA manager learns which adapter each row of a step belongs to.",
)
PROMPT_SCORES = Patch(
    "prompt-scores",
    "worker",
    "vllm.v1.worker.gpu_model_runner:GPUModelRunner._get_prompt_logprobs_dict",
    "The head would get all rows of a prompt at once, with other requests' adapters.",
    obsolete_from=(0, 35),
)
PROMPT_SCORES_V2 = Patch(
    "prompt-scores-v2",
    "worker",
    "vllm.v1.worker.gpu.sample.prompt_logprob:PromptLogprobsWorker.compute_prompt_logprobs",
    "The head would get every row of the step, and take each for a request.",
    needed_from=(0, 35),
)
GRAPH_CHOICE = Patch(
    "graph-choice",
    "worker",
    "vllm.v1.worker.gpu_model_runner:GPUModelRunner._determine_batch_execution_and_padding",
    "A step would take the graph with LoRA kernels even if no adapter changes a language layer.",
    obsolete_from=(0, 35),
)
GRAPH_CHOICE_V2 = Patch(
    "graph-choice-v2",
    "worker",
    "vllm.v1.worker.gpu.model_runner:get_num_active_loras_for_dispatch",
    GRAPH_CHOICE.reason,
    needed_from=(0, 35),
)
KERNEL_METADATA = Patch(
    "kernel-metadata",
    "worker",
    "vllm.lora.punica_wrapper.punica_gpu:PunicaWrapperGPU.token_mapping_meta",
    "vLLM sorts the rows by slot on the device, and waits for the result whenever a batch changes.",
)
EXPERT_KERNELS = Patch(
    "expert-kernels",
    "worker",
    "vllm.model_executor.layers.fused_moe.config:FusedMoEConfig.is_lora_enabled",
    "With LoRA on, experts would run on slower kernels, which a CPU lacks, though none is adapted.",
)
EXPERT_ORIENTATION = Patch(
    "expert-orientation",
    "worker",
    "vllm.model_executor.layers.fused_moe.routed_experts:RoutedExperts.load_weights",
    "vLLM takes Qwen3-VL's experts to be transposed, but transformers 5 saves them upright.",
)
EXPERT_ROUTING = Patch(
    "expert-routing",
    "worker",
    "vllm.model_executor.layers.fused_moe.routed_experts:RoutedExperts.forward_modular",
    "A CPU's kernels for experts take no LoRA, so the rows that need it are computed apart.",
)
EXPERT_LORA = Patch(
    "expert-lora",
    "worker",
    "vllm.model_executor.layers.fused_moe.experts.lora_experts_mixin:"
    "LoRAExpertsMixin.apply_w2_lora",
    "vLLM's expert LoRA reads our tables. Kernels that passed over them would answer as the base.",
)
STAGE_BUFFER = Patch(
    "stage-buffer",
    "worker",
    "vllm.v1.worker.gpu_model_runner:GPUModelRunner.intermediate_tensors",
    "A pipeline's later stages make it in a warm-up, which an uncompiled CPU runner never has.",
    obsolete_from=(0, 35),
)
PREFILL_SEEDS = Patch(
    "prefill-seeds",
    "worker",
    "vllm.v1.worker.gpu_model_runner:GPUModelRunner.sample_tokens",
    "The runner rewinds the generator of a half-read prompt, which on CPU ends the engine.",
    obsolete_from=(0, 35),
)
VERIFICATION = Patch(
    "verification",
    "worker",
    "vllm.v1.worker.gpu_model_runner:GPUModelRunner._sample",
    "With vLLM's rejection sampler, the answer that a seed gives depends on the drafts.",
    obsolete_from=(0, 35),
)
VERIFICATION_V2 = Patch(
    "verification-v2",
    "worker",
    "vllm.v1.worker.gpu.spec_decode.rejection_sampler:RejectionSampler._verify",
    VERIFICATION.reason,
    needed_from=(0, 35),
)
NAN_COUNTS = Patch(
    "nan-counts",
    "worker",
    "vllm.v1.worker.gpu_model_runner:GPUModelRunner._get_nans_in_logits",
    "vLLM takes each row of logits for a request, so behind a draft an overflow would end another.",
    obsolete_from=(0, 35),
)
NAN_COUNTS_V2 = Patch(
    "nan-counts-v2",
    "worker",
    "vllm.v1.worker.gpu.model_runner:GPUModelRunner.sample",
    NAN_COUNTS.reason,
    needed_from=(0, 35),
)
LOGITS_PROCESSORS = Patch(
    "logits-processors",
    "worker",
    "vllm.v1.worker.gpu_input_batch:InputBatch.logitsprocs",
    "Under speculation vLLM leaves out those for min_p and logit_bias.",
    obsolete_from=(0, 35),
)
DRAFT_BUFFER = Patch(
    "draft-buffer",
    "worker",
    "vllm.v1.worker.gpu.model_runner:GPUModelRunner.prepare_inputs",
    "The runner takes only the length of a scheduled draft, and the tokens from its own buffer.",
    needed_from=(0, 35),
)
NGRAM_KERNEL = Patch(
    "ngram-kernel",
    "worker",
    "vllm.v1.worker.gpu.spec_decode.ngram.speculator:NgramGPUSpeculator.propose",
    "It would search every context in every step, though the scheduler does the drafting.",
    needed_from=(0, 35),
)
MATMUL = Patch(
    "matmul",
    "worker",
    "vllm.model_executor.layers.linear:LinearBase.quant_method",
    "Only its `apply` sees this rank's shard of a product, before any reduction.",
)
EMBEDDING = Patch(
    "embedding",
    "worker",
    "vllm.model_executor.layers.vocab_parallel_embedding:VocabParallelEmbedding.forward",
    "vLLM's own wrapper caps the vocabulary, and cannot replace the table.",
)
LOGITS = Patch(
    "logits",
    "worker",
    "vllm.model_executor.models.interfaces_base:VllmModelForTextGeneration.compute_logits",
    "Each adapter has a vocabulary of its own size, and the sampler has one for all.",
)
IMAGE_ENCODING = Patch(
    "image-encoding",
    "worker",
    "vllm.model_executor.models.interfaces:SupportsMultiModal.embed_multimodal",
    "Each batch of images must be encoded with the vision side of its own adapter.",
)
CPU_LINEAR = Patch(
    "cpu-linear",
    "worker",
    "vllm.model_executor.layers.utils:dispatch_cpu_unquantized_gemm",
    "Our kernel is faster, and keeps bfloat16 weights in 16 bits while it computes in float32.",
)
DECODER = Patch(
    "decoder",
    "worker",
    "vllm.model_executor.models.llama:LlamaModel.forward",
    "On CPU the layers' many small calls take longer than their arithmetic. Qwen2 has it too.",
)
TILE_BY_TILE = Patch(
    "tile-by-tile",
    "worker",
    "vllm.model_executor.models.clip:CLIPEncoderLayer.forward",
    "On CPU a batch of tiles only outgrows the cache. Idefics2 and InternViT have it too.",
)
MINICPM_RESAMPLER = Patch(
    "minicpm-resampler",
    "worker",
    "vllm.model_executor.models.minicpmv:MiniCPMVBaseModel.init_resampler",
    "vLLM's needs a CUDA driver, hides `out_proj` from adapters, and can grow to gigabytes.",
)
MINICPM2_TOWER = Patch(
    "minicpm2-tower",
    "worker",
    "vllm.model_executor.models.minicpmv:MiniCPMV2_0.init_vision_module",
    "vLLM builds one fixed tower in half precision, whatever config.json names.",
)
MINICPM2_FEATURES = Patch(
    "minicpm2-features",
    "worker",
    "vllm.model_executor.models.minicpmv:MiniCPMV2_0.get_vision_hidden_states",
    "Our resampler takes each slice's size from our slicer.",
)
PHI3V_IMAGES = Patch(
    "phi3v-images",
    "worker",
    "vllm.model_executor.models.phi3v:Phi3VForCausalLM._process_image_input",
    "vLLM encodes a batch as one tensor, for which images would need blank crops.",
)
