"""Which set-ups the prespawned process suits."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from lorascope.engine.vllm.prespawn import PrespawnedProcess


def config(mm_tensor_ipc="direct_rpc", **parallel):
    usual = {"data_parallel_size": 1, "data_parallel_backend": "mp", "numa_bind": False}
    return SimpleNamespace(
        parallel_config=SimpleNamespace(**usual | parallel),
        model_config=SimpleNamespace(
            multimodal_config=SimpleNamespace(mm_tensor_ipc=mm_tensor_ipc)
        ),
    )


@pytest.fixture
def early(monkeypatch):
    monkeypatch.delenv("LD_PRELOAD", raising=False)
    with closing(PrespawnedProcess(wants_kernels=False)) as process:
        yield process
    assert not process.is_alive()


def test_it_suits_only_a_set_up_that_can_be_applied_late(early):
    assert early.suits(config())
    for changed in (
        {"data_parallel_size": 2},
        {"data_parallel_backend": "ray"},
        {"numa_bind": True},
        {"mm_tensor_ipc": "torch_shm"},
    ):
        assert not early.suits(config(**changed))


@pytest.mark.parametrize(
    ("name", "value", "suits"),
    [
        ("LD_PRELOAD", "libgomp.so.1", True),
        ("LD_PRELOAD", "libtcmalloc.so:libgomp.so.1", False),
        ("VLLM_USE_BREAKABLE_CUDAGRAPH", "1", False),
    ],
)
def test_a_variable_that_is_set_after_it_has_begun(early, name, value, suits, monkeypatch):
    monkeypatch.setenv(name, value)
    assert early.suits(config()) == suits
