"""A small process that outlives the daemon by a moment, and removes what it leaves behind.

Only another process can do that after a SIGKILL. It knows the daemon's descendants by a variable
that they inherit, and learns of the daemon's end when its own standard input closes.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from lorascope.core.processes import OWNER_VARIABLE

# Only vLLM's own segments: users keep weights in /dev/shm too.
SEGMENT = re.compile(r"/dev/shm/(?:psm_[0-9a-f]+|[^/\s]+-cpushm_[0-9]+)$", re.MULTILINE)
PREFIX, SEGMENTS_FILE = "lorascope-", "shared-memory"
TRACKER_SECONDS = 1.0


@dataclass(frozen=True)
class Janitor:
    scratch: Path
    _pipe: IO[bytes]

    def note_shared_memory(self) -> None:
        """Have it note the shared memory now in use, which a crashed worker no longer shows."""
        with suppress(OSError):
            self._pipe.write(b"\n")


@contextmanager
def janitor() -> Iterator[Janitor]:
    outer = Path(tempfile.gettempdir())
    if str(outer) == os.environ.get(OWNER_VARIABLE) or (outer / SEGMENTS_FILE).exists():
        outer = outer.parent  # Inside another janitor's folder, a socket's path could be too long.
    scratch = tempfile.mkdtemp(prefix=PREFIX, dir=outer)
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, scratch],
        stdin=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    ) as process:
        assert process.stdin is not None
        if os.environ.get("VLLM_RPC_BASE_PATH") in (None, os.environ.get(OWNER_VARIABLE)):
            os.environ["VLLM_RPC_BASE_PATH"] = scratch  # Unless it is the user's own choice.
        os.environ[OWNER_VARIABLE] = scratch
        os.environ["SPT_NOENV"] = "1"  # Or vLLM's process titles overwrite that variable.
        # These two outlive a server on purpose: a cache, and the address of a cluster.
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{outer}/torchinductor_{os.getuid()}")
        os.environ.setdefault("RAY_TMPDIR", str(outer))
        with _as_temporary_folder(scratch):
            yield Janitor(Path(scratch), process.stdin)


@contextmanager
def swept_folder() -> Iterator[Path]:
    """For files from before there is a janitor. After a kill, the next one removes it."""
    with tempfile.TemporaryDirectory(prefix=PREFIX) as name, ExitStack() as stack:
        stack.callback(os.close, folder := os.open(name, os.O_RDONLY))
        fcntl.flock(folder, fcntl.LOCK_EX)
        Path(name, SEGMENTS_FILE).touch()
        yield Path(name)


@contextmanager
def _as_temporary_folder(folder: str) -> Iterator[None]:
    """For this process and its descendants, since vLLM, torch and g++ all leave files there."""
    before = tempfile.gettempdir()
    tempfile.tempdir = os.environ["TMPDIR"] = folder
    try:
        yield
    finally:
        tempfile.tempdir = os.environ["TMPDIR"] = before


def _descendants(scratch: str) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_ours = process.environ().get(OWNER_VARIABLE) == scratch
            # Python's own tracker removes the semaphores, and then exits.
            if is_ours and "multiprocessing.resource_tracker" not in " ".join(process.cmdline()):
                yield process


def _segments(scratch: str) -> Iterator[str]:
    for process in _descendants(scratch):
        with suppress(OSError):
            maps = Path(f"/proc/{process.pid}/maps").read_text(errors="replace")
            yield from SEGMENT.findall(maps)


def _wait_and_clean_up(scratch: Path) -> None:
    fcntl.flock(os.open(scratch, os.O_RDONLY), fcntl.LOCK_EX)
    _note_segments(scratch)
    _clean_up_after_others(scratch)
    for _ in sys.stdin.buffer:
        _note_segments(scratch)
    _note_segments(scratch)
    for process in list(_descendants(str(scratch))):
        with suppress(psutil.Error):
            process.kill()
    _remove(scratch)


def _note_segments(scratch: Path) -> None:
    with suppress(OSError), (scratch / SEGMENTS_FILE).open("a") as file:
        file.writelines(f"{segment}\n" for segment in _segments(str(scratch)))


def _clean_up_after_others(scratch: Path) -> None:
    """In a container the janitor dies with the daemon, and the volumes meet the next one."""
    for record in scratch.parent.glob(f"{PREFIX}*/{SEGMENTS_FILE}"):
        with suppress(OSError), ExitStack() as stack:
            folder = os.open(record.parent, os.O_RDONLY | os.O_NOFOLLOW)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Fails while its janitor lives.
            if os.fstat(folder).st_uid == os.getuid():
                _remove(record.parent)


def _remove(scratch: Path) -> None:
    segments = []
    with suppress(OSError):
        segments = list(map(Path, SEGMENT.findall((scratch / SEGMENTS_FILE).read_text())))
    shutil.rmtree(scratch, ignore_errors=True)
    if any(segment.exists() for segment in segments):
        time.sleep(TRACKER_SECONDS)
    for segment in segments:
        segment.unlink(missing_ok=True)


if __name__ == "__main__":
    _wait_and_clean_up(Path(sys.argv[1]))
