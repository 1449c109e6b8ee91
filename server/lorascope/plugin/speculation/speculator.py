"""Which requests get drafts in a step, how long, and from whose earlier answers."""

from collections.abc import Iterable, Sequence

from cachetools import LRUCache

from lorascope.plugin.options import Speculation
from lorascope.plugin.speculation.drafters import Grammar, HeadDrafter, Limits, LookupDrafter
from lorascope.plugin.speculation.lookup import BREAK, as_text
from lorascope.plugin.speculation.memory import Memory
from lorascope.vllm_compat.protocols import Request

CALLER = "lorascope_caller"  # The key of the caller's digest in a sequence's extra arguments.
KEPT_MEMORIES = 256
SEARCHED_PROMPT_TOKENS = 2**15
CROWD = 4  # With so many times `step_rows` requests, even a sure draft would gain little.


class Speculator:
    """A step takes as long as `step_rows` of its rows, beside the rows themselves. So among n
    requests, a drafted row pays if its chance is above n / (n + step_rows)."""

    def __init__(
        self, options: Speculation, step_rows: int, max_sequences: int, max_tokens: int
    ) -> None:
        self._options, self._step_rows, self._max_tokens = options, step_rows, max_tokens
        self._full_batch = min(max_sequences, CROWD * step_rows)
        self._memories: LRUCache[object, Memory] = LRUCache(KEPT_MEMORIES)
        self._requests: dict[str, Request] = {}
        self._drafters: dict[str, LookupDrafter | HeadDrafter] = {}

    def add(self, request: Request) -> None:
        self._requests[request.request_id] = request

    def finish(self, names: Iterable[str]) -> None:
        for name in names:
            self._drafters.pop(name, None)
            request = self._requests.pop(name, None)
            if request and self._options.uses_all_sources:
                self._memory_of(request).add_answer(request.output_token_ids[:])

    def draft(self, running: Sequence[Request], unfinished: int) -> None:
        """Sets the draft of each running request, for the step that is about to be scheduled."""
        drafts, spare = {}, self._max_tokens - len(running)
        least_chance = unfinished / (unfinished + self._step_rows)
        for request in filter(_is_decoding, running) if unfinished <= self._full_batch else ():
            left = request.max_tokens - len(request.output_token_ids) - 1
            limits = Limits(min(self._options.tokens, left, spare), least_chance)
            drafts[request.request_id] = draft = self._draft_for(request, limits)
            spare -= len(draft)
        for request in running:
            request.spec_token_ids = drafts.get(request.request_id, [])

    def _draft_for(self, request: Request, limits: Limits) -> list[int]:
        if (drafter := self._drafters.get(request.request_id)) is None:
            drafter = self._drafters[request.request_id] = self._new_drafter(request)
        if drafter.grammar and not drafter.grammar.can_roll_back:
            return []
        return drafter.draft(request.output_token_ids, request.spec_token_ids, limits)

    def _new_drafter(self, request: Request) -> LookupDrafter | HeadDrafter:
        params, options = request.sampling_params, self._options
        assert params is not None
        structured = request.structured_output_request
        grammar: Grammar | None = structured.grammar if structured else None
        # The size of a step changes its rounding, so a seeded answer must owe others no draft.
        memory = self._memory_of(request) if params.seed is None else Memory()
        shared = memory, params.all_stop_token_ids, grammar
        if options.has_head:
            return HeadDrafter(*shared)
        return LookupDrafter(
            _prompt_of(request), options.lengths, *shared, options.uses_all_sources
        )

    def _memory_of(self, request: Request) -> Memory:
        """How fast an answer comes tells what it was drafted from, so callers share nothing."""
        extra = (request.sampling_params and request.sampling_params.extra_args) or {}
        adapter = request.lora_request and request.lora_request.lora_int_id
        return self._memories.setdefault((extra.get(CALLER), request.cache_salt, adapter), Memory())


def _is_decoding(request: Request) -> bool:
    return bool(request.output_token_ids) and request.num_computed_tokens == request.num_tokens - 1


def _prompt_of(request: Request) -> str:
    """Without its images' tokens, some of which lie past the embedding's rows."""
    texts, start, tokens = [], 0, request.prompt_token_ids
    for image in (feature.mm_position for feature in request.mm_features):
        texts.append(as_text(tokens[start : image.offset]))
        start = image.offset + image.length
    return BREAK.join([*texts, as_text(tokens[start:])])[-SEARCHED_PROMPT_TOKENS:]
