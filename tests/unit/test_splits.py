"""Splits, and the life of folders that are made of other names."""

import asyncio
import hashlib
import itertools
import json
import logging
import random
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.recipe import Split, read_recipe
from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.splits import choose_arm
from lorascope.adapters.watcher import Watcher
from lorascope.api import metrics
from lorascope.core.errors import AdapterRefusedError
from tests.support.adapter_files import write_lora
from tests.support.recipes import lora_of, write_recipe
from tests.support.scripted import CAPACITY, ScriptedEngine, restored_watcher, scripted_server
from tests.support.server import error_of, eventually

USERS = [hashlib.sha256(f"user-{n}".encode()).digest() for n in range(3000)]
CHAT, HI = "/v1/chat/completions", [{"role": "user", "content": "Hi"}]


def arms_of(shares, users=USERS, name="prod"):
    split = Split("", tuple(shares.items()))
    return [choose_arm(name, split, user) for user in users]


@pytest.mark.parametrize("users", [USERS, [None] * len(USERS)], ids=["known", "anonymous"])
def test_arms_get_their_shares(users):
    shares = {"a": 0.7, "b": 0.25, "c": 0.05, "off": 0}
    with mock.patch("random.random", random.Random(0).random):
        counts = Counter(arms_of(shares, users))
    assert {arm: counts[arm] / len(users) for arm in shares} == pytest.approx(shares, abs=0.025)
    assert "off" not in counts


@settings(max_examples=25)
@given(st.lists(st.integers(0, 100), min_size=1, max_size=3), st.integers(1, 100))
def test_raising_a_share_moves_users_only_to_that_arm(others, more):
    before = {"steady": 10, **{f"arm-{n}": share for n, share in enumerate(others)}}
    after = before | {"arm-0": before["arm-0"] + more}
    users = USERS[:300]
    pairs = zip(arms_of(before, users), arms_of(after, users), strict=True)
    moved = [new for old, new in pairs if old != new]
    gain = after["arm-0"] / sum(after.values()) - before["arm-0"] / sum(before.values())
    assert set(moved) <= {"arm-0"}
    assert len(moved) / len(users) == pytest.approx(gain, abs=0.1)


def test_splits_are_independent():
    halves = {"a": 1, "b": 1}
    pairs = Counter(zip(arms_of(halves), arms_of(halves, name="other"), strict=True))
    assert [n / len(USERS) for n in pairs.values()] == pytest.approx([0.25] * 4, abs=0.025)


def test_every_release_chooses_alike():
    assert "".join(arms_of({"a": 2, "b": 1, "c": 1}, USERS[:24])) == "cbcaaaacaaabbaaaababbbcc"


@pytest.mark.parametrize(
    "text",
    [
        "split: {a: 90, 1.10: 10}",
        "Split:\r\n  1.10: 0.1\r\n  a: .9\r\n",
        "\ufeffsplit: {a: 90%, '1.10': 10 %}",
        "split: {a: '9', 1.10: 1}",
        "split:\n- a: 90\n- 1.10: 10",
        "split: [{name: a, share: 90}, {Name: '1.10', weight: 10}]",
    ],
)
def test_a_split_as_people_type_it(text, tmp_path):
    assert read_recipe(str(write_recipe(tmp_path, text))).parts == (("1.10", 0.1), ("a", 0.9))


@pytest.mark.parametrize("text", ["2024", "[2024]", "{2024: 5}", "{name: '2024'}"])
def test_an_alias_as_people_type_it(text, tmp_path):
    assert read_recipe(str(write_recipe(tmp_path, f"split: {text}"))).parts == (("2024", 1),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("split:", "1 to 64 names"),
        ("blend: {}", "1 to 64 names"),
        ("split: {a:90, b:10}", "space after the colon"),
        ("split: {a:\xa090, b:\xa010}", "no-break space"),
        ("blend: [a,\xa0b]", "no-break space"),
        ("split: [a, b: 10]", "give each name a number"),
        ("split: {a: 90%, b: 0.1}", "come to 90.1"),
        ("split: {b: 10%}", "come to 10"),
        ("split: {a: 0}", "one above 0"),
        ("split: {a: 2, b: -1}", "from 0"),
        ("split: [a, a]", "twice"),
        ("split: 1.10", "in quotes"),
        ("blend:\n  a: 0,5", "must be a number"),
        ("blend: {a: nan}", "must be a number"),
        ("blend: {a: true}", "must be a number"),
        ("blend: {a: 1e9}", "-100 to 100"),
        ("blends: {a: 1}", "Did you mean 'blend'"),
        ("blend: a\nsplit: a", "both blend and split"),
        ("blend: a\ncheckpoint: best", "cannot have `checkpoint`"),
        ("split: a\nsystem_prompt: Hi", "cannot have `system_prompt`"),
    ],
)
def test_what_is_ambiguous_or_unusable_is_refused(text, words, tmp_path):
    with pytest.raises(AdapterRefusedError, match=words):
        read_recipe(str(write_recipe(tmp_path, text)))


def test_weights_and_a_recipe_do_not_share_a_folder(compiler, tmp_path):
    with pytest.raises(AdapterRefusedError, match="both weights and `blend`"):
        compiler.read(str(write_recipe(write_lora(tmp_path), "blend: a")))


class Followed:
    def __init__(self, compiler, root, state=None):
        self.root, folders = root, AdapterFolders([root], quiet_seconds=0)
        self.registry = AdapterRegistry(ScriptedEngine(), compiler, CAPACITY, ["base"])
        self.refused = self.registry.catalog.refused
        self.watcher = (
            asyncio.run(restored_watcher(folders, self.registry, state))
            if state
            else Watcher(folders, self.registry)
        )

    def look(self, **recipes):
        for name, text in recipes.items():
            write_recipe(self.root / name, text)
        for _ in range(2):
            asyncio.run(self.watcher.catch_up())
        return {name: served.compiled.digest for name, served in self.registry.served.items()}


@pytest.fixture
def followed(compiler, tmp_path):
    for seed, name in enumerate("yz"):
        write_lora(tmp_path / name, seed=seed)
    return Followed(compiler, tmp_path)


def test_folders_may_come_before_their_parts_and_follow_them(followed, tmp_path, caplog):
    before = followed.look(
        a="split: [b, base]", b="blend: {c: 2, z: 1}", c="split: y", d="split: z"
    )
    assert sorted(before) == list("abcdyz")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    write_lora(tmp_path / "y", seed=9)
    after = followed.look()
    assert sorted(name for name in before if before[name] != after[name]) == list("abcy")
    assert len(followed.registry.engine.adapters) == 3


def test_a_missing_part_is_reported_once_and_awaited(followed, tmp_path, caplog):
    assert "a" not in followed.look(a="split: {y: 1, late: 0}")
    assert "parts is missing. No adapter or model is named 'late'" in followed.refused["a"]
    followed.look(other="split: y")
    assert caplog.text.count("Refused the adapter 'a'") == 1
    write_lora(tmp_path / "late")
    assert "a" in followed.look()
    assert not followed.refused


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("split: {y: 9, z", "not valid YAML"),
        ("split: [y, gone]", "'gone'"),
        ("split: [y, outer]", "cycle, 'inner' -> 'outer' -> 'inner'"),
        ("blend: [y, both]", "'both' is a split"),
    ],
)
def test_a_bad_edit_keeps_the_old_version(text, words, followed):
    before = followed.look(inner="split: y", outer="split: inner", both="split: [y, z]")
    assert followed.look(inner=text) == before
    assert words in followed.registry.served["inner"].refusal
    assert followed.look(inner="split: y") == before
    assert followed.registry.served["inner"].refusal is None


def test_new_folders_that_name_each_other_are_a_cycle(followed):
    assert sorted(followed.look(a="split: b", b="blend: a", c="split: c")) == ["y", "z"]
    assert all("form a cycle" in followed.refused[name] for name in "abc")


def test_nesting_is_limited_from_either_end(followed):
    chain = {f"n{n}": f"split: n{n + 1}" for n in range(8)} | {"n8": "split: y"}
    before = followed.look(**chain, low="split: z")
    assert "n1" in before
    assert "more than 8 deep" in followed.refused["n0"]
    assert followed.look(n8="split: low") == before


def test_a_blend_stays_as_it_was_if_it_cannot_follow_a_part(followed, tmp_path):
    before = followed.look(mix="blend: [y, z]")
    write_lora(tmp_path / "y", r=7)
    assert followed.look() == before | {"y": mock.ANY}
    assert "--max-lora-rank 9" in followed.registry.held_back["mix"]
    write_lora(tmp_path / "y", r=6)
    assert followed.look()["mix"] != before["mix"]
    assert not followed.registry.held_back


def test_a_part_stays_for_as_long_as_it_is_named(followed, tmp_path):
    before = followed.look(prod="split: [y, z]")
    with pytest.raises(AdapterRefusedError, match="while it is a part of 'prod'"):
        asyncio.run(followed.watcher.unload("y"))
    shutil.rmtree(tmp_path / "y")
    assert followed.look() == before
    assert "removed" in followed.registry.held_back["y"]
    assert sorted(followed.look(prod="split: z")) == ["prod", "z"]
    assert len(followed.registry.engine.adapters) == 1


def test_replicas_and_restarts_follow_loads_in_any_order(compiler, tmp_path):
    root, state = tmp_path / "root", tmp_path / "state"
    paths = {
        "z": write_lora(root / ".z"),
        "m": write_recipe(root / ".m", "blend: {z: 2}"),
        "a": write_recipe(root / ".a", "split: [m, z]"),
    }
    first, second = Followed(compiler, root, state), Followed(compiler, root, state)
    for name, path in paths.items():
        asyncio.run(first.watcher.load(name, str(path), False))
    with pytest.raises(AdapterRefusedError, match="a part of"):
        asyncio.run(first.watcher.unload("z"))
    assert len(served := first.look()) == 3
    assert second.look() == Followed(compiler, root, state).look() == served
    for name in reversed(paths):
        asyncio.run(first.watcher.unload(name))
    assert second.look() == {}


def test_an_unloaded_split_stays_out_until_it_is_edited(compiler, tmp_path):
    root, state = write_recipe(tmp_path / "root/prod", "split: base").parent, tmp_path / "state"
    asyncio.run(Followed(compiler, root, state).watcher.unload("prod"))
    assert (restarted := Followed(compiler, root, state)).look() == {}
    write_lora(root / "z")
    assert sorted(restarted.look(prod="split: z")) == ["prod", "z"]


@pytest.fixture
def served(style, compiler, tmp_path):
    write_lora(tmp_path / "v1")
    write_recipe(write_lora(tmp_path / "v2", seed=1), "system_prompt: New.")
    write_recipe(tmp_path / "prod", "split: {v1: 40, v2: 40, base: 20}")
    with scripted_server(ScriptedEngine(), style, compiler, lora_dir=tmp_path) as client:
        eventually(lambda: "prod" in client.models())
        yield client


def test_a_reply_the_log_and_the_metrics_name_the_split_and_the_arm(served, caplog):
    caplog.set_level(logging.INFO, "lorascope.requests")
    cards, counts = served.models(), Counter()
    assert cards["prod"]["split"] == [
        {"name": name, "share": share, "digest": cards[name]["digest"]}
        for name, share in {"base": 0.2, "v1": 0.4, "v2": 0.4}.items()
    ]
    for user in range(12):
        ask = {"model": "prod", "messages": HI}
        reply = served.http.post(CHAT, json=ask | {"user": str(user)})
        counts[arm := reply.headers["x-lorascope-arm"]] += 1
        body = reply.json()
        assert (body["model"], body["system_fingerprint"]) == ("prod", cards[arm]["digest"])
        rendered = served.http.post(f"{CHAT}/render", json=ask | {"safety_identifier": user})
        assert ("New." in rendered.json()["text"]) == (arm == "v2")
    assert len(counts) == 3
    for arm, count in counts.items():
        assert served.metric("lorascope_split_requests_total", model="prod", arm=arm) == count
    assert served.metric("lorascope_requests_total", model="prod") == 12
    lines = [json.loads(r.message) for r in caplog.records if r.name == "lorascope.requests"]
    assert Counter(line["arm"] for line in lines if line.get("model") == "prod") == counts
    blended = served.http.post(CHAT, json={"messages": HI, "lora": lora_of({"prod": 1})})
    assert error_of(blended) == (400, "lora", "adapter_refused")


@pytest.mark.parametrize("user", [True, 7.5, ["a"], {"id": 1, "team": "b"}])
def test_a_user_of_any_type_sticks_to_one_arm(served, user):
    ask = {"model": "prod", "messages": HI, "user": user}
    replies = [served.http.post(CHAT, json=ask) for _ in range(8)]
    assert len({reply.headers["x-lorascope-arm"] for reply in replies}) == 1


def test_labels_of_arms_are_bounded(served, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_ARM_LABELS", 1)
    for user in range(12):
        served.chat("prod", HI, user=str(user))
    served.models()
    arms = [sample.labels["arm"] for sample in served.samples("lorascope_split_requests_total")]
    assert arms == [mock.ANY, metrics.OTHER_MODELS]


def test_edits_under_load_fail_no_request(served, tmp_path):
    is_over, replies = threading.Event(), []

    def keep_asking():
        for _ in itertools.takewhile(lambda _: not is_over.is_set(), range(5000)):
            replies.append(served.http.post(CHAT, json={"model": "prod", "messages": HI}))

    def await_answers_of(name):
        def is_answering():
            card, last = served.models().get(name), replies[-8:]
            return card and {r.json().get("system_fingerprint") for r in last} == {card["digest"]}

        eventually(is_answering)

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:  # All at once, as a new revision of a repository would bring them.
            shutil.rmtree(tmp_path / "v1")
            write_recipe(tmp_path / "prod", "split: softer")
            write_recipe(tmp_path / "softer", "blend: {v3: 0.5}")
            write_lora(tmp_path / "v3", seed=3)
            await_answers_of("softer")
            before = served.models()["prod"]["digest"]
            write_lora(tmp_path / "v3", seed=4)
            eventually(lambda: served.models()["prod"]["digest"] != before)
            await_answers_of("softer")
        finally:
            is_over.set()
    assert [client.result() for client in clients] == [None] * 3
    assert {reply.status_code for reply in replies} == {200}
    assert "v1" not in served.models()
