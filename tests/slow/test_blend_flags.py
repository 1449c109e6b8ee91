"""A server that has only --lora-modules, and so sizes itself by them."""

from tests.support.images import blotches, user
from tests.support.recipes import check_blend, lora_of, write_recipe
from tests.support.reference import Reference
from tests.support.server import serving


def test_blends_and_splits_need_no_other_flag(tiny_model, peft_adapters, tmp_path):
    folders = {
        "prod": write_recipe(tmp_path / "prod", "split: half"),
        "half": write_recipe(tmp_path / "half", "blend: {language: 0.5}"),
        **{name: peft_adapters / name for name in ("language", "rslora")},
    }
    modules = (f"{name}={folder}" for name, folder in folders.items())
    reference, messages = Reference(tiny_model), [user(blotches(1), "What is this?")]
    both = {"language": 1, "rslora": -0.5}
    with serving(tiny_model, "--dtype", "float32", "--lora-modules", *modules) as server:
        by_name = reference.ask(server, "prod", messages)
        by_request = reference.ask(server, None, messages, lora=lora_of(both))
    check_blend(by_name, messages, reference, peft_adapters, {"language": 0.5})
    check_blend(by_request, messages, reference, peft_adapters, both)
