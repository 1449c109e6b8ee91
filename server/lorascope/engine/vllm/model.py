"""The checkpoint and its family, as vLLM will see them."""

import logging
import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from transformers import PreTrainedConfig
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.model_executor.model_loader import get_model_architecture
from vllm.tokenizers import TokenizerLike, cached_tokenizer_from_config

from lorascope.config.settings import Settings
from lorascope.core.errors import CannotRunError, StartupError
from lorascope.engine.vllm import cpu
from lorascope.engine.vllm.flags import parse_engine_flags
from lorascope.engine.vllm.host import find_host, require_device
from lorascope.engine.vllm.preflight import Host, weight_bytes
from lorascope.engine.vllm.video_flags import VideoFlags
from lorascope.model.checkpoint import Checkpoint
from lorascope.model.families.catalog import choose_family
from lorascope.model.families.family import Family
from lorascope.model.hub import Location
from lorascope.model.inner_lora import PIECE, inner_lora_config, with_lora_merged
from lorascope.model.quantization import TITLES, Quantization
from lorascope.plugin.models import INNER_LORA_FORMAT, register_models
from lorascope.vllm_compat.architectures import corrections_for, refuse_broken, refuse_dropped
from lorascope.vllm_compat.daemon import import_models_now
from lorascope.vllm_compat.protocols import EngineArgs, ModelConfig

log = logging.getLogger(__name__)

READABLE_FORMATS = ("auto", "hf", "safetensors", "fastsafetensors", "instanttensor")


@dataclass(frozen=True)
class VllmModel:
    host: Host
    checkpoint: Checkpoint
    family: Family
    tensors: Mapping[str, Tensor]  # Their shapes alone; none if only vLLM can read the files.
    quantization: Quantization | None
    args: EngineArgs  # The flags, with what the family and the checkpoint add to them.
    config: ModelConfig
    tokenizer: TokenizerLike
    video: VideoFlags
    markup: frozenset[str] = frozenset()  # Special tokens that are text, beyond the family's.

    @property
    def value_bytes(self) -> int:
        return self.config.dtype.itemsize

    @property
    def placeholder(self) -> str | None:
        """The text that stands for an image; None if the model takes none."""
        if not self.config.is_multimodal_model:
            return None
        if self.family.placeholder:
            return self.family.placeholder
        try:
            named = get_model_architecture(self.config)[0].get_placeholder_str("image", 1)
        except ValueError:  # It takes sound or video only.
            return None
        return named or self._image_token()

    def _image_token(self) -> str | None:
        ids = (self.checkpoint.config.get(key) for key in ("image_token_id", "image_token_index"))
        known = [token for token in ids if token in self.tokenizer.get_added_vocab().values()]
        return self.tokenizer.convert_ids_to_tokens(known)[0] if known else None


def read_model(settings: Settings) -> VllmModel:
    require_device()
    # Offline, vLLM would look for the model as it parses, and in the default cache alone.
    flags = parse_engine_flags(settings.engine_flags, os.curdir)
    host = find_host(flags)
    checkpoint = Checkpoint(Location.parse(settings.model, flags.download_dir, flags.revision))
    choices = settings.family, settings.chat_template, settings.tool_call_parser
    family = choose_family(checkpoint.config, *choices)
    overridden = checkpoint.config | family.config_overrides | flags.hf_overrides
    architectures = overridden.get("architectures") or []
    if getattr(flags, "model_impl", "auto") != "transformers":
        refuse_dropped(architectures)
    refuse_broken(architectures)
    is_readable = flags.load_format in READABLE_FORMATS
    tensors = checkpoint.stored_tensors if is_readable else {}
    quantization = checkpoint.quantization if is_readable else None
    _require_method(flags.quantization or (quantization and quantization.method))
    if inner_lora_config(checkpoint.config) and any(map(PIECE.fullmatch, tensors)):
        _refuse_further_adapters(settings)
        tensors = dict(with_lora_merged(tensors.items()))
        flags = replace(flags, load_format=INNER_LORA_FORMAT)
    video = VideoFlags.of(flags, family)
    args = replace(
        flags,
        **video.engine_arguments(flags),
        **_model_arguments(flags, family, quantization),
        **corrections_for(architectures),
        model=checkpoint.name_for_engine(with_code=flags.trust_remote_code),
        revision=checkpoint.location.revision,
        served_model_name=list(settings.base_names),
        dtype=_cpu_dtype(flags, checkpoint, tensors, quantization) if host.is_cpu else flags.dtype,
        # On CPU, compiling adds minutes to the first start.
        enforce_eager=host.is_cpu if flags.enforce_eager is None else flags.enforce_eager,
    )
    register_models()
    import_models_now(architectures)
    with as_startup_error():
        config = args.create_model_config()
        tokenizer = cached_tokenizer_from_config(config)
    return VllmModel(
        host, checkpoint, family, tensors, quantization, args, config, tokenizer, video
    )


def _refuse_further_adapters(settings: Settings) -> None:
    if settings.lora_modules or settings.lora_dir:
        raise CannotRunError(
            "This checkpoint has LoRA inside, and takes no adapters on top: give the model that it "
            "was trained from, and this folder as one of the adapters."
        )


def _require_method(method: object) -> None:
    if method == "bitsandbytes" and method not in QUANTIZATION_METHODS:
        raise CannotRunError(
            "vLLM runs bitsandbytes only with the plugin vllm-bnb-plugin: install that, or serve "
            "the 16-bit model that this one was made from, which takes the same adapters."
        )


def _model_arguments(
    flags: EngineArgs, family: Family, quantization: Quantization | None
) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    if quantization and quantization.method in TITLES:
        stored["quantization_config"] = quantization.settings
    is_ours = family.tokenizer != "auto"  # Nothing in these checkpoints' code is needed.
    mode = f"lorascope_{family.tokenizer}" if is_ours else "hf"
    return {
        "hf_overrides": stored | family.config_overrides | flags.hf_overrides,
        "tokenizer_mode": mode if flags.tokenizer_mode == "auto" else flags.tokenizer_mode,
        "trust_remote_code": flags.trust_remote_code and not is_ours,
    }


def _cpu_dtype(
    flags: EngineArgs,
    checkpoint: Checkpoint,
    tensors: Mapping[str, Tensor],
    quantization: Quantization | None,
) -> str:
    if flags.dtype != "auto":
        return flags.dtype
    if flags.quantization or quantization:
        return "bfloat16"  # Their kernels are slow in half precision, or lack it.
    if checkpoint.has_linear_attention:
        return "bfloat16"  # Its CPU kernels have no other format.
    # A CPU without bfloat16 instructions emulates them, at a fraction of its float32 speed.
    if not cpu.has_native_bfloat16() and weight_bytes(tensors, 4) <= cpu.free_memory() / 2:
        log.info("This CPU has no bfloat16 instructions, so float32 is faster: using it.")
        return "float32"
    return "auto"


@contextmanager
def as_startup_error() -> Iterator[None]:
    try:
        yield
    except CannotRunError:
        raise
    except Exception as error:  # A faulty config.json raises every type of error.
        if missing := _missing_package(error):
            raise CannotRunError(f"This model needs another package: {missing}") from error
        if isinstance(error, AttributeError) and isinstance(error.obj, PreTrainedConfig):
            raise CannotRunError(
                f"vLLM reads `{error.name}` from this model's config, which lacks it: use the "
                "config.json that its maker publishes, with --trust-remote-code if that names "
                "code of its own."
            ) from error
        faults = error.errors() if hasattr(error, "errors") else [{"msg": _in_words(error)}]
        cause = " ".join(fault["msg"].removeprefix("Value error, ") for fault in faults)
        raise StartupError(f"vLLM refuses this set-up: {cause}") from error


def _in_words(error: Exception) -> str:
    """A bare `assert` has no message, so its line must do."""
    line = traceback.extract_tb(error.__traceback__)[-1].line
    return str(error) or f"{type(error).__name__} at `{line}`."


def _missing_package(error: BaseException | None) -> str | None:
    while error and not isinstance(error, ImportError):
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"install the one that provides {error.name!r}."
    return " ".join(str(error).split()) if error else None
