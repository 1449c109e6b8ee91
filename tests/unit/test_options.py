"""Flags, variables and config files."""

import socket
import subprocess
import sys
from contextlib import nullcontext
from unittest import mock

import pytest

from lorascope.cli import check
from lorascope.cli.main import main
from lorascope.core.errors import StartupError
from lorascope.engine.vllm import cpu
from tests.support.flags import resolve


def test_flags_outrank_variables_which_outrank_the_file(tmp_path):
    (tmp_path / "c.yaml").write_text("model: m\nport: 1\nhost: a\nmax-loras: 1\ndtype: half\n")
    settings = resolve(
        "--config", tmp_path / "c.yaml", "--port=3", LORASCOPE_PORT="2", LORASCOPE_HOST="b"
    )
    assert (settings.model, settings.port, settings.host, settings.max_loras) == ("m", 3, "b", 1)
    assert settings.engine_flags.config == {"dtype": "half"}


def test_vllms_spellings():
    settings = resolve(
        *("m", "--lora_modules", "a=x=y", '{"name": "b", "path": "z"}', "--max_model_len=8k"),
        *("--lora-modules=c=w", "--served-model-name", "one", "two"),
    )
    assert [(m.name, m.path) for m in settings.lora_modules] == [
        ("a", "x=y"),
        ("b", "z"),
        ("c", "w"),
    ]
    assert settings.base_names == ("one", "two")
    assert settings.engine_flags.command_line == ("--max-model-len=8k",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(encoding, tmp_path):
    (tmp_path / "c.yaml").write_bytes("model: é\r\nMax_Loras: 2\r\n".encode(encoding))
    settings = resolve("--config", tmp_path / "c.yaml")
    assert (settings.model, settings.max_loras) == ("é", 2)


def test_a_kubernetes_service_named_like_our_prefix_is_harmless():
    links = {"LORASCOPE_PORT": "tcp://10.0.0.1:80", "LORASCOPE_SERVICE_HOST": "10.0.0.1"}
    settings = resolve("m", **links)
    assert (settings.port, settings.engine_flags.environment) == (8000, {})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "No model is given"),
        (["m", "--port", "eighty"], "--port cannot be 'eighty'"),
        (["m", "--lora-modules", "path/only"], "write NAME=PATH"),
        (["m", "--lora-modules", "a,b=x"], "no comma"),
        (["m", "--lora-modules", "a=x", "a=y"], "'a' is given twice"),
        (["m", "--allowed-media-domains", "https://example.com"], "name alone"),
        (["m", "--default-detail", "auto"], "'low', 'high' or 'original'"),
        (["m", "--lora-dir", "missing"], "no such folder"),
        (["m", "--config", "missing.yaml"], "Cannot read missing.yaml"),
    ],
)
def test_bad_flags(words, message):
    with pytest.raises(StartupError, match=message):
        resolve(*words)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("port: [", "not valid YAML"),
        ("- port", "key: value"),
        ("max_loras: 1\nmax-loras: 2", "'max-loras' is set twice"),
        ("max-loras: 0", "--max-loras cannot be 0"),
    ],
)
def test_bad_config_files(text, message, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(StartupError, match=message):
        resolve("m", "--config", tmp_path / "c.yaml")


def test_a_port_in_use_fails_before_anything_loads(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "m", "--port", str(taken.getsockname()[1])]) == 2
    assert "choose another --host or --port" in capsys.readouterr().err


@pytest.mark.parametrize(
    "names", [["m", "a"], ["--model", "m", "a"], ["m", "a", "--model", "m"]], ids=" ".join
)
def test_check_takes_the_flags_of_serve_also_cut_short(names, monkeypatch):
    def examine(settings, adapter):
        assert (settings.model, adapter, settings.base_names) == ("m", "a", ("base",))
        assert settings.engine_flags.command_line == ("--max-model", "4096")
        return {"servable": True}

    monkeypatch.setattr(check, "using_vllm", lambda *_, **__: nullcontext())
    monkeypatch.setattr(check, "_examine", examine)
    assert main(["check", *names, "--served-model", "base", "--max-model", "4096", "--json"]) == 0


def test_help_imports_no_torch():
    program = "import sys, lorascope.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_containers_limits_are_respected(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000")
    (tmp_path / "memory.max").write_text("1000")
    assert len(cpu.usable_cores(tmp_path)) == 1
    assert cpu.free_memory(tmp_path) < 1000


def test_ranks_share_the_cores():
    assert cpu.thread_environment([0, 1, 2, 3], 1)["OMP_NUM_THREADS"] == "4"
    assert cpu.thread_environment([0, 1, 2, 3], 2) == {"VLLM_CPU_OMP_THREADS_BIND": "0,1|2,3"}


@pytest.mark.parametrize("variable", ["LORASCOPE_MODEL", "LORASCOPE_CONFIG"])
def test_an_empty_variable_does_not_stand_for_the_model(variable, monkeypatch, tmp_path):
    monkeypatch.setenv(variable, "")
    with mock.patch("lorascope.cli.eval_run.evaluate", side_effect=StartupError) as evaluate:
        main(["eval", "base", "tuned", "--data", str(tmp_path / "rows.jsonl")])
    _, adapters, settings = evaluate.call_args.args
    assert (settings.model, adapters) == ("base", ["tuned"])
