"""The flags that say what `lorascope batch` asks of each file in a folder."""

import argparse

from pydantic import ValidationError
from pydantic_core import from_json

from lorascope.cli.target import Target
from lorascope.config.settings import LoraModule, Settings
from lorascope.config.sources import flag_of
from lorascope.core.errors import StartupError, quoted
from lorascope.core.units import MIB
from lorascope.tasks.batch.folder import Question
from lorascope.tasks.client.client import Json
from lorascope.tasks.data.images import with_home

FLAGS = ("prompt", "schema", "adapter", "max_tokens", "temperature", "extra_body")
MAX_JSON_CHARACTERS = MIB
OWN_FIELDS = {"messages": "give --prompt", "model": "give --adapter", "stream": "remove it"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a folder").add_argument
    add("--prompt", metavar="TEXT", help="what to ask of each file")
    add("--schema", metavar="JSON", help="a JSON Schema, or its file: each answer must fit it")
    add("--adapter", help="who answers: a served name or, without --url, a folder or a hub id")
    add("--max-tokens", metavar="N", type=int, help="the longest answer (default: as served)")
    add("--temperature", metavar="T", type=float, help="0 is greedy (default: as served)")
    add("--extra-body", metavar="JSON", help="more fields for each request, or their file")


def refuse_flags(arguments: argparse.Namespace) -> None:
    if typed := [name for name in FLAGS if getattr(arguments, name) is not None]:
        raise StartupError(
            f"{flag_of(typed[0])} is for a folder, and -i is a file, whose lines each have "
            "their own request: remove the flag, or name a folder."
        )


def resolve(arguments: argparse.Namespace, where: Target) -> tuple[Target, Question]:
    """The target also serves an --adapter that is a path."""
    if not (prompt := arguments.prompt):
        raise StartupError("-i is a folder: say with --prompt what to ask of each file.")
    if prompt.encode(errors="replace").decode() != prompt:
        raise StartupError("--prompt is not text in UTF-8: check the terminal's encoding.")
    model = arguments.adapter
    if isinstance(where, Settings):
        where, model = _serving(where, model)
    own = {"model": model, "max_tokens": arguments.max_tokens, "temperature": arguments.temperature}
    own = {key: value for key, value in own.items() if value is not None}
    schema = None if arguments.schema is None else _bare(_json(arguments.schema, "--schema"))
    extra = {} if arguments.extra_body is None else _json(arguments.extra_body, "--extra-body")
    taken = [*own, *([] if schema is None else ["response_format"])]
    for key, remedy in (dict.fromkeys(taken, "its flag sets it") | OWN_FIELDS).items():
        if key in extra:
            raise StartupError(f"--extra-body cannot have `{key}`: {remedy}.")
    return where, Question(prompt, schema, own | extra)


def _serving(settings: Settings, adapter: str | None) -> tuple[Settings, str | None]:
    if adapter is None and (settings.lora_modules or settings.lora_dir):
        raise StartupError(
            "Adapters are given, and none would answer: name one, or the base, with --adapter."
        )
    names = (None, *settings.base_names, *(module.name for module in settings.lora_modules))
    folder = with_home(adapter or "")
    if adapter in names or (settings.lora_dir and "/" not in str(adapter)):
        return settings, adapter
    try:
        name = folder.resolve().name if folder.is_dir() else folder.name
        module = LoraModule(name=name if name not in names else f"{name}-adapter", path=adapter)
    except ValidationError as error:
        raise StartupError(
            f"--adapter cannot be {quoted(adapter)}: name it with --lora-modules NAME=PATH."
        ) from error
    modules = (*settings.lora_modules, module)
    return settings.model_copy(update={"lora_modules": modules}), module.name


def _json(text: str, flag: str) -> Json:
    """An object, typed out or in a file."""
    try:
        if not text.lstrip().startswith("{"):
            with with_home(text).open(encoding="utf-8-sig") as file:
                text = file.read(MAX_JSON_CHARACTERS + 1)
        if len(text) > MAX_JSON_CHARACTERS:
            raise StartupError(f"{flag} is over the limit of 1 MiB: shorten it.")
        document = from_json(text.encode(), allow_inf_nan=False)
    except OSError as error:
        raise StartupError(f"Cannot read {flag} {quoted(text)}: {error.strerror}.") from error
    except UnicodeError as error:
        raise StartupError(f"{flag} is not text in UTF-8: save it so.") from error
    except ValueError as error:
        raise StartupError(f"{flag} is not valid JSON: {error}.") from error
    if not isinstance(document, dict):
        raise StartupError(f"{flag} must be a JSON object, in braces.")
    return document


def _bare(schema: Json) -> Json:
    """People copy a schema out of a request with what surrounds it there."""
    for wrapper in ("response_format", "json_schema", "schema"):
        if isinstance(schema.get(wrapper), dict):
            schema = schema[wrapper]
    return schema
