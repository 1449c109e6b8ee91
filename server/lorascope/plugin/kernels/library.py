"""Compiling the C++ files of this folder for this very CPU, which takes a few seconds, once."""

import ctypes
import hashlib
import logging
import os
import shlex
import shutil
import subprocess
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import torch
from torch import Tensor
from vllm import envs

from lorascope.core.processes import OWNER_VARIABLE

log = logging.getLogger(__name__)

FOLDER = Path(__file__).parent
# Not -ffast-math: merely loading such a library changes the whole process's arithmetic.
FLAGS = (
    "-std=c++17 -O3 -march=native -mprefer-vector-width=512 -ffp-contract=fast "
    "-fno-trapping-math -fno-math-errno -fopenmp -fPIC"
)
FORMATS = {torch.float32: "-DFLOAT32", torch.bfloat16: "-DBFLOAT16"}
COMPILE_SECONDS = 120
# How many 64-bit words each function takes, and then how many doubles.
ARGUMENT_COUNTS = {
    "linear": (5, 0),
    "add_deltas": (7, 0),
    "tanh_gelu": (3, 0),
    "silu_and_mul": (4, 0),
    "full_attention": (9, 1),
    "decode": (7, 2),
}

Words: TypeAlias = "array[int]"


class Library(ctypes.CDLL):
    def __init__(self, path: Path, dtype: torch.dtype) -> None:
        super().__init__(str(path))
        self.dtype = dtype
        self.panel: int = self.panel_columns()
        self.per_word = torch.int32.itemsize // dtype.itemsize
        for name, (words, doubles) in ARGUMENT_COUNTS.items():
            function = getattr(self, name)
            function.argtypes = [ctypes.c_int64] * words + [ctypes.c_double] * doubles
            function.restype = None

    def takes(self, tensor: Tensor) -> bool:
        """The kernels are given bare addresses, so they can take nothing else."""
        return tensor.dtype is self.dtype and tensor.is_cpu and tensor.is_contiguous()


def load_library(dtype: torch.dtype) -> Library | None:
    if isinstance(built := build(dtype), Library):
        return built
    log.warning(
        "Lorascope's CPU kernels could not be built, so answers will be slower (%s): install g++, "
        "or give --no-cpu-kernels.",
        built,
    )
    return None


@cache
def build(dtype: torch.dtype) -> Library | str:
    """The library, or why there is none."""
    try:
        compiler = [*shlex.split(os.environ.get("CXX") or "g++"), *FLAGS.split(), FORMATS[dtype]]
        kept = Path(envs.VLLM_CACHE_ROOT, "lorascope", f"{_digest(compiler)}.so")
        with suppress(OSError):
            return Library(kept, dtype)
        with TemporaryDirectory(dir=os.environ.get(OWNER_VARIABLE)) as folder:
            made = Path(folder, kept.name)
            _run([*compiler, "-shared", *sorted(FOLDER.glob("*.cpp")), "-lm", "-o", made])
            _keep(made, kept)
            return Library(made, dtype)
    except subprocess.SubprocessError as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").splitlines()
        return next((line for line in said if "error" in line), "the compiler failed")
    except (OSError, ValueError) as error:
        return str(error)


def _digest(compiler: Sequence[str]) -> str:
    """The predefined macros name the compiler's version and each of the CPU's instruction sets."""
    macros = _run([*compiler, "-E", "-dM", "-x", "c++", os.devnull])
    sources = sorted([*FOLDER.glob("*.cpp"), *FOLDER.glob("*.h")])
    parts = [shlex.join(compiler).encode(), macros, *map(Path.read_bytes, sources)]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def _run(command: Sequence[str | Path]) -> bytes:
    return subprocess.run(command, check=True, capture_output=True, timeout=COMPILE_SECONDS).stdout


def _keep(made: Path, kept: Path) -> None:
    """Another worker may be loading it. Where nothing can be written, each start compiles."""
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=kept.parent) as folder:
            Path(shutil.copy(made, folder)).replace(kept)


def words(values: Iterable[int]) -> Words:
    """A structure, as the kernels read it."""
    return array("q", values)


def address(memory: "Tensor | Words | None") -> int:
    if memory is None:
        return 0
    return memory.buffer_info()[0] if isinstance(memory, array) else memory.data_ptr()
