"""The patches that make speculation exact, on either runner.

vLLM's rejection sampler keeps the distribution, but which token a seed gives depends on the draft.
Here every position is sampled as it would be without a draft, and the draft holds for as long as
it equals what was sampled. For a draft that is no random draw itself, just as many are accepted.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm import envs

from lorascope.vllm_compat import ledger
from lorascope.vllm_compat.patch import APPLIED
from lorascope.vllm_compat.pinned import upload
from lorascope.vllm_compat.protocols import (
    AsyncLLM,
    DraftMetadata,
    InputBatch,
    ModelRunner,
    VllmConfig,
)
from lorascope.vllm_compat.runner import uses_v1_runner

NO_TOKEN = -1


class IdleProposer:
    """For the V1 runner's `custom_class`, since the scheduler does the drafting."""

    def __init__(self, config: VllmConfig) -> None:
        pass

    def load_model(self, model: object) -> None:
        pass

    def propose(self, sampled: Sequence[object], *_: object, **__: object) -> list[list[int]]:
        return [[] for _ in sampled]


def replace_ngram_proposer(config: VllmConfig) -> None:
    """V1's would take seconds to compile. V2 has no such hook, and gets a patch in the worker."""
    if uses_v1_runner(config):
        config.speculative_config.method = "custom_class"
        config.speculative_config.model = f"{__name__}.{IdleProposer.__name__}"


def allow_every_field(llm: AsyncLLM) -> None:
    if ledger.DRAFT_CHECKS.is_needed:
        ledger.DRAFT_CHECKS.apply(llm.input_processor, lambda _: None)


def patch_for_speculation(runner: ModelRunner, has_head: bool) -> None:
    if uses_v1_runner(runner.vllm_config):
        _restore_logits_processors(runner)
        _verify_on_v1(runner)
    else:
        verify_on_v2(runner.rejection_sampler)
        _count_nans_by_request(runner)
        if not has_head:
            _take_the_schedulers_drafts(runner)


# The V1 runner.


def _restore_logits_processors(runner: ModelRunner) -> None:
    build = ledger.LOGITS_PROCESSORS.find("vllm.v1.sample.logits_processor:build_logitsprocs")
    undrafted = copy(runner.vllm_config)
    undrafted.speculative_config = None
    processors = build(undrafted, runner.device, runner.device.type != "cpu", False)
    ledger.LOGITS_PROCESSORS.apply(runner.input_batch, lambda _: processors)
    APPLIED[ledger.LOGITS_PROCESSORS] = runner  # It may yet make a new batch from this one.


def _verify_on_v1(runner: ModelRunner) -> None:
    drafted: list[int] = []  # For each request of the step.

    def sample(usual: Callable[..., Any], logits: Tensor, drafts: DraftMetadata) -> Any:
        drafted[:] = drafts.num_draft_tokens
        if not any(drafted):
            return usual(logits, None)
        return sample_in_turn(runner.sampler, runner.input_batch, logits, drafts)

    def count_nans(usual: Callable[[Tensor], Mapping[str, int]], logits: Tensor) -> object:
        if not any(drafted):
            return usual(logits)
        highest = torch.split(logits.amax(-1), [n + 1 for n in drafted])  # A NaN prevails.
        return usual(torch.stack([rows.amax(0, keepdim=True) for rows in highest]))

    ledger.VERIFICATION.wrap(runner, sample)
    if envs.VLLM_COMPUTE_NANS_IN_LOGITS:
        ledger.NAN_COUNTS.wrap(runner, count_nans)


def sample_in_turn(
    sampler: Callable[..., Any], batch: InputBatch, logits: Tensor, metadata: DraftMetadata
) -> Any:
    """A seed's generator advances with each draw, so a row is sampled only once it is reached."""
    lengths, answers = metadata.num_draft_tokens, batch.req_output_token_ids
    drafts = [each.tolist() for each in torch.split(metadata.draft_token_ids.cpu(), lengths)]
    starts = np.cumsum([0, *lengths[:-1]]) + np.arange(len(lengths))
    requests, answered, turns = list(range(len(lengths))), list(map(len, answers)), []
    for position in count():
        rows = (starts[requests] + position).tolist()
        output = sampler(logits[rows], _narrowed(batch.sampling_metadata, requests, len(lengths)))
        turns.append((requests, output))
        sampled = zip(requests, output.sampled_token_ids.tolist(), strict=True)
        requests = [n for n, token in sampled if token == drafts[n][position : position + 1]]
        if not requests:
            break
        for n in requests:  # Penalties, bad words and min_tokens go by the answer so far.
            answers[n].append(drafts[n][position])
        for processor in batch.logitsprocs.all:
            processor.update_state(None)
    for answer, length in zip(answers, answered, strict=True):
        del answer[length:]  # The runner adds them itself.
    return _joined(turns)


def _narrowed(sampling: Any, requests: list[int], everyone: int) -> Any:
    """vLLM's `SamplingMetadata`, for only some of the batch."""
    if len(requests) == everyone:
        return sampling

    def renumbered(table: Mapping[int, object]) -> dict[int, object]:
        return {row: table[n] for row, n in enumerate(requests) if n in table}

    def in_place(processor: Any, logits: Tensor) -> Any:
        whole = logits.new_zeros(everyone, logits.shape[1])
        whole[requests] = logits
        return processor.apply(whole)[requests]

    processors = {
        kind: [SimpleNamespace(apply=partial(in_place, each)) for each in group]
        for kind, group in vars(sampling.logitsprocs).items()
    }
    answers = sampling.output_token_ids  # Empty if nobody needs them.
    return replace(
        sampling,
        **{name: each[requests] for name, each in vars(sampling).items() if torch.is_tensor(each)},
        generators=renumbered(sampling.generators),
        bad_words_token_ids=renumbered(sampling.bad_words_token_ids),
        output_token_ids=answers and [answers[n] for n in requests],
        logitsprocs=SimpleNamespace(**processors),
    )


def _joined(turns: Sequence[tuple[list[int], Any]]) -> Any:
    """The outputs of the sampler, in the layout of vLLM's rejection sampler."""
    outputs = [output for _, output in turns]

    def by_request(parts: Sequence[Tensor]) -> Tensor:
        whole = parts[0].new_full((len(parts[0]), len(parts), *parts[0].shape[1:]), NO_TOKEN)
        for position, (requests, _) in enumerate(turns):
            whole[requests, position] = parts[position]
        return whole

    tokens = by_request([each.sampled_token_ids[:, 0] for each in outputs])
    if (scores := outputs[0].logprobs_tensors) is not None:
        columns = zip(*(each.logprobs_tensors[:3] for each in outputs), strict=True)
        scores = type(scores)(*(by_request(parts).flatten(0, 1) for parts in columns))
    return replace(outputs[0], sampled_token_ids=tokens, logprobs_tensors=scores)


# The V2 runner.


def verify_on_v2(verifier: Any) -> None:
    """Its noise depends only on the seed and the position, so all rows are sampled at once."""

    def verify(
        _usual: object,
        logits: Tensor,
        _draft_logits: object,
        inputs: Tensor,
        positions: Tensor,
        bounds: Tensor,
        slots: Tensor,
        host_slots: object,
        row_slots: Tensor,
        *others: object,
    ) -> tuple[Tensor, Tensor, Tensor]:
        step = row_slots, slots, host_slots, positions, inputs, *others
        tokens, processed = verifier.sampler.sample(logits, *step, return_logprobs=True)
        rows = _rows_by_request(bounds, verifier.num_speculative_steps + 1)
        agrees = (tokens[rows[:, :-1]] == inputs[rows[:, 1:]]) & (rows.diff() > 0)
        return processed, tokens[rows], agrees.cumprod(1).sum(1, dtype=torch.int32) + 1

    ledger.VERIFICATION_V2.wrap(verifier, verify)


def _count_nans_by_request(runner: ModelRunner) -> None:
    def sample(usual: Callable[..., Any], hidden: Tensor, batch: Any, *others: object) -> Any:
        output, *_ = result = usual(hidden, batch, *others)
        if batch.num_draft_tokens and output.num_nans is not None:
            rows = _rows_by_request(batch.cu_num_logits, runner.num_speculative_steps + 1)
            output.num_nans = output.num_nans[rows].amax(1)
        return result

    ledger.NAN_COUNTS_V2.wrap(runner, sample)


def _rows_by_request(bounds: Tensor, width: int) -> Tensor:
    """A request with fewer rows repeats its last."""
    rows = bounds[:-1, None] + torch.arange(width, device=bounds.device)
    return torch.minimum(rows, bounds[1:, None] - 1)


def _take_the_schedulers_drafts(runner: ModelRunner) -> None:
    states = runner.req_states

    def prepare(usual: Callable[..., object], step: Any, *others: object) -> object:
        if drafts := step.scheduled_spec_decode_tokens:
            table = np.full((len(drafts), runner.num_speculative_steps), NO_TOKEN)
            for row, draft in zip(table, drafts.values(), strict=True):
                row[: len(draft)] = np.maximum(draft, 0)  # vLLM pads some prompts with NO_TOKEN.
            slots = torch.tensor([states.req_id_to_index[name] for name in drafts])
            tokens = upload(torch.from_numpy(table), runner.device)
            states.draft_tokens[upload(slots, runner.device)] = tokens
        return usual(step, *others)

    def propose(_usual: object, input_batch: Any, *_: object, **__: object) -> Tensor:
        return states.draft_tokens[input_batch.idx_mapping]

    ledger.DRAFT_BUFFER.wrap(runner, prepare)
    ledger.NGRAM_KERNEL.wrap(runner.speculator, propose)
