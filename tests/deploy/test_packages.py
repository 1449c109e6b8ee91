"""Installed outside the checkout, by the manual's commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.containers import ROOT
from tests.support.images import user, word
from tests.support.server import serving

TOOLS = Path(sys.executable).parent
MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def from_git(folder):
    return f"git+{ROOT.as_uri()}"


def from_a_wheel(folder):
    subprocess.run([TOOLS / "uv", "build", "--quiet", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl")).as_uri()


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_it_reads_a_word(source, tmp_path, monkeypatch):
    manual = (ROOT / "docs/configuration.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
    [commands] = [block for block in blocks if "$SOURCE" in block]
    variables = {"SOURCE": source(tmp_path), "PATH": f"{os.environ['PATH']}:{TOOLS}"}
    monkeypatch.chdir(tmp_path)
    subprocess.run(["bash", "-ec", commands], env=os.environ | variables, check=True)
    with serving(MODEL, command=[tmp_path / ".venv/bin/lorascope"]) as server:
        answer = server.answer(MODEL, [user(word("TIGER"), "What word is this?", detail="low")])
        assert server.http.get("/").is_success
        assert "could not be built" not in server.log.read_text()  # The C++ files are there.
    assert "tiger" in answer.lower()
