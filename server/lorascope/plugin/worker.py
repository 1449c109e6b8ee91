"""vLLM's worker for this device, with our adapters and kernels, and the daemon's calls to it."""

from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from vllm.config import set_current_vllm_config
from vllm.distributed import get_pp_group
from vllm.model_executor.kernels.linear import register_linear_kernel
from vllm.platforms import PlatformEnum
from vllm.v1.worker.worker_base import WorkerBase

from lorascope.core.naming import Naming
from lorascope.core.processes import leave_process_group
from lorascope.plugin import footprint, overflow
from lorascope.plugin.adapters.adapted_model import has_expert_tables
from lorascope.plugin.adapters.fused_decoder import fuse_decoders
from lorascope.plugin.adapters.manager import AdapterManager
from lorascope.plugin.kernels import fused_ops
from lorascope.plugin.kernels.four_bits import TorchFourBitKernel
from lorascope.plugin.kernels.library import Library, load_library
from lorascope.plugin.kernels.matrix import layer_matrix
from lorascope.plugin.models import register_models
from lorascope.plugin.options import PluginOptions, new_extending
from lorascope.vllm_compat import cache, experts, layers, ledger, runner, speculation
from lorascope.vllm_compat.probes import probe_worker
from lorascope.vllm_compat.protocols import ModelRunner, VllmConfig

register_models()


class Worker(WorkerBase):  # type: ignore[misc]
    model_runner: ModelRunner

    def __new__(cls, vllm_config: VllmConfig, **_: object) -> Any:
        leave_process_group()
        options = PluginOptions.of(vllm_config)
        if options.slots:
            overflow.count_nans()
        return new_extending(cls, options.worker_base)

    def load_model(self, **named: object) -> None:
        self._options = options = PluginOptions.of(self.vllm_config)
        library = load_library(self.model_config.dtype) if options.cpu_kernels else None
        self._adapters = AdapterManager(self.vllm_config, self.device, library)
        if options.slots:
            runner.use_lora_manager(self.model_runner, self._adapters)
        if options.slots and not has_expert_tables(options):
            layers.keep_expert_kernels()
        if options.upright_experts:
            experts.load_experts_upright()
        if options.slots and options.slot_tables:
            runner.choose_graphs_by_language_layers(self.model_runner, self._adapters)
        register_linear_kernel(TorchFourBitKernel, PlatformEnum.CPU)  # After vLLM's own.
        if library:
            layers.use_cpu_linear(partial(layer_matrix, library))
            fused_ops.register_fused_ops(library)
        super().load_model(**named)
        if options.slots:
            ledger.ADAPTER_MANAGER.require_call()
        runner.patch_loaded_runner(self.model_runner, self._adapters if options.slots else None)
        if options.speculation:
            speculation.patch_for_speculation(self.model_runner, options.speculation.has_head)
        if options.slots and options.speculation and options.speculation.has_head:
            self._adapters.keep_out_of(self.get_draft_model())
        if self.model_config.using_transformers_backend():
            layers.make_inputs_contiguous(self.get_model())
        if self.device.type == "cpu":
            layers.rotate_every_head(self.get_model())
        if library:
            self._fuse(library)

    def _fuse(self, library: Library) -> None:
        model, config = self.get_model(), self.vllm_config
        fused_ops.replace_tanh_gelu(model)
        # Ranks must agree on the size of each reduction, and one may lack the library.
        if self.parallel_config.tensor_parallel_size > 1:
            return
        layers.encode_tile_by_tile(model)
        # The fused decoder lays out the cache in its own way, so no other engine could read it.
        if not self._options.slot_tables and not config.kv_transfer_config:
            fuse_decoders(model, library, *self._adapters.language_side)

    def determine_available_memory(self) -> int:
        """vLLM's own flag sets the cache's size, and does not look whether that much is free."""
        free: int = super().determine_available_memory()
        return min(free, self._options.cache_cap or free)

    def initialize_from_config(self, kv_cache_config: object) -> Any:
        if self._options.slots:
            cache.zero_new_blocks(kv_cache_config)
        return super().initialize_from_config(kv_cache_config)

    def take_draft_token_ids(self) -> Any:
        """The runner has none where the scheduler drafts."""
        ours = self._options.speculation
        return None if ours and not ours.has_head else super().take_draft_token_ids()

    def lorascope_handshake(self) -> tuple[str, str]:
        if self._options.slots:
            self._adapters.end_start_up()
        return version("lorascope"), self._options.adapter_capacity

    def lorascope_probe(self, has_seen_image: bool) -> list[str]:
        with set_current_vllm_config(self.vllm_config):
            return probe_worker(self.get_model(), has_seen_image and get_pp_group().is_first_rank)

    def lorascope_footprint(self) -> dict[str, int]:
        """The bytes of each part's weights, and of the cache."""
        weights = footprint.weights_by_part(self.get_model(), Naming(self._options.modules))
        return {**weights, "cache": runner.cache_bytes(self.model_runner)}

    def lorascope_register(self, adapter: int, file: str | bytes) -> list[str]:
        """`file` is a path, or for workers on other machines its content."""
        if isinstance(file, str):
            return self._adapters.register(adapter, Path(file))
        with NamedTemporaryFile(prefix="lorascope-") as copy:
            Path(copy.name).write_bytes(file)
            return self.lorascope_register(adapter, copy.name)

    def lorascope_unregister(self, adapter: int) -> None:
        self._adapters.unregister(adapter)
