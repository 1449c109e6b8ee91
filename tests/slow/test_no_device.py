"""vLLM's GPU build on a machine without one."""

import subprocess

from tests.support.adapter_files import write_lora
from tests.support.server import LORASCOPE, on_edited_vllm

NO_DEVICE = [
    ["vllm.platforms", r"activated_plugins\.append\(name\)", "pass"],
    # Without a driver the GPU's kernels do not load. In their place the CPU build has AVX-512's.
    ["vllm.platforms.interface", r"import vllm\._C\b", "raise ImportError('libcuda.so.1')"],
]


def test_an_adapter_can_be_checked_and_a_model_gets_one_line(tiny_model, tmp_path, monkeypatch):
    for name, value in on_edited_vllm(NO_DEVICE).items():
        monkeypatch.setenv(name, value)
    adapter, model = (
        subprocess.run([LORASCOPE, "check", tiny_model, *words], capture_output=True, text=True)
        for words in ([write_lora(tmp_path)], [])
    )
    assert (adapter.returncode, model.returncode) == (0, 2), adapter.stderr
    assert "finds no device" in model.stderr
    assert "Traceback" not in model.stderr
