"""The one way to prompt a blend: that of its parts, which must agree, below its own settings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lorascope.adapters.blends.terms import Term
from lorascope.adapters.folder_prompts import TRAINED_KEYS, FolderPrompts
from lorascope.adapters.folder_settings import FolderSettings
from lorascope.adapters.recipe import Blend
from lorascope.adapters.trainers.record import Record
from lorascope.core.errors import AdapterRefusedError, quoted
from lorascope.prompts.settings import SETTINGS_FILE, PromptSettings
from lorascope.prompts.sources import NO_SOURCES, NOTHING
from lorascope.prompts.style import PromptStyle
from lorascope.prompts.trainer_formats import OF_FOLDER

END_TOKENS = "end tokens"
IN_THE_BLEND = f"in the {SETTINGS_FILE} of a folder with this blend"
REMEDIES = {
    "template": f"state `template` {IN_THE_BLEND}, or put a {OF_FOLDER} there",
    "image": f"state `image`, with its size and its rule, {IN_THE_BLEND}",
    END_TOKENS: "give both the same generation_config.json and tokenizer_config.json",
}

Prompting = tuple[FolderPrompts, PromptStyle]


def prompting_of(blend: Blend, terms: Sequence[Term], base: PromptStyle) -> Prompting:
    if not terms:
        return _restated(_of_the_model(base), blend, base)
    parts = {name: (adapter.prompts, adapter.style) for name, adapter, _ in terms}
    if blend.has_settings:
        parts = {name: _restated(prompts, blend, base) for name, (prompts, _) in parts.items()}
    _require_agreement({name: _choices(*prompting) for name, prompting in parts.items()})
    prompts, style = parts[terms[0].name]
    defaults = _joined_defaults([own.settings for _, own in parts.values()])
    if defaults.over(style.settings) == style.settings:
        return prompts, style
    return _restated(prompts, Blend(blend.source, (), defaults), base)


def _of_the_model(base: PromptStyle) -> FolderPrompts:
    return FolderPrompts(base.files, Record(), FolderSettings(), NO_SOURCES, ())


def _restated(prompts: FolderPrompts, blend: Blend, base: PromptStyle) -> Prompting:
    """As if the part's own folder had the blend's settings and template too."""
    files, settings = prompts.files, blend.settings
    if blend.template is not None:
        files = replace(files, templates=(blend.template,))
        settings = settings.over(PromptSettings(template=OF_FOLDER))
    stated = settings.over(prompts.sources.stated)
    own = prompts.stated.model_copy(update=dict(stated))
    sources = replace(prompts.sources, stated=stated)
    style = base.for_adapter(files, sources)
    return replace(prompts, files=files, stated=own, sources=sources), style


def _choices(prompts: FolderPrompts, style: PromptStyle) -> dict[str, Any]:
    """Every part has a prompt that it was trained on, stated or not. It has only the defaults for
    requests that it states."""
    builder, in_force = style.builder, prompts.in_force(style)
    defaults = _defaults(style.settings).stated
    sampling = {f"sampling.{key}": value for key, value in defaults.pop("sampling", {}).items()}
    return {
        "template": (builder.template.source, builder.family.content_template, builder.adds_bos),
        **{key: in_force[key].value for key in ("system_prompt", "thinking") if key in in_force},
        "image": style.images,
        END_TOKENS: style.answers.stop_token_ids,
        **defaults,
        **sampling,
    }


def _require_agreement(choices: dict[str, dict[str, Any]]) -> None:
    """A refusal is logged, so it shows no value."""
    first: dict[str, tuple[str, Any]] = {}
    for name, own in sorted(choices.items()):
        for key, value in own.items():
            other, others_value = first.setdefault(key, (name, value))
            if value != others_value:
                remedy = REMEDIES.get(key, f"state `{key}` {IN_THE_BLEND}")
                raise AdapterRefusedError(
                    f"{quoted(other)} and {quoted(name)} differ in their {key}, and a blend can "
                    f"follow only one: {remedy}."
                )


def _defaults(settings: PromptSettings) -> PromptSettings:
    return settings.model_copy(update=dict.fromkeys(TRAINED_KEYS))


def _joined_defaults(settings: Sequence[PromptSettings]) -> PromptSettings:
    joined = NOTHING
    for each in settings:
        joined = _defaults(each).over(joined)
    return joined
