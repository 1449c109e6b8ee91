"""What the image, the Compose file and the manifests pass to the command line."""

import json
import re

import yaml

from tests.support.containers import ROOT, parse, parse_container


def test_both_images():
    stages = re.findall(
        r"FROM \$\{\w+\} AS \w+\n(.*?\nENTRYPOINT .*?\])",
        (ROOT / "Dockerfile").read_text(),
        re.DOTALL,
    )
    [stage] = set(stages)
    words = [
        word
        for line in re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", stage, re.M)
        for word in json.loads(line)
    ]
    variables = dict(re.findall(r"(\w+)=(\S+)", re.search(r"^ENV (.*)", stage, re.M)[1]))
    settings, _ = parse(words[2:], variables | {"LORASCOPE_MODEL": "m"})
    assert (len(stages), words[:2]) == (2, ["lorascope", "serve"])
    assert (settings.host, f"EXPOSE {settings.port}" in stage) == ("0.0.0.0", True)


def test_the_compose_file(tmp_path):
    for service in yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"].values():
        words = [tmp_path if word == "/adapters" else word for word in service["command"]]
        settings, _ = parse(words, dict.fromkeys(service["environment"], "key"))
        assert (settings.api_key, settings.lora_dir) == (("key",), (tmp_path,))
        assert settings.drain_seconds < int(service["stop_grace_period"].removesuffix("s"))


def test_the_plain_manifests(tmp_path):
    things = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
    [pod] = [thing["spec"]["template"]["spec"] for thing in things if thing["kind"] == "Deployment"]
    settings, _ = parse_container(pod, things, tmp_path)
    [container] = pod["containers"]
    waited = container["lifecycle"]["preStop"]["sleep"]["seconds"] + settings.drain_seconds
    assert (settings.host, settings.port) == ("0.0.0.0", container["ports"][0]["containerPort"])
    assert waited < pod["terminationGracePeriodSeconds"]
