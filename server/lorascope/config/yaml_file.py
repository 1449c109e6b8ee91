"""Reading the YAML files that users write, and writing what reads back the same."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from lorascope.core.errors import StartupError, quoted

MAX_BYTES = 2**20
MAX_DEPTH = 100
# What is not text: JSON's own words and numbers, in any case.
PLAIN_TYPES = {
    "null": "null|~|",
    "bool": "true|false",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?",
    "merge": "<<",
}
REMEDIES = {
    r"character '\\t'": "it has a tab, so indent with spaces",
    "cannot start any": "remove any ``` fence, and put a text that begins with a sign in quotes",
    "mapping values are not": "put a text that holds a colon in quotes, or check the indentation",
    "unknown escape": "write a backslash twice, or put the text in single quotes",
    "another document": "it begins a second document, so remove the `---`",
}


class _BoundedLoader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        """An alias repeats what it names, so a few lines can stand for gigabytes."""
        waiting, size = [(node, 0)], 0
        while waiting:
            inner, depth = waiting.pop()
            members = [] if isinstance(inner, yaml.ScalarNode) else inner.value
            if isinstance(inner, yaml.MappingNode):
                members = [each for pair in members for each in pair]
            if (size := size + len(members or inner.value)) > MAX_BYTES:
                raise ValueError("its aliases expand it beyond the limit of 1 MiB, so use fewer")
            if depth > MAX_DEPTH:
                raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep, so flatten it")
            waiting += [(each, depth + 1) for each in members]
        return super().construct_document(node)


class _Loader(_BoundedLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would let the last of two equal keys win silently."""
        seen = set()
        for key, _ in node.value:
            if (name := normal_key(key.value)) in seen:
                raise ValueError(f"{quoted(key.value)} is set twice, so remove one")
            seen.add(name)
        return super().construct_mapping(node, deep)


class _LiteralLoader(_Loader):
    """For files with prompts and schemas. YAML 1.1 reads `no` as false, and 12:30 as 750."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [
            (f"tag:yaml.org,2002:{name}", re.compile(f"({pattern})$", re.IGNORECASE))
            for name, pattern in PLAIN_TYPES.items()
        ]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Keys are text, as in JSON. An adapter may be named 1.10, which is not 1.1."""
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != PLAIN_TYPES["merge"]:
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)

    def scan_plain(self) -> yaml.ScalarToken:
        token: yaml.ScalarToken = super().scan_plain()
        end = token.end_mark
        is_prose = " " in token.value and end.buffer is not None
        if is_prose and re.match(r" #\S", str(end.buffer)[end.pointer : end.pointer + 3]):
            raise ValueError(f"a # cuts the text in line {end.line + 1} short, so put it in quotes")
        return token

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        """A string that was copied from JSON spells an emoji as two escapes."""
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")


class _Dumper(yaml.SafeDumper):
    """It quotes any text that YAML 1.1 or the literal reading would take for something else."""

    yaml_implicit_resolvers = (
        yaml.SafeDumper.yaml_implicit_resolvers | _LiteralLoader.yaml_implicit_resolvers
    )


def dump_yaml(value: Any, **style: Any) -> str:
    text: str = yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, **style)
    return text


def inline_yaml(value: Any, in_quotes: bool = False) -> str:
    """On one line, with any control character escaped."""
    style = '"' if isinstance(value, str) and (in_quotes or not value.isprintable()) else None
    listed = dump_yaml([value], default_style=style, default_flow_style=True, width=math.inf)
    return listed.strip()[1:-1]


def normal_key(spelling: object) -> str:
    return str(spelling).strip().removeprefix("--").replace("-", "_").lower()


def load_yaml(text: str) -> Any:
    """For another program's YAML: `yaml.safe_load`, with our limits on size and depth."""
    return yaml.load(text, _BoundedLoader)


def read_yaml(path: Path, literally: bool = False) -> dict[str, Any]:
    """A mapping, in whose keys dashes and underscores, and upper and lower case, are alike."""
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise StartupError(f"{path} is over the limit of 1 MiB: check that it is YAML.")
        # From bytes, it detects the encoding.
        document = yaml.load(content, _LiteralLoader if literally else _Loader) or {}
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:  # Its own text shows the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = _in_words(error.problem or "")
        raise StartupError(f"{path} is not valid YAML, in line {line}: {problem}.") from None
    except yaml.reader.ReaderError as error:
        raise StartupError(f"{path} is not valid YAML: save it as plain text in UTF-8.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise StartupError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error
    if not isinstance(document, dict):
        raise StartupError(f"{path} must hold lines of `key: value`: correct it.")
    return {normal_key(key): value for key, value in document.items()}


def _in_words(problem: str) -> str:
    remedies = (remedy for pattern, remedy in REMEDIES.items() if re.search(pattern, problem))
    return next(remedies, re.sub(r"['\"].{4,}", "...", problem))
