"""Where a command that fetches adapters itself puts them."""

from lorascope.config.settings import Settings


def download_dir(settings: Settings) -> str | None:
    """The flag is vLLM's, whose import is not waited for unless it may be there."""
    flags = settings.engine_flags
    words = (*flags.config, *flags.environment, *flags.command_line)
    if not any(word.lstrip("-").startswith("do") for word in words):  # A prefix of it will do.
        return None
    from lorascope.engine.vllm.flags import parse_engine_flags

    folder: str | None = parse_engine_flags(flags, settings.model).download_dir
    return folder
