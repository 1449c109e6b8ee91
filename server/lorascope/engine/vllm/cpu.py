"""Choosing threads and the number format on a machine with no GPU."""

import math
import os
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
NATIVE_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}


def usable_cores(cgroup: Path = CGROUP) -> list[int]:
    """The CPUs to run on: no more than the physical cores, or a container's quota."""
    allowed = sorted(os.sched_getaffinity(0))
    one_per_core = list({_siblings(cpu): cpu for cpu in allowed}.values())
    quota = _read(cgroup / "cpu.max").split() or [
        _read(cgroup / "cpu/cpu.cfs_quota_us"),
        _read(cgroup / "cpu/cpu.cfs_period_us"),
    ]
    if quota[0].isdigit():
        return one_per_core[: math.ceil(int(quota[0]) / int(quota[1]))]
    return one_per_core


def free_memory(cgroup: Path = CGROUP) -> int:
    limit = _read(cgroup / "memory.max") or _read(cgroup / "memory/memory.limit_in_bytes")
    available = psutil.virtual_memory().available
    if limit.isdigit():
        return min(available, int(limit) - psutil.Process().memory_info().rss)
    return available


def thread_environment(cores: list[int], ranks: int, nodes: int = 1) -> dict[str, str]:
    """vLLM would keep a core idle for its scheduler, which here runs in the worker's process."""
    if ranks == nodes == 1:
        return {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": str(len(cores))}
    share = max(1, len(cores) // ranks)
    groups = [(cores * ranks)[rank * share : (rank + 1) * share] for rank in range(ranks)]
    return {"VLLM_CPU_OMP_THREADS_BIND": "|".join(",".join(map(str, g)) for g in groups)}


def has_native_bfloat16(cpuinfo: Path = Path("/proc/cpuinfo")) -> bool:
    return not NATIVE_BFLOAT16_FLAGS.isdisjoint(_read(cpuinfo).split())


def _siblings(cpu: int) -> str:
    return _read(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")) or str(cpu)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
