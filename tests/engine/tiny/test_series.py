"""The dashboard, the alerts and the autoscaler ask only for series that the server exports."""

import re

import pytest

from tests.support.containers import ROOT
from tests.support.images import blotches, user
from tests.support.server import eventually


@pytest.mark.parametrize(
    "file", ["files/dashboard.json", "files/alerts.yaml", "templates/autoscaler.yaml"]
)
def test_every_queried_series_is_exported(file, server):
    queried = set(
        re.findall(r"(?:lorascope_|vllm:)\w+", (ROOT / "deploy/chart" / file).read_text())
    )
    assert queried
    server.chat("dora", [user(blotches(1), "What?")])
    server.http.get("/nothing")

    def exported():
        return set(re.findall(r"^[\w:]+", server.http.get("/metrics").text, re.MULTILINE))

    eventually(lambda: queried <= exported(), 5)
