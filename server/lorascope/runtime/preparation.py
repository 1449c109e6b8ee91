"""All that is settled before the weights load, so that mistakes show in seconds."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from lorascope.adapters.capacity import capacity_choices, check_fits
from lorascope.adapters.catalog import Catalog
from lorascope.adapters.compile.compiler import CompiledAdapter, Compiler
from lorascope.adapters.folder_settings import FolderSettings
from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.records import loaded_paths
from lorascope.adapters.splits import Compiled
from lorascope.adapters.state_file import StateFile
from lorascope.adapters.watcher import compile_present
from lorascope.config.settings import Settings
from lorascope.core.errors import (
    RequestError,
    StartupError,
    TemplateError,
)
from lorascope.core.layout import Layout
from lorascope.core.naming import Naming
from lorascope.core.request import ToolUse
from lorascope.engine.interface import AdapterCapacity
from lorascope.engine.vllm.layout import read_layout
from lorascope.engine.vllm.markup import with_markup
from lorascope.engine.vllm.model import read_model
from lorascope.engine.vllm.plan import EnginePlan, plan_engine
from lorascope.engine.vllm.tool_parsers import VllmToolParser
from lorascope.generation.grammar import Grammars
from lorascope.prompts.settings import SETTINGS_FILE
from lorascope.prompts.style import PromptStyle
from lorascope.runtime.present_adapters import PresentAdapters, refusal_stops_the_start
from lorascope.runtime.status import Status

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompiledAdapters(PresentAdapters):
    resolved: Mapping[str, Compiled]  # What those of --lora-modules are served as.
    choices: Sequence[AdapterCapacity]


@dataclass(frozen=True)
class PreparedAdapters(CompiledAdapters):
    capacity: AdapterCapacity  # The choice that the plan made.


class Preparation:
    """The one chain that every command runs: the model, then `compiled`, then `plan`."""

    def __init__(self, settings: Settings, scratch: Path, status: Status) -> None:
        status.enter("reading the model")
        self._settings, self._status = settings, status
        self.folders = folders = AdapterFolders(settings.lora_dir)
        state_dir = settings.state_dir if folders.roots else None  # `check` may leave those out.
        self.records = StateFile(state_dir).read(missing_ok=True) if state_dir else {}
        folders.changes(loaded_paths(self.records))
        self._quiet_at = time.monotonic() + (folders.quiet_seconds if folders.roots else 0)
        self.model = model = with_markup(read_model(settings))
        family, files = model.family, model.checkpoint.prompt_files
        log.info("Model family: %s. Quantization: %s.", family.name, model.quantization or "none")
        plain = PromptStyle.of_model(
            family, files, model.tokenizer, model.placeholder, model.markup
        )
        self.style = _with_own_settings(plain, model.checkpoint.folder, settings)
        self.tool_parser = cache(partial(VllmToolParser, model.tokenizer))
        if family.tool_parser:
            self.tool_parser(family.tool_parser)
        has_adapters = settings.lora_modules or settings.lora_dir
        self.layout = read_layout(model) if has_adapters else Layout(Naming(family.modules))
        self.compiler = Compiler(model.checkpoint, self.style, scratch, self.layout, _check_format)

    @cached_property
    def compiled(self) -> CompiledAdapters:
        settings, given = self._settings, {}
        if settings.lora_modules or settings.lora_dir:
            self._status.enter("compiling the adapters")
        for module in settings.lora_modules:
            with refusal_stops_the_start(module.name):
                given[module.name] = self.compiler.read(module.path)
        time.sleep(max(0, self._quiet_at - time.monotonic()))
        found = compile_present(self.folders, self.compiler, self.records)
        served = PresentAdapters(given, found).resolve(Catalog(self.compiler, settings.base_names))
        resolved = {name: served[name] for name in given}
        # A folder whose name a flag has counts too, since --state-dir may hand it the name.
        shadowed = [each.result for name, each in found.items() if name in given]
        known = [
            each for each in (*served.values(), *shadowed) if isinstance(each, CompiledAdapter)
        ]
        choices = capacity_choices(settings, known, self.model.host.is_cpu, self.model.value_bytes)
        named = {name: each for name, each in resolved.items() if isinstance(each, CompiledAdapter)}
        for index, (name, adapter) in enumerate(named.items()):
            with refusal_stops_the_start(name):
                check_fits(adapter, list(named.values())[:index], choices[-1])
        return CompiledAdapters(given, found, resolved, choices)

    @cached_property
    def plan(self) -> EnginePlan:
        choices = self.compiled.choices
        plan = plan_engine(self._settings, self.model, self.layout, *choices)
        if plan.capacity.slots:
            log.info(
                "Adapter capacity%s: %s. --max-loras, --max-lora-rank and --lora-replacement-gib "
                "set these.",
                ""
                if plan.capacity == choices[0]
                else f", lowered to fit the {self.model.host.name}",
                plan.capacity,
            )
        return plan

    @property
    def adapters(self) -> PreparedAdapters:
        return PreparedAdapters(**vars(self.compiled), capacity=self.plan.capacity)


def _with_own_settings(style: PromptStyle, folder: Path, settings: Settings) -> PromptStyle:
    """A merged model's folder has the settings of the adapter that went into it."""
    try:
        if kind := (own := FolderSettings.read(folder)).recipe_key:
            raise RequestError(f"A {kind} needs a folder of its own: give one in --lora-dir.")
        stated = own.prompt
        if settings.chat_template:
            stated = stated.model_copy(update={"template": None})
        if not stated.stated:
            return style
        log.info("The model's %s sets %s.", SETTINGS_FILE, ", ".join(stated.stated))
        _check_format(style := style.with_settings(stated))
    except (RequestError, TemplateError) as error:
        raise StartupError(f"The model's {SETTINGS_FILE} cannot be used. {error}") from error
    return style


def _check_format(style: PromptStyle) -> None:
    """A schema that cannot be enforced would otherwise fail every request."""
    if (form := style.settings.response_format) and form.json_schema:
        with ThreadPoolExecutor(1) as thread:  # This one may be running an event loop already.
            thread.submit(asyncio.run, Grammars().compile(form.constraint, ToolUse(), "")).result()
