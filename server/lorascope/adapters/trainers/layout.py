"""Where in a trainer's output folder the adapter is, and which other files hold weights."""

import re
from pathlib import Path

CONFIG_FILE = "adapter_config.json"
# Some training scripts save the modules that they train whole beside PEFT's file.
COMPANION_FILES = (
    "non_lora_state_dict.bin",
    "non_lora_trainables.bin",
    "vit.safetensors",
    "vpm_resampler_embedtokens.pt",
)


def adapter_folder(folder: Path) -> Path:
    """Return `folder` if it holds an adapter, or else the newest complete checkpoint in it."""
    if (folder / CONFIG_FILE).exists():
        return folder
    saved = (path for path in folder.glob("*") if re.fullmatch(r"checkpoint-[0-9]+", path.name))
    newest_first = sorted(saved, key=lambda path: -int(path.name.removeprefix("checkpoint-")))
    # ms-swift's own format has a folder for each adapter. PEFT writes the config last.
    candidates = (path for base in [*newest_first, folder] for path in (base, base / "default"))
    return next((path for path in candidates if (path / CONFIG_FILE).exists()), folder)
