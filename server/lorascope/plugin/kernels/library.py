"""Compiling the C++ files of this folder for this very CPU, which takes a second or two."""

import ctypes
import logging
import os
import shlex
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from lorascope.core.processes import OWNER_VARIABLE

log = logging.getLogger(__name__)

# Not -ffast-math: merely loading such a library changes the whole process's arithmetic.
FLAGS = "-std=c++17 -O3 -march=native -ffp-contract=fast -fno-trapping-math -fopenmp -fPIC -shared"
COMPILE_SECONDS = 120
ARGUMENT_COUNTS = {"linear": 7, "add_deltas": 7, "tanh_gelu": 3, "silu_and_mul": 4}

Library = ctypes.CDLL


def load_library() -> Library | None:
    if isinstance(built := build(), Library):
        return built
    log.warning(
        "Lorascope's CPU kernels could not be built, so answers will be slower (%s): install g++, "
        "or give --no-cpu-kernels.",
        built,
    )
    return None


@cache
def build() -> Library | str:
    """The library, or why there is none."""
    sources = sorted(map(str, Path(__file__).parent.glob("*.cpp")))
    try:
        with TemporaryDirectory(dir=os.environ.get(OWNER_VARIABLE)) as folder:
            compiler = shlex.split(os.environ.get("CXX") or "g++")
            command = [*compiler, *FLAGS.split(), *sources, "-lm", "-o", f"{folder}/kernels.so"]
            subprocess.run(command, check=True, capture_output=True, timeout=COMPILE_SECONDS)
            library = Library(command[-1])
    except subprocess.SubprocessError as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").splitlines()
        return next((line for line in said if "error" in line), "the compiler failed")
    except (OSError, ValueError) as error:
        return str(error)
    for name, count in ARGUMENT_COUNTS.items():
        function = getattr(library, name)
        function.argtypes, function.restype = [ctypes.c_int64] * count, None
    return library


def is_plain(tensor: Tensor) -> bool:
    """The kernels are given bare addresses, so they can take nothing else."""
    return tensor.dtype is torch.float32 and tensor.is_cpu and tensor.is_contiguous()


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
