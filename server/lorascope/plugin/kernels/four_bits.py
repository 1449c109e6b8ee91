"""4-bit matrices on a CPU without AVX-512, through torch's own kernel. vLLM's needs it."""

import torch
from torch import Tensor, nn
from vllm.model_executor.kernels.linear import MPLinearKernel
from vllm.model_executor.layers.quantization.utils.quant_utils import (
    unpack_quantized_values_into_int32,
)
from vllm.scalar_type import scalar_types

from lorascope.vllm_compat.protocols import PackedLayerConfig, PackedParameter

GROUP_SIZES = (256, 128, 64, 32)
MIDDLE = 8  # The kernel computes (q - 8) * scale + offset.


class TorchFourBitKernel(MPLinearKernel):  # type: ignore[misc]
    @classmethod
    def get_min_capability(cls) -> int:
        return -1

    @classmethod
    def can_implement(cls, config: PackedLayerConfig) -> tuple[bool, str | None]:
        columns, rows = config.partition_weight_shape
        if config.weight_type not in (scalar_types.uint4, scalar_types.uint4b8):
            return False, "it takes only 4 bits"
        if rows % 16 or columns % 32 or (config.group_size > 0 and config.group_size % 32):
            return False, "it takes rows in sixteens, and columns and groups in thirty-twos"
        return True, None

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        packed, scales, zero_points = self._get_weight_params(layer)
        values = self._unpacked(packed)
        scale = scales.data if scales.output_dim == 0 else scales.data.T
        zero = self._unpacked(zero_points) if self.config.zero_points else MIDDLE
        pairs = torch.stack([scale.float(), (MIDDLE - zero) * scale.float()], -1)
        stored_group = values.shape[1] // scale.shape[1]
        self._group = next(size for size in GROUP_SIZES if stored_group % size == 0)
        pairs = pairs.repeat_interleave(stored_group // self._group, 1).transpose(0, 1)
        packed.data = torch.ops.aten._convert_weight_to_int4pack_for_cpu(values.contiguous(), 1)
        scales.data = pairs.to(torch.bfloat16).contiguous()
        if zero_points is not None:
            setattr(layer, self.w_zp_name, None)

    def apply_weights(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        packed, pairs, _ = self._get_weight_params(layer)
        rows = x.reshape(-1, x.shape[-1]).to(torch.bfloat16).contiguous()  # Its one fast format.
        y: Tensor = torch.ops.aten._weight_int4pack_mm_for_cpu(rows, packed, self._group, pairs)
        y = y.to(x.dtype).view(*x.shape[:-1], -1)
        return y if bias is None else y + bias

    def _unpacked(self, parameter: PackedParameter) -> Tensor:
        """With a row for each output, however the format has laid it out."""
        values: Tensor = unpack_quantized_values_into_int32(
            parameter.data, self.config.weight_type, parameter.packed_dim
        )
        return values if parameter.output_dim == 0 else values.T
