"""Where the daemon is in its life, as /ready reports it."""

import logging

log = logging.getLogger(__name__)


class Status:
    def __init__(self) -> None:
        self.phase = "starting"
        self.is_ready = False

    def enter(self, phase: str) -> None:
        self.phase, self.is_ready = phase, False
        log.info("%s%s.", phase[0].upper(), phase[1:])

    def turn_ready(self) -> None:
        self.phase, self.is_ready = "ready", True
