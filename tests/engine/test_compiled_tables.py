"""The GPU's per-token code, traced once with no guards, as vLLM traces it."""

import torch
from vllm.lora.layers import LoRAMapping
from vllm.lora.punica_wrapper.punica_cpu import PunicaWrapperCPU

from lorascope.plugin.adapters.tables import SlotIndex, TableLayer
from tests.support.layers import COLUMNS, WEIGHT, WHOLE, expected, joined

CPU = torch.device("cpu")
SLOTS, MAX_TOKENS = 3, 32


class Kernels(PunicaWrapperCPU):
    """Like the GPU's kernels, this is one opaque call that reads the step's mapping itself."""

    def add_lora_linear(self, y, x, a, b, scale, widths):
        torch.ops.tests.add_lora(y, x, list(a), list(b), list(widths))


kernels = Kernels(MAX_TOKENS, MAX_TOKENS, CPU)


@torch.library.custom_op("tests::add_lora", mutates_args=["y"])
def add_lora(
    y: torch.Tensor,
    x: torch.Tensor,
    a: list[torch.Tensor],
    b: list[torch.Tensor],
    widths: list[int],
) -> None:
    real = len(kernels.token_lora_indices)
    PunicaWrapperCPU.add_lora_linear(kernels, y[:real], x[:real], a, b, 1.0, widths)


def test_one_graph_serves_every_later_batch_and_occupant():
    index = SlotIndex(kernels, SLOTS, MAX_TOKENS, CPU)
    layer = TableLayer(index, WHOLE, max_rank=8, dtype=torch.float32, affine=True)
    traces = []

    def inductor(graph, inputs):
        traces.append(graph)
        return torch._inductor.compile(graph, inputs)

    compiled = torch.compile(
        lambda x: layer(x, lambda x: x @ WEIGHT.T),
        backend=inductor,
        fullgraph=True,
        dynamic=False,
        options={"guard_filter_fn": lambda guards: [False] * len(guards)},
    )
    steps = [
        ([None, None, None], [0, 0, 0, 0], 0),  # Traced before any adapter exists.
        ([1, 2, 3], [3, 3, 0, 1, 2, 2, 1], 0),
        ([4, 2, 5], [4, 5, 2, 0, 4], 3),  # New occupants, and padding as CUDA graphs add it.
        ([4, 3, 1], [1, 3], 0),
    ]
    for occupants, ids, padding in steps:
        for slot, adapter in enumerate(occupants):
            if adapter:
                layer.write(slot, joined(adapter, WHOLE))
        index.update(LoRAMapping(tuple(ids), tuple(ids), is_prefill=True), occupants, 100)
        x = torch.randn(len(ids) + padding, COLUMNS)
        torch._dynamo.mark_dynamic(x, 0)
        with torch.no_grad():
            y = compiled(x)[: len(ids)]
        torch.testing.assert_close(y, expected(x[: len(ids)], ids), atol=1e-4, rtol=1e-4)
    assert len(traces) == 1
