"""promtool on the rules, the dashboard's queries, and a real server's metrics."""

import json
import subprocess
from pathlib import Path

from tests.support.containers import ROOT
from tests.support.images import blotches, user
from tests.support.server import eventually, serving

FILES = ROOT / "deploy/chart/files"
PARSED_WITH_COMPLAINTS = 3


def promtool(*words, given=None):
    result = subprocess.run(["promtool", *words], input=given, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_the_alerts_fire_when_they_should_and_only_then():
    for words in (
        ("check", "rules", FILES / "alerts.yaml"),
        ("test", "rules", Path(__file__).with_name("alerts_test.yaml")),
    ):
        status, output = promtool(*words)
        assert status == 0, output


def test_the_dashboards_queries_parse(tmp_path):
    panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "1m") for p in panels for t in p["targets"]]
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    status, output = promtool("check", "rules", tmp_path / "rules")
    assert status == 0, output


def test_the_metrics_have_no_fault_but_in_the_names_that_vllm_chose(tiny_model, peft_adapters):
    name = 'odd "name" \\ é'
    with serving(tiny_model, "--lora-modules", f"{name}={peft_adapters}/tower") as server:
        server.chat(name, [user(blotches(1), "What?")])
        server.http.get("/nothing")
        eventually(lambda: server.metric("lorascope_refusals_total"))
        assert server.metric("lorascope_requests_total", model=name) == 1
        text = server.http.get("/metrics").text
    status, complaints = promtool("check", "metrics", given=text)
    assert status == PARSED_WITH_COMPLAINTS
    assert [line for line in complaints.splitlines() if not line.startswith("vllm:")] == []
    others = "".join(line for line in text.splitlines(keepends=True) if "vllm:" not in line)
    assert promtool("check", "metrics", given=others) == (0, "")
