"""Changing what is stored: turns are rewritten in place, and what a deletion leaves is removed."""

import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from context_mode import tokenizer
from context_mode.core import items
from context_mode.core.errors import StoreUnavailable
from context_mode.core.messages import Ref
from context_mode.core.text import to_json
from context_mode.core.turns import Turn
from context_mode.store import layout
from context_mode.store.blobs import Blobs
from context_mode.store.bodies import Bodies, without_reasoning
from context_mode.store.heads import Head, SessionKey
from context_mode.store.jobs import Job
from context_mode.store.memories import drawn_from
from context_mode.store.sessions import Sessions
from context_mode.store.table import ConditionFailed, Item, Table
from context_mode.store.turns import Turns

_MAX_REWRITES = 90
"""Turns in one transaction, which takes 100 steps and 4 MB."""
_SWEEP_EVERY = 64
"""Deletions that never pause still have their session swept this often."""


def job_for_change(name: str, change: Mapping[str, Any]) -> Job | None:
    """The cleaning that a record of the table's stream calls for."""
    pk, sk = change["Keys"]["pk"]["S"], change["Keys"]["sk"]["S"]
    if name == "INSERT" and sk.startswith(layout.SCRUB):
        return Job("scrub", layout.generation_of(pk), epoch=layout.number(sk))
    if name == "REMOVE" and "gen" in (head := change.get("OldImage", {})):
        deleted = int(head["expires"]["N"]) > float(change["ApproximateCreationDateTime"]) + 1
        return Job("erase", head["gen"]["S"], *SessionKey.from_item((pk, sk)), deleted=deleted)
    return None


@dataclass
class _Survey:
    newest: int = 0
    """The newest committed turn."""
    blobs: set[str] = field(default_factory=set)
    """Those that committed turns point to."""
    abandoned: list[int] = field(default_factory=list)
    """Staged turns whose commit's number another writer has taken."""
    disowned: list[tuple[str, int]] = field(default_factory=list)
    """Sort key and epoch of what was made of a deleted item."""
    reasoning: list[int] = field(default_factory=list)
    """Turns whose reasoning may quote a deleted item."""
    copies: list[tuple[int, Ref]] = field(default_factory=list)
    """Turns that were written before a deletion, each with the origin of a copy in it."""
    was: dict[Ref, tuple[str, ...]] = field(default_factory=dict)


class Erasure:
    def __init__(self, table: Table, blobs: Blobs, sessions: Sessions) -> None:
        self._table = table
        self._blobs = blobs
        self._sessions = sessions

    def rewrite(self, turns: Turns, changed: Iterable[Turn]) -> bool:
        """Replace turns that have lost content, in their order. False if another change came between, or a new fact.

        With each batch, and at once, all that was made of it is disowned and its facts are removed. The
        marker that goes in with them reaches cleanup through the table's stream.
        """
        head, sessions, rest = turns.head, self._sessions, iter(changed)
        pk = layout.partition(head.generation)
        while True:
            numbers, steps, keys = [], [], set()
            for turn in islice(rest, _MAX_REWRITES):
                numbers.append(turn.number)
                steps.append(self._replacing(turns, turn, head.epoch + 1))
                keys |= {key for message in turn.messages for key in message.was if key}
            if not numbers:
                return True
            turns.links.note_deleted(sorted(keys))
            cut = head.cut_at(min(numbers))
            marker = {"pk": pk, "sk": layout.scrub(cut.epoch)}
            marker |= {"session_key": to_json(head.key), "turn_numbers": to_json(numbers)}
            facts = sessions.memories.forgetting(head.key.partition, drawn_from(head.generation, numbers))
            try:
                self._table.transact([sessions.heads.cutting(head, cut), facts, self._table.putting(marker), *steps])
            except ConditionFailed:
                return False
            head = cut

    def amend(self, turns: Turns, changed: Iterable[Turn]) -> bool:
        """Replace turns of which nothing changed that anything is made of. False if another change came between."""
        rest = iter(changed)
        while True:
            steps, bodies = [], []
            for turn in islice(rest, _MAX_REWRITES):
                steps.append(self._replacing(turns, turn, turns.head.epoch + 1))
                bodies.append(turns.item_of(turn.number).get("blob_key"))
            if not steps:
                return True
            try:
                self._table.transact([self._sessions.heads.as_read(turns.head), *steps])
            except ConditionFailed:
                return False
            for key in filter(None, bodies):
                self._blobs.delete(key)

    def _replacing(self, turns: Turns, turn: Turn, epoch: int) -> dict[str, Any]:
        """A transaction's step that fails if the turn has changed since it was read."""
        item = Bodies(self._blobs, turns.head).write(replace(turn, revision=turn.revision + 1), epoch)
        old = turns.item_of(turn.number)
        item |= {name: old[name] for name in ("commit_at", "tip_before") if name in old}
        as_read = "attribute_exists(pk) AND (attribute_not_exists(rev) OR rev = :rev)"
        return self._table.putting(item, as_read, rev=turn.revision)

    def scrub(self, generation: str, epoch: int) -> tuple[Head, list[int]] | None:
        """Remove what a deletion left in the partition and in S3. Returns the turns that changed or went.

        A sweep reads the whole session and serves all deletions so far, so a run of them leaves it to its last.
        """
        marker = self._table.get((layout.partition(generation), layout.scrub(epoch)))
        head = marker and self._sessions.heads.get(SessionKey(*json.loads(marker["session_key"])))
        if not marker or not head or head.generation != generation:
            return None
        abandoned = self._sweep(head) if epoch == head.epoch or epoch % _SWEEP_EVERY == 0 else []
        return head, [*json.loads(marker["turn_numbers"]), *abandoned]

    def scrubbed(self, generation: str, epoch: int) -> None:
        self._table.delete((layout.partition(generation), layout.scrub(epoch)))

    def _sweep(self, head: Head) -> list[int]:
        """Returns the numbers of the turns that it removes.

        Those are what failed requests left, since a request's first try holds the same text as its second.
        """
        pk, survey = layout.partition(head.generation), self._survey(head)
        for sk, made_at in survey.disowned:
            with suppress(ConditionFailed):
                self._table.delete((pk, sk), "epoch = :epoch", epoch=made_at)
        for key in self._blobs.keys(layout.blobs(head.generation)):
            number, made_at = layout.blob_origin(key)
            # Past either bound, a blob may belong to a turn or a deletion that is still under way.
            if key not in survey.blobs and number <= survey.newest and made_at <= head.epoch:
                self._blobs.delete(key)
        self._table.delete_many((pk, layout.turn(number)) for number in survey.abandoned)
        # A turn that crashed may have shown its input, and its retry has stored the same.
        logs = self._table.prefixed(pk, layout.RUNNING)
        self._table.delete_many((pk, item["sk"]) for item in logs if item["expires"] < time.time())

        turns = self._sessions.turns(head)
        amended = self.amend(turns, turns.each(survey.reasoning))
        turns = self._sessions.turns(head)
        late = sorted({number for number, origin in survey.copies if origin in survey.was})
        going = ((turn, items.erased_with(turn, survey.was)) for turn in turns.each(late))
        erased = (items.without(turn, slots, tokenizer.count) for turn, slots in going if slots)
        if not (amended and self.rewrite(turns, erased)):
            raise StoreUnavailable("The conversation changed while it was scrubbed.")
        return survey.abandoned

    def _survey(self, head: Head) -> _Survey:
        survey, author, bodies = _Survey(), "", Bodies(self._blobs, head)
        pk = layout.partition(head.generation)
        for item in self._table.query(pk, layout.turn(0), layout.STANDING, newest_first=True):
            number = layout.LAST_TURN if item["sk"] == layout.STANDING else layout.number(item["sk"])
            if not layout.is_turn(item["sk"]):
                if not head.unchanged_since(item["epoch"], number):
                    survey.disowned.append((item["sk"], item["epoch"]))
            elif "commit_at" not in item or item["writer"] == author:
                author = item["writer"]
                survey.newest = max(survey.newest, number)
                _survey_turn(survey, item, bodies)
            elif survey.newest:
                survey.abandoned.append(number)
        return survey

    def leftovers(self, key: SessionKey, generation: str) -> tuple[list[str], list[str]] | None:
        """The sort keys and S3 keys of a generation. None if it is its session's live one.

        That happens when a claim is retried across a deletion. The head is read after the listing, so
        nothing that a live session wrote can be on the list.
        """
        keys = [item["sk"] for item in self._table.prefixed(layout.partition(generation), "")]
        blobs = list(self._blobs.keys(layout.blobs(generation)))
        head = self._sessions.heads.get(key)
        return None if head and head.generation == generation else (keys, blobs)

    def remove(self, generation: str, keys: Iterable[str], blobs: Iterable[str]) -> None:
        for blob in blobs:
            self._blobs.delete(blob)
        self._table.delete_many((layout.partition(generation), sk) for sk in keys)


def _survey_turn(survey: _Survey, item: Item, bodies: Bodies) -> None:
    survey.blobs.add(item.get("blob_key", ""))
    stale = bodies.is_stale(item)
    if not (stale or "attached" in item or "rev" in item):
        return
    turn = bodies.as_stored(item)
    if stale and without_reasoning(turn) is not turn:
        survey.reasoning.append(turn.number)
    for position, message in enumerate(turn.messages):
        survey.blobs.update(map(items.place_of, items.attachments(message)))
        if message.was:
            survey.was[Ref(turn.number, position)] = message.was
        if stale and message.origin:
            survey.copies.append((turn.number, message.origin))
