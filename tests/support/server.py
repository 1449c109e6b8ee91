"""The real daemon, started as a user would start it, and a client for it."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

LORASCOPE = str(Path(sys.executable).with_name("lorascope"))
START_SECONDS = 600


class Client:
    def __init__(self, url):
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=300)
        self.sdk = openai.OpenAI(
            base_url=f"{url}/v1", api_key="none", max_retries=0, _strict_response_validation=True
        )

    def chat(self, model, messages, **fields):
        """Greedy and short unless told otherwise. vLLM's own fields may be given by name."""
        stream = fields.pop("stream", False)
        fields = {"temperature": 0, "max_tokens": 8} | fields
        return self.sdk.chat.completions.create(
            model=model, messages=messages, stream=stream, extra_body=fields
        )

    def answer(self, model, messages, **fields):
        return self.chat(model, messages, **fields).choices[0].message.content

    def models(self):
        return {card["id"]: card for card in self.http.get("/v1/models").json()["data"]}

    def load(self, name, path, **fields):
        body = {"lora_name": name, "lora_path": str(path), **fields}
        return self.http.post("/v1/load_lora_adapter", json=body)

    def unload(self, name):
        return self.http.post("/v1/unload_lora_adapter", json={"lora_name": name})

    def samples(self, name):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name):
        return sum(sample.value for sample in self.samples(name))


class Server(Client):
    def __init__(self, url, process, log):
        super().__init__(url)
        self.process = process
        self.log = log


@contextmanager
def serving(*arguments, **environment):
    with TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        with log.open("w") as file:
            process = subprocess.Popen(
                [LORASCOPE, "serve", *map(str, arguments), "--port", "0"],
                stdout=file,
                stderr=file,
                env=os.environ | environment,
            )

        def announced_url():
            assert process.poll() is None, f"The server exited:\n{log.read_text()}"
            return re.search(r"ready at (http://\S+)/v1", log.read_text())

        try:
            yield Server(eventually(announced_url, START_SECONDS)[1], process, log)
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
                print(log.read_text())


def eventually(probe, seconds=60):
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"Still false after {seconds} seconds."
        time.sleep(0.02)
    return value
