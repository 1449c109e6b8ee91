"""The engine's process, started early so that it imports vLLM while the daemon does the same."""

import gc
import importlib
import multiprocessing
import os
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnProcess
from typing import TYPE_CHECKING, Any

from lorascope.core.processes import leave_failure_note
from lorascope.engine.vllm.cpu import has_native_bfloat16
from lorascope.engine.vllm.driver import uses_compatibility_libraries
from lorascope.engine.vllm.environment import importing
from lorascope.vllm_compat import versions

if TYPE_CHECKING:  # This module is imported before torch is.
    from lorascope.vllm_compat.protocols import VllmConfig

IMPORTED_EARLY = (
    *("vllm.v1.engine.core", "vllm.v1.worker.gpu_worker"),
    *("lorascope.plugin.scheduler", "lorascope.plugin.worker"),
)


class PrespawnedProcess(SpawnProcess):
    """To vLLM it is a new process, which runs `target` from the moment that it is started."""

    def __init__(self, wants_kernels: bool) -> None:
        pipe, self._pipe = multiprocessing.Pipe(duplex=False)
        super().__init__(target=_wait_for_job, args=(pipe, wants_kernels), name="EngineCore")
        self._fixed = _fixed_at_the_start()
        self._job: tuple[Callable[..., None], Mapping[str, Any]] | None = None
        with closing(pipe):
            super().start()

    def __getstate__(self) -> dict[str, Any]:
        """The child must not hold our end of the pipe, whose closing ends it."""
        return {name: value for name, value in vars(self).items() if name != "_pipe"}

    def suits(self, config: "VllmConfig") -> bool:
        """Some set-ups must be in place before a process begins."""
        parallel, images = config.parallel_config, config.model_config.multimodal_config
        return (
            self.is_alive()
            and _fixed_at_the_start() == self._fixed
            and (parallel.data_parallel_size, parallel.data_parallel_backend) == (1, "mp")
            and not parallel.numa_bind
            and not uses_compatibility_libraries()
            and not (images and images.mm_tensor_ipc == "torch_shm")
        )

    def assign(
        self, target: Callable[..., None], name: str, kwargs: Mapping[str, Any]
    ) -> "PrespawnedProcess":
        self.name, self._job = name, (target, kwargs)
        return self

    def start(self) -> None:
        with suppress(BrokenPipeError):  # It has died, which vLLM will find and report.
            self._pipe.send(dict(os.environ))
            self._pipe.send(self._job)

    def close(self) -> None:
        """End it, unless vLLM has taken it over."""
        self._pipe.close()
        if self._job is None:
            self.kill()
            self.join()


def _fixed_at_the_start() -> list[str]:
    """What vLLM may set while it builds its configuration, too late for a running process."""
    # It adds torch's own OpenMP library too, which only matters to workers bound to cores.
    paths = os.environ.get("LD_PRELOAD", "").split(":")
    libraries = [path for path in paths if path and "libgomp" not in path]
    return [*libraries, os.environ.get("VLLM_USE_BREAKABLE_CUDAGRAPH", "0")]


def _wait_for_job(pipe: Connection, wants_kernels: bool) -> None:
    os.setpgrp()  # Ctrl-C is the daemon's to handle.
    early_failure = None
    try:
        with importing():
            _import_and_compile(wants_kernels)
    except Exception as error:  # vLLM will meet it too, and say what is wrong.
        early_failure = error
    try:
        _adopt_environment(pipe.recv())
        target, kwargs = pipe.recv()
    except EOFError:
        return
    try:
        target(**kwargs)
    except Exception as error:  # A failed import of a class by its name becomes another error.
        cause = error if isinstance(error, ImportError) else early_failure
        if isinstance(cause, ImportError) and not versions.is_supported():
            leave_failure_note(versions.explain_failed_import(cause))
        raise
    finally:
        gc.freeze()  # Python's last collections would take seconds, until vLLM killed the process.


def _import_and_compile(wants_kernels: bool) -> None:
    for module in IMPORTED_EARLY:
        importlib.import_module(module)
    import torch
    from vllm.platforms import current_platform

    from lorascope.plugin.kernels.library import build

    if wants_kernels and current_platform.is_cpu():
        build(torch.bfloat16 if has_native_bfloat16() else torch.float32)  # The likelier format.


def _adopt_environment(environment: Mapping[str, str]) -> None:
    """The daemon has chosen some settings by now, of which torch read two on import."""
    import torch

    # Only the changes: setproctitle finds the process's title by where its first variable lies.
    os.environ.update(environment.items() - os.environ.items())
    if (threads := environment.get("OMP_NUM_THREADS", "")).isdigit() and int(threads):
        torch.set_num_threads(int(threads))
    torch._dynamo.config.disable = environment.get("TORCH_COMPILE_DISABLE") == "1"
