"""Where the golden prompts get their files, and how soon they give up."""

import json
import socket
import time

import pytest
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from tests.support.hub import serving_hub
from tests.support.published import Hub, assemble, plain_encoder

NAME, REPOSITORY = "MiniCPM-Llama3-V-2_5", "openbmb/MiniCPM-Llama3-V-2_5"
SMALL = {
    "config.json": b'{"from": "hub"}',
    "tokenizer.json": Tokenizer(WordLevel({"?": 0, "Hi": 7}, "?")).to_str().encode(),
}
UNWANTED = dict.fromkeys(["model.safetensors", "modeling.py", "examples/config.json"], b"no")


@pytest.fixture(autouse=True)
def _only_the_mock_hub(monkeypatch):
    monkeypatch.delenv("PUBLISHED_CHECKPOINTS", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)


@pytest.fixture
def site():
    with serving_hub({REPOSITORY: SMALL | UNWANTED}) as site:
        yield site


@pytest.fixture
def hub(site, tmp_path):
    return Hub(site.url, tmp_path / "cache")


@pytest.fixture
def local(tmp_path, monkeypatch):
    (tmp_path / "local").mkdir()
    monkeypatch.setenv("PUBLISHED_CHECKPOINTS", str(tmp_path / "local"))
    return tmp_path / "local"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def assembled(*arguments, **changes):
    """A skip here would hide the failure."""
    try:
        return assemble(*arguments, **changes)
    except pytest.skip.Exception as skip:
        pytest.fail(skip.msg)


def test_only_config_and_tokenizer_files_are_fetched(site, hub, tmp_path):
    folder = assembled(NAME, tmp_path / NAME, hub)
    assert contents(folder) == SMALL
    assert not [path for path in site.requests if path.endswith(tuple(UNWANTED))]
    assert plain_encoder(folder)("Hi") == [7]


def test_changes_to_the_config_stay_out_of_the_cache(hub, tmp_path):
    changed = assembled(NAME, tmp_path / "changed", hub, template="other")
    assert json.loads(contents(changed)["config.json"]) == {"from": "hub", "template": "other"}
    assert contents(assembled(NAME, tmp_path / "plain", hub)) == SMALL


def test_the_local_folder_outranks_the_hub(site, hub, local, tmp_path):
    files = SMALL | {"config.json": b'{"from": "local"}'}
    (local / NAME).mkdir()
    for name, content in files.items():
        (local / NAME / name).write_bytes(content)
    assert contents(assembled(NAME, tmp_path / NAME, hub)) == files
    assert site.requests == []


def test_the_hub_has_what_the_local_folder_lacks(hub, local, tmp_path):
    assert contents(assembled(NAME, tmp_path / NAME, hub)) == SMALL


def test_a_mistyped_local_folder_fails(hub, local, tmp_path):
    local.rmdir()
    with pytest.raises(pytest.fail.Exception, match=r"PUBLISHED_CHECKPOINTS .* not a folder"):
        assembled(NAME, tmp_path / NAME, hub)


def test_phi3_mini_takes_no_tokenizer_file_of_its_own(site, hub, tmp_path):
    own = {"config.json": b"{}", "tokenizer.json": b"own", "tokenizer.model": b"own"}
    site.repositories["microsoft/Phi-3-mini-4k-instruct"] = own
    site.repositories["microsoft/Phi-3-vision-128k-instruct"] = SMALL
    folder = assembled("Phi-3-mini-4k-instruct", tmp_path / "mini", hub)
    assert contents(folder) == SMALL | {"config.json": b"{}"}


@pytest.mark.parametrize(
    ("status", "reason"), [(401, "gated.*HF_TOKEN"), (403, "403"), (429, "429"), (503, "503")]
)
def test_a_refusal_skips_that_model_alone_without_retries(status, reason, site, hub, tmp_path):
    site.repositories["openbmb/MiniCPM-V-2_6"] = status
    with pytest.raises(pytest.skip.Exception, match=f"openbmb/MiniCPM-V-2_6: .*{reason}"):
        assemble("MiniCPM-V-2_6", tmp_path / "refused", hub)
    assert len(site.requests) == 1
    assert contents(assembled(NAME, tmp_path / NAME, hub)) == SMALL


def test_a_silent_hub_is_waited_for_once(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = Hub(f"http://127.0.0.1:{silent.getsockname()[1]}", tmp_path / "cache", timeout=0.5)
        start = time.monotonic()
        for attempt in range(20):
            with pytest.raises(pytest.skip.Exception, match=r"cannot be reached \(ReadTimeout"):
                assemble(NAME, tmp_path / str(attempt), hub)
    assert time.monotonic() - start < 5


def test_files_fetched_before_serve_offline(site, hub, tmp_path, monkeypatch):
    assembled(NAME, tmp_path / "online", hub)
    site.requests.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert contents(assembled(NAME, tmp_path / "offline", hub)) == SMALL
    assert site.requests == []
