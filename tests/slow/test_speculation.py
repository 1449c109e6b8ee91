"""With --speculate, every answer is the one that a server without it gives."""

import json
import math
import shutil

import jsonschema
import pytest
from transformers import AutoTokenizer

from tests.support.every_family import at_once
from tests.support.greeting import FORMAT, GREETING
from tests.support.images import blotches, user
from tests.support.kinds import KINDS, write_adapter
from tests.support.overflow import overflowing
from tests.support.server import Client, error_of, serving
from tests.support.speculation import EAGER, counting, with_options
from tests.support.thinking import TEMPLATES
from tests.support.token_kinds import IDS, TOKEN_KINDS, write_token_adapter

CONTEXT = 320
KEYS = ("first", "second")
TEXT = [user("abcabba cabbac")]
NO_ROLLBACK = 'start: "abca" word\nword[max_tokens=50]: /[abc]{20}/'  # Not in llguidance.
LOOP = {"max_pattern_size": 1, "min_count": 7}
TEMPLATE = TEMPLATES["hermes"].replace(".split('</think>')[-1]", "")  # Prompts may hold that.
GREEDY = {"temperature": 0, "max_tokens": 12, "logprobs": True, "top_logprobs": 3}


def cases_for(token):
    a, b, c, end = map(token, ["a", "b", "c", "<|im_end|>"])
    letters = {"allowed_token_ids": [a, b, c]}  # So few that many a draft is right.
    seeded = letters | {"temperature": 1.5, "seed": 7}
    tight = {"logit_bias": dict.fromkeys(map(token, [*"ĠĉčĊ", "ĊĊ"]), -100), "max_tokens": 40}
    thinking = {"response_format": FORMAT, "thinking_token_budget": 3, **tight}
    stopping = {"stop_token_ids": [c], "logit_bias": {c: 100}, "min_tokens": 5}
    return {
        "base": ("base", TEXT, {}),
        "head": ("head", TEXT, {}),
        "saved-head": ("saved-head", TEXT, {}),
        "image": ("lora-and-saved", [user(blotches(1), "abcabba")], {}),
        "added-tokens": ("tokens", TEXT, {"allowed_token_ids": [a, *IDS]}),
        "schema": ("saved-head", TEXT, {"response_format": FORMAT, **tight}),
        "reasoning": ("thinker", [user('Say </think>{"answer":"Hi"}')], thinking),
        "no-rollback": ("base", TEXT, {"structured_outputs": {"grammar": NO_ROLLBACK}}),
        "stop-string": ("base", TEXT, {"structured_outputs": {"regex": "(abc)+d"}, "stop": "cab"}),
        "stop-token": ("head", TEXT, seeded | stopping),
        "min-tokens": ("base", TEXT, {"logit_bias": {a: 50, end: 100}, "min_tokens": 6}),
        "loop": ("base", TEXT, {"logit_bias": {a: 100}, "repetition_detection": LOOP}),
        "bias": ("head", TEXT, {"logit_bias": {a: 20, b: 20}}),
        "min-p": ("base", TEXT, seeded | {"min_p": 0.6}),
        "top-k-and-p": ("saved-head", TEXT, seeded | {"top_k": 2, "top_p": 0.9}),
        "penalties": ("base", TEXT, letters | {"frequency_penalty": 1, "repetition_penalty": 1.3}),
        "bad-words": ("head", TEXT, seeded | {"bad_words": ["ab", "cc"]}),
        "choices": ("head", TEXT, seeded | {"n": 3}),
        "beams": ("head", TEXT, {"use_beam_search": True, "n": 2, "max_tokens": 3}),
        "prompt-scores": ("saved-head", TEXT, {"prompt_logprobs": 1}),
        "full-context": ("base", [user("ab" * 142)], letters | {"max_tokens": None}),
    }


NAMES = list(cases_for(lambda _: 0))


@pytest.fixture(scope="module")
def token(tiny_model):
    return AutoTokenizer.from_pretrained(tiny_model).convert_tokens_to_ids


@pytest.fixture(scope="module")
def arguments(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    for name in ("head", "saved-head", "lora-and-saved"):
        write_adapter(tiny_model, KINDS[name], folder / name)
    write_token_adapter(tiny_model, TOKEN_KINDS["resized-and-saved"], folder / "tokens")
    overflowing(folder / "lora-and-saved", folder / "huge", "lora_")
    thinker = shutil.copytree(folder / "head", folder / "thinker")
    (thinker / "chat_template.jinja").write_text(TEMPLATE)
    return (
        *(tiny_model, "--served-model-name", "base", "--lora-dir", folder, "--dtype", "float32"),
        *("--max-model-len", CONTEXT, "--max-num-batched-tokens", 544, "--max-num-seqs", 32),
        *("--api-key", *KEYS, "--kv-cache-gib", 0.1),
    )


def post(client, model, messages, fields):
    body = {"model": model, "messages": messages, "return_token_ids": True} | GREEDY | fields
    return client.http.post("/v1/chat/completions", json=body)


def ask_all(server, token):
    cases = cases_for(token)
    return at_once(lambda name: post(server, *cases[name]).json(), cases)


@pytest.fixture(scope="module")
def undrafted(arguments, token):
    with serving(*arguments, key=KEYS[0]) as server:
        return ask_all(server, token)


@pytest.fixture(scope="module")
def server(arguments, undrafted):
    with serving(*arguments, "--speculate", *with_options(**EAGER), key=KEYS[0]) as server:
        yield server


@pytest.fixture(scope="module")
def rounds(server, token):
    """The second has the first one's answers to draft from."""
    results = []
    for _ in range(2):
        with counting(server) as counts:
            results.append((ask_all(server, token), counts))
    return results


def split(value):
    """A reply's JSON with no logprobs in it, and those. Impossible tokens come in any order."""
    logprobs = []

    def without_logprob(entry):
        if "logprob" in entry:
            logprobs.append(entry.pop("logprob"))
            return entry if logprobs[-1] > -9999 else None
        return entry

    return json.loads(json.dumps(value), object_hook=without_logprob), logprobs


def essence(reply):
    assert "error" not in reply, reply
    counts = reply["usage"]["completion_tokens"], reply["usage"].get("completion_tokens_details")
    return split([reply["choices"], reply.get("prompt_logprobs"), counts])


@pytest.mark.parametrize("name", NAMES)
def test_a_mixed_batch_gets_the_same_tokens_and_logprobs(name, undrafted, rounds):
    expected, logprobs = essence(undrafted[name])
    assert logprobs
    for replies, _ in rounds:
        assert essence(replies[name]) == (expected, pytest.approx(logprobs, abs=1e-3))


def test_drafts_were_accepted_and_rejected(rounds):
    (_, first), (_, second) = rounds
    assert 20 < first.accepted < first.drafted - 20
    assert second.accepted > first.accepted + 30


def test_each_case_ended_as_it_was_meant_to(undrafted):
    choices = {name: reply["choices"][0] for name, reply in undrafted.items()}
    for name in ("schema", "reasoning", "stop-string", "stop-token", "min-tokens"):
        assert choices[name]["finish_reason"] == "stop", name
    assert [len(choices[name]["token_ids"]) for name in ("min-tokens", "loop")] == [7, 7]
    assert set(choices["added-tokens"]["token_ids"]) & set(IDS)
    assert undrafted["full-context"]["usage"]["total_tokens"] == CONTEXT
    assert len({tuple(each["token_ids"]) for each in undrafted["choices"]["choices"]}) == 3


def test_drafts_of_0_2_and_5_tokens_under_several_heads(server, undrafted):
    def ask(name, tokens):
        return post(server, name, TEXT, {"cache_salt": "heads", "max_tokens": tokens}).json()

    lengths = {"base": 0, "head": 2, "saved-head": 5}
    at_once(lambda name: ask(name, 12), lengths)
    with counting(server) as counts:
        replies = at_once(lambda name: ask(name, lengths[name] + 2), lengths)
    assert (counts.steps, counts.drafted, counts.accepted) == (2, 7, 7)
    for name, reply in replies.items():
        got, alone = (
            each["choices"][0]["logprobs"]["content"] for each in (reply, undrafted[name])
        )
        expected, logprobs = split(alone[: lengths[name] + 2])
        assert split(got) == (expected, pytest.approx(logprobs, abs=1e-3))


def test_a_draft_crosses_the_end_of_the_reasoning(server, token, undrafted, rounds):
    with counting(server) as counts:
        reply = post(server, *cases_for(token)["reasoning"]).json()
    [choice], [expected] = reply["choices"], undrafted["reasoning"]["choices"]
    assert counts.steps == 2 < len(choice["token_ids"]) / 10
    assert choice["message"] == expected["message"]
    assert choice["message"]["reasoning"]
    jsonschema.validate(json.loads(choice["message"]["content"]), GREETING)


def test_a_seeded_answer_is_drafted_alike_whatever_came_before(server, token, undrafted):
    seen = []
    for _ in range(2):
        with counting(server) as counts:
            reply = post(server, *cases_for(token)["min-p"]).json()
        assert essence(reply)[0] == essence(undrafted["min-p"])[0]
        seen.append(counts)
    assert seen[0] == seen[1]
    assert 0 < seen[0].accepted < seen[0].drafted


def test_answers_without_a_seed_follow_the_models_distribution(server):
    """The logprobs give the odds of the two letters. Drafts favour the
    likelier, so keeping too many or too few would show in how often it was taken."""
    fields = {"temperature": 2, "n": 20, "structured_outputs": {"regex": "[ab]{12}"}}
    with counting(server) as counts:
        replies = [post(server, "head", TEXT, fields).json() for _ in range(2)]
    steps = [s for r in replies for each in r["choices"] for s in each["logprobs"]["content"]]
    pairs = ([each["logprob"] for each in step["top_logprobs"][:2]] for step in steps)
    chances = [1 / (1 + math.exp((lower - higher) / 2)) for higher, lower in pairs]
    taken = sum(step["token"] == step["top_logprobs"][0]["token"] for step in steps)
    margin = 5 * math.sqrt(sum(chance * (1 - chance) for chance in chances))
    assert abs(taken - sum(chances)) < margin < len(steps) - sum(chances)
    assert counts.accepted > len(steps) / 4


def test_drafts_cross_no_key_and_no_salt(server):
    def drafts(key, salt):
        with counting(server) as counts:
            post(Client(server.url, key), "base", TEXT, {"cache_salt": salt}).raise_for_status()
        return counts

    first, again = drafts(KEYS[0], "x"), drafts(KEYS[0], "x")
    assert again.accepted > first.accepted + 3
    assert drafts(KEYS[1], "x") == drafts(KEYS[0], "y") == first


def test_an_overflow_behind_a_draft_ends_only_its_own_request(server, token):
    fields = {"logit_bias": {token("a"): 100}, "max_tokens": 280, "stream": True}
    with counting(server) as counts:
        streams = [server.chat("base", TEXT, **fields) for _ in range(2)]
        texts = [next(stream).choices[0].delta.content for stream in streams]
        assert error_of(post(server, "huge", TEXT, {"max_tokens": 1})) == (500, None, "not_finite")
        for text, stream in zip(texts, streams, strict=True):
            assert (
                text + "".join(each.choices[0].delta.content or "" for each in stream) == "a" * 280
            )
    assert counts.accepted > 400
