"""The calls that the daemon makes to every worker. vLLM mixes this class into its own."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from lorascope.plugin import seams


class WorkerExtension:
    vllm_config: Any

    def lorascope_handshake(self) -> str | None:
        """The plugin's version, if vLLM loaded it. vLLM only logs a plugin that fails."""
        if not seams.is_installed():
            return None
        if self.vllm_config.lora_config is not None:
            seams.manager_of(self).end_start_up()
        seams.spare_seeds_in_mid_prompt(self)
        return version("lorascope")

    def lorascope_register(self, adapter: int, path: str) -> list[str]:
        misfits: list[str] = seams.manager_of(self).register(adapter, Path(path))
        return misfits

    def lorascope_unregister(self, adapter: int) -> None:
        seams.manager_of(self).unregister(adapter)
