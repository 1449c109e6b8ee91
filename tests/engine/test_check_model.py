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
