"""Starting and stopping the two servers that are compared."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import httpx

from lorascope.engine.cpu import usable_cores

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
BASE = "base"
ONE_TILE = '{"size": {"longest_edge": 512}}'
START_SECONDS = 900


@contextmanager
def lorascope(adapters: Sequence[Path]) -> Iterator[str]:
    with _running([str(Path(sys.executable).with_name("lorascope"))], adapters, [], {}) as url:
        yield url


@contextmanager
def stock(adapters: Sequence[Path], rank: int, dtype: str) -> Iterator[str]:
    """`vllm serve` with every core, and no more slots or rank than the adapters need."""
    flags = [
        *("--enable-lora", "--enable-tower-connector-lora", "--dtype", dtype),
        *("--max-loras", str(len(adapters)), "--max-lora-rank", str(rank)),
    ]
    environment = {
        "VLLM_PLUGINS": "",
        "VLLM_CPU_KVCACHE_SPACE": "2",
        "VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, usable_cores())),
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
    }
    program = [sys.executable, "-m", "benchmarks.stock_vllm"]
    with _running(program, adapters, flags, environment) as url:
        yield url


@contextmanager
def _running(
    program: list[str], adapters: Sequence[Path], flags: list[str], environment: Mapping[str, str]
) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *(*program, "serve", MODEL, "--served-model-name", BASE, *flags),
        *("--host", "127.0.0.1", "--port", str(port), "--mm-processor-kwargs", ONE_TILE),
        *("--lora-modules", *(f"{path.name}={path}" for path in adapters)),
    ]
    url = f"http://127.0.0.1:{port}"
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment) as process,
    ):
        try:
            if not _becomes_healthy(url, process):
                log.seek(0)
                raise RuntimeError(f"{' '.join(command)} did not start:\n{log.read()}")
            yield url
        finally:
            process.terminate()


def _becomes_healthy(url: str, process: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.HTTPError):
            httpx.get(f"{url}/health").raise_for_status()
            return True
        time.sleep(1)
    return False
