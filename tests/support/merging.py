"""PEFT on a checkpoint that transformers cannot run: writing an adapter, and merging it."""

import warnings

from lorascope.tasks.verify.merging import skeleton
from tests.support.kinds import Kind, trained


def write_and_merge(tensors, config, folder, strength=0.2):
    """Save an adapter for these tensors, and return them with it merged in float32."""
    model = trained(skeleton(tensors), Kind(config), folder.name, strength)
    with warnings.catch_warnings(action="ignore"):
        model.save_pretrained(str(folder))
        return model.merge_and_unload().state_dict()
