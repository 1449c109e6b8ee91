"""The drafter, against a stand-in for the model that writes a given answer."""

import itertools
import json
import random
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from lorascope.core.reasoning import ReasoningBlock
from lorascope.generation.grammar_trial import compile_recipe
from lorascope.plugin.grammar import GrammarBackend
from lorascope.plugin.options import Speculation
from lorascope.plugin.reasoning import pack
from lorascope.plugin.speculation import memory, speculator
from lorascope.plugin.speculation.lookup import BREAK, as_text, likeliest_after
from lorascope.plugin.speculation.speculator import CALLER, Speculator
from tests.support.tokenizers import byte_tokenizer

LENGTHS = (1, 2, 4, 8, 16)
OURS = Speculation(16, LENGTHS, uses_all_sources=True)
TOKENIZER = byte_tokenizer(["<end>"])
TOKENIZER.add_tokens(["ship", "shipping"])
[END] = TOKENIZER.encode("<end>")
BACKEND = GrammarBackend(TOKENIZER, len(TOKENIZER), ())
NEW = "the quick brown fox"
NAMES = map(str, itertools.count())


def grammar_of(kind, value, block=None):
    grammar = compile_recipe({"lark": "start: @part0", "parts": [[kind, value, True]]})
    return BACKEND.compile_grammar(None, pack(block, grammar) if block else grammar, {END})


@dataclass
class Request:
    """As the scheduler sees it, once the first token of its `answer` is written."""

    answer: str
    prompt: str = "?"
    grammar: object = None
    caller: str = ""
    cache_salt: str | None = None
    adapter: int = 1
    seed: int | None = None
    max_tokens: int = 10_000
    mm_features: tuple = ()
    request_id: str = field(default_factory=NAMES.__next__)

    def __post_init__(self):
        self.wanted = [*TOKENIZER.encode(self.answer), END]
        self.prompt_token_ids = TOKENIZER.encode(self.prompt)
        self.output_token_ids, self.spec_token_ids = [], []
        self.lora_request = SimpleNamespace(lora_int_id=self.adapter)
        self.structured_output_request = self.grammar and SimpleNamespace(grammar=self.grammar)
        self.sampling_params = SimpleNamespace(
            seed=self.seed, all_stop_token_ids={END}, extra_args={CALLER: self.caller}
        )
        self.step()

    def step(self):
        start, draft = len(self.output_token_ids), self.spec_token_ids
        accepted = max(n for n in range(len(draft) + 1) if draft[:n] == self.wanted[start:][:n])
        self.output_token_ids += (new := self.wanted[start : start + accepted + 1])
        assert not self.grammar or self.grammar.accept_tokens("", new)
        self.num_tokens = len(self.prompt_token_ids) + len(self.output_token_ids)
        self.num_computed_tokens = self.num_tokens - 1


def new_speculator(options=OURS, max_tokens=100):
    return Speculator(options, step_rows=8, max_sequences=16, max_tokens=max_tokens)


def drafts_of(ours, request, unfinished=1, offered=()):
    """The text of each step's draft."""
    ours.add(request)
    drafts = []
    while request.output_token_ids != request.wanted:
        request.spec_token_ids = list(offered)
        ours.draft([request], unfinished)
        drafts.append(TOKENIZER.decode(request.spec_token_ids))
        request.step()
    ours.finish([request.request_id])
    return drafts


def noise(length, letters="abcdefghijklmnopqrstuvwxyz"):
    return "".join(random.Random(length).choices(letters, k=length))


def test_a_longer_context_outvotes_a_shorter_one():
    text = "xa1 ya2 ya2 xa1 za3 ya2"
    assert likeliest_after("xa", text, [1])[0] == ord("2")
    assert likeliest_after("xa", text, [1, 2])[0] == ord("1")
    assert likeliest_after("xa", text, [3]) is likeliest_after("q", text, [1]) is None
    assert likeliest_after("a", f"a{BREAK}b", [1]) is None


@given(st.lists(st.sampled_from([0, 255, 0xD800, 262_144]), min_size=1, max_size=30))
def test_a_guess_has_followed_the_last_token_before(tokens):
    found = likeliest_after(as_text(tokens), as_text(tokens), LENGTHS)
    followers = {after for before, after in itertools.pairwise(tokens) if before == tokens[-1]}
    assert (found[0] in followers and 0 < found[1] < 1) if followers else found is None


def test_an_answer_that_repeats_its_prompt_takes_few_steps():
    text = noise(200)
    assert len(drafts_of(new_speculator(), Request(text, f"Copy {text}"))) < 25


def test_receipts_are_drafted_from_earlier_ones_but_for_what_varies():
    ours, rng = new_speculator(), random.Random(0)
    answers = [json.dumps({"shop": "Deli", "total": rng.randrange(100, 999)}) for _ in range(12)]
    first, *_, last = (drafts_of(ours, Request(answer)) for answer in answers)
    assert (len(first) > 20, len(last) < 7) == (True, True)
    assert sum(map(len, last)) < len(answers[0]) + 5


@pytest.mark.parametrize(
    "other", [{"caller": "b"}, {"cache_salt": "b"}, {"adapter": 2}, {"seed": 0}], ids=str
)
def test_nothing_is_learned_from_anothers_answers(other):
    ours = new_speculator()
    first, *_, own = (drafts_of(ours, Request(NEW)) for _ in range(3))
    assert len(own) == 2
    assert drafts_of(ours, Request(NEW, **other)) == first


def test_ngrams_alone_use_neither_earlier_answers_nor_the_grammar():
    ours = new_speculator(Speculation(16, (3,)))
    for _ in range(2):
        assert not any(drafts_of(ours, Request(NEW, grammar=grammar_of("regex", NEW))))


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "KEPT_TOKENS", 50)
    monkeypatch.setattr(speculator, "KEPT_MEMORIES", 2)
    ours = new_speculator()
    first = drafts_of(ours, Request(NEW))
    for salt in "ab":
        drafts_of(ours, Request(NEW, cache_salt=salt))
    assert drafts_of(ours, Request(NEW)) == first
    drafts_of(ours, Request(noise(50, "0123")))
    assert len(drafts_of(ours, Request(NEW))) == len(first)
    assert not ours._requests | ours._drafters


def test_what_a_grammar_forces_is_drafted_in_the_longest_tokens():
    request = Request("a shipping: 7", grammar=grammar_of("regex", "a shipping: [0-9]"))
    assert drafts_of(new_speculator(), request) == [" shipping: ", ""]


def test_nothing_is_drafted_that_the_grammar_forbids():
    request = Request("abc1", prompt="abcd " * 9, grammar=grammar_of("regex", "[a-c]+[0-9]"))
    assert drafts_of(new_speculator(), request)[0] == "bc"


def test_a_draft_crosses_from_the_reasoning_into_the_format():
    answer, block = 'Hm.</think>{"a":1}', ReasoningBlock("<think>", "</think>", True)
    grammar = grammar_of("regex", r'\{"a":[0-9]\}', block)
    drafts = drafts_of(new_speculator(), Request(answer, f"{answer} " * 9, grammar))
    assert 'think>{"a' in drafts[0]
    assert grammar.is_terminated()


def test_a_grammar_that_cannot_take_tokens_back_goes_undrafted():
    grammar = grammar_of("grammar", 'start: word "!"\nword[stop=";"]: /[a-z]*/')
    drafts = drafts_of(new_speculator(), Request("abcabcabc;!", "abd" * 9, grammar))
    assert [bool(draft) for draft in drafts[:3]] == [True, False, False]
    assert grammar.is_terminated()


TWO_WAYS = 'start: "go " ("a" DIGITS "b" | "c" DIGITS "d")\nDIGITS: /[0-9]+/'


def mask_of(grammar):
    grammar.fill_bitmask(mask := torch.empty((1, grammar.vocabulary.words), dtype=torch.int32), 0)
    return mask.tolist()


@given(*[st.from_regex(r"go [ac][01]{1,2}", fullmatch=True)] * 2, st.integers(0, 3))
@example("go a1", "go c1", 0)
def test_a_rejected_draft_leaves_no_trace_in_the_grammars_mask(draft, answer, kept):
    drafted, plain = (grammar_of("grammar", TWO_WAYS) for _ in range(2))
    assert drafted.accept_tokens("", TOKENIZER.encode(draft))
    mask_of(drafted)
    drafted.rollback(len(draft) - kept)
    assert drafted.accept_tokens("", TOKENIZER.encode(answer[kept:]))
    assert plain.accept_tokens("", TOKENIZER.encode(answer))
    assert mask_of(drafted) == mask_of(plain)


def test_an_images_tokens_are_never_drafted():
    image = SimpleNamespace(mm_position=SimpleNamespace(offset=3, length=2))
    assert drafts_of(new_speculator(), Request("abc", "abc##d"))[0].startswith("b")
    assert "#" not in "".join(
        drafts_of(new_speculator(), Request("c?", "abc##d", mm_features=[image]))
    )
    assert "#" in "".join(drafts_of(new_speculator(), Request("c?", "abc##d")))


def test_it_backs_off_while_drafts_fail_and_returns_when_they_would_hold():
    text = noise(400)
    drafts = drafts_of(new_speculator(), Request(text + text[:100]))
    assert sum(map(len, drafts[100:400])) < 30
    assert len(drafts) < 430


def test_a_fuller_batch_gets_shorter_drafts_and_a_full_one_none():
    text = noise(60)
    alone, among_some, in_full = (
        max(map(len, drafts_of(new_speculator(), Request(text, text), unfinished)))
        for unfinished in (1, 16, 17)
    )
    assert alone > among_some > in_full == 0


def test_drafts_fit_the_step_and_the_answer_and_wait_for_the_prompts_end():
    short, *others = (Request("abab", "ab" * 30, max_tokens=n) for n in (4, 99, 99, 99, 99))
    new_speculator(max_tokens=10).draft(running := [short, *others[:2]], 3)
    assert [len(request.spec_token_ids) for request in running] == [2, 5, 0]
    others[2].num_computed_tokens = 5
    new_speculator().draft(others[1:], 3)
    assert [bool(request.spec_token_ids) for request in others[1:]] == [True, False, True]


def test_a_heads_drafts_are_verified_only_while_they_hold():
    ours, offered = new_speculator(Speculation(3, has_head=True)), TOKENIZER.encode("aaa")
    drafts = drafts_of(ours, Request("b" * 200 + "a" * 200), offered=offered)
    assert drafts[0] == drafts[-2] == "aaa"
    assert 0 < sum(map(len, drafts[100:200])) < 20
