"""Random adapters, written by PEFT, for the benchmarks to serve."""

from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText


def write_adapters(
    model: str, folder: Path, count: int, rank: int, dora: bool = False, targets: str = "all-linear"
) -> list[Path]:
    """By default, on every linear layer of the language model, tower and projector."""
    base = AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32)
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, use_dora=dora)
    tuned = get_peft_model(base, config)
    paths = [folder / f"{'dora' if dora else 'lora'}{rank}-{index}" for index in range(count)]
    for seed, path in enumerate(paths):
        torch.manual_seed(seed)
        for name, parameter in tuned.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.002)
        tuned.save_pretrained(str(path), save_embedding_layers=False)
    return paths
