"""PEFT on a checkpoint that transformers cannot run: writing an adapter, and merging it.

Neither needs a forward pass, so a tree of layers with the checkpoint's names will do.
"""

import warnings

from torch import nn

from tests.support.kinds import Kind, trained


def write_and_merge(tensors, config, folder, strength=0.2):
    """Save an adapter for these tensors, and return them with it merged in float32."""
    model = trained(_skeleton(tensors), Kind(config), folder.name, strength)
    with warnings.catch_warnings(action="ignore"):
        model.save_pretrained(str(folder))
        return model.merge_and_unload().state_dict()


def _skeleton(tensors):
    root = nn.Module()
    # A layer's weight says what it is, so that comes before its bias and its children.
    for name in sorted(tensors, key=lambda name: (not name.endswith(".weight"), name.count("."))):
        tensor = tensors[name]
        *path, leaf = name.split(".")
        module = root
        for depth, step in enumerate(path, 1):
            if step not in module._modules:
                module.add_module(step, _layer(name, tensor) if depth == len(path) else nn.Module())
            module = module._modules[step]
        setattr(module, leaf, nn.Parameter(tensor.float().clone()))
    return root


def _layer(name, tensor):
    if not name.endswith(".weight") or tensor.ndim != 2:
        return nn.Module()
    rows, columns = tensor.shape
    is_table = "embed" in name.split(".")[-2]
    return nn.Embedding(rows, columns) if is_table else nn.Linear(columns, rows, bias=False)
