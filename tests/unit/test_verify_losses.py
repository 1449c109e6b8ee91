"""How `verify --data` chooses among candidates, and what it says when it cannot."""

import json
import random
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import yaml

from lorascope.adapters.folder_settings import FolderSettings
from lorascope.cli.verify import describe
from lorascope.core.errors import LorascopeError
from lorascope.core.request import Message
from lorascope.prompts.settings import ImageSize
from lorascope.prompts.trainer_formats import names as format_names
from lorascope.prompts.trainer_formats import trainer_format
from lorascope.tasks.data.rows import Row
from lorascope.tasks.verify.loss.candidates import IN_FORCE, Candidate, image_sizes, system_prompts
from lorascope.tasks.verify.loss.judgement import FIRST_ROWS, Trial
from lorascope.tasks.verify.loss.named import Named
from lorascope.tasks.verify.loss.scorer import Scorer, ending_of
from lorascope.tasks.verify.loss.search import report, search
from lorascope.tasks.verify.loss.study import Study
from lorascope.tasks.verify.loss.training_set import Example
from tests.support.styles import style_of
from tests.support.tiny_families import TINY
from tests.support.verifying import REPORT

TRUE = 'Antworte: "kurz" # ja\n\x1b[0m und höflich, ' * 3
SIZES = [IN_FORCE, *(Candidate("likely", ImageSize(max_edge=edge)) for edge in (256, 512))]
SYSTEMS = [IN_FORCE, Candidate("named", TRUE), Candidate("named", "Other.")]


def study(loss_of, rows=12, noise=0.02, systems=SYSTEMS, base=5, seed=0):
    """`loss_of(edge, system)` is the mean, or None where the server would refuse."""

    def trial(loss, key):
        rng = random.Random(f"{key} {seed}")
        return Trial([loss + rng.gauss(0, noise) for _ in range(rows)], [key] * rows)

    def score(lines, _, best):
        key = lines.get("image", {}).get("max_edge"), lines.get("system_prompt")
        if (loss := loss_of(*key)) is None:
            return Trial(failure="It is too long.")
        whole = trial(loss, key)
        is_cut = best and whole.is_far_behind(best)
        return Trial(whole.losses[:FIRST_ROWS], whole.inputs[:FIRST_ROWS]) if is_cut else whole

    of_base = trial(base, "base") if base else Trial(failure="It is too long.")
    data = report(search({"image": SIZES, "system_prompt": systems}, score), of_base)
    findings = [each["finding"] for each in data["settings"].values()]
    text = describe(json.loads(json.dumps(REPORT | {"data": data})))
    return data["lorascope_yaml"], findings, text


def sharp(edge, system):
    return 0.1 + (edge != 256) + (system != TRUE)


def test_the_report_ends_in_lines_that_read_back():
    lines, findings, text = study(sharp)
    assert lines == {"image": {"max_edge": 256}, "system_prompt": TRUE}
    assert findings == ["found", "found"]
    printed = yaml.safe_load(text.partition("lorascope.yaml:\n")[2])
    assert FolderSettings.model_validate(printed).prompt.stated == lines
    assert "\x1b" not in text


def test_the_size_is_tried_again_under_the_system_prompt_that_won():
    def loss_of(edge, system):
        return {256: 0.1, 512: 0.5, None: 0.9}[edge] if system == TRUE else 2 - (edge == 512)

    assert study(loss_of)[0] == {"image": {"max_edge": 256}, "system_prompt": TRUE}


def test_settings_in_force_are_confirmed():
    lines, findings, text = study(lambda edge, system: 0.1 + bool(edge) + bool(system))
    assert (lines, findings) == ({}, ["confirmed", "confirmed"])
    assert "Put this" not in text


def test_a_difference_within_the_noise_changes_nothing():
    lines, findings, text = study(
        lambda e, system: 2 - 0.03 * bool(e) - (system == TRUE), noise=0.2
    )
    assert (lines, findings) == ({"system_prompt": TRUE}, ["undecided", "found"])
    assert "The data cannot tell the image size" in text


def test_noise_alone_rarely_gives_advice():
    advised = [bool(study(lambda *_: 1, rows=32, noise=0.3, seed=n)[0]) for n in range(60)]
    assert sum(advised) <= 3


def test_a_steady_but_tiny_difference_changes_nothing():
    lines, findings, _ = study(lambda edge, _: 1 - 0.001 * bool(edge), noise=0)
    assert (lines, findings) == ({}, ["undecided", "undecided"])


def test_a_tie_goes_to_the_prompt_that_the_rows_hold():
    systems = [IN_FORCE, Candidate("in the rows", "Held.", is_in_rows=True)]
    lines, findings, _ = study(lambda *_: 1, systems=systems)
    assert (lines, findings[1]) == ({"system_prompt": "Held."}, "undecided")


@pytest.mark.parametrize("changes", [{"rows": 5}, {"base": 0.1}], ids=str)
def test_too_few_rows_or_rows_that_were_not_learned_give_no_advice(changes):
    lines, findings, text = study(sharp, **changes)
    assert (lines, findings) == ({}, ["undecided", "undecided"])
    assert "The data cannot tell: the adapter is not clearly better" in text


def test_a_candidate_that_cannot_be_served_is_named():
    lines, _, text = study(lambda edge, system: edge and sharp(edge, system))
    assert lines["image"] == {"max_edge": 256}
    assert "Not tried: the one in force. It is too long." in text
    with pytest.raises(LorascopeError, match=r"No candidate can score the rows\. It is too long"):
        study(lambda *_: None)


def test_no_advice_without_the_base_models_loss():
    lines, findings, text = study(sharp, base=None)
    assert (lines, findings) == ({}, ["undecided", "undecided"])
    assert "could not be scored for comparison. It is too long." in text


def test_the_only_size_that_can_be_served_is_not_confirmed():
    _, findings, text = study(lambda edge, system: None if edge else sharp(edge, system))
    assert findings == ["undecided", "found"]
    assert "The data cannot tell the image size: none that changes" in text


def test_a_candidate_is_loaded_with_the_owners_other_lines_as_they_were(internvl, tmp_path):
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "lorascope.yaml").write_text(owners := "stop: [no, 12:30]\nsystem_prompt: Mine.")
    client = mock.Mock()
    scorer = Scorer(mock.Mock(adapter=adapter, variants=tmp_path, style=internvl), client, [])
    scorer.of_adapter({"system_prompt": "1e3"}, sends_system=False, best=None)
    loaded = FolderSettings.read(Path(client.post.call_args.args[1]["lora_path"]))
    assert loaded.stated == {"format": 1, "stop": ["no", "12:30"], "system_prompt": "1e3"}
    assert (adapter / "lorascope.yaml").read_text() == owners


def example(*turns):
    messages = tuple(Message(role, (text,)) for role, text in turns)
    answers = tuple(n for n, message in enumerate(messages) if message.role == "assistant")
    return Example(Row(1, "here", messages, answers), [])


@pytest.fixture(scope="module")
def internvl(tmp_path_factory):
    return style_of(TINY["internvl-qwen2"].write(tmp_path_factory.mktemp("internvl")))


def test_each_answer_is_scored_with_its_end_token_and_nothing_else(internvl):
    turns = ("user", "A?"), ("assistant", "One."), ("user", "B?"), ("assistant", "Two <|im_end|>.")
    conversations = example(("system", "Mine."), *turns).conversations(with_system=False)
    assert [[m.role for m in each].count("system") for each in conversations] == [0, 0]
    endings = (ending_of(internvl, messages) for messages in conversations)
    texts = [internvl.tokenizer.decode(ending.ids[: ending.scored]) for ending in endings]
    assert texts == ["One.<|im_end|>", "Two <|im_end|>.<|im_end|>"]


def test_the_system_prompts_that_are_tried(internvl):
    turns = ("user", "A?"), ("assistant", "One.")
    held, named = example(("system", "Held."), *turns), Named.read(["Named."], [])
    tried = system_prompts(internvl, [held, held], named)
    assert [each.value for each in tried[:4]] == [None, "Held.", "Named.", ""]
    assert tried[1].is_in_rows
    defaults = {trainer_format(name).system_prompt for name in format_names()}
    assert {internvl.family.system_prompt, *defaults} <= {each.value for each in tried}
    mixed = system_prompts(internvl, [held, example(*turns)], named)
    assert [each.sends_system for each in mixed if each.is_in_rows] == [True]


def test_a_row_must_fit_with_its_own_system_message(internvl):
    row = example(("system", "word " * 500), ("user", "A?"), ("assistant", "One."))
    subject = mock.Mock(style=internvl, context=400, images=mock.Mock(count=1))
    with pytest.raises(LorascopeError, match=r"Cannot use here\. Its text takes"):
        Study(subject, [row], Named())


def test_a_processor_may_have_a_number_as_its_largest_size(internvl):
    style = replace(internvl, images=replace(internvl.images, settings={"max_image_size": 980}))
    assert {"rule": "processor"} in [each.stated for each in image_sizes(style, {}, Named(), None)]


def test_the_sizes_that_are_tried_suit_the_model(internvl):
    config, named = {"vision_config": {"image_size": [448, 448]}}, Named.read([], ["max_tiles: 3"])
    tried = [each.stated for each in image_sizes(internvl, config, named, None)]
    assert tried[:2] == [None, {"max_tiles": 3}]
    assert {"max_tiles": 6} in tried
    assert {"size": [448, 448], "rule": "unsloth"} in tried
    assert {"max_pixels": 262144, "rule": "llama-factory"} in tried
    assert not any("max_tokens" in each for each in tried[1:])
