"""What InternVL, MiniCPM-V, Phi-3-vision and XComposer2 need to run without their own code."""

from lorascope.plugin.options import TOKENIZER_MODES

# Names of our own, which the family files select. vLLM's stay as they are.
ARCHITECTURES = {
    "LorascopeMiniCPMV20": "minicpmv:MiniCPMV20",
    "LorascopeMiniCPMV25": "minicpmv:MiniCPMV25",
    "LorascopeMiniCPMV26": "minicpmv:MiniCPMV26",
    "LorascopePhi3V": "phi3v:Phi3V",
    "LorascopeXComposer2": "xcomposer2:XComposer2",
}
TOKENIZER_LOADERS = {"json": "JsonLoader", "sentencepiece": "SentencePieceLoader"}


def register_models() -> None:
    from vllm import ModelRegistry
    from vllm.renderers.registry import RENDERER_REGISTRY
    from vllm.tokenizers import TokenizerRegistry

    from lorascope.plugin.models.configs import CONFIG_CLASSES
    from lorascope.plugin.seams import install_config_classes

    install_config_classes(CONFIG_CLASSES)
    for name, target in ARCHITECTURES.items():
        ModelRegistry.register_model(name, f"{__name__}.{target}")
    for kind, mode in TOKENIZER_MODES.items():
        TokenizerRegistry.register(mode, f"{__name__}.tokenizers", TOKENIZER_LOADERS[kind])
        RENDERER_REGISTRY.register(mode, "vllm.renderers.hf", "HfRenderer")
