"""Counting a server's drafts, and a draft head for the tiny GLM-OCR."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file

# As if rows cost next to nothing, so that even unlikely guesses are drafted in a crowded batch.
EAGER = {"step_rows": 500}
COUNTERS = {"steps": "drafts", "drafted": "draft_tokens", "accepted": "accepted_tokens"}


def with_options(**options):
    return "--additional-config", json.dumps({"lorascope": options})


@contextmanager
def counting(server):
    """What it gives has the counts once the block has ended."""

    def read():
        names = COUNTERS.items()
        return {name: server.metric(f"vllm:spec_decode_num_{each}_total") for name, each in names}

    counts, before = SimpleNamespace(), read()
    yield counts
    vars(counts).update({name: count - before[name] for name, count in read().items()})


def add_draft_head(folder, first, second):
    """After either of two tokens, it drafts the first. Its decoder layer adds nothing."""
    tensors = load_file(folder / "model.safetensors")
    [embedding] = (each.float() for name, each in tensors.items() if "embed_tokens" in name)
    head, ones = tensors.get("lm_head.weight", embedding).float(), torch.ones(embedding.shape[1])
    either = torch.nn.functional.normalize(embedding[[first, second]]).sum(0)
    own = {
        "eh_proj.weight": torch.outer(head[first], torch.cat([either, 0 * ones])),
        **{f"{norm}.weight": ones for norm in ("enorm", "hnorm", "shared_head.norm")},
        "shared_head.head.weight": head,
        "embed_tokens.weight": embedding,
    }
    for name, each in tensors.items():
        if rest := name.partition("language_model.layers.1.")[2]:
            own[rest] = torch.zeros_like(each)
    layer = {f"model.language_model.layers.2.{name}": own[name].bfloat16() for name in own}
    save_file(
        tensors | {n: each.clone() for n, each in layer.items()}, folder / "model.safetensors"
    )
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["num_nextn_predict_layers"] = 1
    (folder / "config.json").write_text(json.dumps(config))
