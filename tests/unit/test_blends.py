"""Blends: their sums, their prompts, and those that requests ask for."""

import asyncio
import threading

import pytest
import torch

from lorascope.adapters.blends import requested
from lorascope.adapters.blends.sums import Sum
from lorascope.adapters.capacity import capacity_choices
from lorascope.adapters.catalog import Catalog
from lorascope.adapters.registry import AdapterRegistry
from lorascope.config.settings import Settings
from lorascope.core.errors import AdapterRefusedError, OverloadedError
from lorascope.core.mixture import Factors, Projection
from lorascope.core.normal_form import Delta, NormalForm
from lorascope.core.token_rows import TokenRows
from tests.support.adapter_files import write_lora
from tests.support.recipes import lora_of, write_recipe
from tests.support.scripted import CAPACITY, ScriptedEngine, scripted_server
from tests.support.server import error_of

CHAT = {"messages": [{"role": "user", "content": "Hi"}]}
BODIES = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": {"prompt": "Hi"},
    "/v1/responses": {"input": "Hi"},
    "/v1/chat/completions/render": CHAT,
    "/tokenize": CHAT,
}
SETTINGS = {
    "a": "",
    "b": "",
    "wide": "",
    "meters": "system_prompt: You read meters.",
    "small": "image: {max_edge: 64}",
    "swift": "template: llama-factory/llava",
    "cold": "sampling: {temperature: 0}\nstop: END",
    "warm": "sampling: {temperature: 1}",
    "short": "sampling: {max_tokens: 7}",
}
PART_BYTES = 2 * 2 * 256 * 4


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    for seed, (name, text) in enumerate(SETTINGS.items()):
        write_recipe(write_lora(root / name, seed=seed, r=7 if name == "wide" else 2), text)
    return root


@pytest.fixture(scope="module")
def catalog(compiler, folders):
    catalog = Catalog(compiler, ["base"])
    catalog.compiled |= {name: compiler.compile(str(folders / name)) for name in SETTINGS}
    return catalog


@pytest.fixture
def blend(catalog, compiler, tmp_path):
    return lambda text: catalog.resolve("mix", compiler.read(str(write_recipe(tmp_path, text))))


@pytest.fixture(scope="module")
def client(shared_engine, style, compiler, folders):
    with scripted_server(shared_engine, style, compiler, [folders]) as client:
        for name in ("a", "b", "wide", "meters"):
            client.load(name, name).raise_for_status()
        yield client


def dense(form, rows=12, columns=5):
    """With the shift as a last column."""
    matrix = torch.zeros(rows, columns + 1)
    for delta in form.deltas:
        if delta.a is not None:
            matrix[delta.start : delta.stop, :-1] += delta.b @ delta.a
        if delta.shift is not None:
            matrix[delta.start : delta.stop, -1] += delta.shift
    return matrix


def test_parts_may_cover_any_rows_of_a_fused_matrix():
    torch.manual_seed(0)

    def pair(start, stop, rank, **others):
        factors = torch.randn(rank, 5), torch.randn(stop - start, rank)
        return Delta("qkv", start, stop, *factors, **others)

    forms = [
        (NormalForm([pair(0, 8, 2, shift=torch.randn(8))]), 0.5),
        (NormalForm([pair(0, 4, 1), pair(6, 8, 3)]), -2),
        (NormalForm([Delta("qkv", 10, 12, shift=torch.randn(2))]), 3),
    ]
    total = Sum.of(forms)
    summed = total.stacked()
    torch.testing.assert_close(dense(summed), sum(scale * dense(form) for form, scale in forms))
    spans = [(delta.start, delta.stop, delta.rank) for delta in summed.deltas]
    assert spans == [(0, 4, 3), (4, 6, 2), (6, 8, 5), (10, 12, 0)]
    assert total.rank == summed.rank == 5


def test_each_experts_updates_add_up():
    torch.manual_seed(0)
    one, two, down = (Factors(torch.randn(3, r, 5), torch.randn(3, 4, r)) for r in (1, 2, 2))
    first = NormalForm(experts={0: {Projection.UP: one}})
    second = NormalForm(experts={0: {Projection.UP: two, Projection.DOWN: down}})
    total = Sum.of([(first, 2), (second, -0.5)])
    summed = total.stacked().experts[0]
    up, own_down = summed[Projection.UP], summed[Projection.DOWN]
    torch.testing.assert_close(up.b @ up.a, 2 * one.b @ one.a - 0.5 * two.b @ two.a)
    torch.testing.assert_close(own_down.b @ own_down.a, -0.5 * down.b @ down.a)
    assert total.rank == 3


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("dora", "rescales"),
        ("ia3-language-inputs", "rescales"),
        ("saved-head", "replaces weights whole"),
        ("saved-norms", "replaces weights whole"),
    ],
)
def test_a_kind_with_no_agreed_sum_is_only_ever_itself(
    kind, reason, blend, catalog, compiler, peft_adapters, monkeypatch
):
    monkeypatch.setitem(catalog.compiled, "odd", odd := compiler.compile(str(peft_adapters / kind)))
    for scales in ("{odd: 0.5}", "{odd: 1, a: 1}"):
        with pytest.raises(AdapterRefusedError, match=f"'odd' .*{reason}.* no agreed sum"):
            blend(f"blend: {scales}")
    alone = blend("blend: {odd: 1, a: 0}")
    assert (alone.digest, alone.kind, alone.values) == (odd.digest, odd.kind, odd.values)


def test_tokens_have_no_sum():
    assert "tokens" in NormalForm(tokens=TokenRows(9, 8)).obstacle_to_sums


def test_the_digest_follows_what_is_computed_and_not_how_it_is_written(blend):
    same = ("{a: 0.5, b: 1}", "{b: 1.0, a: 50%}", "[a: 0.25, b: 1, a: 0.25, wide: 0]")
    assert len({blend(f"blend: {text}").digest for text in same}) == 1
    others = ("{a: 0.5, b: 1}", "{a: 1, b: 0.5}", "{a: -0.5, b: 1}", "{a: 0.5, b: 1}\nstop: x")
    assert len({blend(f"blend: {text}").digest for text in others}) == len(others)


def test_a_blend_may_be_a_part(blend, catalog, monkeypatch):
    monkeypatch.setitem(catalog.compiled, "inner", blend("blend: {a: 0.5, b: 2}"))
    nested, flat = blend("blend: {inner: 0.5, a: 1}"), blend("blend: {a: 1.25, b: 1}")
    torch.testing.assert_close(dense(nested.form(), 256, 256), dense(flat.form(), 256, 256))


@pytest.mark.parametrize(
    ("parts", "key", "settled"),
    [
        ("a, meters", "system_prompt", "system_prompt: Both."),
        ("a, small", "image", "image: {max_edge: 128}"),
        ("a, swift", "template", "template: model"),
        ("cold, warm", "sampling.temperature", "sampling: {temperature: 0.5}"),
    ],
)
def test_settings_that_conflict_need_the_blends_own(parts, key, settled, blend):
    with pytest.raises(AdapterRefusedError, match=f"differ in their {key}, .*state `{key}`") as e:
        blend(f"blend: [{parts}]")
    assert "read meters" not in str(e.value)
    setting = blend(f"blend: [{parts}]\n{settled}").settings[key.partition(".")[0]]
    assert setting.source == "lorascope.yaml"
    assert str(setting.value).strip("{}").replace("'", "") in settled


def test_a_blends_own_jinja_settles_the_template(blend, tmp_path):
    template = "{% for m in messages %}{{ m.role }}={{ m.content }}<end_of_utterance>{% endfor %}"
    (tmp_path / "chat_template.jinja").write_text(template)
    mix = blend("blend: [a, swift]\nsystem_prompt: ''")
    assert mix.style.builder.template.source == template


def test_defaults_that_do_not_conflict_are_joined(blend):
    settings = blend("blend: [a, cold, short]").style.settings
    assert settings.stated == {"stop": ["END"], "sampling": {"temperature": 0, "max_tokens": 7}}


def test_a_part_at_scale_0_has_no_say(blend):
    assert blend("blend: {meters: 0.5, a: 0}").style.settings.system_prompt == "You read meters."
    nothing = blend("blend: {meters: 0}")
    assert (nothing.values, nothing.style.settings.system_prompt) == (0, None)


def test_the_capacity_has_room_for_a_requests_blend_unless_the_card_is_small(catalog):
    known = [catalog.compiled[name] for name in ("a", "b", "wide")]

    def ranks(is_cpu, **flags):
        return [
            c.max_rank for c in capacity_choices(Settings(model="m", **flags), known, is_cpu, 2)
        ]

    assert (ranks(True)[0], ranks(False)[:2]) == (11, [9, 7])
    assert set(ranks(False, max_lora_rank=7)) == {7}


@pytest.mark.parametrize("path", BODIES)
def test_every_route_takes_lora(path, client, engine):
    def ask(**scales):
        return client.http.post(path, json=BODIES[path] | {"lora": lora_of(scales)})

    reply = ask(meters=0.5)
    assert reply.is_success
    assert "x-lorascope-ignored-fields" not in reply.headers
    if engine.submitted:
        assert engine.submitted[0].adapter.name == "(blend)"
    else:  # The prompt has the part's system prompt.
        assert len(reply.text) > len(ask().text)
    assert error_of(ask(a=1, nowhere=0)) == (404, "lora[1].name", "model_not_found")


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"lora": "a"}, "lora", "Send a list"),
        ({"lora": [{"id": 0, "scale": 1}]}, "lora[0].id", "send the name"),
        ({"lora": [{"name": "a", "weight": 0.5}]}, "lora[0].weight", "send scale"),
        ({"lora": [{"name": "a", "scael": 0.5}]}, "lora[0].scael", "not permitted"),
        ({"lora": lora_of({"a": "NaN"})}, "lora[0].scale", "finite"),
        ({"lora": lora_of({"a": 1e30})}, "lora[0].scale", "100"),
        ({"lora": lora_of({"a": True})}, "lora[0].scale", "a number"),
        ({"lora": [{"name": "a"}] * 65}, "lora", "64"),
        ({"lora": lora_of({"base": 1})}, "lora", "leave it out"),
        ({"lora": lora_of({"a": 1}), "model": "b"}, "lora", "send 'base' as model"),
        ({"lora": lora_of({"a": 1, "wide": 1})}, "lora", "--max-lora-rank 9"),
        ({"lora": lora_of({"a": 1, "meters": 1})}, "lora", "differ in their system_prompt"),
    ],
)
def test_a_faulty_lora_is_refused_with_its_remedy(fields, param, words, client):
    reply = client.http.post("/v1/chat/completions", json=CHAT | fields)
    assert error_of(reply)[:2] == (400, param)
    assert words in reply.json()["error"]["message"]


def test_a_request_and_a_folder_give_the_same_blend(client, folders):
    client.load("mix", write_recipe(folders / "mix", "blend: {a: 0.5, b: 1}")).raise_for_status()
    card = client.models()["mix"]
    reply = client.chat("base", CHAT["messages"], lora=lora_of({"b": 1, "a": "0.5"}))
    assert (reply.model, reply.system_fingerprint) == ("base", card["digest"])
    assert card["blend"] == lora_of({"a": 0.5, "b": 1})
    assert (card["changes"]["kind"], card["changes"]["rank"]) == ("Blend", 4)


def on_a_registry(compiler, folders, scenario, budget=100 * PART_BYTES):
    async def run():
        registry = AdapterRegistry(ScriptedEngine(), compiler, CAPACITY, ["base"], budget)
        await registry.load("a", str(folders / "a"), False)
        await scenario(registry)

    asyncio.run(run())


async def use(registry, scale):
    async with registry.lease_blend([("a", scale)]) as version:
        return version


def test_a_blend_is_built_once_and_holds_up_nobody(compiler, folders, monkeypatch):
    may_go_on, compile_blend = threading.Event(), requested.compile_blend

    def slowly(*arguments):
        assert may_go_on.wait(30)
        return compile_blend(*arguments)

    async def scenario(registry):
        known = await use(registry, 2)
        monkeypatch.setattr(requested, "compile_blend", slowly)
        first, *others = [asyncio.create_task(use(registry, 0.5)) for _ in range(20)]
        abandoned = asyncio.create_task(use(registry, 0.25))
        await asyncio.sleep(0.01)
        first.cancel()
        abandoned.cancel()
        assert await use(registry, 2) is known
        await registry.load("b", str(folders / "b"), False)
        may_go_on.set()
        assert len(set(await asyncio.gather(*others))) == 1
        await use(registry, 3)
        assert (len(registry.requested), len(registry.engine.adapters)) == (3, 5)

    on_a_registry(compiler, folders, scenario)


@pytest.mark.parametrize(("count", "budget"), [(2, 100), (64, 2.5)], ids=["number", "memory"])
def test_requests_blends_are_bounded(count, budget, compiler, folders, monkeypatch):
    monkeypatch.setattr(requested, "MAX_BLENDS", count)

    async def scenario(registry):
        async with registry.lease_blend([("a", 2)]) as held:
            for scale in (3, 4, 5):
                await use(registry, scale)
            async with registry.lease_blend([("a", 6)]):
                with pytest.raises(OverloadedError, match="try again"):
                    await use(registry, 7)
            assert held.in_engine.id in registry.engine.adapters
        await use(registry, 7)
        assert (len(registry.engine.adapters), registry.requested.size) == (3, 2 * PART_BYTES)

    on_a_registry(compiler, folders, scenario, budget * PART_BYTES)


def test_a_blend_that_can_never_fit_is_told_the_flag(compiler, folders):
    async def scenario(registry):
        with pytest.raises(AdapterRefusedError, match="--blend-cache-gib"):
            await use(registry, 2)
        assert await use(registry, 1) is registry.served["a"]

    on_a_registry(compiler, folders, scenario, budget=0)


def test_a_request_keeps_its_blend_while_the_part_is_replaced(compiler, folders):
    async def scenario(registry):
        async with registry.lease_blend([("a", 2)]) as old:
            await registry.load("a", str(folders / "b"), may_displace=True)
            assert (await use(registry, 2)).compiled.digest != old.compiled.digest
            assert old.in_engine.id in registry.engine.adapters
        await registry.unload("a")
        assert not registry.engine.adapters

    on_a_registry(compiler, folders, scenario)
