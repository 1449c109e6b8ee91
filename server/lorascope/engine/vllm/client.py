"""The engine: vLLM's `AsyncLLM`, with our plugin in its workers."""

import asyncio
import itertools
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from opentelemetry import propagate
from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError
from vllm.v1.executor.multiproc_executor import MultiprocExecutor

from lorascope.core.errors import (
    AdapterRefusedError,
    CannotRunError,
    EngineError,
    OverloadedError,
    RequestError,
    StartupError,
    UnsupportedError,
    first_few,
)
from lorascope.core.output import STEP_TOKENS, Step
from lorascope.core.processes import read_failure_note
from lorascope.core.prompt import TextChunk
from lorascope.engine.interface import EngineAdapter, EngineRequest
from lorascope.engine.vllm import translation
from lorascope.engine.vllm.prespawn import PrespawnedProcess
from lorascope.engine.vllm.watchdog import Watchdog
from lorascope.plugin.options import PluginOptions
from lorascope.vllm_compat import daemon, protocols
from lorascope.vllm_compat.probes import probe_patches
from lorascope.vllm_compat.protocols import OutputQueue, VllmConfig
from lorascope.vllm_compat.speculation import allow_every_field

DEAD = "The engine has stopped, and the server will exit: retry on another one."
# More threads would only compete with the loop for the GIL.
TRANSLATOR = ThreadPoolExecutor(1, "translate")


class VllmEngine:
    def __init__(self, config: VllmConfig, process: PrespawnedProcess) -> None:
        """Start the workers and load the weights. This blocks for a minute or more."""
        self._config = config
        self._sampling_defaults = config.model_config.get_diff_sampling_param()
        spare = PluginOptions.of(config).spare_tokens
        self._vocab_size = config.model_config.get_vocab_size() - spare
        self._watchdog = watchdog = Watchdog()
        self._halted_for: str | None = None
        self._calls: set[asyncio.Future[Any]] = set()
        self._queues: WeakSet[OutputQueue] = WeakSet()
        self._groups: set[str] = set()  # Those whose images the engine has.
        self.traces_endpoint = config.observability_config.otlp_traces_endpoint
        if not (is_used := process.suits(config)):
            process.close()
        with _starting(), daemon.engine_process_from(process.assign) if is_used else nullcontext():
            self._llm: protocols.AsyncLLM = AsyncLLM.from_vllm_config(
                config,
                usage_context=UsageContext.OPENAI_API_SERVER,
                stat_loggers=[daemon.BoundedSeries, lambda *_: watchdog],
            )
        daemon.skip_grammar_checks(self._llm)
        daemon.require_private_parts(self._llm)
        if PluginOptions.of(config).speculation:
            allow_every_field(self._llm)
        self.max_model_len = config.model_config.max_model_len
        self._replicas = daemon.replica_ranks(self._llm)
        self._only_replica: int | None = None
        self.max_sequences = config.scheduler_config.max_num_seqs * len(self._replicas)
        self.max_image_tokens = self._llm.input_processor.mm_encoder_cache_size
        torch.set_num_threads(1)  # From here on this process works on one image per thread.

    async def handshake(self) -> None:
        versions, capacities = zip(*await self._call_workers("lorascope_handshake"), strict=True)
        if set(versions) != {version("lorascope")}:
            raise StartupError(
                f"This node runs Lorascope {version('lorascope')}, and the workers "
                f"{list(versions)}: install the same on every node."
            )
        if set(capacities) != {PluginOptions.of(self._config).adapter_capacity}:
            raise StartupError(
                f"The nodes differ in adapter capacity ({'; '.join(sorted(set(capacities)))}): "
                "give each the same flags, and with --lora-dir also --max-loras and "
                "--max-lora-rank."
            )

    async def probe(self, warm_up: Callable[[], Awaitable[bool]]) -> None:
        """After each replica's first request, refuse to go on if vLLM has gone around any patch.
        `warm_up` sends that request, and tells whether it had an image."""
        for replica in self._replicas:
            self._only_replica = replica if len(self._replicas) > 1 else None
            has_seen_image = await warm_up()
        self._only_replica = None
        by_rank = await self._call_workers("lorascope_probe", has_seen_image)
        if misses := dict.fromkeys(itertools.chain(probe_patches("daemon"), *by_rank)):
            raise CannotRunError(*misses)

    async def footprint(self) -> dict[str, int]:
        """The bytes of each part's weights, and of the cache, on the first device."""
        return dict((await self._call_workers("lorascope_footprint"))[0])

    def close(self) -> None:
        self._llm.shutdown()

    @property
    def failure(self) -> str | None:
        return self._halted_for or (DEAD if self._llm.errored else None)

    async def until_failure(self, stall_seconds: float) -> str:
        is_stuck = await self._watchdog.until_failure(self._llm, stall_seconds)
        stuck = (
            f"The engine made no progress for {stall_seconds:g} seconds (--stall-seconds), and "
            "the server will exit: retry on another one."
        )
        self.halt(reason := stuck if is_stuck else DEAD)
        return reason

    def halt(self, reason: str) -> None:
        self._halted_for = reason
        for queue in self._queues:
            queue.put(EngineError(reason))
        for call in self._calls:
            call.cancel()

    async def submit(self, request_id: str, request: EngineRequest) -> AsyncIterator[Step]:
        self._check(request)
        prompt = translation.engine_input(request.prompt, request.adapter, request.cache_salt)
        if "mm_kwargs" not in prompt:
            request = replace(request, group=None)
        elif request.group in self._groups:
            prompt["mm_kwargs"] = {kind: [None] * len(i) for kind, i in prompt["mm_kwargs"].items()}
        elif request.group:
            self._groups.add(request.group)
        with _translated_errors():
            queue = await self._llm.add_request(
                request_id,
                prompt,
                translation.sampling_params(request, self._sampling_defaults, self.max_model_len),
                lora_request=translation.lora_request(request.adapter),
                trace_headers=_trace_headers() if self.traces_endpoint else None,
                priority=request.priority,
                data_parallel_rank=self._replica_for(request.group),
            )
        self._queues.add(queue)
        if self._halted_for:  # While the request was on its way.
            raise EngineError(self._halted_for)
        return _read(self._llm, queue, request, self._vocabulary_of(request))

    async def abort(self, request_id: str) -> None:
        if self.failure:
            return
        if request_id in self._groups:  # Nobody waits for this, which takes a step of the engine.
            self._groups.remove(request_id)
            release = self._begin(daemon.abort_everywhere(self._llm, request_id))
            release.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._llm.abort(request_id))

    async def load_adapter(self, adapter: EngineAdapter, compiled: Path) -> None:
        parallel = self._config.parallel_config
        uses_ray = parallel.use_ray or parallel.data_parallel_backend == "ray"
        has_all = parallel.data_parallel_size_local == len(self._replicas)
        is_one_machine = parallel.nnodes == 1 and has_all and not uses_ray
        file = str(compiled) if is_one_machine else await asyncio.to_thread(compiled.read_bytes)
        by_rank = await self._call_workers("lorascope_register", adapter.id, file)
        # A module needs a place in only one of a pipeline's stages.
        if misfits := sorted(set.intersection(*map(set, by_rank))):
            await self.unload_adapter(adapter)
            raise AdapterRefusedError(
                f"vLLM runs {first_few(misfits)} in a way that an adapter cannot change: "
                "merge this adapter into a model of its own."
            )

    async def unload_adapter(self, adapter: EngineAdapter) -> None:
        await self._call_workers("lorascope_unregister", adapter.id)

    def _check(self, request: EngineRequest) -> None:
        if self.failure:
            raise EngineError(self.failure)
        if request.priority and self._config.scheduler_config.policy != "priority":
            raise UnsupportedError(
                "priority needs a server started with --scheduling-policy priority: remove it.",
                "priority",
            )
        is_scored = request.prompt_logprobs is not None
        if is_scored and self._config.cache_config.kv_sharing_fast_prefill:
            raise UnsupportedError(  # vLLM's own check misses 0, which then ends the engine.
                "With --kv-sharing-fast-prefill, a prompt cannot be scored.", "prompt_logprobs"
            )
        allowed, stopping = set(request.sampling.allowed_token_ids), request.stopping
        if allowed and stopping.min_tokens and allowed <= stopping.token_ids:
            raise RequestError(
                "min_tokens rules out all allowed_token_ids: allow more.", "min_tokens"
            )
        _check_token_ids(request, self._vocabulary_of(request))

    def _vocabulary_of(self, request: EngineRequest) -> int:
        return (request.adapter and request.adapter.vocabulary_size) or self._vocab_size

    def _replica_for(self, group: str | None) -> int | None:
        """A group stays with the replica that has its images. Otherwise vLLM chooses."""
        if group is None or len(self._replicas) == 1:
            return self._only_replica
        return self._replicas[zlib.crc32(group.encode()) % len(self._replicas)]

    def _begin(self, work: Awaitable[Any]) -> asyncio.Future[Any]:
        """A call that `halt` cancels."""
        self._calls.add(call := asyncio.ensure_future(work))
        call.add_done_callback(self._calls.discard)
        return call

    async def _call_workers(self, method: str, *arguments: object) -> list[Any]:
        if self.failure:
            raise EngineError(self.failure)
        call = self._begin(daemon.call_every_worker(self._llm, method, arguments))
        await asyncio.wait([call])
        if call.cancelled():
            raise EngineError(self.failure)
        if error := call.exception():  # A worker's failure arrives as a bare Exception.
            raise EngineError(f"The engine's workers failed: {error}") from error
        return list(call.result())


@contextmanager
def worker_node(config: VllmConfig) -> Iterator[Callable[[], None]]:
    """This machine's share of an engine that another one directs. Gives the call that runs it."""
    with _starting():
        executor = MultiprocExecutor(config, monitor_workers=False)
    try:
        yield lambda: executor.start_worker_monitor(inline=True)
    finally:
        executor.shutdown()


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error) not in (RuntimeError, Exception):  # What vLLM raises for a failed process.
            raise
        cause = read_failure_note() or "The engine failed to start: vLLM's log above says why."
        raise StartupError(cause) from error


def _trace_headers() -> dict[str, str]:
    """With these, vLLM's own span of a sequence is a child of the current one."""
    headers: dict[str, str] = {}
    propagate.inject(headers)
    return headers


def _check_token_ids(request: EngineRequest, vocabulary: int) -> None:
    """vLLM goes by the tokenizer, or by the largest vocabulary that any adapter may have."""
    texts = (chunk.ids for chunk in request.prompt.chunks if isinstance(chunk, TextChunk))
    given = {
        "prompt": [max(ids, default=0) for ids in texts],
        "logit_bias": dict(request.sampling.logit_bias),
        "allowed_token_ids": request.sampling.allowed_token_ids,
        "stop_token_ids": request.stopping.token_ids,
    }
    for param, ids in given.items():
        if (highest := max(ids, default=0)) >= vocabulary:
            raise RequestError(
                f"{'The prompt' if param == 'prompt' else param} has the token {highest}, and the "
                f"model's vocabulary ends at {vocabulary - 1}: check which tokenizer made it.",
                param,
            )


async def _read(
    llm: protocols.AsyncLLM, queue: OutputQueue, request: EngineRequest, vocabulary: int
) -> AsyncIterator[Step]:
    loop = asyncio.get_running_loop()
    for position in itertools.count():
        with _translated_errors():
            result = queue.get_nowait() or await queue.get()
        daemon.forget_sent_logprobs(llm, queue)
        given = result, position == 0, request, vocabulary
        # Steps pile up into one while a client is slow to read.
        is_long = result.prompt_logprobs or len(result.outputs[0].token_ids) > STEP_TOKENS
        if is_long:
            yield await loop.run_in_executor(TRANSLATOR, translation.step, *given)
        else:
            yield translation.step(*given)
        if result.finished:
            return


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except VLLMClientError as error:
        raise RequestError(str(error), getattr(error, "parameter", None)) from error
    except GracefulHTTPError as error:  # From --max-num-queued-reqs and its like.
        raise OverloadedError(str(error)) from error
    except EngineDeadError as error:
        raise EngineError(DEAD) from error
