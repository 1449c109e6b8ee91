"""What runs inside vLLM's workers: applying adapters, and the models that need our help."""


def register() -> None:
    """The `vllm.general_plugins` entry point. vLLM calls it in each of its processes."""
    from lorascope.plugin.models import register_models
    from lorascope.plugin.seams import install_adapter_manager

    install_adapter_manager()
    register_models()
