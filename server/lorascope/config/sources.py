"""Settings from the command line, the environment and a config file, in that order of rank."""

import argparse
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError

from lorascope.config.settings import OWN_FLAGS, SECRET_FIELDS, EngineFlags, Settings
from lorascope.config.yaml_file import read_yaml
from lorascope.core.errors import StartupError, quoted

ENVIRONMENT_PREFIX = "LORASCOPE_"
# Kubernetes sets these in every pod for a Service whose name starts like our prefix.
SERVICE_LINK = re.compile(r"\w*_(SERVICE_(HOST|PORT)|PORT_\d+_|PORT=(tcp|udp)://)")
LIST_FIELDS = [name for name, f in OWN_FLAGS.items() if get_origin(f.annotation) is tuple]


def dashed(word: str) -> str:
    """As in vLLM, dashes and underscores are alike in a flag's name."""
    return re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), word)


def flag_of(field: str) -> str:
    return dashed(f"--{field}")


def leading_names(words: Sequence[str]) -> list[str]:
    """The words before the first flag, such as MODEL and ADAPTER."""
    return list(takewhile(lambda word: not word.startswith("-"), words))


def may_omit_model(arguments: argparse.Namespace, environment: Mapping[str, str]) -> bool:
    """Whether --model, a config file or a variable can stand for the word MODEL."""
    in_variables = _read_environment(environment).keys() & {"model", "config"}
    return bool(arguments.config or "model" in arguments or in_variables)


def add_flags(parser: argparse.ArgumentParser, are_listed: bool = True) -> None:
    parser.add_argument("--config", metavar="FILE", help="a YAML file keyed by flag names")
    for name, field in OWN_FLAGS.items():
        options: dict[str, Any] = {"default": argparse.SUPPRESS, "help": field.description}
        if field.annotation is bool:
            options["action"] = argparse.BooleanOptionalAction
        else:
            options["metavar"] = name.rpartition("_")[2].upper()
        if name in LIST_FIELDS:
            options |= {"nargs": "+", "action": "extend"}
        if field.default and not field.is_required():
            shown = " ".join(field.default) if name in LIST_FIELDS else field.default
            options["help"] += f" (default: {shown})"
        if not are_listed:
            options["help"] = argparse.SUPPRESS
        parser.add_argument(flag_of(name), **options)


def resolve(
    arguments: argparse.Namespace,
    others: Sequence[str],
    environment: Mapping[str, str],
    if_no_model: str = "write `lorascope serve MODEL`, then the flags",
) -> Settings:
    """`others` are the words that our parser left: MODEL, then vLLM's flags."""
    typed = _ours(vars(arguments))
    if others and not others[0].startswith("-"):
        if typed.setdefault("model", others[0]) != others[0]:
            raise StartupError("Both --model and a word by itself name the model: give one.")
        others = others[1:]
    variables = _read_environment(environment)
    config_file = variables.pop("config", None)
    config = _read_config(Path(path)) if (path := arguments.config or config_file) else {}
    theirs = {"engine_flags": EngineFlags(_theirs(config), _theirs(variables), tuple(others))}
    values = _ours(config) | _our_variables(environment) | typed
    if "model" not in values:
        raise StartupError(f"No model is given: {if_no_model}.")
    return _validate(values | theirs)


def keys_alone(arguments: argparse.Namespace, environment: Mapping[str, str]) -> Settings:
    """For a client: the keys on the command line, or else those in the environment."""
    typed, variables = (
        {name: value for name, value in values.items() if name.startswith(SECRET_FIELDS)}
        for values in (vars(arguments), _our_variables(environment))
    )
    return _validate({"model": "any"} | (typed or variables))


def _our_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    from_vllm = {"api_key": key} if (key := environment.get("VLLM_API_KEY")) else {}
    return from_vllm | {k: _split(k, v) for k, v in _ours(_read_environment(environment)).items()}


def _ours(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in OWN_FLAGS}


def _theirs(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in OWN_FLAGS}


def _split(name: str, words: str) -> str | list[str]:
    if name in SECRET_FIELDS:
        return words.split() or words
    if name not in LIST_FIELDS or words.startswith("["):
        return words
    try:
        return shlex.split(words)
    except ValueError as error:
        raise StartupError(f"The variable's value {quoted(words)} has an open quote.") from error


def _read_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name.removeprefix(ENVIRONMENT_PREFIX).lower(): value
        for name, value in environment.items()
        if name.startswith(ENVIRONMENT_PREFIX) and (value or _names_a_key(name))
        if not SERVICE_LINK.match(f"{name}={value}")
    }


def _read_config(path: Path) -> dict[str, Any]:
    return {k: v for k, v in read_yaml(path).items() if v is not None or _names_a_key(k)}


def _names_a_key(name: str) -> bool:
    """A key that was meant to be filled in must not leave the server open."""
    return name.lower().endswith(SECRET_FIELDS)


def _validate(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        rule = fault["msg"].removeprefix("Value error, ")
        rule = rule[:1].lower() + rule[1:]
        if not fault["loc"]:
            raise StartupError(f"The flags conflict: {rule}.") from error
        flag, *steps = fault["loc"]
        inner = "".join(f" {step}" for step in steps if isinstance(step, str))
        value = "that" if flag in SECRET_FIELDS else quoted(fault["input"])
        raise StartupError(f"{flag_of(str(flag))}{inner} cannot be {value}: {rule}.") from None
