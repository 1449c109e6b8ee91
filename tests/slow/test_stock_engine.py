"""A vLLM that is not ours, in the same environment."""

import os
import subprocess
import sys
from importlib.metadata import distribution

STOCK_ENGINE = """
import sys
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.plugins import load_general_plugins

load_general_plugins()
config = AsyncEngineArgs(model=sys.argv[1], enable_lora=True).create_engine_config()
assert not config.parallel_config.worker_cls.startswith("lorascope.")
assert config.scheduler_config.scheduler_cls is None
assert "lorascope" not in sys.modules
"""


def test_a_stock_engine_in_this_environment_never_imports_us(tiny_model):
    assert [each.group for each in distribution("lorascope").entry_points] == ["console_scripts"]
    # Tests that plan an engine in this process leave our logging config in its variables.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("VLLM_")}
    subprocess.run([sys.executable, "-c", STOCK_ENGINE, tiny_model], env=environment, check=True)
