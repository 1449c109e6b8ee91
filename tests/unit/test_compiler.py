"""What is refused, and why. What is served is compared with PEFT in tests/engine."""

import contextlib
import json
import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from lorascope.cli.main import main
from lorascope.core.errors import AdapterCopyError, AdapterRefusedError
from lorascope.core.normal_form import NormalForm
from tests.support.adapter_files import LAYER, WEIGHTS, lora_pair, write_lora
from tests.support.xcomposer2 import RANK, XCOMPOSER2

QUERY = f"{LAYER}.self_attn.q_proj"
GOOD = lora_pair(QUERY, 256, 256)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"peft_type": "LOHA"}, "peft_type is 'LOHA'"),
        ({"peft_type": "PROMPT_TUNING"}, "merge it into the base model"),
        ({"alora_invocation_tokens": [1]}, "aLoRA"),
        ({"layer_replication": [[0, 2]]}, "extra layers"),
        ({"trainable_token_indices": [3]}, "trainable tokens"),
        ({"target_parameters": ["experts.w"]}, "bare parameters"),
        ({"some_future_switch": True}, "not known to be servable"),
        ({"init_lora_weights": "pissa_niter_4"}, "save it as plain LoRA"),
        ({"init_lora_weights": "olora"}, "save it as plain LoRA"),
        ({"r": 4}, "rank 2, not 4"),
        ({"r": "two"}, "r cannot be 'two'"),
        ({"use_dora": True}, "DoRA needs"),
        ({"rank_pattern": {"(": 2}}, "not a usable regular expression"),
        ({"alpha_pattern": {"(a{1000}){1000}": 2}}, "over 1000 characters or repeats"),
        ({"rank_pattern": {"(?V0)(?V1)": 2}}, "not a usable regular expression"),
        pytest.param({"rank_pattern": {"a{" + "9" * 5000: 2}}, "not a usable", id="long repeat"),
    ],
    ids=str,
)
def test_refused_configs(config, cause, compiler, tmp_path):
    with pytest.raises(AdapterRefusedError, match=cause):
        compiler.compile(str(write_lora(tmp_path, GOOD, **config)))


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({f"{LAYER}.input_layernorm.weight": torch.ones(256)}, "weights or norms of the language"),
        ({f"{LAYER}.mlp.up_proj.weight": torch.ones(384, 256)}, "weights or norms of the language"),
        ({"base_model.model.lm_head.weight": torch.ones(999, 256)}, "resized vocabulary"),
        ({"base_model.model.v_head.weight": torch.ones(1, 256)}, "no counterpart"),
        (lora_pair("vision_model.embeddings.patch_embedding", 128, 3), "other than a linear layer"),
        (lora_pair(f"{LAYER}.self_attn.qkv_proj", 512, 256), "other tensors change too"),
        (lora_pair(f"{LAYER}.mlp.up_proj", 192, 128), "wrong shape"),
        ({f"{LAYER}.mlp.up_proj.lora_A.weight": torch.ones(2, 256)}, "needs lora_A, lora_B"),
        ({f"{LAYER}.mlp.up_proj.bias": torch.full((384,), torch.nan)}, "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_tensors_are_named(tensors, cause, compiler, tmp_path):
    with pytest.raises(AdapterRefusedError, match=cause) as caught:
        compiler.compile(str(write_lora(tmp_path, GOOD | tensors)))
    assert any(key in str(caught.value) for key in [*tensors, *GOOD])


def test_a_number_too_large_for_half_precision_is_refused(compiler, tmp_path):
    with pytest.raises(AdapterRefusedError, match="not finite"):
        compiler.compile(str(write_lora(tmp_path, GOOD, lora_alpha=1e300)))


def test_ia3_on_the_input_of_part_of_a_fused_projection(compiler, tmp_path):
    tensors = {f"{LAYER}.mlp.up_proj.ia3_l": torch.full((1, 256), 2.0)}
    with pytest.raises(AdapterRefusedError, match="only a part of a fused projection"):
        compiler.compile(str(write_lora(tmp_path, tensors, peft_type="IA3")))


def test_a_saved_copy_of_the_bases_head_costs_nothing(compiler, checkpoint, tmp_path):
    head = checkpoint.read_weights()["lm_head.weight"]
    for factor, cost in ((1, 0), (2, head.numel())):
        tensors = GOOD | {"base_model.model.lm_head.weight": (head * factor).bfloat16()}
        assert compiler.compile(str(write_lora(tmp_path, tensors))).replaced_values == cost


def test_pickled_code_is_never_run(compiler, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (write_lora(tmp_path) / WEIGHTS).unlink()
    torch.save({"x": Payload()}, tmp_path / "adapter_model.bin")
    with pytest.raises(AdapterRefusedError, match="pickled code"):
        compiler.compile(str(tmp_path))
    assert not (tmp_path / "ran").exists()


def pickle_weights(folder, tensors):
    (folder / WEIGHTS).unlink()
    torch.save(tensors, folder / "adapter_model.bin")
    return folder


@pytest.mark.parametrize("dtype", [torch.bits8, torch.float4_e2m1fn_x2, torch.qint8], ids=str)
def test_a_second_value_of_a_type_that_cannot_be_compared(dtype, compiler, tmp_path):
    twin = {f"{QUERY}.lora_A.default.weight": torch.zeros(2, 256, dtype=torch.uint8).view(dtype)}
    with pytest.raises(AdapterRefusedError, match="two values"):
        compiler.compile(str(pickle_weights(write_lora(tmp_path), GOOD | twin)))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_nested_tensor(compiler, tmp_path):
    nested = {f"{QUERY}.bias": torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])}
    with pytest.raises(AdapterRefusedError, match="named tensors and nothing else"):
        compiler.compile(str(pickle_weights(write_lora(tmp_path), nested)))


def test_pickled_attributes_do_not_hide_a_tensors_methods(compiler, tmp_path):
    tensors = {name: tensor.clone() for name, tensor in GOOD.items()}
    tensors[f"{QUERY}.lora_A.weight"].detach = None
    assert compiler.compile(str(pickle_weights(write_lora(tmp_path), tensors))).rank == 2


def test_empty_tensors_of_a_huge_shape(compiler, tmp_path):
    pair = {"lm_head.lora_A": torch.empty(0, 2**40), "lm_head.lora_B": torch.empty(2**40, 0)}
    with pytest.raises(AdapterRefusedError, match="wrong shape"):
        compiler.compile(str(write_lora(tmp_path, pair)))


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("added_tokens.json", {"\ud800": 5}),
        ("special_tokens_map.json", {"eos_token": "\ud800"}),
        ("tokenizer.json", {"added_tokens": [{"content": "\ud800"}]}),
        ("tokenizer_config.json", {"added_tokens_decoder": {"5": {"content": "\ud800"}}}),
    ],
)
def test_a_token_with_a_lone_surrogate(file, content, compiler, tmp_path):
    (write_lora(tmp_path) / file).write_text(json.dumps(content))
    with pytest.raises(AdapterRefusedError, match=r"'\\ud800' is not valid Unicode"):
        compiler.compile(str(tmp_path))


@pytest.mark.xfail(strict=True, reason="ChatTemplate lets ValueError and TypeError through.")
@pytest.mark.parametrize("expression", ["9" * 5000, "x[{[]: 1}]"], ids=["long", "unhashable"])
def test_a_template_with_a_constant_that_jinja_cannot_compile(expression, compiler, tmp_path):
    (write_lora(tmp_path) / "chat_template.jinja").write_text("{{ " + expression + " }}")
    with pytest.raises(AdapterRefusedError, match="not valid Jinja"):
        compiler.compile(str(tmp_path))


@pytest.mark.xfail(strict=True, reason="Location lets the RuntimeError of expanduser through.")
def test_a_path_in_the_home_of_an_unknown_user(compiler):
    with pytest.raises(AdapterRefusedError, match="There is no folder"):
        compiler.compile("~no-such-user/adapter")


def test_a_git_lfs_pointer(compiler, tmp_path):
    (write_lora(tmp_path) / WEIGHTS).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(AdapterRefusedError, match="git lfs pull"):
        compiler.compile(str(tmp_path))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(encoding, compiler, tmp_path):
    clean = compiler.compile(str(write_lora(tmp_path)))
    config = tmp_path / "adapter_config.json"
    config.write_text(config.read_text().replace(",", ",\r\n"), encoding)
    assert compiler.compile(str(tmp_path)).file.read_bytes() == clean.file.read_bytes()


def test_the_digest_is_of_the_content_alone(compiler, tmp_path):
    first = write_lora(tmp_path / "first")
    moved = shutil.copytree(first, tmp_path / "moved")
    (moved / "README.md").write_text("Notes.")
    folders = [
        first,
        moved,
        write_lora(tmp_path / "b", seed=1),
        write_lora(tmp_path / "c", lora_alpha=5),
    ]
    digests = [compiler.compile(str(folder)).digest for folder in folders]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


def test_a_hub_id(compiler, tmp_path, monkeypatch):
    snapshots = {"acme/receipts": write_lora(tmp_path)}
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: snapshots[name])
    assert compiler.compile("acme/receipts").digest == compiler.compile(str(tmp_path)).digest
    with pytest.raises(AdapterRefusedError, match="check the name"):
        compiler.compile("acme/missing")


def served_whole_or_refused(compiler, folder):
    with contextlib.suppress(AdapterRefusedError):
        for delta in NormalForm.load(compiler.compile(str(folder)).file).deltas:
            assert all(tensor.isfinite().all() for tensor in delta.tensors.values())
            assert delta.a is None or (delta.b @ delta.a).shape == (256, 256)


@pytest.mark.parametrize("file", [WEIGHTS, "adapter_model.bin", "adapter_config.json"])
@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(0, 400), st.binary(max_size=4), st.integers(0, 4)),
        min_size=1,
        max_size=3,
    )
)
def test_a_damaged_file_is_served_or_refused(file, compiler, tmp_path, edits):
    write_lora(tmp_path)
    if file.endswith(".bin"):
        torch.save(load_file(tmp_path / WEIGHTS), tmp_path / file)
        (tmp_path / WEIGHTS).unlink()
    content = bytearray((tmp_path / file).read_bytes())
    for position, inserted, removed in edits:
        content[position : position + removed] = inserted
    (tmp_path / file).write_bytes(content)
    served_whole_or_refused(compiler, tmp_path)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("q_proj"), inner),
    max_leaves=3,
)
config_keys = st.sampled_from(
    [
        *("peft_type", "r", "init_r", "lora_alpha", "use_rslora", "init_lora_weights"),
        *("rank_pattern", "alpha_pattern", "modules_to_save"),
    ]
)


@given(st.dictionaries(config_keys, json_values, max_size=2))
def test_any_config_is_served_or_refused(compiler, tmp_path, config):
    served_whole_or_refused(compiler, write_lora(tmp_path, GOOD, **config))


@given(
    st.dictionaries(
        st.sampled_from(
            [
                "lora_A.weight",
                "lora_B.weight",
                "lora_B.bias",
                "lora_E",
                "ia3_l",
                "lora_magnitude_vector",
                "weight",
                "bias",
            ]
        ),
        st.builds(
            torch.ones,
            st.lists(st.sampled_from([0, 1, 2, 256]), max_size=2),
            dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.int8, torch.float64]),
        ),
    ),
    st.sampled_from([{}, {"use_dora": True}, {"peft_type": "ADALORA"}, {"peft_type": "IA3"}]),
)
def test_any_tensors_are_served_or_refused(compiler, tmp_path, tensors, config):
    named = {f"{QUERY}.{role}": tensor for role, tensor in tensors.items()}
    served_whole_or_refused(compiler, write_lora(tmp_path, named, **config))


def test_check_reports_what_serve_would_do(tiny_model, tmp_path, capsys):
    tower = lora_pair("model.vision_model.encoder.layers.1.mlp.fc1", 192, 128)
    good, bad = write_lora(tmp_path / "good", GOOD | tower), write_lora(tmp_path / "bad", GOOD, r=3)
    assert main(["check", str(tiny_model), str(good), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["kind"], report["rank"]) == ("LoRA", 2)
    assert {part: n for part, n in report["tensors"].items() if n} == {"language": 2, "tower": 2}
    assert report["memory_bytes"] == 2 * sum(t.numel() for t in (GOOD | tower).values())
    assert main(["check", str(tiny_model), str(good)]) == 0
    assert "language 2, tower 2" in capsys.readouterr().out
    assert main(["check", str(tiny_model), str(bad)]) == 1
    assert "rank 2, not 3" in capsys.readouterr().out
    assert main(["check", str(good), str(good)]) == 2
    assert "it is an adapter" in capsys.readouterr().err


@pytest.mark.parametrize("pattern", ["_orig_mod.model.layers.0.self_attn.q_proj", "^_orig_mod.*"])
def test_patterns_see_a_wrapped_models_paths(pattern, compiler, tmp_path):
    tensors = lora_pair("base_model.model._orig_mod.model.layers.0.self_attn.q_proj", 256, 256)
    write_lora(tmp_path, tensors, r=8, rank_pattern={pattern: 2}, alpha_pattern={pattern: 64})
    [delta] = NormalForm.load(compiler.compile(str(tmp_path)).file).deltas
    assert torch.equal(delta.b, list(tensors.values())[1] * 32)


def test_a_compiler_bug_is_not_a_refusal(tiny_model, client, root, monkeypatch, capsys):
    monkeypatch.setattr("lorascope.adapters.compile.compiler.normalize", lambda *_: 1 / 0)
    folder = str(write_lora(root / ".unlucky"))  # The watcher passes over hidden folders.
    assert main(["check", str(tiny_model), folder]) == 2
    logged, _, message = capsys.readouterr().err.partition("lorascope: ")
    assert "Traceback" in logged
    assert "ZeroDivisionError" in logged
    assert message.startswith("A bug in Lorascope")
    reply = client.post("/v1/load_lora_adapter", json={"lora_name": "a", "lora_path": folder})
    assert (reply.status_code, reply.json()["error"]["message"]) == (500, message.strip())


def test_a_failure_to_save_can_be_retried(compiler, tmp_path, monkeypatch):
    save = NormalForm.save
    monkeypatch.setattr(NormalForm, "save", lambda form, _: save(form, tmp_path / "gone" / "file"))
    with pytest.raises(AdapterCopyError):
        compiler.compile(str(write_lora(tmp_path)))


def test_a_checkpoint_that_is_still_being_written_is_passed_over(compiler, tmp_path):
    complete = write_lora(tmp_path / "checkpoint-9")
    (write_lora(tmp_path / "checkpoint-10", seed=1) / "adapter_config.json").unlink()
    assert compiler.compile(str(tmp_path)).digest == compiler.compile(str(complete)).digest


def test_xcomposer2s_partial_lora_cannot_be_tuned(tmp_path, capsys):
    pair = lora_pair("model.layers.0.attention.wo.Plora_A", RANK, 256)
    model, adapter = XCOMPOSER2.write(tmp_path / "model"), write_lora(tmp_path / "adapter", pair)
    assert main(["check", str(model), str(adapter)]) == 1
    assert "tune the Partial-LoRA matrices" in capsys.readouterr().out
