"""What the daemon's descendants share with it: a scratch folder, named in a variable."""

import multiprocessing
import os
from contextlib import suppress
from pathlib import Path

OWNER_VARIABLE = "OWNING_LORASCOPE"
FAILURE_NOTE = "failure"


def leave_process_group() -> None:
    """Ctrl-C, or a signal to the daemon's group, must leave the engine time to drain."""
    if OWNER_VARIABLE in os.environ and multiprocessing.parent_process():
        os.setpgrp()


def leave_failure_note(message: str) -> None:
    """vLLM only tells the daemon that one of its processes has failed, and not why."""
    with (
        suppress(KeyError, OSError),
        Path(os.environ[OWNER_VARIABLE], FAILURE_NOTE).open("a") as file,
    ):
        print(message, file=file)


def read_failure_note() -> str | None:
    with suppress(KeyError, OSError):
        lines = Path(os.environ[OWNER_VARIABLE], FAILURE_NOTE).read_text().splitlines()
        return " ".join(dict.fromkeys(lines))  # Each rank has said the same.
    return None
