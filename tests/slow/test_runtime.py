"""`open_runtime`, as a command with no socket uses it."""

import json
import subprocess
import sys

from tests.support.images import user
from tests.support.reference import Reference, load_model

# Twice, since the first must leave nothing behind that hinders the second.
PROGRAM = """
import asyncio, json, sys
import psutil
from lorascope.config.settings import EngineFlags, Settings
from lorascope.core.request import Chat, Message, Sampling, Stopping
from lorascope.runtime.start import open_runtime

async def ask(model):
    flags = EngineFlags({"dtype": "float32"})
    settings = Settings(model=sys.argv[1], lora_modules=f"tuned={sys.argv[2]}", engine_flags=flags)
    options = {"model": model, "sampling": Sampling(temperature=0), "stopping": Stopping(8)}
    async with open_runtime(settings) as runtime:
        assert not [c for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        async with runtime.pipeline.answer(Chat((Message("user", ("Hi",)),), **options)) as reply:
            return "".join([output.text async for output in reply.outputs])

print(json.dumps([asyncio.run(ask(model)) for model in (None, "tuned")]))
"""


def test_the_pipeline_answers_as_peft_does(tiny_model, peft_adapters):
    adapter, reference = peft_adapters / "language", Reference(tiny_model)
    command = [sys.executable, "-c", PROGRAM, tiny_model, adapter]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout
    inputs = reference.inputs([user("Hi")])

    def generated(tuned):
        ids = load_model(tiny_model, tuned).generate(**inputs, do_sample=False, max_new_tokens=8)
        return reference.processor.decode(ids[0, -8:], skip_special_tokens=True)

    expected = [generated(None), generated(adapter)]
    assert json.loads(printed.splitlines()[-1]) == expected
    assert expected[0] != expected[1]
