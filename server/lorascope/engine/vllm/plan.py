"""From flags to a vLLM configuration, before any weights load."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from typing import Any

from vllm import ModelRegistry
from vllm.model_executor.model_loader import get_model_architecture
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.usage.usage_lib import UsageContext

from lorascope.config.settings import EngineFlags, Settings
from lorascope.core.errors import StartupError
from lorascope.core.naming import Naming, Part
from lorascope.core.units import GIB
from lorascope.engine.interface import AdapterCapacity
from lorascope.engine.vllm import cpu
from lorascope.engine.vllm.bypasses import bypassing_options
from lorascope.engine.vllm.flags import parse_engine_flags
from lorascope.engine.vllm.host import find_host, use_our_4_bit_kernel_if_needed
from lorascope.engine.vllm.image_processor import ImageProcessor
from lorascope.engine.vllm.preflight import (
    MemorySplit,
    Needs,
    check_host,
    split_memory,
    weight_bytes,
)
from lorascope.model.checkpoint import Checkpoint
from lorascope.model.families.catalog import choose_family
from lorascope.model.hub import Location
from lorascope.model.quantization import with_unpacked_shapes
from lorascope.plugin import register
from lorascope.plugin.options import (
    CACHE_CAP_KEY,
    CONFIG_KEY,
    CPU_KERNELS_KEY,
    TEXT_TOKENS_KEY,
    TOKENIZER_MODES,
    PluginOptions,
)

log = logging.getLogger(__name__)

READABLE_FORMATS = ("auto", "hf", "safetensors", "fastsafetensors", "instanttensor")
RANK_STEP = 8  # vLLM's kernels load ranks in aligned groups.


class EnginePlan:
    def __init__(self, settings: Settings, flags: EngineFlags) -> None:
        self._args = parse_engine_flags(flags, os.path.expanduser(settings.model))  # noqa: PTH111
        self._ranks_here = max(self._args.tensor_parallel_size // self._args.nnodes, 1)
        self.host = find_host(self._args.gpu_memory_utilization, self._ranks_here)
        self._is_headless = settings.headless
        self._cache_cap = int(settings.kv_cache_gib * GIB) if settings.kv_cache_gib else None
        if settings.headless != (self._args.node_rank > 0):
            raise StartupError("Give --headless on every node but the one with --node-rank 0.")
        self._args.served_model_name = list(settings.base_names)
        self.checkpoint = Checkpoint(
            Location(settings.model, self._args.revision, self._args.download_dir)
        )
        self.family = choose_family(
            self.checkpoint.config,
            settings.family,
            settings.chat_template,
            settings.tool_call_parser,
        )
        self._follow_family()
        self._follow_checkpoint()
        if self.is_cpu:
            self._choose_cpu_defaults()
        self._args.enforce_eager = bool(self._args.enforce_eager)
        with _as_startup_error():
            self._model_config = self._args.create_model_config()
        if settings.cpu_kernels and self._suits_cpu_kernels:
            self._args.additional_config = self._args.additional_config | {CPU_KERNELS_KEY: True}
        if self.is_cpu and self._model_config.is_mm_prefix_lm:
            log.warning(
                "This model's image tokens should attend to later ones, which vLLM cannot do on "
                "CPU: answers about images will differ from a GPU's."
            )

    @property
    def is_cpu(self) -> bool:
        return self.host.is_cpu

    @property
    def value_bytes(self) -> int:
        return int(self._model_config.dtype.itemsize)

    @property
    def _suits_cpu_kernels(self) -> bool:
        """They compute in float32, and torch.compile cannot trace calls to them."""
        return self.is_cpu and self.value_bytes == 4 and self._args.enforce_eager

    @cached_property
    def tokenizer(self) -> Any:
        with _as_startup_error():
            return cached_tokenizer_from_config(self._model_config)

    @cached_property
    def images(self) -> ImageProcessor:
        margin = self.family.image_margin
        with _as_startup_error():
            return ImageProcessor(self._model_config, self.tokenizer, self.placeholder, margin)

    @cached_property
    def placeholder(self) -> str | None:
        """The text that stands for a picture; None if the model takes none."""
        if not self._model_config.is_multimodal_model:
            return None
        if self.family.placeholder:
            return self.family.placeholder
        model_class, _ = get_model_architecture(self._model_config)
        try:
            return model_class.get_placeholder_str("image", 1) or None
        except ValueError:  # It takes sound or video only.
            return None

    def vllm_config(self, capacity: AdapterCapacity | None) -> Any:
        args = self._args
        if capacity is not None and args.enable_lora is False:
            raise StartupError("--no-enable-lora contradicts the adapters given: remove it.")
        args.enable_lora = capacity is not None
        args.worker_extension_cls = "lorascope.plugin.worker.WorkerExtension"
        if capacity is not None:
            self._make_room(capacity)
        if args.nnodes == 1 and args.distributed_executor_backend != "ray":
            os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        with _as_startup_error():
            config = args.create_engine_config(UsageContext.OPENAI_API_SERVER, self._is_headless)
        if capacity is not None and (flags := bypassing_options(config)):
            raise StartupError(
                f"With {', '.join(flags)}, vLLM could answer without part of an adapter: "
                "start without that."
            )
        # vLLM only crops its costliest shape to the budget's size, which can cost much less.
        scheduler = config.scheduler_config
        tokens = max(scheduler.encoder_cache_size, self.images.budget.tokens)
        scheduler.encoder_cache_size = scheduler.max_num_encoder_input_tokens = tokens
        return config

    def fit(self, config: Any, capacity: AdapterCapacity | None) -> MemorySplit:
        """Size the cache in `config`, or refuse a model that cannot fit."""
        cache = config.cache_config
        cap = min(filter(None, [self._cache_cap, cache.kv_cache_memory_bytes]), default=None)
        split = split_memory(self.host, self._needs(config, capacity), cap)
        if self.is_cpu and cache.kv_cache_memory_bytes is None:
            cache.kv_cache_memory_bytes = split.cache
        return split

    def _needs(self, config: Any, capacity: AdapterCapacity | None) -> Needs:
        model, parallel, args = config.model_config, config.parallel_config, self._args
        weights = weight_bytes(self._tensors, self.value_bytes) // parallel.world_size
        if args.quantization and not self.quantization:
            weights //= 4  # vLLM quantizes them as they load, to a quarter at best.
        adapters = capacity.known_values * self.value_bytes if capacity else 0
        if capacity and not self.is_cpu:
            shapes = with_unpacked_shapes(self._tensors, self.quantization).items()
            naming = Naming(self.family.modules)
            linear = (t for name, t in shapes if Part.of(naming.canonical(name)) is Part.LANGUAGE)
            per_rank = sum(sum(t.shape) for t in linear if t.ndim == 2) // parallel.world_size
            slots = capacity.slots * capacity.max_rank * per_rank * self.value_bytes
            adapters = slots + capacity.replacement_bytes
        encoded = config.scheduler_config.encoder_cache_size if self.images.budget.count else 0
        cache_dtype = config.cache_config.cache_dtype
        heads = model.get_num_layers(parallel) * model.get_num_kv_heads(parallel)
        values = heads * model.get_head_size() * (1 if model.use_mla else 2)
        # Layers with a window or a state keep less than a whole context: vLLM is the judge there.
        keeps_less = model.get_sliding_window() or model.is_hybrid or model.is_attention_free
        return Needs(
            weights=max(weights - int(args.cpu_offload_gb * GIB), 0),
            adapters=adapters,
            images=encoded * model.get_hidden_size() * self.value_bytes,
            token=max(values, 1) * (1 if "8" in cache_dtype else self.value_bytes),
            context=model.max_model_len,
            is_context_open=args.max_model_len == -1 or bool(keeps_less and not self.is_cpu),
        )

    def _follow_checkpoint(self) -> None:
        args = self._args
        is_readable = args.load_format in READABLE_FORMATS
        self._tensors = self.checkpoint.stored_tensors if is_readable else {}
        self.quantization = self.checkpoint.quantization if is_readable else None
        check_host(self.host, self.quantization, args.dtype)
        if self.quantization and self.quantization.method in ("gptq", "awq"):
            settings = {"quantization_config": self.quantization.settings}
            args.hf_overrides = settings | args.hf_overrides
        if self._cache_cap:
            args.additional_config = args.additional_config | {CACHE_CAP_KEY: self._cache_cap}

    def _follow_family(self) -> None:
        args, family = self._args, self.family
        register()  # Also where VLLM_PLUGINS leaves us out, so that the handshake can say so.
        args.hf_overrides = family.config_overrides | args.hf_overrides
        _import_now((self.checkpoint.config | args.hf_overrides).get("architectures") or [])
        if args.tokenizer_mode == "auto":
            args.tokenizer_mode = TOKENIZER_MODES.get(family.tokenizer, "hf")
        if family.tokenizer != "auto":
            args.trust_remote_code = False  # Nothing in these checkpoints' code is needed.
        args.additional_config = args.additional_config | {TEXT_TOKENS_KEY: family.text_tokens}
        # No request can carry these, and vLLM would set memory aside for them.
        args.limit_mm_per_prompt = args.limit_mm_per_prompt | {"video": 0, "audio": 0}

    def _make_room(self, capacity: AdapterCapacity) -> None:
        args = self._args
        if not self.is_cpu and self.value_bytes != 2:
            raise StartupError(
                "vLLM's GPU kernels apply adapters in 16 bits only: give --dtype bfloat16 or half."
            )
        args.max_loras, args.max_cpu_loras = capacity.slots, None
        # Without pictures, vLLM embeds inside the compiled graph unless this is on.
        args.enable_prompt_embeds |= not self._model_config.supports_multimodal_inputs
        options = PluginOptions(
            version=version("lorascope"),
            modules=self.family.modules,
            max_rank=-(-capacity.max_rank // RANK_STEP) * RANK_STEP,
            affine_tables=capacity.affine_language_layers,
            replacement_bytes=capacity.replacement_bytes,
            slot_tables=not self.is_cpu,
        )
        given = args.additional_config
        args.additional_config = given | {CONFIG_KEY: asdict(options) | given.get(CONFIG_KEY, {})}

    def _choose_cpu_defaults(self) -> None:
        args = self._args
        if args.enforce_eager is None:
            args.enforce_eager = True  # Compiling adds minutes to the first start.
        if args.enforce_eager:
            # Or the sampler runs a C++ compiler mid-step, and can end the engine.
            os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")
        if "VLLM_CPU_OMP_THREADS_BIND" not in os.environ:
            threads = cpu.thread_environment(cpu.usable_cores(), self._ranks_here, args.nnodes)
            os.environ.update(threads | {k: os.environ[k] for k in threads if k in os.environ})
        if (
            self.quantization
            and self.quantization.scheme.bits == 4
            and use_our_4_bit_kernel_if_needed()
        ):
            log.info("vLLM's 4-bit kernel needs AVX-512, which this CPU lacks: using torch's.")
        if args.dtype != "auto":
            return
        if args.quantization or self.quantization:
            args.dtype = "bfloat16"  # Their kernels are slow in half precision, or lack it.
        elif cpu.prefers_float32(weight_bytes(self._tensors, 4), cpu.free_memory()):
            log.info("This CPU has no bfloat16 instructions, so float32 is faster: using it.")
            args.dtype = "float32"


def _import_now(architectures: list[str]) -> None:
    """Or vLLM starts a process just to look at the class, and imports everything again there."""
    for name in set(architectures) & set(ModelRegistry.get_supported_archs()):
        with suppress(ImportError):  # vLLM will meet it too, and say what is missing.
            ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())


@contextmanager
def _as_startup_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A faulty config.json raises every type of error.
        faults = error.errors() if hasattr(error, "errors") else [{"msg": str(error)}]
        cause = " ".join(fault["msg"].removeprefix("Value error, ") for fault in faults)
        raise StartupError(f"vLLM refuses this set-up: {cause}") from error
