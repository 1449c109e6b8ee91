"""What runs inside vLLM's workers: applying compiled adapters to the live model."""


def register() -> None:
    """The `vllm.general_plugins` entry point. It changes nothing for other users of vLLM."""
    from lorascope.plugin.seams import install_adapter_manager

    install_adapter_manager()
