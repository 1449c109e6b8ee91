"""Two replicas behind nginx on one adapter folder. No request may fail."""

import asyncio
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager

from tests.soak.traffic import SWAPPED, VERSIONS, publish
from tests.support.containers import ROOT
from tests.support.server import eventually, free_port, serving

MAX_SECONDS = 900


@contextmanager
def nginx(folder, *ports):
    site = (ROOT / "deploy/nginx.conf").read_text()
    for default, port in enumerate(ports, 8000):
        site = site.replace(f":{default}", f":{port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
    # Run as root, nginx looks up a group `nobody`, which Debian lacks.
    user = "user root;" if os.geteuid() == 0 else ""
    main = f"{user} daemon off; master_process off; pid {folder}/pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths}\n{site} }}")
    with subprocess.Popen(["nginx", "-e", folder / "errors", "-c", folder / "nginx.conf"]) as proxy:
        try:
            eventually((folder / "pid").exists)
            yield f"http://127.0.0.1:{ports[0]}"
        finally:
            proxy.terminate()


def test_a_rolling_restart_and_a_new_version(flags, traffic, lora_dir, peft_adapters, tmp_path):
    front, *ports = (free_port() for _ in range(3))
    with ExitStack() as stack:

        def start(port):
            return stack.enter_context(serving(*flags, "--port", port))

        def await_traffic(replica):
            eventually(lambda: replica.metric("lorascope_requests_total", model=SWAPPED) > 20, 120)

        def operate():
            for version, old, port in zip(VERSIONS[1:], replicas, ports, strict=True):
                await_traffic(old)
                publish(peft_adapters / version, lora_dir / SWAPPED)
                old.process.terminate()
                assert old.process.wait(60) == 0
                await_traffic(start(port))

        async def under_load(url):
            work, end = (
                asyncio.create_task(asyncio.to_thread(operate)),
                time.monotonic() + MAX_SECONDS,
            )
            await traffic.run(
                url, 6, ["plain", "streamed"], lambda: work.done() or time.monotonic() > end
            )
            await work

        replicas = [start(port) for port in ports]
        asyncio.run(under_load(stack.enter_context(nginx(tmp_path, front, *ports))))
    print(f"Outcomes: {dict(traffic.outcomes)}.")
    assert {outcome for _, outcome in traffic.outcomes} == {200}
    assert set(VERSIONS) <= set(traffic.versions_seen)
