"""What the start, and so `check`, makes of blends and splits."""

import json
import os
from unittest import mock

import pytest

from lorascope.cli.check import _describe_adapter
from lorascope.cli.main import main
from lorascope.core.errors import CannotRunError
from lorascope.runtime import preparation
from lorascope.runtime.status import Status
from lorascope.tasks.check import check_adapter
from tests.support.adapter_files import write_lora
from tests.support.flags import resolve
from tests.support.model_layout import layout_of
from tests.support.recipes import lora_of, write_recipe


@pytest.fixture
def root(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(preparation, "read_layout", lambda _: layout_of(tiny_model))
    root = tmp_path / "adapters"
    write_lora(root / "y", r=3)
    write_lora(root / "z", r=4)
    write_lora(root / "broken", peft_type="LOHA")
    write_recipe(root / "mix", "blend: {y: 0.5, z: 1}")
    write_recipe(root / "prod", "split: {mix: 90, base: 10}")
    return root


@pytest.fixture
def check(root, tiny_model, tmp_path):
    def check(name, *flags):
        settings = resolve(tiny_model, "--served-model-name", "base", *flags)
        return {"model": "tiny"} | check_adapter(settings, tmp_path, str(root / name))

    return check


def test_parts_are_found_beside_the_folder(check, tmp_path):
    blend, split = check("mix"), check("prod")
    assert (blend["kind"], blend["rank"]) == ("Blend", 7)
    assert blend["blend"] == lora_of({"y": 0.5, "z": 1})
    assert split["split"][1] == {"name": "mix", "share": 0.9, "digest": blend["digest"]}
    assert "y at 0.5, z at 1" in _describe_adapter(blend)
    assert "10%, the base model" in _describe_adapter(split)
    write_recipe(tmp_path / "adapters/mix", blend["starting_file"])
    assert check("mix")["digest"] == blend["digest"]


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("split: mix", ("--max-lora-rank", 6), "--max-lora-rank 7"),
        ("split: [y, broken]", (), "Refused the adapter 'broken'"),
        ("split: [y, gone]", (), "named 'gone'"),
        ("split: prod", (), "form a cycle"),
    ],
)
def test_what_serve_would_refuse(text, flags, words, check, root):
    write_recipe(root / "prod", text)
    report = check("prod", *flags)
    assert not report["servable"]
    assert words in " ".join(report["refusals"])


def test_parts_are_where_the_flags_say(check, root):
    write_recipe(root / "prod", "split: prod")
    report = check("prod", "--lora-modules", f"prod={root / 'z'}")
    assert report["split"] == [{"name": "prod", "share": 1, "digest": check("z")["digest"]}]


@pytest.mark.parametrize("command", ["verify", "merge"])
def test_commands_that_need_weights_refuse_it(command, root, tiny_model, tmp_path, capsys):
    out = [str(tmp_path / "out")] * (command == "merge")
    with mock.patch.dict(os.environ):
        assert main([command, str(tiny_model), str(root / "mix"), *out, "--json"]) == 1
    [refusal] = json.loads(capsys.readouterr().out)["refusals"]
    assert "makes it a blend" in refusal
    assert "each of its parts instead" in refusal


def test_the_start_counts_the_ranks_of_blends_in_any_order(root, tiny_model, tmp_path):
    def compiled(**modules):
        given = [f"{name}={root / folder}" for name, folder in modules.items()]
        settings = resolve(tiny_model, "--lora-modules", *given)
        return preparation.Preparation(settings, tmp_path, Status()).compiled

    write_recipe(root / "again", "blend: [mix, y]")
    assert compiled(again="again", mix="mix", y="y", z="z").choices[-1].max_rank == 10
    with pytest.raises(CannotRunError, match=r"'mix'\. One of its parts is missing"):
        compiled(mix="mix", y="y")
