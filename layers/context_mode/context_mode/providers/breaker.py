"""A circuit breaker for one model, shared by every instance through one item of the table.

An ordinary turn writes nothing, so the item sees failures but no successes, and under heavy traffic a count
of all failures would trip on a healthy model. An instance therefore reports a failure only if the model did
not answer its previous call either, and clears the count with its next success.
"""

import math
import time

from context_mode.core.errors import ModelUnreachable, StoreUnavailable
from context_mode.observe import Trace
from context_mode.store.service_state import PARTITION, ServiceState
from context_mode.store.table import ConditionFailed, Item

THRESHOLD = 5
"""Reported failures that open the breaker. A call that fails after its retry is one failure."""
WINDOW_SECONDS = 300.0
"""They must fall within this time, which is long enough for failures that each take a timeout or two."""
OPEN_SECONDS = 30.0

_CLOSED: Item = {"failures": 0, "counted_from": 0, "open_until": 0, "changed": 0}


class Breaker:
    """Times in the item are epoch milliseconds. Trouble with the store never reaches the caller."""

    def __init__(self, state: ServiceState, name: str) -> None:
        self._state = state
        self._key = (PARTITION, f"breaker#{name}")
        self._known = _CLOSED
        """The item as our last write found or left it, which can be newer than the cached copy."""
        self._answered = False
        self._reported = False

    def admit(self, trace: Trace) -> bool:
        """Raises while open. Returns whether this call is the one probe that may close it."""
        until, now = self._current(trace)["open_until"], _now()
        if not until:
            return False
        if until <= now:
            # Moving the time on is the claim: others stay out, and a probe that dies is soon replaced.
            claim = self._write(trace, "open_until = :seen", {"seen": until}, open_until=_now(OPEN_SECONDS))
            if claim is not False:
                return True
            until = self._known["open_until"]
            if until <= now:
                return False
        trace.count("BreakerOpen")
        seconds = math.ceil((until - now) / 1000)
        raise ModelUnreachable("The model is down, and is being left to recover.", retry_after=seconds)

    def succeeded(self, trace: Trace, *, probe: bool) -> None:
        reported, self._reported, self._answered = self._reported, False, True
        if probe:
            self._write(trace, "", {}, open_until=0, failures=0, counted_from=0)
        elif reported:
            self._write(trace, "open_until = :open_until", {}, open_until=0, failures=0, counted_from=0)

    def failed(self, trace: Trace, *, probe: bool) -> None:
        answered, self._answered = self._answered, False
        if probe:
            self._open(trace)
        elif not answered:
            self._reported = True
            self._count(trace)
            if self._known["failures"] >= THRESHOLD and not self._known["open_until"]:
                self._open(trace)

    def _count(self, trace: Trace) -> None:
        start = {"start": _now(-WINDOW_SECONDS)}
        for _ in range(2):  # Another instance may begin the count between these two writes.
            if self._write(trace, "counted_from > :start", start, add_failure=True) is not False:
                return
            if self._known["open_until"]:
                return
            lapsed = "attribute_not_exists(pk) OR (counted_from <= :start AND open_until = :open_until)"
            if self._write(trace, lapsed, start, failures=1, counted_from=_now(), open_until=0) is not False:
                return

    def _open(self, trace: Trace) -> None:
        trace.count("BreakerOpen")
        self._write(trace, "", {}, open_until=_now(OPEN_SECONDS), failures=0, counted_from=0)

    def _current(self, trace: Trace) -> Item:
        try:
            shared = self._state.get(self._key[1])
        except StoreUnavailable as error:
            trace.survive("breaker", error)
            return self._known
        return shared if shared and shared["changed"] > self._known["changed"] else self._known

    def _write(
        self, trace: Trace, condition: str, values: Item, *, add_failure: bool = False, **changes: int
    ) -> bool | None:
        """Whether the condition held, or None if the store is down: then the change holds only here."""
        changes["changed"] = _now()
        expression = "SET " + ", ".join(f"{name} = :{name}" for name in changes)
        if add_failure:
            expression, values = f"{expression} ADD failures :one", {**values, "one": 1}
        try:
            self._known = self._state.table.updated(self._key, expression, condition, **values, **changes)
        except ConditionFailed as refusal:
            self._known = {**(refusal.found or _CLOSED), "changed": changes["changed"]}
            return False
        except StoreUnavailable as error:
            trace.survive("breaker", error)
            self._known = {**self._known, "failures": self._known["failures"] + add_failure, **changes}
            return None
        return True


def _now(ahead: float = 0) -> int:
    return int((time.time() + ahead) * 1000)
