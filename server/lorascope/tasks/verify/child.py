"""A `lorascope serve` of our own, on loopback, which never outlives us."""

import ctypes
import os
import re
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import yaml

from lorascope.config.settings import EngineFlags, Settings
from lorascope.core.errors import EngineError
from lorascope.core.processes import OWNER_VARIABLE

POLL_SECONDS = 0.1
STOP_SECONDS = 30
SHOWN_LOG_LINES = 20
PR_SET_PDEATHSIG = 1


@contextmanager
def serving(settings: Settings, scratch: Path) -> Iterator[httpx.Client]:
    key, config, log = secrets.token_hex(), scratch / "serve.yaml", scratch / "serve.log"
    own = {"port": 0, "api_key": key, "request_log": False, "drain_seconds": 0}
    flags, ours = settings.engine_flags, settings.model_dump(mode="json", exclude_unset=True)
    config.write_text(yaml.safe_dump(flags.config | ours | own))
    with _running(["--config", str(config), *flags.command_line], flags, log) as process:
        # No time limit, since the server has a watchdog; and no proxy.
        headers = {"authorization": f"Bearer {key}"}
        with httpx.Client(headers=headers, timeout=None, trust_env=False) as http:
            while not _is_ready(http, log):
                if process.poll() is not None:
                    raise _failure("did not start", log)
                time.sleep(POLL_SECONDS)
            try:
                yield http
            except httpx.HTTPError as error:
                raise _failure("failed while it answered", log) from error


@contextmanager
def _running(words: list[str], flags: EngineFlags, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "lorascope.cli", "serve", *words],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=_environment(flags),
            start_new_session=True,
            # It must also end if we are killed outright.
            preexec_fn=partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()  # Its janitor ends the engine.
        process.wait()


def _environment(flags: EngineFlags) -> dict[str, str]:
    """Without the variables for our own settings, which would outrank the config file."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("LORASCOPE_") and name not in ("VLLM_API_KEY", OWNER_VARIABLE)
    }
    return kept | {f"LORASCOPE_{name.upper()}": value for name, value in flags.environment.items()}


def _is_ready(http: httpx.Client, log: Path) -> bool:
    if address := re.search(r"Listening on (\S+)\.\n", log.read_text(errors="replace")):
        http.base_url = httpx.URL(address[1])
        with suppress(httpx.TransportError):
            return http.get("/ready", timeout=STOP_SECONDS).is_success
    return False


def _failure(what: str, log: Path) -> EngineError:
    lines = log.read_text(errors="replace").splitlines()[-SHOWN_LOG_LINES:]
    return EngineError("\n  ".join([f"The server {what}. Its log ends:", *lines]))
