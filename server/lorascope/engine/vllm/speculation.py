"""Reading --speculate and --speculative-config, and refusing what would not be exact."""

import logging
from dataclasses import replace
from typing import Any

from vllm.usage.usage_lib import UsageContext

from lorascope.config.settings import Settings
from lorascope.core.errors import StartupError, quoted
from lorascope.engine.vllm.model import VllmModel, as_startup_error
from lorascope.plugin.options import Speculation
from lorascope.vllm_compat.protocols import EngineArgs, VllmConfig
from lorascope.vllm_compat.runner import is_v2_forced, prefer_v1_runner

log = logging.getLogger(__name__)

DRAFT_TOKENS = 16
CONTEXT_TOKENS = 16
MOST_TOKENS = 64  # Of a draft, and of a context to look up.
COUNTS = ("num_speculative_tokens", "prompt_lookup_min", "prompt_lookup_max")
KEYS = {
    "ngram": {"method", "model", *COUNTS},
    "mtp": {
        *("method", "model", "num_speculative_tokens", "revision", "quantization"),
        *("enforce_eager", "attention_backend", "moe_backend", "kv_cache_dtype"),
    },
}
UNDRAFTED = dict.fromkeys(("speculative_config", "spec_method", "spec_model", "spec_tokens"))


def speculative_arguments(
    settings: Settings, model: VllmModel, args: EngineArgs
) -> dict[str, object]:
    """What speculation of ours adds to `args`. Nothing without it, or where it is vLLM's own."""
    given = _given(args)
    if settings.speculate and _method(given) != "ngram":
        raise StartupError(
            "--speculate drafts by itself, and takes only the method ngram from "
            "--speculative-config: remove one of the two."
        )
    if not (given or settings.speculate):
        return {}
    flag = "--speculate" if settings.speculate else "--speculative-config"
    # vLLM's CPU kernels then end the engine, or lose the state when a draft's length changes.
    if _is_recurrent(model) and (model.host.is_cpu or _method(given) == "ngram"):
        raise StartupError(
            "Drafts can corrupt the state of this model's linear attention or other recurrent "
            f"layers: start without {flag}."
        )
    if obstacle := _obstacle(model, given):
        if args.enable_lora or settings.speculate:
            raise StartupError(
                f"Speculation is not known to keep every answer with {obstacle}: start without "
                f"that, or without {flag}."
            )
        log.warning(
            "With %s, speculation is left to vLLM: a seed may give another answer, and min_p and "
            "logit_bias may be refused.",
            obstacle,
        )
        return {}
    prefer_v1_runner()
    if settings.speculate:
        given = _defaults(settings, args) | given
    # A draft depends on the last step's tokens, so no step can be scheduled ahead.
    return UNDRAFTED | {"speculative_config": given, "async_scheduling": False}


def speculation_of(settings: Settings, config: VllmConfig) -> Speculation:
    """Once vLLM has checked the arguments above, and filled in its defaults."""
    chosen = config.speculative_config
    for key in COUNTS:
        if (count := getattr(chosen, key) or 0) > MOST_TOKENS:
            raise StartupError(
                f"--speculative-config has {count} for {key}, and the limit is {MOST_TOKENS}: "
                "lower it."
            )
    if chosen.method == "mtp":
        return Speculation(chosen.num_speculative_tokens, has_head=True)
    least, most = chosen.prompt_lookup_min, chosen.prompt_lookup_max
    lengths = sorted({min(least * 2**n, most) for n in range(most.bit_length() + 1)})
    return Speculation(chosen.num_speculative_tokens, tuple(lengths), settings.speculate)


def _given(args: EngineArgs) -> dict[str, Any]:
    given = {key.replace("-", "_"): value for key, value in (args.speculative_config or {}).items()}
    for flag, key, value in (
        ("--spec-method", "method", args.spec_method),
        ("--spec-model", "model", args.spec_model),
        ("--spec-tokens", "num_speculative_tokens", args.spec_tokens),
    ):
        if value is not None and given.setdefault(key, value) != value:
            raise StartupError(f"{flag} contradicts --speculative-config: remove one of the two.")
    return given


def _method(given: dict[str, Any]) -> str:
    """vLLM has older spellings of both, and takes a model for a draft model."""
    if "method" not in given:
        return "ngram" if given.get("model", "ngram") in ("ngram", "[ngram]") else "draft_model"
    method = str(given["method"]).strip("[]")
    return "mtp" if method.endswith("_mtp") else method


def _defaults(settings: Settings, args: EngineArgs) -> dict[str, Any]:
    """With adapters, vLLM wants a step to hold the longest draft for every sequence."""
    undrafted = replace(args, **UNDRAFTED)  # type: ignore[type-var]
    with as_startup_error():
        config = undrafted.create_engine_config(UsageContext.OPENAI_API_SERVER, settings.headless)
    rows = config.scheduler_config.max_num_batched_tokens // config.scheduler_config.max_num_seqs
    tokens = max(1, min(DRAFT_TOKENS, rows - 1))
    lookup = {"prompt_lookup_min": 1, "prompt_lookup_max": CONTEXT_TOKENS}
    return {"method": "ngram", "num_speculative_tokens": tokens, **lookup}


def _is_recurrent(model: VllmModel) -> bool:
    return model.config.is_hybrid or model.config.is_attention_free


def _obstacle(model: VllmModel, given: dict[str, Any]) -> str | None:
    args, method = model.args, _method(given)
    if method not in KEYS:
        return f"the method {quoted(method)}, which is neither ngram nor mtp"
    in_force = {
        **{f"{quoted(key)} in --speculative-config": key not in KEYS[method] for key in given},
        "linear attention or other recurrent layers": _is_recurrent(model),
        "--async-scheduling": args.async_scheduling,
        "--pipeline-parallel-size": args.pipeline_parallel_size > 1,
        "--logits-processors": args.logits_processors,
        "VLLM_USE_V2_MODEL_RUNNER on this vLLM": is_v2_forced(),
    }
    return next((name for name, is_on in in_force.items() if is_on), None)
