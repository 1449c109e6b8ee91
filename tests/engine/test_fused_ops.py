"""Each fused step against the module of vLLM or torch that it stands in for."""

from unittest import mock

import pytest
import torch
from torch import nn
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor import custom_op
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.platforms import current_platform

from lorascope.plugin.kernels import fused_ops
from lorascope.plugin.kernels.library import build

pytestmark = pytest.mark.skipif(not current_platform.is_cpu(), reason="needs vLLM's CPU build")


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr(fused_ops.Fused, "library", build(torch.float32), raising=False)


def trained_norm(kind, width):
    norm = kind(width)
    norm.weight.data.normal_(generator=torch.Generator().manual_seed(0))
    return norm


MODULES = {
    "gelu": (nn.GELU, fused_ops.FusedTanhGelu, lambda kind, _: kind("tanh"), 1),
    "silu": (
        SiluAndMul,
        fused_ops.FusedSiluAndMul,
        lambda kind, _: kind(compile_native=False),
        1,
    ),
    "norm": (RMSNorm, fused_ops.FusedRmsNorm, trained_norm, 2),
}


@pytest.mark.parametrize("shape", [(1, 8), (3, 22), (2, 300, 72)])
@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize("name", MODULES)
@torch.inference_mode()
def test_gives_the_same_numbers(name, spread, shape):
    current_platform.import_kernels()
    *kinds, make, count = MODULES[name]
    with set_current_vllm_config(VllmConfig()):
        theirs, ours = (make(kind, shape[-1]) for kind in kinds)
    inputs = [torch.randn(shape) * spread for _ in range(count)]
    wanted = theirs(*(tensor.clone() for tensor in inputs))
    torch.testing.assert_close(ours(*inputs), wanted, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", MODULES)
@torch.inference_mode()
def test_bfloat16_is_rounded_without_bias(name, monkeypatch):
    """Truncating loses 0.27% on average, and a residual would lose that in every layer."""
    current_platform.import_kernels()
    monkeypatch.setattr(fused_ops.Fused, "library", build(torch.bfloat16))
    *kinds, make, count = MODULES[name]
    with set_current_vllm_config(VllmConfig()):
        theirs, ours = (make(kind, 576).bfloat16() for kind in kinds)
    inputs = torch.randn(count, 64, 576, generator=torch.Generator().manual_seed(0)).bfloat16()
    wanted, given = theirs.float()(*inputs.float()), ours(*inputs)
    if count > 1:
        wanted, given = torch.stack(wanted), torch.stack(given)
    assert given.float().abs().sum() / wanted.abs().sum() == pytest.approx(1, abs=3e-4)


def test_vllm_builds_ours_once_they_are_registered():
    with mock.patch.dict(custom_op.op_registry_oot), set_current_vllm_config(VllmConfig()):
        fused_ops.register_fused_ops(fused_ops.Fused.library)
        built = [type(RMSNorm(8)), type(SiluAndMul(compile_native=False))]
    assert built == [fused_ops.FusedRmsNorm, fused_ops.FusedSiluAndMul]


def test_the_exact_gelu_is_left_alone():
    fused_ops.replace_tanh_gelu(
        model := nn.Sequential(nn.GELU(), shared := nn.GELU("tanh"), shared)
    )
    assert [type(module) for module in model] == [nn.GELU, *[fused_ops.FusedTanhGelu] * 2]
