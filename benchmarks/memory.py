"""The memory of a server's processes, from the kernel's own high-water marks."""

import re
from pathlib import Path

import psutil

KIB_PER_MIB = 1024


def peak_mib(pid: int) -> float:
    """Each process's peak, added up. They map much the same files, which count once."""
    statuses = [_status(process) for process in _family(pid)]
    own = sum(status["VmHWM"] - status["RssFile"] for status in statuses)
    return (own + max(status["RssFile"] for status in statuses)) / KIB_PER_MIB


def forget_peak(pid: int) -> None:
    for process in _family(pid):
        Path(f"/proc/{process}/clear_refs").write_text("5")


def _family(pid: int) -> list[int]:
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def _status(pid: int) -> dict[str, int]:
    sizes = re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return {name: int(size) for name, size in sizes}
