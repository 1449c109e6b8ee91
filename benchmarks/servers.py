"""Starting and stopping the two servers that are compared."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import httpx
import torch

from lorascope.engine.vllm.cpu import has_native_bfloat16, usable_cores

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
BASE = "base"
ONE_TILE = '{"size": {"longest_edge": 512}}'
NO_SPLITTING = '{"do_image_splitting": false}'  # One tile, whatever its size.
SHELF = ".shelf"  # A folder in --lora-dir that is loaded from, and not followed.
# Its LoRA on a CPU copies the matrices for every token, which then outgrow the cache.
SMALL_STEPS = ("--max-num-batched-tokens", "128", "--max-num-seqs", "8")
START_SECONDS = 900
JSON = {"content-type": "application/json"}


@dataclass(frozen=True)
class Server:
    url: str
    pid: int

    def client(self) -> httpx.Client:
        return httpx.Client(base_url=self.url, headers=JSON, timeout=1800)


def fastest_dtype() -> str:
    if torch.cuda.is_available():
        return "auto"  # Not every card has bfloat16.
    return "bfloat16" if has_native_bfloat16() else "float32"


def lorascope(adapters: Sequence[Path] = ()) -> AbstractContextManager[Server]:
    return lorascope_on(MODEL, shared_flags(adapters))


def lorascope_on(
    model: str, flags: list[str], environment: Mapping[str, str] | None = None
) -> AbstractContextManager[Server]:
    program = str(Path(sys.executable).with_name("lorascope"))
    return running([program, *_serve_command(model, flags)], environment or {}, "/ready")


def stock(
    dtype: str, adapters: Sequence[Path] = (), rank: int = 8, compiled: bool = False
) -> AbstractContextManager[Server]:
    return stock_on(MODEL, stock_flags(dtype, adapters, rank, compiled))


def stock_flags(dtype: str, adapters: Sequence[Path], rank: int, compiled: bool) -> list[str]:
    """No more slots or rank than the adapters need."""
    flags = [*shared_flags(adapters), "--dtype", dtype]
    if adapters:
        flags += ["--enable-lora", "--enable-tower-connector-lora"]
        flags += ["--max-loras", str(len(adapters)), "--max-lora-rank", str(rank)]
    if adapters and not torch.cuda.is_available():
        flags += SMALL_STEPS
    if not compiled and not torch.cuda.is_available():
        flags += ["--enforce-eager"]  # As it always is with adapters on a CPU.
    return flags


def stock_on(model: str, flags: list[str]) -> AbstractContextManager[Server]:
    program = sys.executable, "-m", "benchmarks.stock_vllm"
    return running([*program, *_serve_command(model, flags)], stock_environment(), "/health")


def stock_environment() -> dict[str, str]:
    """It gets every core."""
    return {
        "VLLM_PLUGINS": "",
        "VLLM_CPU_KVCACHE_SPACE": "2",
        "VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, usable_cores())),
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
    }


def shared_flags(adapters: Sequence[Path] = (), tiles: str = ONE_TILE) -> list[str]:
    modules = [f"{path.name}={path}" for path in adapters]
    return ["--mm-processor-kwargs", tiles, *(["--lora-modules", *modules] if modules else [])]


def _serve_command(model: str, flags: Sequence[str]) -> list[str]:
    return ["serve", model, "--served-model-name", BASE, *flags]


@contextmanager
def running(
    program: Sequence[str], environment: Mapping[str, str], probe_path: str
) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*program, "--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment) as process,
    ):
        try:
            if not _answers(url + probe_path, process):
                log.seek(0)
                raise RuntimeError(f"{' '.join(command)} did not start:\n{log.read()}")
            yield Server(url, process.pid)
        finally:
            process.terminate()


def _answers(url: str, process: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + START_SECONDS
    with httpx.Client() as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                client.get(url).raise_for_status()
                return True
            time.sleep(0.2)
    return False
