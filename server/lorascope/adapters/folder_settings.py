"""lorascope.yaml: what an adapter's owner states about it, where its trainer's files do not."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from lorascope.adapters.weighted_names import Scales, Shares
from lorascope.config.yaml_file import read_yaml
from lorascope.core.errors import AdapterRefusedError, StartupError, first_fault
from lorascope.prompts.settings import (
    MAX_SYSTEM_CHARACTERS,
    SETTINGS_FILE,
    ImageSize,
    PdfSettings,
    PromptSettings,
    SamplingDefaults,
    VideoSettings,
)


class ExpertLayout(StrEnum):
    """Whose column `j` of a fused `lora_B` is. In the last two, `lora_A` is on the output side."""

    RANK_MAJOR = "rank_major"  # Expert `j % experts`.
    GROUPED = "grouped_by_expert"  # Expert `j // rank`.
    RANK_MAJOR_TRANSPOSED = "rank_major_transposed"
    GROUPED_TRANSPOSED = "grouped_by_expert_transposed"

    @property
    def is_grouped(self) -> bool:
        return self.startswith(ExpertLayout.GROUPED)

    @property
    def is_transposed(self) -> bool:
        return self.endswith("_transposed")


class FolderSettings(PromptSettings):
    """A new key needs only a field. Each is optional, and so is the file."""

    format: int = Field(1, ge=1, le=1)
    checkpoint: (
        Annotated[str, Field(min_length=1, max_length=1024, coerce_numbers_to_str=True)] | None
    ) = None
    expert_layout: ExpertLayout | None = None
    blend: Scales = None
    split: Shares = None

    @property
    def recipe_key(self) -> str | None:
        """The key that makes the folder one of other names, with no weights of its own."""
        if self.blend and self.split:
            raise AdapterRefusedError(
                f"{SETTINGS_FILE} has both blend and split: give the blend a folder of its own, "
                "and name that in the split."
            )
        return "blend" if self.blend else "split" if self.split else None

    @property
    def prompt(self) -> PromptSettings:
        return self.over(PromptSettings())

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate(read_keys(folder))
        except ValidationError as error:
            raise AdapterRefusedError(f"In {SETTINGS_FILE}, {_fault(error)}") from None


def read_keys(folder: Path, name: str = SETTINGS_FILE) -> dict[str, Any]:
    path = folder / name
    try:
        return read_yaml(path, literally=name == SETTINGS_FILE) if path.exists() else {}
    except StartupError as error:  # The folder may be our own copy, whose path would only confuse.
        raise AdapterRefusedError(str(error).replace(str(path), name)) from error


def _fault(error: ValidationError) -> str:
    """A refusal is logged, so it shows nothing that may be a part of a prompt."""
    fault = error.errors()[0]
    key, is_unknown = str(fault["loc"][-1]), fault["type"] == "extra_forbidden"
    if key == "system_prompt" or (is_unknown and " " in key):
        return (
            f"each key must be one word, and system_prompt one text of at most "
            f"{MAX_SYSTEM_CHARACTERS} characters: put it in quotes, or indent it below `|-`."
        )
    sections = {
        "image": ImageSize.model_fields,
        "pdf": PdfSettings.model_fields,
        "video": VideoSettings.model_fields,
        "sampling": SamplingDefaults.model_fields,
    }
    inner = [f"{name}.{each}" for name, keys in sections.items() for each in keys]
    misplaced = [path for path in inner if path.endswith(f".{key}")]
    if is_unknown and misplaced:
        return f"{key} belongs inside {' or '.join(p.partition('.')[0] for p in misplaced)}."
    known = inner if len(fault["loc"]) > 1 else FolderSettings.model_fields
    return first_fault(error, known).replace("value error, ", "")
