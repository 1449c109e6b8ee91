"""The file beside an output that says what made its results."""

import hashlib
import os
import secrets
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lorascope.tasks.batch.items import OutputRefusedError

SUFFIX = ".lorascope.json"


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    question: dict[str, Any] | None = None  # For a folder.
    base: dict[str, Any] | None = None
    digests: dict[str, str | None] = {}  # Of each name that has answered.

    def result_id(self, custom_id: str, digest: str) -> str:
        """It shows that a result belongs to this record, and to that content."""
        mark = hashlib.sha256(f"{self.salt} {digest} {custom_id}".encode()).hexdigest()
        return f"batch_req_{mark[:32]}"


def path_beside(output: Path) -> Path:
    return output.with_name(output.name + SUFFIX)


def read_record(output: Path) -> Record:
    path = path_beside(output)
    try:
        return Record.model_validate_json(path.read_bytes())
    except FileNotFoundError as error:
        raise OutputRefusedError(
            f"{output} is not empty, and no {path.name} beside it says that `lorascope batch` "
            "wrote it: choose another output, or remove this one."
        ) from error
    except ValidationError as error:
        is_newer = any(fault["loc"] == ("format",) for fault in error.errors())
        fault = "has a format of a later Lorascope" if is_newer else "is damaged"
        raise OutputRefusedError(f"{path} {fault}, so {output} cannot be resumed.") from error


def write_record(output: Path, record: Record) -> None:
    path = path_beside(output)
    draft = path.with_name(f".{path.name}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            print(record.model_dump_json(indent=2), file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
