"""Counts of tokens by UTC day: daily quotas, and what each tenant and end user has used, by profile.

    QUOTA#name           D#day          for each key and each end user that has a quota
    USAGE#tenant#shard   day#user       what one end user used that day: the one write of a charge
    USAGE#tenant#shard   day#-lane      the same for requests without an end user, spread over many items
    USAGE#tenant         day            a past day's sums, kept by the first request that asked for them

No item is written by all of a tenant's turns, so none grows hot. The price is that a tenant's day is summed on read.
"""

import heapq
import math
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from context_mode.access.callers import Caller
from context_mode.core.errors import QuotaExceeded
from context_mode.core.text import digest
from context_mode.store import codec
from context_mode.store.table import ConditionFailed, Item, Key, Table

DAY = 86_400
_RECENT = [f"r{place}" for place in range(8)]
"""A counter keeps the ids of its latest additions, newest first."""
_SHIFT = ", ".join(f"{to} = if_not_exists({of}, :id)" for of, to in pairwise(_RECENT))
_NEW = f"NOT ({' OR '.join(f'{name} = :id' for name in _RECENT)})"
KEPT_DAYS = 400
_SHARDS = 8
_LANES = 4
_SETTLED_SECONDS = 600
"""This long after a day's end, no charge to it is still under way."""


class Quota(NamedTuple):
    whose: str
    name: str
    """A digest."""
    tokens: int

    def counter(self, now: float) -> Key:
        return f"QUOTA#{self.name}", f"D#{int(now // DAY)}"


@dataclass(frozen=True, slots=True)
class Payer:
    """Who is charged for model calls. It travels in jobs, so it names no person."""

    tenant: str = ""
    """Blank where nobody is known to have caused the work."""
    user: str = ""
    """A digest of the end user's id, if there is one."""
    quotas: tuple[Quota, ...] = ()

    @classmethod
    def of(cls, caller: Caller) -> "Payer":
        tenant = caller.owner.tenant
        user = caller.owner.user and digest("user", tenant, caller.owner.user)
        quotas = (
            Quota("key", digest("key", tenant, caller.credential), caller.daily_tokens),
            Quota("user", user, caller.user_daily_tokens),
        )
        return cls(tenant, user, tuple(quota for quota in quotas if quota.name and quota.tokens))


class Quotas:
    """A call is checked before it runs and charged after, so the calls that cross the line still finish."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def check(self, payer: Payer, now: float) -> None:
        """Raise if a quota is spent. One read for both quotas; none where neither is set."""
        counters = self._table.get_many(quota.counter(now) for quota in payer.quotas)
        for quota in payer.quotas:
            if counters.get(quota.counter(now), {}).get("spent", 0) >= quota.tokens:
                raise QuotaExceeded(
                    f"This {quota.whose}'s daily quota of {quota.tokens:,} tokens is spent. "
                    "It is renewed at 00:00 UTC.",
                    retry_after=math.ceil(midnight_after(now) - now),
                )

    def charge(self, payer: Payer, tokens: int, now: float) -> None:
        """One write for each quota that is set."""
        for quota in payer.quotas if tokens > 0 else ():
            add_once(self._table, quota.counter(now), {"spent": tokens}, expires=midnight_after(now))


def add_once(table: Table, key: Key, counts: Mapping[str, int], **fixed: Any) -> None:
    """Add to an item's `counts` and set `fixed`, by one write that the SDK may repeat without effect.

    It does repeat one whose acknowledgement was lost. The item knows it again, unless eight others came between.
    """
    sets, adds = "".join(f"{name} = :{name}, " for name in fixed), ", ".join(f"{name} :{name}" for name in counts)
    with suppress(ConditionFailed):
        table.update(key, f"SET {sets}r0 = :id, {_SHIFT} ADD {adds}", _NEW, id=secrets.token_hex(4), **fixed, **counts)


def midnight_after(now: float) -> int:
    return (int(now // DAY) + 1) * DAY


@dataclass(frozen=True, slots=True)
class Used:
    day: int
    """Days since 1970."""
    profile: str
    turns: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    background_input_tokens: int = 0
    background_output_tokens: int = 0


_COUNTS = {each.name: "".join(word[0] for word in each.name.split("_")) for each in fields(Used)[2:]}
"""Attributes are short, so that an item with several profiles is still one write unit: `it_` and the profile's digest
counts input tokens, and `p_` and that digest is its name."""


class Ledger:
    def __init__(self, table: Table) -> None:
        self._table = table

    def add(self, payer: Payer, used: Used) -> None:
        tag = digest(used.profile)[:8]
        counts = {f"{short}_{tag}": count for name, short in _COUNTS.items() if (count := getattr(used, name))}
        if counts:
            key = _row(payer.tenant, used.day, payer.user or _any_lane(tag))
            add_once(self._table, key, counts, expires=_expiry(used.day), **{f"p_{tag}": used.profile})

    def of_user(self, payer: Payer, days: Sequence[int]) -> list[Used]:
        found = self._table.get_many(_row(payer.tenant, day, payer.user) for day in days)
        return [used for day in days for used in _summed(day, [found.get(_row(payer.tenant, day, payer.user), {})])]

    def of_tenant(self, tenant: str, days: Sequence[int], now: float) -> Iterator[list[Used]]:
        """For each of the days, which descend one by one. A day is read only when the iterator reaches it."""
        pk = _partition(tenant)
        kept = {int(item["sk"]): item for item in self._table.query(pk, _day(days[-1]), _day(days[0]))}
        for is_kept, run in groupby(days, kept.__contains__):
            if is_kept:
                yield from ([codec.load(Used, used) for used in codec.unpack(kept[day]["body"])] for day in run)
                continue
            for day, sums in self._sums(tenant, list(run)):
                if (day + 1) * DAY + _SETTLED_SECONDS < now:
                    body = codec.pack([codec.dump(used) for used in sums])
                    self._table.put({"pk": pk, "sk": _day(day), "expires": _expiry(day), "body": body})
                yield sums

    def _sums(self, tenant: str, days: Sequence[int]) -> Iterator[tuple[int, list[Used]]]:
        shards = (
            self._table.query(f"{_partition(tenant)}#{shard}", _day(days[-1]), _day(days[0] + 1), newest_first=True)
            for shard in range(_SHARDS)
        )
        by_day = groupby(heapq.merge(*shards, key=_day_of, reverse=True), _day_of)
        left = iter(days)
        for day, items in by_day:
            for empty in iter(left.__next__, day):
                yield empty, []
            yield day, _summed(day, items)
        yield from ((empty, []) for empty in left)

    def disown(self, payer: Payer, today: int) -> None:
        """Move an end user's counts to items that name nobody. The tenant's sums stay as they are."""
        rows = (_row(payer.tenant, day, payer.user) for day in range(today - KEPT_DAYS, today + 1))
        for key, item in self._table.get_many(rows).items():
            found: Item | None = item
            while found:
                # It sorts after every user's, so a sum that is under way can't meet both the old item and the new.
                nameless = {**found, "sk": f"{_day(_day_of(found))}#~{secrets.token_hex(8)}"}
                with suppress(ConditionFailed):
                    unchanged = self._table.deleting(key, "r0 = :newest", newest=found["r0"])
                    self._table.transact([unchanged, self._table.putting(nameless)])
                    break
                found = self._table.get(key)

    def erase(self, tenant: str) -> None:
        """For a tenant that was made for a trial, as `doctor`'s is."""
        for pk in (_partition(tenant), *(f"{_partition(tenant)}#{shard}" for shard in range(_SHARDS))):
            self._table.delete_many([(pk, item["sk"]) for item in self._table.prefixed(pk, "")])


def _summed(day: int, items: Iterable[Item]) -> list[Used]:
    sums: Mapping[str, Counter[str]] = defaultdict(Counter)
    for item in items:
        for tag in (name[2:] for name in item if name.startswith("p_")):
            sums[item[f"p_{tag}"]].update({name: item.get(f"{short}_{tag}", 0) for name, short in _COUNTS.items()})
    return [Used(day, profile, **counts) for profile, counts in sorted(sums.items())]


def _partition(tenant: str) -> str:
    return f"USAGE#{digest(tenant)}"


def _row(tenant: str, day: int, name: str) -> Key:
    return f"{_partition(tenant)}#{int(name[-4:], 16) % _SHARDS}", f"{_day(day)}#{name}"


def _any_lane(tag: str) -> str:
    return f"-{tag}{secrets.randbelow(_SHARDS * _LANES):04x}"


def _day(day: int) -> str:
    return f"{day:06d}"


def _day_of(item: Item) -> int:
    return int(item["sk"][:6])


def _expiry(day: int) -> int:
    return (day + KEPT_DAYS) * DAY
