"""The patches to vLLM's model runner."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from torch import Tensor, nn
from vllm.model_executor.models import supports_lora

from lorascope.vllm_compat import ledger
from lorascope.vllm_compat.protocols import LoraManager, ModelRunner

SCORED_AT_ONCE = 256  # Prompt tokens. Each takes a row as wide as the vocabulary.

Scores = dict[str, object]  # By request.


def use_lora_manager(runner: ModelRunner, manager: LoraManager) -> None:
    def load(_original: object, model: nn.Module, *_: object) -> nn.Module:
        if not supports_lora(model):
            raise ValueError(f"vLLM cannot run {type(model).__name__} with adapters.")
        runner.lora_manager = manager
        manager.attach(model)
        return model

    ledger.ADAPTER_MANAGER.wrap(runner, load)


def score_prompts_one_by_one(
    runner: ModelRunner, with_head_of: Callable[[int], AbstractContextManager[object]]
) -> None:
    def one_by_one(score: Callable[..., Scores], hidden: Tensor, step: Mapping[str, int]) -> Scores:
        scores: Scores = {}
        for name in [name for name in runner.num_prompt_logprobs if name in step]:
            request = runner.requests[name]
            done, count = request.num_computed_tokens, step[name]
            with with_head_of(request.lora_request.lora_int_id if request.lora_request else 0):
                for start in range(0, count, SCORED_AT_ONCE):
                    request.num_computed_tokens = done + start
                    scores |= score(hidden[start:], {name: min(count - start, SCORED_AT_ONCE)})
            request.num_computed_tokens = done
        return scores

    ledger.PROMPT_SCORES.wrap(runner, one_by_one)


def hide_generators_during_prefill(runner: ModelRunner) -> None:
    def without_them(sample: Callable[[object], object], grammar_output: object) -> object:
        generators, is_unread = runner.input_batch.generators, runner.discard_request_mask.np
        hidden = {row: generators.pop(row) for row in list(generators) if is_unread[row]}
        try:
            return sample(grammar_output)
        finally:
            generators.update(hidden)

    if ledger.PREFILL_SEEDS.is_needed:
        ledger.PREFILL_SEEDS.wrap(runner, without_them)
