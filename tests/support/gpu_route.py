"""A server that runs the GPU's code on a CPU, with the stand-ins of tests/stand_ins."""

import json
import os
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.server import serving

STAND_INS = Path(__file__).parents[1] / "stand_ins"
COMPILATION = {
    "cudagraph_mode": "PIECEWISE",  # vLLM's CPU attention cannot be in a graph.
    "cudagraph_capture_sizes": [4, 16],
    "pass_config": {"fuse_norm_quant": False, "fuse_act_quant": False},
}
SLOT_TABLES = ("--additional-config", json.dumps({"lorascope": {"slot_tables": True}}))


def on_the_gpu_route(log=os.devnull):
    """The environment that makes vLLM take the stand-ins."""
    path = os.pathsep.join(filter(None, [str(STAND_INS), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "TRITON_INTERPRET": "1", "GPU_ROUTE_LOG": str(log)}


@contextmanager
def serving_as_on_a_gpu(
    *arguments, dtype="half", backend="eager", cache=None, compilation=(), **environment
):
    """`server.events()` counts what the worker has noted since the last call."""
    with TemporaryDirectory() as scratch:
        log = Path(scratch, "events")

        def events():
            lines = log.read_text().splitlines()
            log.write_text("")
            return Counter(lines)

        with serving(
            *arguments,
            *("--served-model-name", "base", "--dtype", dtype, "--no-enforce-eager"),
            *("--compilation-config", json.dumps(COMPILATION | dict(compilation, backend=backend))),
            *SLOT_TABLES,
            **on_the_gpu_route(log),
            VLLM_CACHE_ROOT=str(cache or scratch),
            OMP_NUM_THREADS="1",  # The interpreter has one thread, and others would only spin.
            **environment,
        ) as server:
            server.events = events
            yield server
