"""All that is settled before the weights load, so that mistakes show in seconds."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from lorascope.adapters.capacity import check_fits, plan_capacity
from lorascope.adapters.compile.compiler import CompiledAdapter, Compiler
from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.watcher import Found, compile_present
from lorascope.config.settings import EngineFlags, Settings
from lorascope.core.errors import AdapterRefusedError, CannotRunError
from lorascope.engine.interface import AdapterCapacity, ToolParser
from lorascope.engine.vllm.plan import EnginePlan
from lorascope.engine.vllm.preflight import MemorySplit
from lorascope.engine.vllm.tool_parsers import VllmToolParser
from lorascope.prompts.style import PromptStyle
from lorascope.runtime.status import Status

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    plan: EnginePlan
    style: PromptStyle
    tool_parser: Callable[[str], ToolParser]
    compiler: Compiler
    folders: AdapterFolders
    named: Mapping[str, CompiledAdapter]  # By --lora-modules.
    found: Mapping[str, Found]  # In --lora-dir.
    capacity: AdapterCapacity | None
    vllm_config: Any
    memory: MemorySplit


def prepare(settings: Settings, flags: EngineFlags, scratch: Path, status: Status) -> Prepared:
    status.enter("reading the model")
    folders = AdapterFolders(settings.lora_dir)
    folders.changes()
    quiet_at = time.monotonic() + (folders.quiet_seconds if folders.roots else 0)
    plan = EnginePlan(settings, flags)
    log.info("Model family: %s. Quantization: %s.", plan.family.name, plan.quantization or "none")
    files = plan.checkpoint.prompt_files
    style = PromptStyle.of_model(plan.family, files, plan.tokenizer, plan.placeholder)
    tool_parser = cache(partial(VllmToolParser, plan.tokenizer))
    if plan.family.tool_parser:
        tool_parser(plan.family.tool_parser)

    if settings.lora_modules or settings.lora_dir:
        status.enter("compiling the adapters")
    compiler, named = Compiler(plan.checkpoint, style, scratch), {}
    for module in settings.lora_modules:
        with refusal_stops_the_start(module.name):
            named[module.name] = compiler.compile(module.path)
    time.sleep(max(0, quiet_at - time.monotonic()))
    found = compile_present(folders, compiler)
    capacity = _capacity(settings, plan, named, found)
    config = plan.vllm_config(capacity)
    memory = plan.fit(config, capacity)
    return Prepared(
        plan, style, tool_parser, compiler, folders, named, found, capacity, config, memory
    )


def _capacity(
    settings: Settings,
    plan: EnginePlan,
    named: Mapping[str, CompiledAdapter],
    found: Mapping[str, Found],
) -> AdapterCapacity | None:
    sound = (each.result for each in found.values() if isinstance(each.result, CompiledAdapter))
    known = [*named.values(), *sound]
    capacity = plan_capacity(settings, known, plan.is_cpu, plan.value_bytes)
    if capacity is not None:
        for index, (name, adapter) in enumerate(named.items()):
            with refusal_stops_the_start(name):
                check_fits(adapter, known[:index], capacity)
    return capacity


@contextmanager
def refusal_stops_the_start(name: str) -> Iterator[None]:
    try:
        yield
    except AdapterRefusedError as error:
        raise CannotRunError(f"Refused the adapter {name!r}. {error}") from error
