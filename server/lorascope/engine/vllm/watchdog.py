"""Noticing an engine that is stuck, which vLLM takes for a busy one."""

import asyncio
from typing import Any

from vllm.v1.metrics.loggers import PrometheusStatLogger, StatLoggerBase

TICK_SECONDS = 0.25
PING_TICKS = 4


class Watchdog(StatLoggerBase):  # type: ignore[misc]
    """As a stat logger it hears of every step, also of those that only read a long prompt."""

    def __init__(self) -> None:
        self._ticks_since_step = 0
        self._cache_usage = 0.0

    def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
        """A step that neither writes a token nor fills the cache has done nothing."""
        usage = scheduler_stats.kv_cache_usage if scheduler_stats else self._cache_usage
        if iteration_stats is not None or usage != self._cache_usage:
            self._ticks_since_step, self._cache_usage = 0, usage

    def log_engine_initialized(self) -> None:
        pass

    async def until_failure(self, llm: Any, stall_seconds: float) -> bool:
        """True if the engine is stuck, false if it is dead.

        Time is counted in ticks, so that a pause of this whole machine is no stall. The ping
        shows a stuck engine even after all its clients have given up.
        """
        ping, ticks_since_ping = asyncio.create_task(_ping(llm)), 0
        try:
            while not llm.errored:
                await asyncio.sleep(TICK_SECONDS)
                has_work = llm.get_num_unfinished_requests() > 0
                self._ticks_since_step = self._ticks_since_step + 1 if has_work else 0
                ticks_since_ping += 1
                if ping.done() and ticks_since_ping >= PING_TICKS:
                    ping, ticks_since_ping = asyncio.create_task(_ping(llm)), 0
                waited = max(self._ticks_since_step, 0 if ping.done() else ticks_since_ping)
                if waited * TICK_SECONDS >= stall_seconds:
                    return True
            return False
        finally:
            ping.cancel()


async def _ping(llm: Any) -> None:
    """The engine answers any call between two steps. A dead one shows in `errored`."""
    await asyncio.gather(llm.is_sleeping(), return_exceptions=True)


class BoundedSeries(PrometheusStatLogger):  # type: ignore[misc]
    """vLLM's adapter gauge would keep a series for every combination that it has ever seen."""

    def record(self, scheduler_stats: Any, *others: Any, **named: Any) -> None:
        if self.gauge_lora_info is not None and scheduler_stats is not None:
            self.gauge_lora_info.clear()
        super().record(scheduler_stats, *others, **named)
