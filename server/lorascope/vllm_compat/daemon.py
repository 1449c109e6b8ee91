"""The patches and private reads in the daemon's own process."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import fields
from itertools import chain
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import Any

from vllm import ModelRegistry
from vllm.config import ModelConfig
from vllm.v1.metrics.loggers import PrometheusStatLogger

from lorascope.vllm_compat import ledger
from lorascope.vllm_compat.protocols import (
    AsyncLLM,
    OutputQueue,
    SchedulerConfig,
    SchedulerStats,
    VllmConfig,
)


def add_config_classes(classes: Mapping[str, type]) -> None:
    def extended(table: dict[str, type]) -> dict[str, type]:
        table.update(classes)
        return table

    ledger.CONFIG_CLASSES.apply("vllm.transformers_utils.config", extended)


def allow_adapters_on_every_model() -> None:
    if ledger.LORA_SUPPORT.is_needed:
        ledger.LORA_SUPPORT.apply(ModelConfig, lambda _: True)


def import_models_now(architectures: Iterable[str]) -> None:
    """Otherwise vLLM starts a process just to look at a class, and imports it all again there."""
    for name in set(architectures) & set(ModelRegistry.get_supported_archs()):
        with suppress(ImportError):  # vLLM will meet it too, and say what is missing.
            ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())


def front_end_options() -> list[str]:
    """The options of `vllm serve` that are not its engine's. Importing them takes seconds."""
    try:
        from vllm.entrypoints.common.cli_args import FrontendArgs
    except ImportError:  # Before 0.35.
        from vllm.entrypoints.launchers.cli_args import FrontendArgs
    return [field.name for field in fields(FrontendArgs)]


def trust_image_orientation() -> None:
    ledger.UPRIGHT_IMAGES.apply("vllm.multimodal.parse", lambda _: lambda image: image)


def grow_encoder_cache(scheduler: SchedulerConfig, tokens: int) -> None:
    ledger.ENCODER_CACHE.apply(scheduler, lambda usual: max(usual, tokens))
    scheduler.max_num_encoder_input_tokens = scheduler.encoder_cache_size


def widen_sampler(config: VllmConfig, tokens: int) -> None:
    """The runner and the checks of requests go by this size. Models go by their own config."""
    config.model_config.model_arch_config.vocab_size += tokens


@contextmanager
def engine_process_from(new_process: Callable[..., BaseProcess]) -> Iterator[None]:
    def our_context(get_context: Callable[[], object]) -> SimpleNamespace:
        get_context()  # It also settles some variables for the process.
        return SimpleNamespace(Process=new_process)

    original = ledger.PRESPAWN.find()
    ledger.PRESPAWN.wrap("vllm.v1.engine.utils", our_context)
    try:
        yield
    finally:
        ledger.PRESPAWN.apply("vllm.v1.engine.utils", lambda _: original)


def skip_grammar_checks(llm: AsyncLLM) -> None:
    ledger.GRAMMAR_CHECKS.apply(llm.input_processor, lambda _: None)


async def call_every_worker(llm: AsyncLLM, method: str, arguments: tuple[object, ...]) -> list[Any]:
    """`collective_rpc` would drop the results of all data-parallel engines but the first."""
    call = "collective_rpc", method, None, arguments, None
    return list(chain.from_iterable(await llm.engine_core.call_utility_all_async(*call)))


def require_private_parts(llm: AsyncLLM) -> None:
    """Those that the next two functions use. They stay as they are, and get probed."""
    ledger.GROUP_ABORTS.apply("vllm.v1.engine.core:EngineCore", lambda same: same)
    ledger.SENT_LOGPROBS.apply(llm.output_processor, lambda same: same)


async def abort_everywhere(llm: AsyncLLM, request_id: str) -> None:
    await llm.engine_core.call_utility_all_async(ledger.GROUP_ABORTS.attribute, [request_id])


def forget_sent_logprobs(llm: AsyncLLM, queue: OutputQueue) -> None:
    state = llm.output_processor.request_states.get(queue.request_id)
    if state and (kept := state.logprobs_processor.logprobs):
        state.logprobs_processor.logprobs = kept[-state.stream_interval :]


def replica_ranks(llm: AsyncLLM) -> Sequence[int]:
    return llm.engine_core.engine_ranks_managed


class BoundedSeries(PrometheusStatLogger):  # type: ignore[misc]
    def __init__(self, vllm_config: VllmConfig, *others: Any, **named: Any) -> None:
        super().__init__(vllm_config, *others, **named)
        ledger.ADAPTER_GAUGE.apply(self, lambda gauge: gauge)
        self._latest: dict[int, SchedulerStats] = {}

    def record(
        self,
        scheduler_stats: SchedulerStats | None,
        *others: Any,
        engine_idx: int = 0,
        **named: Any,
    ) -> None:
        """The one series lists the adapters of all data-parallel engines."""
        if self.gauge_lora_info is not None and scheduler_stats is not None:
            self.gauge_lora_info.clear()
            self._latest[engine_idx], scheduler_stats = scheduler_stats, copy(scheduler_stats)
            for name in ("running_lora_adapters", "waiting_lora_adapters"):
                joined = ChainMap(*(getattr(stats, name) for stats in self._latest.values()))
                setattr(scheduler_stats, name, dict(joined))
        super().record(scheduler_stats, *others, engine_idx=engine_idx, **named)
