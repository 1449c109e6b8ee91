"""The patches to vLLM's model runner: V1 on 0.32, and V2, the only one of 0.35."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import vllm.config
from torch import Tensor, nn
from vllm import envs
from vllm.distributed import get_pp_group

from lorascope.vllm_compat import cache, ledger
from lorascope.vllm_compat.protocols import (
    LoraConfig,
    LoraManager,
    LoraState,
    ModelRunner,
    VllmConfig,
)

HAS_V1_RUNNER = hasattr(vllm.config.VllmConfig, "use_v2_model_runner")
SCORED_AT_ONCE = 256  # Prompt tokens. Each takes a row as wide as the vocabulary.

Scores = dict[str, object]  # By request.
# Meanwhile, the rows that reach the head are these adapters'. A single one has them all.
WithHeads = Callable[[Sequence[int]], AbstractContextManager[object]]


def prefer_v1_runner() -> None:
    """Where vLLM still has both, adapters and CPUs are tested on V1 alone."""
    if HAS_V1_RUNNER:
        os.environ.setdefault("VLLM_USE_V2_MODEL_RUNNER", "0")


def is_v2_forced() -> bool:
    return HAS_V1_RUNNER and bool(envs.VLLM_USE_V2_MODEL_RUNNER)


def uses_v1_runner(config: VllmConfig) -> bool:
    return not getattr(config, "use_v2_model_runner", True)


def cache_bytes(runner: ModelRunner) -> int:
    """Views of one allocation count once. On 0.35 a GPU's tensors span more than is behind them."""
    if extensible := getattr(runner, "extensible_kv_cache", None):
        return int(extensible.physical_bytes)
    storages = (each.untyped_storage() for each in runner.kv_caches if isinstance(each, Tensor))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def use_lora_manager(runner: ModelRunner, manager: LoraManager) -> None:
    def load(_original: object, model: nn.Module, *_: object) -> nn.Module:
        runner.lora_manager = manager
        manager.attach(model)
        return model

    ledger.ADAPTER_MANAGER.wrap(runner, load)


def patch_loaded_runner(runner: ModelRunner, manager: LoraManager | None) -> None:
    stage, is_v1 = get_pp_group(), uses_v1_runner(runner.vllm_config)
    if stage.is_last_rank and is_v1:  # Only that stage has a head.
        score_prompts_one_by_one(runner, manager.with_heads if manager else nullcontext)
    elif stage.is_last_rank and manager:
        score_rows_with_own_heads(runner.prompt_logprobs_worker, manager)
    if is_v1 and runner.device.type == "cpu":
        if manager:
            cache.zero_sliding_windows_too(runner)
        if stage.is_last_rank:
            hide_generators_during_prefill(runner)
        if not stage.is_first_rank:
            _make_stage_buffer(runner)


def choose_graphs_by_language_layers(runner: ModelRunner, manager: LoraManager) -> None:
    def count(adapters: Iterable[int]) -> int:
        changing = sum(map(manager.changes_language, adapters))
        return changing and changing + 1  # The kernels count the rows without one as a group too.

    def on_v1(choose: Callable[..., object], *arguments: object, **named: object) -> object:
        if named.get("force_num_active_loras") is None:  # Otherwise it is a dummy step.
            named["force_num_active_loras"] = count(runner.input_batch.lora_id_to_lora_request)
        return choose(*arguments, **named)

    def on_v2(
        usual: Callable[..., int], config: LoraConfig, state: LoraState, ids: object, dummy: bool
    ) -> int:
        if dummy:
            return usual(config, state, ids, dummy)
        return count(request.lora_int_id for request in state.get_activate_loras(ids))

    if uses_v1_runner(runner.vllm_config):
        ledger.GRAPH_CHOICE.wrap(runner, on_v1)
    else:
        ledger.GRAPH_CHOICE_V2.wrap("vllm.v1.worker.gpu.model_runner", on_v2)


def score_prompts_one_by_one(runner: ModelRunner, with_heads: WithHeads) -> None:
    def one_by_one(score: Callable[..., Scores], hidden: Tensor, step: Mapping[str, int]) -> Scores:
        scores: Scores = {}
        for name in [name for name in runner.num_prompt_logprobs if name in step]:
            request = runner.requests[name]
            done, count = request.num_computed_tokens, step[name]
            with with_heads([request.lora_request.lora_int_id if request.lora_request else 0]):
                for start in range(0, count, SCORED_AT_ONCE):
                    request.num_computed_tokens = done + start
                    scores |= score(hidden[start:], {name: min(count - start, SCORED_AT_ONCE)})
            request.num_computed_tokens = done
        return scores

    ledger.PROMPT_SCORES.wrap(runner, one_by_one)


def score_rows_with_own_heads(scorer: object, manager: LoraManager) -> None:
    def with_own_heads(
        score: Callable[..., Scores], head: Callable[[Tensor], Tensor], hidden: Tensor, *others: Any
    ) -> Scores:
        def own_heads(rows: Tensor) -> Tensor:
            is_slice = rows.untyped_storage().data_ptr() == hidden.untyped_storage().data_ptr()
            if not is_slice or manager.last_mapping is None:
                raise ledger.PROMPT_SCORES_V2.miss("the head gets rows that are not the step's")
            start = (rows.storage_offset() - hidden.storage_offset()) // hidden.stride(0)
            with manager.with_heads(manager.last_mapping.index_mapping[start : start + len(rows)]):
                return head(rows)

        return score(own_heads, hidden, *others)

    ledger.PROMPT_SCORES_V2.wrap(scorer, with_own_heads)


def hide_generators_during_prefill(runner: ModelRunner) -> None:
    def without_them(sample: Callable[[object], object], grammar_output: object) -> object:
        generators, is_unread = runner.input_batch.generators, runner.discard_request_mask.np
        hidden = {row: generators.pop(row) for row in list(generators) if is_unread[row]}
        try:
            return sample(grammar_output)
        finally:
            generators.update(hidden)

    ledger.PREFILL_SEEDS.wrap(runner, without_them)


def _make_stage_buffer(runner: ModelRunner) -> None:
    config = runner.vllm_config
    shape = config.scheduler_config.max_num_batched_tokens, config.model_config.dtype, runner.device
    buffer = runner.model.make_empty_intermediate_tensors(*shape)
    ledger.STAGE_BUFFER.apply(runner, lambda _: buffer)
