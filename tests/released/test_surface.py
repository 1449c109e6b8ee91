"""All that was released still works. This file stays for good, and its lists only grow."""

import json
import os
import shutil
import socket
import ssl
from contextlib import chdir, contextmanager
from unittest import mock

import pytest
import yaml
from PIL import Image

from lorascope.cli import verify
from lorascope.cli.main import main
from lorascope.model.families.catalog import choose_family
from tests.released.surface import RELEASE, SURFACE, key_paths, routes_of
from tests.support.adapter_files import write_lora
from tests.support.certificates import write_certificate
from tests.support.containers import ROOT, parse
from tests.support.flags import resolve
from tests.support.images import blotches, data_url, encoded, image_part, user
from tests.support.server import bearer, eventually, free_port, starting

CONFIG = yaml.safe_load((RELEASE / "config.yaml").read_text())
OWN_KEYS = list(CONFIG)[: list(CONFIG).index("headless") + 1]
CHAT = "/v1/chat/completions"
TEMPLATE = "{% for m in messages %}{{ m.role }}={{ m.content }}<end_of_utterance>{% endfor %}"


@pytest.fixture(scope="module", autouse=True)
def _files(tiny_model, tmp_path_factory):
    """What the released config file names, in the working directory."""
    folder = shutil.copytree(RELEASE, tmp_path_factory.mktemp("released"), dirs_exist_ok=True)
    shutil.copytree(tiny_model, folder / "model")
    write_lora(folder / "named")
    write_lora(folder / "adapters/found")
    write_lora(folder / "adapters/.broken", peft_type="LOHA")
    (folder / "media").mkdir()
    (folder / "template.jinja").write_text(TEMPLATE)
    (folder / "api-keys").write_text("from-a-file\n")
    (folder / "admin-keys").write_text("admin-from-a-file\n")
    certificate, key = write_certificate(folder)
    certificate.rename(folder / "certificate.pem")
    key.rename(folder / "key.pem")
    with chdir(folder), mock.patch.dict(os.environ, SSL_CERT_FILE=str(folder / "certificate.pem")):
        yield


def words_of(value):
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else json.dumps(item) for item in items]


@pytest.mark.parametrize("key", OWN_KEYS)
def test_each_config_key_is_also_a_flag_and_a_variable(key, tmp_path):
    value, wanted = CONFIG[key], resolve("--config", "config.yaml")
    others = {name: CONFIG[name] for name in CONFIG if name != key}
    if isinstance(value, bool):
        others[key], flag = not value, [f"--{key}" if value else f"--no-{key}"]
    else:
        flag = [f"--{key}", *words_of(value)]
    (file := tmp_path / "others.yaml").write_text(yaml.safe_dump(others))
    text = " ".join(f"'{word}'" if " " in word else word for word in words_of(value))
    variables = {f"LORASCOPE_{key.upper().replace('-', '_')}": text, "LORASCOPE_CONFIG": str(file)}
    assert key.replace("-", "_") in wanted.model_fields_set
    assert resolve("--config", file, *flag).model_dump() == wanted.model_dump()
    assert resolve(**variables).model_dump() == wanted.model_dump()


def test_what_vllms_users_type():
    settings, _ = parse(["m", *SURFACE["accepted_vllm_flags"]], {"VLLM_API_KEY": "key"})
    assert settings.api_key == ("key",)


@pytest.mark.parametrize("command", SURFACE["other_flags"])
def test_each_commands_own_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(SURFACE["other_flags"][command]) <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("words", "outcome", "report"),
    [
        ("check --config config.yaml", "servable", "check MODEL"),
        ("check model --kv-cache-gib 0.000001", "refused", "check MODEL, refused"),
        ("check model named", "servable", "check MODEL ADAPTER"),
        ("check model adapters/.broken", "refused", "check MODEL ADAPTER, refused"),
        ("check ./gone", "error", None),
        ("verify model media", "refused", "verify, refused"),
        ("verify model ./gone", "error", None),
        ("serve model --port none", "error", None),
    ],
)
def test_exit_codes_and_json_keys(words, outcome, report, capsys):
    """tests/slow checks the keys of a whole verification, and the exit after a signal."""
    command, *others = words.split()
    with mock.patch.dict(os.environ):
        code = main([command, *others, *["--json"] * bool(report)])
    assert code == SURFACE["exit_codes"][command][outcome]
    if report:
        printed = json.loads(capsys.readouterr().out)
        assert set(SURFACE["json_keys"][report]) <= set(key_paths(printed))


def test_the_exit_code_of_each_verdict():
    assert SURFACE["exit_codes"]["verify"].items() <= (verify.EXIT_CODES | {"error": 2}).items()


@pytest.mark.parametrize("name", SURFACE["families"])
def test_a_family_file_can_extend_each_released_family(name, tmp_path):
    (file := tmp_path / "mine.yaml").write_text(f"extends: {name}\nrefusal: null")
    assert choose_family({}, str(file)).name == "mine"


def test_chart_values():
    chart = ROOT / "deploy/chart"
    schema = json.loads((chart / "values.schema.json").read_text())
    assert set(SURFACE["chart_values"]) <= set(
        key_paths(yaml.safe_load((chart / "values.yaml").read_text()))
    )
    assert {path.partition(".")[0] for path in SURFACE["chart_values"]} <= set(schema["properties"])


class TestAServerFromTheReleasedFiles:
    """Its tests run in order, and the last one ends the engine."""

    @pytest.fixture(scope="class")
    @classmethod
    def seen(cls):
        return []

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, seen):
        with starting("--config", "config.yaml", key="from-a-file") as server:
            server.http.event_hooks["response"].append(seen.append)
            server.http.get("/v1/models")
            server.await_readiness()
            yield server

    def test_the_files_are_in_force(self, server):
        body = {"messages": [user(blotches(1), "Hi")]}
        shown = server.http.post(f"{CHAT}/render", json=body).json()
        assert list(server.models()) == ["base", "alias", "found", "named", "other"]
        assert (shown["family"], "<|im_end|>" in shown["stop"]) == ("released", True)
        assert shown["text"].startswith(
            "system=[You read receipts.]<end_of_utterance>user=[<image>][Hi]"
        )

    def test_routes_and_their_fields(self, server):
        today = routes_of(server.http.get("/openapi.json").json())
        gone = [
            (route, part, field)
            for route, parts in SURFACE["routes"].items()
            for part, fields in parts.items()
            for field in set(fields) - set(today[route][part])
        ]
        assert (set(SURFACE["routes"]) - set(today), gone) == (set(), [])
        assert all(server.http.get(page).is_success for page in SURFACE["pages"])

    def test_metrics_and_log_keys(self, server):
        large = blotches(1, (600, 600))
        for model in ("base", "named", "missing"):
            messages = [user(large, large, "Hi", detail="high")]
            body = {"model": model, "messages": messages, "max_tokens": 9, "ignore_eos": True}
            server.http.post(CHAT, json=body | {"unknown": 1})
        eventually(lambda: server.metric("lorascope_refusals_total", status="404"), 5)
        for name, labels in SURFACE["metrics"].items():
            samples = server.samples(name)
            assert {frozenset(sample.labels) for sample in samples} == {frozenset(labels)}, name
            for label, values in labels.items():
                assert set(values) <= {sample.labels[label] for sample in samples}, name
        lines = [line for line in server.log.read_text().splitlines() if line.startswith('{"time"')]
        assert set(SURFACE["log_keys"]) <= {key for line in lines for key in json.loads(line)}

    def test_error_codes_and_headers(self, server, seen):
        def chat(*parts, **fields):
            server.http.post(CHAT, json={"messages": [user(*parts, "Hi")]} | fields)

        chat(functions=[{}])
        chat(max_tokens=9999)
        chat("x" * 2**21)
        for url in (
            *(data_url(b"text"), "ftp://nowhere.invalid/a.png", "data:image/png;base64,?"),
            *(data_url(encoded(Image.new("1", (70_000, 1)))), f"http://127.0.0.1:{free_port()}/"),
        ):
            chat(image_part(url))
        server.http.get("/v1/models", headers=bearer("wrong"))
        broken = {"lora_name": "broken", "lora_path": ".broken"}
        for key in ("first", "admin-from-a-file"):
            server.http.post("/v1/load_lora_adapter", json=broken, headers=bearer(key))
        with stalled_upload(server) as stalled:
            eventually(lambda: chat(n=2, max_tokens=1) or seen[-1].status_code == 429, 5)
            head, _, _ = stalled.recv(4096).partition(b"\r\n")
        eventually(lambda: '"status": 408, "code": "request_timeout"' in server.log.read_text(), 5)
        server.engine_process().kill()
        eventually(lambda: server.http.get("/health").is_error, 10)

        failures = [reply for reply in seen if reply.is_error]
        codes = {reply.json()["error"]["code"]: reply.status_code for reply in failures}
        assert codes | {"request_timeout": int(head.split()[1])} == SURFACE["error_codes"]
        assert set(SURFACE["headers"]) <= {name for reply in seen for name in reply.headers}
        assert server.process.wait(60) == SURFACE["exit_codes"]["serve"]["engine failed"]


@contextmanager
def stalled_upload(server):
    plain = socket.create_connection(("127.0.0.1", server.http.base_url.port), 60)
    with ssl.create_default_context().wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        head = f"POST {CHAT} HTTP/1.1\nhost: a\nauthorization: Bearer first\ncontent-length: 9\n\n"
        connection.sendall(head.replace("\n", "\r\n").encode())
        yield connection
