"""Core values to vLLM's, and back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any

import torch
from vllm import SamplingParams
from vllm.inputs.engine import mm_input, tokens_input
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import (
    MultiModalFieldElem,
    MultiModalKwargsItem,
    MultiModalKwargsItems,
    MultiModalSharedField,
    PlaceholderRange,
)
from vllm.sampling_params import (
    RepetitionDetectionParams,
    RequestOutputKind,
)

from lorascope.core.errors import EngineError, NotFiniteError, RequestError, quoted
from lorascope.core.output import PromptReport, Step
from lorascope.core.prompt import ImageChunk, Prompt
from lorascope.core.request import Sampling
from lorascope.engine.interface import EngineAdapter, EngineRequest
from lorascope.plugin import overflow, reasoning
from lorascope.plugin.grammar import with_own_tokens
from lorascope.plugin.options import IMAGE_TAG
from lorascope.plugin.shared_media import GROUP
from lorascope.plugin.speculation.speculator import CALLER
from lorascope.vllm_compat.grammars import grammar_params
from lorascope.vllm_compat.protocols import FlatLogprobs, RequestOutput

DEFAULTED_FIELDS = [field.name for field in fields(Sampling) if field.default is None]


@dataclass(frozen=True)
class ImageFeatures:
    item: MultiModalKwargsItem  # The processor's tensors.
    span: PlaceholderRange  # Where the embeddings go among the chunk's ids.
    key: str
    modality: str = "image"


def lora_request(adapter: EngineAdapter | None) -> LoRARequest | None:
    """vLLM shows the name in its metrics, and keys its prefix cache on the name and the path."""
    if adapter is None:
        return None
    return LoRARequest(adapter.name, adapter.id, lora_path=_cache_key(adapter))


def _cache_key(adapter: EngineAdapter) -> str:
    return f"{adapter.digest}-{adapter.id}"


def engine_input(prompt: Prompt, adapter: EngineAdapter | None, cache_salt: str | None) -> Any:
    """A finished input, so that vLLM neither sees nor re-encodes any text."""
    images: list[ImageFeatures] = []
    offset = 0
    for chunk in prompt.chunks:
        if isinstance(chunk, ImageChunk):
            span = replace(chunk.features.span, offset=offset + chunk.features.span.offset)
            images.append(_tagged(replace(chunk.features, span=span), adapter))
        offset += len(chunk.ids)
    if not images:
        return tokens_input(prompt.ids, cache_salt=cache_salt)
    kinds = {
        modality: [image for image in images if image.modality == modality]
        for modality in {image.modality for image in images}
    }
    return mm_input(
        prompt.ids,
        MultiModalKwargsItems({name: [each.item for each in kinds[name]] for name in kinds}),
        {name: [each.key for each in kinds[name]] for name in kinds},
        {name: [each.span for each in kinds[name]] for name in kinds},
        cache_salt=cache_salt,
    )


def _tagged(image: ImageFeatures, adapter: EngineAdapter | None) -> ImageFeatures:
    """An adapter that leaves the vision side alone shares the base model's encodings."""
    if adapter is None or not adapter.changes_vision:
        return image
    shared = MultiModalSharedField(batch_size=1, keep_on_cpu=True)
    tag = MultiModalFieldElem(torch.tensor([adapter.id]), shared)
    item = MultiModalKwargsItem({**image.item, IMAGE_TAG: tag})
    return replace(image, item=item, key=f"{_cache_key(adapter)}-{image.key}")


def sampling_params(
    request: EngineRequest, defaults: Mapping[str, Any], context: int
) -> SamplingParams:
    sampling, stopping, left = request.sampling, request.stopping, context - request.prompt.length
    chosen = {name: getattr(sampling, name) for name in DEFAULTED_FIELDS}
    values = {name: defaults[name] for name in DEFAULTED_FIELDS if name in defaults}
    values |= {name: value for name, value in chosen.items() if value is not None}
    if values.get("top_p") == 0:  # OpenAI takes this for the likeliest token; vLLM refuses it.
        values |= {"temperature": 0, "top_p": 1.0}
    left = min(left, request.longest_answer or left)
    default_tokens = max(defaults.get("max_tokens", left), stopping.min_tokens)
    max_tokens = min(default_tokens, left) if stopping.max_tokens is None else stopping.max_tokens
    if guard := stopping.loop_guard:
        sizes = guard.max_pattern, guard.min_pattern
        values["repetition_detection"] = RepetitionDetectionParams(*sizes, guard.count)
    grammar, block = request.grammar, request.reasoning
    if block and (grammar or block.budget is not None):
        grammar = reasoning.pack(block, grammar)
    if grammar:
        values["structured_outputs"] = grammar_params(with_own_tokens(grammar, request.own_tokens))
    return SamplingParams(
        **values,
        max_tokens=max(max_tokens, 1),
        min_tokens=stopping.min_tokens,
        seed=request.seed,
        logit_bias=dict(sampling.logit_bias) or None,
        stop_token_ids=sorted(stopping.token_ids),
        ignore_eos=stopping.ignore_eos,
        logprobs=request.top_logprobs,
        prompt_logprobs=request.prompt_logprobs,
        allowed_token_ids=list(sampling.allowed_token_ids) or None,
        bad_words=list(sampling.bad_words),
        extra_args={GROUP: request.group, CALLER: request.caller},
        detokenize=False,
        flat_logprobs=True,  # Otherwise each is an object, which the garbage collector must visit.
        output_kind=RequestOutputKind.DELTA,
        skip_clone=True,
    )


def step(result: RequestOutput, is_first: bool, request: EngineRequest, vocabulary: int) -> Step:
    """Where few tokens are possible, vLLM's likeliest may lie past the request's `vocabulary`."""
    [choice] = result.outputs
    reason = choice.finish_reason
    scores = result.prompt_logprobs.logprobs if is_first and result.prompt_logprobs else ()
    if choice.stop_reason == overflow.STOP_REASON or any(map(math.isnan, scores)):
        raise _overflow_in(request.adapter)
    if reason == "error" and request.grammar:
        raise RequestError("The answer reached a dead end in the required format: simplify it.")
    if reason not in (None, "stop", "length", "repetition"):
        raise EngineError(f"The engine ended the request ({reason}): retry it.")
    logprobs = _by_position(choice.logprobs, vocabulary) if choice.logprobs else []
    has_looped = reason == "repetition"
    report = _prompt_report(result, request.prompt_logprobs is not None) if is_first else None
    return Step(choice.token_ids, logprobs, "length" if has_looped else reason, has_looped, report)


def _by_position(flat: FlatLogprobs, vocabulary: int) -> list[dict[int, float]]:
    return [
        {flat.token_ids[n]: flat.logprobs[n] for n in row if flat.token_ids[n] < vocabulary}
        for row in map(range, flat.start_indices, flat.end_indices)
    ]


def _overflow_in(adapter: EngineAdapter | None) -> NotFiniteError:
    own = "; otherwise check the adapter's lora_alpha, or use an earlier checkpoint"
    return NotFiniteError(
        f"The activations of {quoted(adapter.name) if adapter else 'the model'} overflowed on this "
        "request, and gave numbers that are not finite. If the server runs in float16, give it "
        f"--dtype bfloat16{own if adapter else ''}."
    )


def _prompt_report(result: RequestOutput, is_scored: bool) -> PromptReport:
    logprobs = [
        {token: (candidate.logprob, candidate.rank) for token, candidate in candidates.items()}
        for candidates in islice(result.prompt_logprobs or (), 1, None)
    ]
    queued = result.metrics.scheduled_ts - result.metrics.queued_ts if result.metrics else 0.0
    return PromptReport(result.num_cached_tokens or 0, logprobs if is_scored else None, queued)
