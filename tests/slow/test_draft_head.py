"""A model's own draft head, beside adapters that change what it shares with the model."""

import json

from tests.models.comparison import CHATS, Subject
from tests.models.recipes import RECIPES
from tests.support.every_family import at_once
from tests.support.kinds import KINDS, write_adapter
from tests.support.server import serving
from tests.support.speculation import EAGER, add_draft_head, counting, with_options

ENDS = "dora-head-and-embedding"
HEAD = ("--speculative-config", json.dumps({"method": "mtp", "num_speculative_tokens": 3}))


def test_a_mixed_batch_matches_peft(tmp_path):
    subject = Subject(RECIPES["glm_ocr"], tmp_path)
    subject.adapters["other"] = write_adapter(subject.name, KINDS[ENDS], tmp_path / ENDS)
    add_draft_head(subject.name, *(letters := [subject.ids["a"], subject.ids["b"]]))
    fields = {"allowed_token_ids": letters, "temperature": 2, "seed": 1, "max_tokens": 12}
    cases = [(model, chat) for model in ("base", "tuned", "other") for chat in CHATS]
    with serving(*subject.arguments, *HEAD, *with_options(**EAGER), "--max-num-seqs", 8) as server:
        with counting(server) as counts:
            replies = at_once(lambda c: subject.ask(server, c[0], CHATS[c[1]], **fields), cases)
        # The head goes on drafting the letter where the grammar has another.
        held = {"structured_outputs": {"regex": "aaab{3}aa"}, "max_tokens": 12}
        assert server.answer("other", CHATS["text"], **held) == "aaabbbaa"
    assert 5 < counts.accepted < counts.drafted - 5
    for (model, chat), reply in replies.items():
        subject.check(reply, CHATS[chat], subject.adapters.get(model))
