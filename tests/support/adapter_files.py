"""Adapter folders written and altered without PEFT."""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

WEIGHTS = "adapter_model.safetensors"
LAYER = "base_model.model.model.text_model.layers.0"


def lora_pair(module, rows, columns, rank=2, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {
        f"{module}.lora_A.weight": torch.randn(rank, columns, generator=generator) / 8,
        f"{module}.lora_B.weight": torch.randn(rows, rank, generator=generator) / 8,
    }


def write_lora(folder, tensors=None, seed=0, **config):
    """By default, a small LoRA that fits the tiny Idefics3."""
    if tensors is None:
        tensors = lora_pair(f"{LAYER}.self_attn.q_proj", 256, 256, config.get("r", 2), seed)
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4} | config
    (folder / "adapter_config.json").write_text(json.dumps(config))
    save_file(tensors, folder / WEIGHTS)
    return folder


def altered_copy(source, folder, change=lambda tensors: tensors):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    tensors = change({key: value.clone() for key, value in load_file(source / WEIGHTS).items()})
    save_file({key: value.clone() for key, value in tensors.items()}, folder / WEIGHTS)
    return folder


def renaming(old, new):
    return lambda tensors: {key.replace(old, new): value for key, value in tensors.items()}


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
