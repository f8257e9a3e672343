"""Carries a response from the thread that makes it to the client."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

Event = MutableMapping[str, Any]
Send = Callable[[Event], Awaitable[None]]

_KEEP_ALIVE = ": keep-alive\n\n"
# A thread is reused, since the tokenizer warms a cache for each. The limit is for the local stack alone.
_THREADS = ThreadPoolExecutor(1_000, thread_name_prefix="turn")


class Ending(NamedTuple):
    """How a response ends: with `json`, unless that is None or the stream has begun; then with `events`."""

    status: int
    headers: Mapping[str, str]
    json: bytes | None = None
    events: str = ""


class Relay:
    """A stream begins with the first `write` or keep-alive. Until then a failure still gets its own status.

    `offer` and `write` are for the worker thread, and never wait for the client.
    """

    def __init__(self, send: Send, headers: Mapping[str, str], keep_alive_seconds: float) -> None:
        self._send = send
        self._headers = headers
        self._stream_headers: Mapping[str, str] = {}
        self._opening: str | None = None
        self._ending: Ending | None = None
        self._begun = False
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()
        self._interval = keep_alive_seconds
        self._last_written = time.monotonic()
        self._timer = self._loop.call_later(self._interval, self._keep_alive)
        self._lock = threading.Lock()
        self._waiting: list[str] = []

    def offer(self, headers: Mapping[str, str], opening: str, *, at_once: bool) -> None:
        """Allow the stream to begin, with these headers and events."""
        self._stream_headers, self._opening = headers, opening
        if at_once:
            self.write(_KEEP_ALIVE)

    def write(self, events: str) -> None:
        if not events:
            return
        self._last_written = time.monotonic()
        with self._lock:
            self._waiting.append(events)
            if len(self._waiting) > 1:
                return  # The loop has been woken for the first, and takes them all.
        self._loop.call_soon_threadsafe(self._woken.set)

    async def run(self, work: Callable[[], Ending]) -> None:
        """Run `work`, which must not raise, to its end on a thread of its own, whatever the client does."""
        _THREADS.submit(lambda: self._loop.call_soon_threadsafe(self._end, work()))
        try:
            while self._ending is None:
                await self._woken.wait()
                self._woken.clear()
                await self._flush()
        finally:
            self._timer.cancel()
        await self._flush()
        if self._begun or self._ending.json is None:
            await self._stream(self._ending.events, more=False)
        else:
            length = {"Content-Length": str(len(self._ending.json))}
            await self._start(self._ending.status, "application/json", {**self._ending.headers, **length})
            await self._deliver({"type": "http.response.body", "body": self._ending.json})

    def _end(self, ending: Ending) -> None:
        self._ending = ending
        self._woken.set()

    def _keep_alive(self) -> None:
        # One timer that looks back costs less than a timer for each chunk.
        wait = self._last_written + self._interval - time.monotonic()
        if wait < 0.005:
            wait = self._interval
            if self._opening is not None:
                self.write(_KEEP_ALIVE)
        self._timer = self._loop.call_later(wait, self._keep_alive)

    async def _flush(self) -> None:
        with self._lock:
            events, self._waiting = "".join(self._waiting), []
        if events:
            await self._stream(events, more=True)

    async def _stream(self, events: str, *, more: bool) -> None:
        if not self._begun:
            self._begun = True
            await self._start(
                200, "text/event-stream; charset=utf-8", {**self._stream_headers, "X-Accel-Buffering": "no"}
            )
            events = f"{self._opening}{events}"
        await self._deliver({"type": "http.response.body", "body": events.encode(), "more_body": more})

    async def _start(self, status: int, content_type: str, further: Mapping[str, str]) -> None:
        headers = {**self._headers, **further, "Content-Type": content_type}
        pairs = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self._deliver({"type": "http.response.start", "status": status, "headers": pairs})

    async def _deliver(self, message: Event) -> None:
        # A server may raise once the client has gone. The function must not end before the turn does.
        with suppress(OSError):
            await self._send(message)
