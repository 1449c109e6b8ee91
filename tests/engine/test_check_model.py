"""`lorascope check MODEL`, through vLLM's own configuration. No weights load."""

import json
import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from transformers import CLIPVisionConfig
from transformers.models.clip.modeling_clip import CLIPVisionEmbeddings

from lorascope.cli.main import main
from tests.support.adapter_files import write_lora
from tests.support.packing import AUTO_GPTQ_FILE, change_json, write_packed


@pytest.fixture
def model(tiny_model, tmp_path):
    write_packed(tiny_model, tmp_path / "model", "gptq")
    with mock.patch.dict(os.environ):
        yield tmp_path / "model"


def test_a_model_that_can_be_served(model, capsys):
    assert main(["check", str(model), "--json", "--kv-cache-gib", "0.5"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["family"], report["quantization"]) == ("idefics3", "GPTQ, 4 bits, groups of 128")
    assert report["memory_bytes"]["cache"] == 2**29
    assert main(["check", str(model)]) == 0
    assert "GPTQ, 4 bits" in capsys.readouterr().out


def test_an_adapter_is_judged_under_the_flags_of_serve(model, tmp_path, capsys):
    adapter = str(write_lora(tmp_path / "adapter"))
    assert main(["check", str(model), adapter, "--max-model-len", "4096"]) == 0
    for flag, code, cause in [
        ("--max-lora-rank=1", 1, "Its rank is 2, and the limit is 1"),
        ("--max-modl-len=1", 2, "Did you mean '--max-model-len'"),
    ]:
        capsys.readouterr()
        assert main(["check", str(model), adapter, flag]) == code
        assert cause in "".join(capsys.readouterr())


def test_a_refused_adapter_among_several_is_named(model, tmp_path, capsys):
    modules = [
        f"{name}={write_lora(tmp_path / name, r=r)}" for name, r in (("low", 2), ("high", 4))
    ]
    assert main(["check", str(model), "--max-lora-rank=2", "--lora-modules", *modules]) == 1
    assert "Refused the adapter 'high'. Its rank is 4" in capsys.readouterr().out


def test_an_adapter_can_be_checked_where_the_model_cannot_run(model, tmp_path, capsys):
    words = ["--kv-cache-gib", "0.000001", "--dtype", "float32"]
    assert main(["check", str(model), *words]) == 1
    assert "remove --dtype" in capsys.readouterr().out
    assert main(["check", str(model), str(write_lora(tmp_path / "adapter")), *words]) == 0


def test_a_model_that_cannot_fit(model, capsys):
    text = json.loads((model / "config.json").read_text())["text_config"]
    change_json(model / "config.json", text_config=text | {"max_position_embeddings": 2**34})
    assert main(["check", str(model), "--max-model-len", str(2**34)]) == 1
    assert "Give --max-model-len " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), AUTO_GPTQ_FILE.format(128)),
        (lambda file: file.rename(file.with_name("a-00001-of-00002.safetensors")), "a-00002-of"),
        (lambda file: file.with_name("quantize_config.json").unlink(), "no quantize_config.json"),
    ],
    ids=["truncated", "missing-shard", "no-settings"],
)
def test_a_damaged_checkpoint_gets_one_paragraph(damage, cause, model, capsys):
    damage(model / AUTO_GPTQ_FILE.format(128))
    assert main(["check", str(model)]) == 2
    progress, paragraph = capsys.readouterr().err.splitlines()
    assert progress.endswith("Reading the model.")
    assert cause in paragraph


def test_xcomposer2_stretches_a_smaller_position_table_as_transformers_does():
    from lorascope.plugin.models.xcomposer2 import XComposer2

    stored = CLIPVisionEmbeddings(CLIPVisionConfig(image_size=336, patch_size=14))
    tower = CLIPVisionConfig(image_size=490, patch_size=14)
    model = SimpleNamespace(config=SimpleNamespace(vision_config=tower))
    expected = stored.interpolate_pos_encoding(torch.empty(1, 1226, tower.hidden_size), 490, 490)
    resized = XComposer2._resized(model, stored.position_embedding.weight)
    torch.testing.assert_close(resized, expected[0])
