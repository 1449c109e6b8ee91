"""The CPU's worker, without the kernels that Triton's interpreter cannot run, or takes ages on."""

import os
import sys

from vllm.v1.worker.cpu_worker import CPUWorker  # It must come before vLLM's other workers.

# isort: split
import interpreted_bfloat16
import torch
from vllm.v1.sample.ops import topk_topp_sampler


class InterpreterWorker(CPUWorker):
    def init_device(self):
        topk_topp_sampler.HAS_TRITON = False  # torch then does top-k and top-p.
        if self.model_config.dtype is torch.bfloat16:
            interpreted_bfloat16.install()
        super().init_device()
        for name in ("sample.sampler", "spec_decode.rejection_sampler"):
            if sampler := sys.modules.get(f"vllm.v1.worker.gpu.{name}"):
                sampler.get_num_nans = lambda logits: logits.isnan().sum(-1, dtype=torch.int32)
        if "GPU_ROUTE_LOG" not in os.environ:
            from vllm.v1.worker.cpu.utils import CPUKVBlockZeroer

            sys.modules["vllm.v1.worker.gpu.model_runner"].KVBlockZeroer = CPUKVBlockZeroer
