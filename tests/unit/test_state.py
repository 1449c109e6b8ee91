"""--state-dir: what restarts and other replicas make of loads and unloads."""

import asyncio
import fcntl
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from lorascope.adapters import source, state_file
from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.records import Loaded, Unloaded
from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.state_file import StateFile
from lorascope.config.settings import Settings
from lorascope.core.errors import AdapterRefusedError, ModelNotFoundError, StorageError
from tests.support.adapter_files import write_lora
from tests.support.scripted import CAPACITY, ScriptedEngine, restored_watcher, scripted_server
from tests.support.server import error_of


class Replica:
    def __init__(self, compiler, root, state, **modules):
        self.root, self.engine = root, ScriptedEngine()
        self.registry = AdapterRegistry(self.engine, compiler, CAPACITY, ["base"])
        named = {name: compiler.compile(str(path)) for name, path in modules.items()}
        folders = AdapterFolders([root], quiet_seconds=0)
        self.watcher = asyncio.run(restored_watcher(folders, self.registry, state, named))

    def load(self, name, path, in_place=False):
        loading = self.watcher.load(name, str(self.root / path), in_place)
        return asyncio.run(loading).compiled.digest

    def unload(self, name):
        asyncio.run(self.watcher.unload(name))

    @property
    def served(self):
        assert len(self.engine.adapters) == len(self.registry.served)
        return {name: version.compiled.digest for name, version in self.registry.served.items()}

    def look(self):
        for _ in range(3):
            asyncio.run(self.watcher.catch_up())
        return self.served


@pytest.fixture
def root(tmp_path):
    for seed, name in enumerate(("one", "two")):
        write_lora(tmp_path / "adapters" / ".runs" / name, seed=seed)
    return tmp_path / "adapters"


@pytest.fixture
def file(tmp_path):
    (file := StateFile(tmp_path / "state")).create()
    return file


@pytest.fixture
def start(compiler, root, file):
    return lambda root=root, **modules: Replica(compiler, root, file.path.parent, **modules)


def test_loads_and_unloads_reach_replicas_and_restarts(start, file):
    first, second = start(), start()
    both = {"acme/a:1": first.load("acme/a:1", ".runs/one"), "..": second.load("..", ".runs/two")}
    assert first.look() == second.look() == start().served == both
    first.unload("..")
    second.unload("acme/a:1")
    assert first.look() == second.look() == start().served == file.read() == {}


def test_a_replica_that_has_not_looked_yet_answers_like_the_other(start):
    first, second = start(), start()
    first.load("a", ".runs/one")
    with pytest.raises(AdapterRefusedError, match="has that name"):
        second.load("a", ".runs/two")
    first.unload("a")
    digest = second.load("a", ".runs/two")
    assert first.look() == {"a": digest}
    first.unload("a")
    with pytest.raises(ModelNotFoundError):
        second.unload("a")


def test_a_loaded_folder_is_followed_so_that_a_new_replica_agrees(start, root):
    before = (replica := start()).load("a", ".runs/one")
    write_lora(root / ".runs/one", seed=7)
    assert replica.look() == start().served != {"a": before}


def test_an_unload_holds_until_the_content_changes(start, root, file):
    folder = write_lora(root / "tuned")
    first, second = start(), start()
    before = first.served
    first.unload("tuned")
    write_lora(folder)  # The same bytes, as in each new checkout.
    assert first.look() == second.look() == start().look() == {}
    write_lora(folder, seed=1)
    assert first.look() == second.look() != {}
    write_lora(folder)
    assert first.look() == second.look() == start().served == before
    assert file.read() == {}


def test_content_that_changed_while_no_server_ran_ends_an_unload(start, root):
    write_lora(root / "tuned")
    start().unload("tuned")
    write_lora(root / "tuned", seed=1)
    assert list(start().served) == ["tuned"]


def test_an_unload_outlasts_a_volume_that_is_empty_at_the_start(start, root):
    write_lora(root / "tuned")
    start().unload("tuned")
    shutil.rmtree(root / "tuned")
    assert (replica := start()).look() == {}
    write_lora(root / "tuned")
    assert replica.look() == {}


@pytest.mark.parametrize("is_unloaded", [True, False])
def test_a_removed_folder_leaves_no_record(is_unloaded, start, root, file):
    write_lora(root / "tuned")
    (replica := start()).load("tuned", "tuned")
    if is_unloaded:
        replica.unload("tuned")
    shutil.rmtree(root / "tuned")
    assert replica.look() == file.read() == replica.watcher.refused == {}


@pytest.mark.parametrize("is_a_flag", [True, False])
def test_what_a_load_displaced_does_not_come_back(is_a_flag, start, root, tmp_path):
    displaced = write_lora(tmp_path / "flag" if is_a_flag else root / "tuned", seed=5)
    modules = {"tuned": displaced} if is_a_flag else {}
    first, second = start(**modules), start(**modules)
    loaded = {"tuned": first.load("tuned", ".runs/one", in_place=True)}
    assert first.look() == second.look() == start(**modules).served == loaded
    first.unload("tuned")
    assert first.look() == second.look() == start(**modules).served == {}
    write_lora(displaced, seed=6)
    assert list(start(**modules).served) == ["tuned"]


def test_a_missing_path_is_logged_and_kept(start, root, file, tmp_path, caplog):
    first = start()
    loaded = {name: first.load(name, f".runs/{name}") for name in ("one", "two")}
    (root / ".runs").rename(tmp_path / "away")
    second = start()
    assert (first.look(), second.look(), file.read().keys()) == (loaded, {}, loaded.keys())
    assert "'one'" in caplog.text
    with pytest.raises(ModelNotFoundError, match="not a folder inside a --lora-dir"):
        second.registry.catalog.find("one")
    second.unload("two")
    (tmp_path / "away").rename(root / ".runs")
    assert first.look() == second.look() == {"one": loaded["one"]}
    assert first.watcher.refused == second.watcher.refused == {}


def test_a_restored_path_must_still_be_inside_a_root(start, root, tmp_path):
    start().load("a", ".runs/one")
    (other := tmp_path / "other").mkdir()
    assert start(other).look() == {}
    (root / ".runs/one").rename(tmp_path / "outside")
    (root / ".runs/one").symlink_to(tmp_path / "outside")
    assert start().look() == {}


def test_a_change_that_cannot_be_recorded_is_not_made(style, compiler, root, file, monkeypatch):
    engine, flags = ScriptedEngine(), {"lora_dir": root, "state_dir": file.path.parent}
    with scripted_server(engine, style, compiler, **flags) as client:
        client.load("a", ".runs/one").raise_for_status()
        before = client.models(), file.read()
        monkeypatch.setattr("os.fsync", mock.Mock(side_effect=OSError(28, "No space left")))
        for reply in (client.load("a", ".runs/two", load_inplace=True), client.unload("a")):
            assert error_of(reply) == (503, None, "storage_unavailable")
        assert (client.models(), file.read()) == before
        assert len(engine.adapters) == 1


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"format": 2, "adapters": []}', "has format 2"),
        ('{"format": 1, "adapters": {"a": {"change": "load"}}}', "is damaged"),
        ('{"format": 1, "adap', "is not a record"),
        ("[]", "is not a record"),
    ],
)
def test_a_file_that_is_not_understood_is_left_alone(text, reason, start, file):
    loaded = {"a": (replica := start()).load("a", ".runs/one")}
    file.path.write_text(text)
    assert replica.look() == loaded
    assert replica.watcher.is_state_unreadable
    for attempt in (start, lambda: replica.unload("a")):
        with pytest.raises(StorageError, match=reason):
            attempt()
    assert file.path.read_text() == text


def test_a_state_folder_that_is_away_unloads_nothing(start, file, tmp_path):
    loaded = {"a": (replica := start()).load("a", ".runs/one")}
    file.path.parent.rename(tmp_path / "away")
    assert replica.look() == loaded
    (tmp_path / "away").rename(file.path.parent)
    assert replica.look() == loaded
    assert not replica.watcher.is_state_unreadable


def test_format_1_is_read_and_written(file, tmp_path):
    adapters = {
        "a": {"change": "load", "path": "/adapters/\udcff", "digest": "12"},
        "b": {"change": "unload", "digests": ["34"]},
    }
    file.path.write_text(json.dumps({"format": 1, "adapters": adapters}))
    assert file.read() == {"a": Loaded(mock.ANY, "12"), "b": Unloaded(("34",))}
    file.create()
    assert json.loads(file.path.read_text()) == {"format": 1, "adapters": adapters}


def test_changes_made_at_once_all_survive(file):
    names = set("abcdefgh")
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(lambda name: file.put(name, Unloaded(())), names))
    assert file.read().keys() == names


def test_the_limits_on_names_and_on_waiting(file, monkeypatch):
    monkeypatch.setattr(state_file, "MAX_RECORDS", 1)
    monkeypatch.setattr(state_file, "LOCK_SECONDS", 0)
    file.put("a", Unloaded(()))
    with pytest.raises(AdapterRefusedError, match="limit of 1 names"):
        file.put("b", Unloaded(()))
    with file.path.with_suffix(".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(StorageError, match="has been locked"):
            file.put("a", None)


@pytest.mark.parametrize("card", ["Prose.", "---\ntags: [trl]\n---\n"])
def test_a_digest_in_place_is_that_of_the_copy(card, compiler, tmp_path):
    (write_lora(tmp_path) / "README.md").write_text(card)
    (tmp_path / "trainer_log.jsonl").write_text("{}\n")
    assert source.digest(tmp_path) == compiler.compile(str(tmp_path)).digest


def test_the_flag_needs_a_lora_dir(tmp_path):
    with pytest.raises(ValueError, match="needs --lora-dir"):
        Settings(model="m", state_dir=tmp_path)
