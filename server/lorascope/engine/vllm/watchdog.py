"""Noticing an engine that is stuck, which vLLM takes for a busy one."""

import asyncio

from vllm.v1.metrics.loggers import StatLoggerBase

from lorascope.vllm_compat.protocols import AsyncLLM, SchedulerStats

TICK_SECONDS = 0.25
PING_TICKS = 4


class Watchdog(StatLoggerBase):  # type: ignore[misc]
    """As a stat logger it hears of every step, also of those that only read a long prompt."""

    def __init__(self) -> None:
        self._ticks_since_step = 0
        self._cache_usage = 0.0

    def record(
        self, stats: SchedulerStats | None, iteration: object, *_: object, **__: object
    ) -> None:
        """A step that neither writes a token nor fills the cache has done nothing."""
        usage = stats.kv_cache_usage if stats else self._cache_usage
        if iteration is not None or usage != self._cache_usage:
            self._ticks_since_step, self._cache_usage = 0, usage

    def log_engine_initialized(self) -> None:
        pass

    async def until_failure(self, llm: AsyncLLM, stall_seconds: float) -> bool:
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


async def _ping(llm: AsyncLLM) -> None:
    """The engine answers any call between two steps. A dead one shows in `errored`."""
    await asyncio.gather(llm.is_sleeping(), return_exceptions=True)
