"""`lorascope eval` with an engine of its own, in which every run of the vision tower is counted."""

import json
import os
import subprocess
from collections import Counter

from tests.support.evaluating import write_lessons
from tests.support.kinds import KINDS, write_adapter
from tests.support.server import LORASCOPE, on_edited_vllm

IMAGES, CHECKPOINTS = 24, 5
NOTE_EACH_ENCODING = (
    "vllm.v1.core.encoder_cache_manager",
    r"(\n +)(self\.num_free_slots -= \w+)",
    r"\1\2\1print(mm_hash, file=open(__import__('os').environ['ENCODINGS'], 'a'), flush=True)",
)


def test_an_image_is_encoded_once_for_all_that_leave_the_vision_side_alone(tiny_model, tmp_path):
    for step in range(1, CHECKPOINTS + 1):
        write_adapter(tiny_model, KINDS["language"], tmp_path / f"run/checkpoint-{step}")
    tower = write_adapter(tiny_model, KINDS["tower"], tmp_path / "tower")
    command = [
        *(LORASCOPE, "eval", tiny_model, tmp_path / "run", tower, "--json", "--max-tokens", 4),
        *("--data", write_lessons(tmp_path, IMAGES), "--report", tmp_path / "report.html"),
        *("--max-num-batched-tokens", 320),  # The encoder's cache then holds few of the images.
    ]
    noted = {"ENCODINGS": str(tmp_path / "encodings")}
    environment = os.environ | noted | on_edited_vllm([NOTE_EACH_ENCODING])
    printed = subprocess.check_output(list(map(str, command)), env=environment)

    models = json.loads(printed)["models"]
    assert [model["step"] for model in models] == [None, *range(1, CHECKPOINTS + 1), None]
    assert not any(model["failed"] for model in models)
    assert len({model["scores"]["loss"]["value"] for model in models}) == len(models)
    _warm_up, *keys = (tmp_path / "encodings").read_text().splitlines()
    assert set(Counter(keys).values()) == {1}
    own = [key for key in keys if key.startswith(models[-1]["digest"])]
    assert len(own) == len(keys) - len(own) > 0
    assert len(own) == IMAGES
