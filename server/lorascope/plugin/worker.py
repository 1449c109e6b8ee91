"""The calls that the daemon makes to every worker. vLLM mixes this class into its own."""

from collections.abc import Callable
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from lorascope.core.naming import Naming, Part
from lorascope.plugin import footprint, seams
from lorascope.plugin.kernels.activations import fuse_activations
from lorascope.plugin.kernels.library import library_for
from lorascope.plugin.kernels.tower import encode_tile_by_tile
from lorascope.plugin.options import room_for_adapters


class WorkerExtension:
    vllm_config: Any
    get_model: Callable[[], Any]

    def lorascope_handshake(self) -> tuple[str | None, str]:
        """The plugin's version, if vLLM loaded it. vLLM only logs a plugin that fails."""
        room = room_for_adapters(self.vllm_config)
        if not seams.is_installed():
            return None, room
        if self.vllm_config.lora_config is None:
            seams.score_prompts_one_by_one(self, lambda adapter: nullcontext())
        else:
            seams.score_prompts_one_by_one(self, seams.manager_of(self).with_head_of)
            seams.manager_of(self).end_start_up()
        seams.spare_seeds_in_mid_prompt(self)
        if library := library_for(self.vllm_config):
            fuse_activations(self.get_model(), library)
            # Ranks must agree on the size of each reduction, and one may lack the library.
            if self.vllm_config.parallel_config.tensor_parallel_size == 1:
                encode_tile_by_tile(self.get_model())
        return version("lorascope"), room

    def lorascope_footprint(self, modules: dict[str, list[str]]) -> dict[str, int]:
        """The bytes of each part's weights, and of the cache."""
        naming = Naming({Part(part): names for part, names in modules.items()})
        cache = footprint.storage_bytes(seams.cache_tensors_of(self))
        return {**footprint.weights_by_part(self.get_model(), naming), "cache": cache}

    def lorascope_register(self, adapter: int, file: str | bytes) -> list[str]:
        """`file` is a path, or for workers on other machines its content."""
        if isinstance(file, str):
            return list(seams.manager_of(self).register(adapter, Path(file)))
        with NamedTemporaryFile(prefix="lorascope-") as copy:
            Path(copy.name).write_bytes(file)
            return self.lorascope_register(adapter, copy.name)

    def lorascope_unregister(self, adapter: int) -> None:
        seams.manager_of(self).unregister(adapter)
