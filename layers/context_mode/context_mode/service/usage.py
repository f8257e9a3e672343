"""Accounting: every model call is charged to the quotas and the usage of whoever caused it."""

import time
from collections.abc import Callable, Sequence

from context_mode.access.callers import Caller
from context_mode.core.errors import StoreUnavailable
from context_mode.core.replies import Usage
from context_mode.observe import Trace
from context_mode.service.requests import Page
from context_mode.service.wiring import Services
from context_mode.store.usage import DAY, KEPT_DAYS, Ledger, Payer, Used

__all__ = ["KEPT_DAYS", "Used"]

_PAGE_SECONDS = 5
"""A tenant's report ends with the day that takes it past this."""


def log_names(who: Caller | Payer) -> dict[str, str]:
    """How a log line names the tenant, and the end user by hash."""
    payer = who if isinstance(who, Payer) else Payer.of(who)
    return {name: value for name, value in (("tenant", payer.tenant), ("user", payer.user)) if value}


def check(services: Services, caller: Caller) -> None:
    """Raise if a quota is spent."""
    services.quotas.check(Payer.of(caller), time.time())


def checking(services: Services, caller: Caller) -> Callable[[], None]:
    """Begin `check` beside the caller's next read. Calling the result raises what it did."""
    return services.ahead(check, services, caller) if Payer.of(caller).quotas else lambda: None


def charge(
    services: Services,
    caller: Caller,
    profile: str,
    spent: Sequence[Usage],
    embedded: Sequence[Usage],
    trace: Trace,
    *,
    answered: bool,
) -> None:
    """Count what a turn's calls used, and the turn itself if it was `answered`. Never fails it.

    Its question's embedding counts as background work, as its messages' do.
    """
    read, written = _totals(spent)
    cached = sum(usage.cache_read_tokens for usage in spent)
    used = Used(today(), profile, int(answered), read, cached, written, *_totals(embedded))
    _record(services, Payer.of(caller), used, [*spent, *embedded], trace)


def charge_background(services: Services, payer: Payer, profile: str, spent: Sequence[Usage], trace: Trace) -> None:
    read, written = _totals(spent)
    used = Used(today(), profile, background_input_tokens=read, background_output_tokens=written)
    trace.count("BackgroundTokens", read + written)
    if payer.tenant:
        _record(services, payer, used, spent, trace)


def _totals(spent: Sequence[Usage]) -> tuple[int, int]:
    return sum(usage.input_tokens for usage in spent), sum(usage.output_tokens for usage in spent)


def _record(services: Services, payer: Payer, used: Used, spent: Sequence[Usage], trace: Trace) -> None:
    try:
        services.quotas.charge(payer, sum(_totals(spent)), time.time())
    except StoreUnavailable as error:
        trace.survive("charge", error)
    try:
        Ledger(services.table).add(payer, used)
    except StoreUnavailable as error:
        trace.survive("usage", error)


def report(services: Services, caller: Caller, first: int, last: int) -> Page[Used]:
    """The end user's rows, or without one the tenant's, newest day first. A page holds whole days."""
    started, payer, ledger = time.time(), Payer.of(caller), Ledger(services.table)
    days = range(min(last, today()), max(first - 1, today() - KEPT_DAYS), -1)
    if payer.user or not days:
        return Page(ledger.of_user(payer, days), False)
    rows: list[Used] = []
    for sums in ledger.of_tenant(payer.tenant, days, started):
        rows += sums
        if sums and sums[0].day > days[-1] and time.time() - started > _PAGE_SECONDS:
            return Page(rows, True)
    return Page(rows, False)


def history(services: Services, caller: Caller) -> Sequence[Used]:
    """All of an end user's rows."""
    return report(services, caller, 0, today()).entries


def forget(services: Services, caller: Caller) -> None:
    """An end user's rows go. What they used stays in the tenant's sums, and in that day's quota."""
    Ledger(services.table).disown(Payer.of(caller), today())


def today() -> int:
    return int(time.time() // DAY)
