"""vLLM's scheduler, with grammars, drafts, fairness, shared pixels and an end to overflows."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from vllm.v1.core.sched.interface import SchedulerInterface
from vllm.v1.engine import EngineCoreOutputs

from lorascope.core.errors import CannotRunError
from lorascope.core.processes import leave_process_group
from lorascope.plugin.fairness import TakenSlots, who_yields
from lorascope.plugin.grammar import GrammarBackend
from lorascope.plugin.models import register_models
from lorascope.plugin.options import PluginOptions, new_extending
from lorascope.plugin.overflow import end_overflowed
from lorascope.plugin.shared_media import SharedMedia
from lorascope.plugin.speculation.speculator import Speculator
from lorascope.vllm_compat import cache, ledger
from lorascope.vllm_compat.grammars import use_grammar_backend
from lorascope.vllm_compat.probes import probe_scheduler
from lorascope.vllm_compat.protocols import Request, StepOutput, VllmConfig

# The engine's process imports this as it unpickles its configuration, before it needs a tokenizer.
register_models()


class Scheduler(SchedulerInterface):  # type: ignore[misc]
    def __new__(cls, vllm_config: VllmConfig, **_: object) -> Any:
        leave_process_group()
        return new_extending(cls, PluginOptions.of(vllm_config).scheduler_base)

    def __init__(self, vllm_config: VllmConfig, **others: Any) -> None:
        options, manager = PluginOptions.of(vllm_config), others["structured_output_manager"]
        if options.slots:
            cache.zero_new_blocks(others["kv_cache_config"])
        super().__init__(vllm_config=vllm_config, **others)
        vocab_size = vllm_config.model_config.get_vocab_size()
        backend = GrammarBackend(manager.tokenizer, vocab_size, options.text_tokens)
        use_grammar_backend(manager, backend)
        self._slots, self._shared_media = options.slots, SharedMedia()
        limits = options.step_rows, self.max_num_running_reqs, self.max_num_scheduled_tokens
        self._speculator = options.speculation and Speculator(options.speculation, *limits)
        if self._slots:
            ledger.FAIR_SCHEDULING.wrap(self, self._may_start)
        if misses := probe_scheduler(self):
            raise CannotRunError(*misses)

    def add_request(self, request: Request) -> None:
        if self._shared_media.complete(request):  # If not, its client has had the first's error.
            super().add_request(request)
            if self._speculator:
                self._speculator.add(request)

    def finish_requests(self, request_ids: str | Iterable[str] | None, *others: object) -> Any:
        if isinstance(request_ids, list):
            self._shared_media.release(request_ids)
        return super().finish_requests(request_ids, *others)

    def schedule(self, *arguments: object, **named: object) -> Any:
        if self._slots:
            self._yields = who_yields(self.running, self.waiting, self._slots, time.time())
            self._taken = TakenSlots(self._slots)
        if self._speculator:
            self._speculator.finish(self.finished_req_ids)
            self._speculator.draft(self.running, self.get_num_unfinished_requests())
        return super().schedule(*arguments, **named)

    def update_from_output(self, scheduled: object, step: StepOutput) -> Any:
        endings = end_overflowed(self, step) if self._slots else []
        by_client = super().update_from_output(scheduled, step)
        for client, ending in endings:
            by_client.setdefault(client, EngineCoreOutputs()).outputs.append(ending)
        return by_client

    def _may_start(self, is_ready: Callable[[Request], bool], request: Request) -> bool:
        may_start = is_ready(request) and not self._yields(request)
        return may_start and self._taken.admits(request, self.running)
