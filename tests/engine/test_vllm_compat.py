"""The ledger and the protocols. tests/slow breaks each patch."""

import inspect
import os
import pkgutil
from dataclasses import replace
from unittest import mock

import pytest

from lorascope.engine.vllm.environment import prepare_environment
from lorascope.runtime.preparation import Preparation
from lorascope.runtime.status import Status
from lorascope.vllm_compat import ledger, protocols
from lorascope.vllm_compat.patch import Patch
from lorascope.vllm_compat.probes import PROBES
from tests.support.adapter_files import write_lora
from tests.support.flags import resolve

PATCHES = [value for value in vars(ledger).values() if isinstance(value, Patch)]


def test_every_patch_has_a_probe_and_a_class_or_module_that_exists():
    assert set(PATCHES) == set(PROBES)
    for patch in (patch for patch in PATCHES if patch.is_needed):
        assert pkgutil.resolve_name(patch.target.removesuffix(patch.attribute).rstrip(".:"))


@pytest.mark.parametrize(
    ("version", "is_needed"), [((0, 34, 9), True), ((0, 35, 0), False), ((0, 0, "dev"), True)]
)
def test_a_patch_is_applied_unless_it_is_known_to_be_obsolete(version, is_needed, monkeypatch):
    monkeypatch.setattr("vllm.__version_tuple__", version)
    assert ledger.PREFILL_SEEDS.is_needed == is_needed
    assert ledger.PROMPT_SCORES_V2.is_needed != is_needed
    assert replace(ledger.PREFILL_SEEDS, obsolete_from=None).is_needed


def test_vllms_configuration_has_all_that_the_protocols_say(tiny_model, tmp_path):
    settings = resolve(tiny_model, "--lora-modules", f"a={write_lora(tmp_path / 'a')}")
    with mock.patch.dict(os.environ):
        prepare_environment()
        prepared = Preparation(settings, tmp_path, Status())
        config = prepared.plan.config
    objects = {
        protocols.EngineArgs: prepared.model.args,
        protocols.VllmConfig: config,
        protocols.ModelConfig: config.model_config,
        protocols.MultiModalConfig: config.model_config.multimodal_config,
        protocols.ParallelConfig: config.parallel_config,
        protocols.SchedulerConfig: config.scheduler_config,
        protocols.CacheConfig: config.cache_config,
        protocols.LoraConfig: config.lora_config,
        protocols.CompilationConfig: config.compilation_config,
    }
    lacking = [
        (protocol.__name__, name)
        for protocol, real in objects.items()
        for name in (*inspect.get_annotations(protocol), *vars(protocol))
        if not name.startswith("_") and not hasattr(real, name)
    ]
    assert lacking == []
