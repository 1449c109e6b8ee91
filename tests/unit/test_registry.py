"""Adapter capacity, and following the adapters' folders."""

import asyncio
import itertools
import shutil
from dataclasses import replace
from unittest import mock

import pytest
import torch

from lorascope.adapters.capacity import capacity_choices, check_fits
from lorascope.adapters.compile.normalize import normalize
from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.watcher import Watcher, compile_present
from lorascope.config.settings import Settings
from lorascope.core.errors import AdapterRefusedError
from tests.support.adapter_files import WEIGHTS, truncate, write_lora
from tests.support.scripted import CAPACITY, ScriptedEngine, scripted_server
from tests.support.server import error_of, eventually

PROJECTOR = "model.connector.modality_projection.proj.weight"
PROJECTOR_BYTES = 256 * 512 * CAPACITY.value_bytes


def write_saved_projector(folder, value=9):
    return write_lora(folder, {PROJECTOR: torch.full((256, 512), float(value))})


def test_capacity_is_sized_from_the_adapters_given(compiler, tmp_path):
    known = [compiler.compile(str(write_lora(tmp_path, r=rank))) for rank in (3, 20)]

    def planned(is_cpu=True, **flags):
        capacity = capacity_choices(Settings(model="m", **flags), known, is_cpu, 2)[0]
        return capacity.slots, capacity.max_rank

    assert planned() == (32, 23)  # A request may blend the two.
    assert planned(is_cpu=False) == (2, 23)
    assert planned(max_loras=1, max_lora_rank=64) == (1, 64)
    assert planned(lora_dir=tmp_path) == (32, 128)
    assert planned(lora_dir=tmp_path, is_cpu=False) == (8, 64)
    assert capacity_choices(Settings(model="m"), [], True, 2)[0].slots == 0


def test_replacements_draw_on_a_budget(compiler, tmp_path):
    adapter = compiler.compile(str(write_saved_projector(tmp_path, 1)))
    capacity = replace(CAPACITY, replacement_bytes=2 * PROJECTOR_BYTES)
    check_fits(adapter, [adapter], capacity)
    with pytest.raises(AdapterRefusedError, match=r"512 KiB .* 1 MiB .*--lora-replacement-gib"):
        check_fits(adapter, [adapter, adapter], capacity)


class Followed:
    def __init__(self, compiler, *roots):
        self.engine = ScriptedEngine()
        capacity = replace(CAPACITY, replacement_bytes=PROJECTOR_BYTES)
        self.registry = AdapterRegistry(self.engine, compiler, capacity, ["base"])
        self.watcher = Watcher(AdapterFolders(roots, quiet_seconds=0), self.registry)

    def look(self, times=3):
        for _ in range(times):
            asyncio.run(self.watcher.catch_up())
        return {name: version.compiled.digest for name, version in self.registry.served.items()}


@pytest.fixture
def followed(tmp_path, compiler):
    return Followed(compiler, tmp_path)


def test_a_folder_is_served_only_once_it_rests(followed, tmp_path):
    for seed in range(3):
        write_lora(tmp_path / "growing", r=seed + 1)
        assert followed.look(times=1) == {}
    assert list(followed.look(times=1)) == ["growing"]


def test_broken_and_hidden_folders_do_not_stop_the_rest(followed, tmp_path, caplog):
    truncate(write_lora(tmp_path / "a-broken") / WEIGHTS)
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").touch()
    for name in (".hidden", "base", "a,b", "good"):
        write_lora(tmp_path / name)
    assert list(followed.look()) == ["good"]
    assert caplog.text.count("'a-broken'") == 1


def test_a_half_copied_version_leaves_the_previous_one_in_service(followed, tmp_path):
    folder = write_lora(tmp_path / "tuned")
    before = followed.look()
    (folder / WEIGHTS).unlink()
    assert followed.look() == before
    write_lora(folder, seed=1)
    assert followed.look()["tuned"] != before["tuned"]
    assert len(followed.engine.adapters) == 1
    shutil.rmtree(folder)
    assert followed.look() == {}
    assert not followed.engine.adapters


def test_a_card_says_why_its_folders_newer_content_is_refused(style, compiler, tmp_path):
    folder = write_lora(tmp_path / "tuned")
    with scripted_server(ScriptedEngine(), style, compiler, lora_dir=tmp_path) as client:
        card = eventually(lambda: client.models().get("tuned"))
        assert "refusal" not in card
        write_lora(folder, r=9)
        eventually(lambda: "--max-lora-rank 9" in client.models()["tuned"].get("refusal", ""))
        assert client.http.get("/v1/models/tuned").json() == card | {"refusal": mock.ANY}
        write_lora(folder)
        eventually(lambda: client.models()["tuned"] == card)


def test_a_volume_that_is_away_unloads_nothing(compiler, tmp_path):
    write_lora(tmp_path / "volume" / "tuned")
    followed = Followed(compiler, tmp_path / "volume")
    followed.look()
    (tmp_path / "volume").rename(tmp_path / "away")
    assert list(followed.look()) == ["tuned"]


def test_one_volume_is_followed_while_another_is_away(style, compiler, tmp_path):
    first, second = roots = [tmp_path / "first", tmp_path / "second"]
    write_lora(first / "shared")
    write_lora(second / "shared", seed=1)
    with scripted_server(ScriptedEngine(), style, compiler, lora_dir=roots) as client:
        card = eventually(lambda: client.models().get("shared"))
        first.rename(tmp_path / "away")
        write_lora(second / "later")
        eventually(lambda: "later" in client.models())
        assert client.models()["shared"] == card
        assert client.metric("lorascope_unreadable_lora_dirs") == 1
        (tmp_path / "away").rename(first)
        eventually(lambda: client.metric("lorascope_unreadable_lora_dirs") == 0)


def test_a_root_that_is_a_link_is_followed_to_its_next_revision(compiler, tmp_path):
    write_lora(tmp_path / "one" / "tuned")
    write_lora(tmp_path / "one" / "dropped")
    newer = write_lora(tmp_path / "two" / "tuned", seed=1)
    (link := tmp_path / "current").symlink_to("one")
    followed = Followed(compiler, *Settings(model="m", lora_dir=link).lora_dir)
    assert followed.look().keys() == {"tuned", "dropped"}
    (tmp_path / "next").symlink_to("two")
    (tmp_path / "next").replace(link)
    assert followed.look() == {"tuned": compiler.compile(str(newer)).digest}
    folders = followed.watcher.folders
    assert folders.resolve("tuned") == folders.resolve(str(newer)) == link / "tuned"
    with pytest.raises(AdapterRefusedError):
        folders.resolve("../one/tuned")


@pytest.mark.parametrize(("scan", "pause"), [(0.001, 0.5), (0.04, 2), (5, 10)])
def test_costly_scans_come_less_often(scan, pause, tmp_path, monkeypatch):
    monkeypatch.setattr("time.thread_time", itertools.count(step=scan).__next__)
    folders = AdapterFolders([tmp_path])
    folders.changes()
    assert folders.pause_seconds == pytest.approx(pause)


def test_an_adapter_waits_for_the_budget(followed, tmp_path):
    write_saved_projector(tmp_path / "first", 1)
    write_saved_projector(tmp_path / "second", 2)
    assert list(followed.look()) == ["first"]
    shutil.rmtree(tmp_path / "first")
    assert list(followed.look()) == ["second"]


def test_a_version_that_fits_only_in_place_of_the_old_one_waits_for_it(followed, tmp_path):
    registry, folder = followed.registry, tmp_path / "large"

    async def digest_when_leased():
        async with registry.lease("large") as version:
            return version.compiled.digest, len(followed.engine.adapters)

    async def swap_during_a_request():
        await registry.load("large", str(write_saved_projector(folder, 1)), False)
        async with registry.lease("large"):
            new = await registry.load("large", str(write_saved_projector(folder, 2)), False)
            later = asyncio.create_task(digest_when_leased())
            await asyncio.sleep(0)
            assert not later.done()
        assert await later == (new.compiled.digest, 1)

    asyncio.run(swap_during_a_request())


@pytest.mark.parametrize(("budget", "write"), [(1, write_lora), (2.5, write_saved_projector)])
def test_a_swap_leaves_the_rest_of_the_budget_to_others(budget, write, compiler, tmp_path):
    """With the larger budget, the large adapter is half as large again as the other."""
    capacity = replace(CAPACITY, replacement_bytes=int(budget * PROJECTOR_BYTES))
    registry = AdapterRegistry(ScriptedEngine(), compiler, capacity, ["base"])

    async def install_large(value):
        large = compiler.compile(str(write_saved_projector(tmp_path / "large", value)))
        values = int(large.replaced_values * min(budget, 1.5))
        return await registry.install("large", replace(large, replaced_values=values), False)

    async def load_during_the_swap():
        await install_large(1)
        async with registry.lease("large"):
            assert (await install_large(2)).waits_for
            await registry.load("other", str(write(tmp_path / "other")), False)
            with pytest.raises(AdapterRefusedError, match="budget"):
                await registry.load("third", str(write_saved_projector(tmp_path / "3", 3)), False)

    asyncio.run(load_during_the_swap())


@pytest.fixture
def full_disk():
    copy = shutil.copyfile
    return mock.patch("shutil.copyfile", lambda file, _: copy(file, "/dev/full"))


def test_a_full_temporary_folder_is_the_servers_fault(client, root, full_disk):
    with full_disk:
        reply = client.load("squeezed", write_lora(root / "squeezed"))
    assert error_of(reply) == (503, None, "storage_unavailable")
    assert "temporary folder is full" in reply.text


def test_a_folder_is_tried_again_after_a_full_disk(followed, tmp_path, full_disk, monkeypatch):
    write_lora(tmp_path / "tuned")
    monkeypatch.setattr("lorascope.adapters.folders.RETRY_SECONDS", 0)
    with full_disk:
        assert followed.look() == {}
    assert list(followed.look()) == ["tuned"]


def test_a_copy_that_fails_is_tried_again(followed, tmp_path, monkeypatch):
    write_lora(tmp_path / "tuned")
    monkeypatch.setattr("lorascope.adapters.folders.RETRY_SECONDS", 0)
    with mock.patch(
        "lorascope.adapters.source.snapshot", side_effect=PermissionError(13, "Denied")
    ):
        assert followed.look() == {}
    assert list(followed.look()) == ["tuned"]


@pytest.fixture
def bug_in_rank_3(monkeypatch):
    def faulty(method, *others):
        return 1 / 0 if method.r == 3 else normalize(method, *others)

    monkeypatch.setattr("lorascope.adapters.compile.compiler.normalize", faulty)


@pytest.mark.usefixtures("bug_in_rank_3")
def test_a_compiler_bug_does_not_stop_the_start(followed, compiler, tmp_path, caplog):
    write_lora(tmp_path / "a-unlucky", r=3)
    write_lora(tmp_path / "good")
    followed.watcher.folders.changes()
    asyncio.run(followed.watcher.install(compile_present(followed.watcher.folders, compiler, {})))
    assert list(followed.look()) == ["good"]
    assert followed.watcher.refused.keys() == {"a-unlucky"}
    assert caplog.text.count("ZeroDivisionError") == 1
    assert "Could not load the adapter 'a-unlucky'" in caplog.text


@pytest.mark.usefixtures("bug_in_rank_3")
def test_a_compiler_bug_leaves_the_previous_version_in_service(followed, tmp_path, caplog):
    write_lora(tmp_path / "a-unlucky")
    before = followed.look()
    write_lora(tmp_path / "a-unlucky", r=3)
    write_lora(tmp_path / "good")
    assert followed.look() == before | {"good": mock.ANY}
    assert "A bug in Lorascope" in caplog.text
    assert "Its previous version stays in service" in caplog.text
    assert "Refused" not in caplog.text
