"""llama.cpp as a peer: its files for our model, its server, and how that was built."""

import json
import re
import subprocess
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks import servers
from lorascope.engine.vllm.cpu import usable_cores

PREPROCESSOR = "preprocessor_config.json"


@dataclass(frozen=True)
class LlamaCpp:
    program: Path
    converter: Path
    folder: Path  # For the converted files.

    @property
    def build(self) -> str:
        said = subprocess.run([self.program, "--version"], capture_output=True, text=True)
        cache = self.program.parents[1] / "CMakeCache.txt"
        settings = cache.read_text() if cache.exists() else ""
        options = re.findall(r"(?m)^(CMAKE_BUILD_TYPE|GGML_NATIVE):\w+=(.*)", settings)
        how = ", ".join(map("=".join, options)) or "with options that are not recorded"
        return f"{'; '.join((said.stdout + said.stderr).splitlines()[-2:])}; {how}"

    def convert(self, number_format: str, longest_edge: int) -> None:
        model = self.folder / number_format
        model.mkdir()
        saved = Path(snapshot_download(servers.MODEL, allow_patterns=["*.json", "*.safetensors"]))
        for file in saved.iterdir():
            (model / file.name).symlink_to(file)
        sizes = json.loads((saved / PREPROCESSOR).read_text())
        (model / PREPROCESSOR).unlink()
        (model / PREPROCESSOR).write_text(
            json.dumps(sizes | {"size": {"longest_edge": longest_edge}})
        )
        command = [sys.executable, self.converter, model, "--outtype", number_format, "--outfile"]
        for rest in ([model / "text.gguf"], [model / "mmproj.gguf", "--mmproj"]):
            subprocess.run([*command, *rest], check=True, capture_output=True)

    def serving(self, number_format: str, *flags: str) -> AbstractContextManager[servers.Server]:
        model, threads = self.folder / number_format, len(usable_cores())
        files = "--model", f"{model}/text.gguf", "--mmproj", f"{model}/mmproj.gguf"
        alone = "--threads", str(threads), "--parallel", "1", "--ctx-size", "2048"
        return servers.running([str(self.program), *files, *alone, *flags], {}, "/health")
