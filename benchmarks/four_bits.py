"""SmolVLM's memory in 4 bits against bfloat16, and how close `lorascope check` comes to it."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import servers
from lorascope.core.naming import Part
from lorascope.core.units import MIB
from tests.support.packing import write_packed
from tests.support.server import LORASCOPE, Client

GROUP_SIZE = 64  # The largest that divides this model's width.
FLAGS = ["--dtype", "bfloat16"]


def language_bytes(name: str, model: str) -> float:
    report = json.loads(subprocess.check_output([LORASCOPE, "check", model, "--json", *FLAGS]))
    estimate = report["memory_bytes"]["weights"]
    with servers.lorascope_on(model, FLAGS) as server:
        client = Client(server.url)
        parts = {part: client.metric("lorascope_memory_bytes", use=part.value) for part in Part}
    loaded = sum(parts.values())
    print(
        f"{name}: language layers {parts[Part.LANGUAGE] / MIB:.1f} MiB, all weights "
        f"{loaded / MIB:.1f} MiB, estimate {estimate / MIB:.1f} MiB ({estimate / loaded - 1:+.1%})"
    )
    return parts[Part.LANGUAGE]


def main() -> None:
    with TemporaryDirectory() as scratch:
        packed = Path(scratch, "packed")
        write_packed(servers.MODEL, packed, "gptq", GROUP_SIZE)
        share = language_bytes("4 bits", str(packed)) / language_bytes("bfloat16", servers.MODEL)
    print(f"The 4-bit language layers take {share:.1%} of their bfloat16 memory.")


if __name__ == "__main__":
    main()
