"""The lease on a session's head, by which its writes happen one at a time, and the line of turns that wait for it.

Whoever wants something of the holder leaves a note on the head, and the holder looks there. No note holds content.
"""

import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from context_mode.core.errors import StoreUnavailable
from context_mode.core.text import digest, to_json
from context_mode.core.turns import Address, Turn
from context_mode.store.heads import MICRO, Head, Hint, LeaseHeld, SessionKey, live, unknown_session
from context_mode.store.sessions import Sessions, begun
from context_mode.store.table import ConditionFailed, Table
from context_mode.store.turns import Turns

MAX_WAITING = 4
MAX_FOLLOWERS = 4
POLL_SECONDS = 0.2
STALL_SECONDS = 3.0
"""A waiter that leaves its place unused for this long is taken for dead."""
STOP = "stop"
"""The note that stops the holder, whatever it has said so far."""

_FREE = "expires > :now AND (attribute_not_exists(lease) OR lease_until < :now OR lease IN (:lease, :ended))"
_LINE_AS_READ = "(attribute_not_exists(waiting) OR waiting = :line OR lease = :lease)"
_NOTES = "lease_turn, lease_stop, lease_followers, lease_shown"


def turn_author(key: SessionKey, nonce: str = "") -> str:
    """Names a turn's request. Its last digits show that it was made for this session, though nothing is stored."""
    nonce = nonce or secrets.token_hex(4)
    return nonce + digest(*key, nonce)[:4]


def is_turn_author(key: SessionKey, author: str) -> bool:
    return author == turn_author(key, author[:8])


@dataclass(frozen=True, slots=True)
class Terms:
    deadline: float
    ttl: int
    create: bool
    author: str = field(default_factory=lambda: secrets.token_hex(6))
    profile: str = ""
    """Blank for a write that calls no model."""
    request: str = ""
    """By this a retry knows the holder for its own first try."""
    wait_until: float = 0


class Holder(NamedTuple):
    author: str
    since: int
    profile: str
    request: str
    turn: int
    """The number that its turn will have."""
    stop: str
    followers: int
    shown: int
    """How much of itself it has been asked to show."""

    def address(self, head: Head) -> Address:
        return head.address(self.turn, self.author)


def holder_of(head: Head) -> Holder | None:
    """None if the lease is free or has lapsed."""
    item = head.attributes
    if "lease" not in item or item["lease_until"] < int(time.time()):
        return None
    return Holder(
        item["lease"],
        item.get("lease_since", 0),
        item.get("lease_profile", ""),
        item.get("lease_for", ""),
        item.get("lease_turn") or (head.hint.tip if head.hint else 0) + 1,
        item.get("lease_stop", ""),
        item.get("lease_followers", 0),
        item.get("lease_shown", 0),
    )


Meeting = Callable[[Head, Holder, bool], None]
"""Told of each holder that a claim meets, and whether the claim has a place in line. It may raise, to give up."""


@dataclass
class Lease:
    """The right to add turns to a session."""

    turns: Turns
    author: str
    hint: Hint | None = None
    """Set by the holder once its write has ended well."""
    may_have_written: bool = False
    opening: int = 0

    def commit(self, new: Sequence[Turn], tip_before: int) -> None:
        self.may_have_written = True
        try:
            self.turns.commit(new, tip_before)
        except StoreUnavailable:
            # Perhaps only the acknowledgement was lost.
            if not self.turns.holds(new[-1]):
                raise
        self.opening = new[-1].lineage.opening


class _Line(NamedTuple):
    """Who waits, in order of arrival, and until when."""

    stored: str
    places: dict[str, int]

    @classmethod
    def of(cls, head: Head | None) -> "_Line":
        stored = head.attributes.get("waiting", "") if head else ""
        places = (place.split(":") for place in stored.split())
        return cls(stored, {author: int(until) for author, until in places if int(until) >= time.time()})

    def without(self, leaving: str = "") -> str:
        return " ".join(f"{author}:{until}" for author, until in self.places.items() if author != leaving)


class Leases:
    def __init__(self, table: Table, sessions: Sessions) -> None:
        self._table = table
        self._sessions = sessions

    @contextmanager
    def hold(
        self, key: SessionKey, terms: Terms, on_lost_release: Callable[[Exception], None], meet: Meeting | None = None
    ) -> Iterator[Lease]:
        """Hold the session. Raises `LeaseHeld` if it can't be had by `terms.wait_until`, or too many wait."""
        try:
            head = self._claim(key, terms, meet)
        except StoreUnavailable:
            # Perhaps only the acknowledgement was lost, and the lease is ours.
            with suppress(StoreUnavailable):
                self._release(key, terms.author, settled=False)
            raise
        lease = Lease(self._sessions.turns(head), terms.author)
        try:
            if not terms.create:
                begun(lease.turns)
            yield lease
        finally:
            try:
                self._end(lease, terms.ttl)
            except StoreUnavailable as error:
                on_lost_release(error)

    def at_work(self, head: Head) -> Holder | None:
        """The holder, unless it has committed: one that then failed to release has ended all the same."""
        holder = holder_of(head)
        newest = self._sessions.turns(head).newest() if holder else None
        return None if holder and newest and newest.author == holder.author else holder

    def stop(self, key: SessionKey, holder: Holder, note: str = STOP) -> None:
        self._tell(key, holder.author, "SET lease_stop = :note", "NOT lease_stop = :stop", note=note, stop=STOP)

    def show(self, key: SessionKey, holder: Holder, how_much: int) -> None:
        if holder.shown < how_much:
            self._tell(key, holder.author, "SET lease_shown = :much", "NOT lease_shown > :much", much=how_much)

    def follow(self, key: SessionKey, holder: Holder) -> bool:
        """Take one of the places for followers, which last as long as the lease. False if none is left."""
        counting = "SET lease_followers = if_not_exists(lease_followers, :none) + :one"
        return self._tell(
            key, holder.author, counting, "NOT lease_followers >= :most", none=0, one=1, most=MAX_FOLLOWERS
        )

    def announce(self, head: Head, turn: int) -> None:
        """Say which number the holder's turn will have, if it is not the one that others would expect."""
        if (holder := holder_of(head)) and holder.turn != turn:
            self._tell(head.key, holder.author, "SET lease_turn = :turn", turn=turn)

    def disown(self, key: SessionKey, holder: Holder) -> None:
        """Let no retry take the holder for its own first try."""
        self._tell(key, holder.author, "SET lease_for = :nothing", nothing="")

    def _tell(self, key: SessionKey, author: str, change: str, unless_past: str = "", **values: Any) -> bool:
        """False only if the lease is still that author's, and the further condition did not hold."""
        try:
            self._table.update(
                key.item, change, " AND ".join(filter(None, ("lease = :lease", unless_past))), lease=author, **values
            )
        except ConditionFailed as refused:
            return (refused.found or {}).get("lease") != author
        return True

    def _claim(self, key: SessionKey, terms: Terms, meet: Meeting | None) -> Head:
        seen = None
        for _ in range(5):
            try:
                return self._take(key, terms, seen)
            except LeaseHeld as busy:
                seen = busy.head
            if seen and (holder := self.at_work(seen)) and meet:
                meet(seen, holder, False)
            if seen and terms.wait_until and (holder or _Line.of(seen).places):
                if waited := self._wait(seen, terms, meet):
                    return waited
                seen = None
            elif seen and holder:
                break
        raise LeaseHeld(seen)

    def _wait(self, head: Head, terms: Terms, meet: Meeting | None) -> Head | None:
        """Wait in line, and take the lease. None if the head went before there was a place in its line."""
        key, generation, me = head.key, head.generation, terms.author
        found: Head | None = head
        joined, state, since = False, None, 0.0
        try:
            while found and found.generation == generation:
                head, line, holder = found, _Line.of(found), holder_of(found)
                first = next(iter(line.places), me)
                if (holder and holder.author, first) != state:
                    state, since = (holder and holder.author, first), time.time()
                    if holder and meet and joined:
                        meet(head, holder, True)
                if stalled := time.time() - since > STALL_SECONDS:
                    holder, since = self.at_work(head), time.time()
                if not holder and first == me:
                    try:
                        return self._take(key, terms, head, create=False)
                    except LeaseHeld as busy:
                        found = busy.head
                elif time.time() > terms.wait_until or (me not in line.places and len(line.places) >= MAX_WAITING):
                    raise LeaseHeld(head)
                elif me not in line.places:
                    found = self._move(head, f"{line.without()} {me}:{math.ceil(terms.wait_until)}")
                    joined, state = joined or me in _Line.of(found).places, None
                elif not holder and stalled:
                    found = self._move(head, line.without(first))
                else:
                    time.sleep(POLL_SECONDS)
                    found = self._sessions.heads.get(key)
        except Exception:
            with suppress(StoreUnavailable):
                self._leave(head, me)
            raise
        if joined:
            # To go on would bring a deleted conversation back.
            raise unknown_session(key.id)
        return None

    def _move(self, head: Head, line: str) -> Head | None:
        """Replace the line, unless it has changed since `head` was read. Returns the head as it then is."""
        as_read = "gen = :gen AND (attribute_not_exists(waiting) OR waiting = :before)"
        values = {"gen": head.generation, "before": _Line.of(head).stored, "line": line}
        try:
            return live(self._table.updated(head.key.item, "SET waiting = :line", as_read, **values))
        except ConditionFailed as refused:
            return live(refused.found)

    def _leave(self, head: Head | None, author: str) -> None:
        while head and author in (line := _Line.of(head)).places:
            head = self._move(head, line.without(author))

    def _take(self, key: SessionKey, terms: Terms, seen: Head | None, *, create: bool = True) -> Head:
        """Take the lease if it is free. `seen` is the head as last read, whose holder is known to have ended."""
        now, line, create = time.time(), _Line.of(seen), create and terms.create
        free = f"{_FREE} AND {_LINE_AS_READ}"
        try:
            item = self._table.updated(
                key.item,
                "SET lease = :lease, lease_since = :now, lease_until = :until, lease_profile = :profile,"
                " lease_for = :request, waiting = :rest, expires = :expires, gen = if_not_exists(gen, :gen),"
                " created = if_not_exists(created, :created), updated = :created,"
                f" tracked = if_not_exists(tracked, :created) REMOVE {_NOTES}",
                f"attribute_not_exists(pk) OR ({free})" if create else free,
                lease=terms.author,
                ended=seen.attributes.get("lease", "-") if seen else "-",
                now=int(now),
                until=math.ceil(terms.deadline),
                profile=terms.profile,
                request=terms.request,
                line=line.stored,
                rest=line.without(terms.author),
                expires=math.ceil(max(now + terms.ttl, terms.deadline + 1)),
                gen=secrets.token_hex(8),
                created=int(now * MICRO),
            )
            return Head.from_item(item)
        except ConditionFailed as refused:
            if head := live(refused.found):
                raise LeaseHeld(head) from None
        if not create:
            raise unknown_session(key.id)
        # Deleted, never overwritten: its removal is what sets cleanup going.
        with suppress(ConditionFailed):
            self._table.delete(key.item, "expires <= :now", now=int(time.time()))
        raise LeaseHeld(None)

    def _end(self, lease: Lease, ttl: int) -> None:
        head = lease.turns.head
        kept = lease.hint or head.hint
        if not (kept or lease.may_have_written) and (head.created == head.updated or not lease.turns.newest()):
            # Nothing was ever stored, so no session is left behind. One that others wait for is theirs to withdraw.
            with suppress(ConditionFailed):
                return self._table.delete(
                    head.key.item, "lease = :lease AND waiting = :nobody", lease=lease.author, nobody=""
                )
        notes: dict[str, Any] = {"hint": to_json(lease.hint)} if lease.hint else {}
        notes |= {"opening": lease.opening} if lease.opening else {}
        expires = math.ceil(time.time() + (kept.ttl if kept and kept.ttl else ttl))
        return self._release(head.key, lease.author, settled=bool(lease.hint), expires=expires, **notes)

    def _release(self, key: SessionKey, author: str, **notes: Any) -> None:
        """Free the lease if it is still that author's. Raises only `StoreUnavailable`."""
        changes = ", ".join(f"{name} = :{name}" for name in notes)
        held = f"lease, lease_since, lease_until, lease_profile, lease_for, {_NOTES}"
        try:
            self._table.update(key.item, f"SET {changes} REMOVE {held}", "lease = :lease", lease=author, **notes)
        except ConditionFailed as taken:
            if taken.found and "hint" in notes:
                # Whoever took the lease over may have left a hint that lacks this author's turn.
                with suppress(ConditionFailed):
                    self._table.update(key.item, "SET settled = :no", "attribute_exists(pk)", no=False)
