"""Folders of blends and splits, and the dense updates that a blend must equal."""

from functools import cache

import torch

from tests.support.reference import load_model

# Each is a request's `lora`, of the adapters in `KINDS`.
BLENDS = {
    "negated": {"rslora": -1},
    "unequal ranks": {"rank-1": 0.5, "rslora": 0.5},
    "other slices and the tower": {"q-and-v": 1.5, "language": -0.5, "projector": 1},
    "head, embedding and bias": {"head": 0.5, "embedding": 2, "lora-bias": 0.7},
    "other methods": {"pissa": 0.5, "adalora-pruned": -1},
}


def write_recipe(folder, text):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "lorascope.yaml").write_text(text)
    return folder


def lora_of(scales):
    return [{"name": name, "scale": scale} for name, scale in scales.items()]


def with_biases(model):
    """PEFT can merge a LoRA's bias only into a layer that has one."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and layer.bias is None:
            layer.bias = torch.nn.Parameter(torch.zeros(layer.out_features))
    return model


@cache
def dense_update(model, adapter):
    """What PEFT's merge of this adapter alone adds to each tensor."""
    base = with_biases(load_model(model)).state_dict()
    merged = with_biases(load_model(model, adapter)).merge_and_unload().state_dict()
    return {key: merged[key] - base[key] for key in base if not merged[key].equal(base[key])}


def dense_blend(model, adapters, scales):
    blended = with_biases(load_model(model))
    weights = blended.state_dict()
    for name, scale in scales.items():
        for key, update in dense_update(model, adapters / name).items():
            weights[key] += scale * update
    return blended


def check_blend(reply, messages, reference, adapters, scales):
    """The reply is the blend's. Neither the base's nor that of other scales would have passed."""
    inputs, precision = reference.inputs(messages), reference.precision

    def error(factor):
        scaled = {name: factor * scale for name, scale in scales.items() if factor}
        return reference.error(reply, dense_blend(reference.name, adapters, scaled), inputs)

    assert error(1) < precision.tolerance
    assert min(error(0), error(0.5)) > precision.margin * precision.tolerance
