"""Each fused step against the module of vLLM or torch that it stands in for."""

import pytest
import torch
from torch import nn
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.platforms import current_platform

from lorascope.plugin.kernels.activations import fuse_activations
from lorascope.plugin.kernels.library import build

pytestmark = pytest.mark.skipif(not current_platform.is_cpu(), reason="needs vLLM's CPU build")


def trained_norm(width):
    norm = RMSNorm(width)
    norm.weight.data.normal_()
    return norm


MODULES = {
    "gelu": (lambda width: nn.GELU("tanh"), 1),
    "silu": (lambda width: SiluAndMul(compile_native=False), 1),
    "norm": (trained_norm, 2),
}


@pytest.mark.parametrize("shape", [(1, 8), (3, 22), (2, 300, 72)])
@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize("name", MODULES)
@torch.inference_mode()
def test_gives_the_same_numbers(name, spread, shape):
    current_platform.import_kernels()
    make, count = MODULES[name]
    with set_current_vllm_config(VllmConfig()):
        module = make(shape[-1])
    inputs = [torch.randn(shape) * spread for _ in range(count)]
    wanted = module(*(tensor.clone() for tensor in inputs))
    fuse_activations(module, build())
    assert "forward" in vars(module)
    torch.testing.assert_close(module(*inputs), wanted, atol=1e-5, rtol=1e-5)


def test_the_exact_gelu_is_left_alone():
    fuse_activations(module := nn.GELU(), build())
    assert "forward" not in vars(module)
