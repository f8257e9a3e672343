"""The search step of a turn: older messages for the room that its plan leaves.

The index only names messages. What is quoted is read from its turn, under its session's head as that is now, so that
nothing deleted, expired or left on another branch is ever shown. The library is imported on first use, since its word
lists slow a cold start.
"""

import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from context_mode import tokenizer
from context_mode.access.callers import Owner
from context_mode.core.errors import ServiceError, StoreUnavailable
from context_mode.core.history import History
from context_mode.core.messages import Message, Ref
from context_mode.core.policy import Policy
from context_mode.core.prompt.plan import Query
from context_mode.core.prompt.receipt import Receipt
from context_mode.core.recalled import DAY, Hit, Source, recallable
from context_mode.core.turns import Address, Turn
from context_mode.observe import Trace
from context_mode.providers import Control
from context_mode.service.wiring import Services
from context_mode.store import layout
from context_mode.store.heads import Head, SessionKey, partition_of
from context_mode.store.turns import Turns

if TYPE_CHECKING:
    from context_mode.recall.index import Index
    from context_mode.recall.search import Search
    from context_mode.recall.segment import Segment

Verdict = Literal[
    "recalled",
    "in_prompt",
    "no_match",
    "outranked",
    "too_large",  # for the room that recall had
    "not_indexed",
    "recall_off",  # or it is in another session, and the scope is this one
    "other_branch",
    "withheld",  # deleted, refused, or without text
]
MAX_UNINDEXED = 300
"""While the index lags, recall reads this many of the turns that it lacks, newest first."""
_SHORT_LAG = 24
"""Up to here, reading the turns costs no more than looking for an index of release 0.1.0."""
_ROUNDS = 3
"""How often the choice is made, while some of what was chosen turns out to be gone."""
_RUNNERS_UP = 4


class Sources:
    """The sessions of one owner that a search has found. Without the `index`, a message may be on any branch.

    A source that names no session is of the turn's `own`.
    """

    def __init__(
        self, services: Services, partition: str, index: "Index | None" = None, own: Turns | None = None
    ) -> None:
        self._services = services
        self._partition = partition
        self._index = index
        self._live = {"": own} if own else {}
        self._branches: dict[str, Container[int]] = {"": range(layout.LAST_TURN)}
        """Of each generation that has been looked up: the turns that may be read."""

    def head(self, source: Source) -> Head:
        return self._live[source.generation].head

    def is_gone(self, source: Source) -> bool:
        """As far as is known without reading."""
        return source.generation in self._branches and source.turn not in self._branches[source.generation]

    def is_active(self, source: Source) -> bool:
        """Whether a message that has been read is on its session's active branch."""
        turns = self._live[source.generation]
        return turns.ancestor_at(turns.tip(), source.turn) == source.turn

    def read(self, sources: Sequence[Source]) -> dict[Source, Message]:
        """Those that are on the active branch of a live session, and still say something."""
        sessions = self._services.sessions
        new = {source.generation: source.session for source in sources if source.generation not in self._branches}
        self._branches.update(dict.fromkeys(new, ()))
        for head in sessions.heads.get_many(SessionKey(self._partition, session) for session in new.values()):
            if head.generation in new:
                turns = self._live[head.generation] = sessions.turns(head)
                self._branches[head.generation] = self._branch(turns)
        wanted: dict[str, dict[Ref, list[Source]]] = {}
        for source in sources:
            if source.generation in self._live and not self.is_gone(source):
                wanted.setdefault(source.generation, {}).setdefault(Ref(*source[:2]), []).append(source)
        found = self._services.sessions.quoted([(self._live[gen], list(refs)) for gen, refs in wanted.items()])
        return {
            source: message
            for refs, messages in zip(wanted.values(), found, strict=True)
            for ref, message in messages.items()
            if recallable(message)
            for source in refs[ref]
        }

    def _branch(self, turns: Turns) -> Container[int]:
        from context_mode.recall.index import Branch

        if self._index is None:
            return range(layout.LAST_TURN)
        indexed, forks = self._index.known_of(turns.head.generation)
        return Branch(turns.ancestor_at(turns.tip(), indexed), forks)


class Shelves:
    """The index that a turn may search: its session's, and with the scope `user` its owner's, of words and vectors."""

    def __init__(self, services: Services, head: Head | None, policy: Policy, owner: Owner) -> None:
        self._services = services
        self._head = head
        self._policy = policy
        self.partition = partition_of(owner)
        self.across = policy.recall_scope == "user" and bool(owner.user)
        self._own: dict[str, Callable[[], tuple[list[Segment], int]]] = {}
        self._others: dict[str, Callable[[], list[Segment]]] = {}

    @cached_property
    def vectors(self) -> str:
        """The kind of shelf that the profile's embedding model fills. Blank without one."""
        name = self._policy.embedding_model
        if not (name and (model := self._services.config.current().models.get(name))):
            return ""
        from context_mode.recall.vectors import shelf_kind

        return shelf_kind(model.name)

    def read_ahead(self) -> None:
        """Begin to read what this instance lacks, as far as the head hints that a search will need it."""
        head, services = self._head, self._services
        reach = head.hint.reach if head and head.hint else 0
        if head and self._policy.recalls and (reach > 0 or self.across):
            from context_mode.recall.segment import WORDS

            for kind in filter(None, (WORDS, self.vectors)):
                if reach > 0 and not services.indexes.kept(head, kind, reach):
                    self._own[kind] = services.ahead(services.indexes.of_session, head, kind, reach)
                if self.across:
                    self._others[kind] = services.ahead(services.indexes.of_owner, self.partition, kind, fresh=False)

    def own(self, kind: str, through: int) -> "tuple[list[Segment], int]":
        """The session's segments, and the last turn that they cover."""
        if kind in self._own:
            return self._own[kind]()
        return self._services.indexes.of_session(self._head, kind, through) if self._head else ([], 0)

    def others(self, kind: str) -> "list[Segment]":
        if kind in self._others:
            return self._others[kind]()
        return self._services.indexes.of_owner(self.partition, kind, fresh=False) if self.across else []


class Recall:
    def __init__(
        self, services: Services, turns: Turns | None, history: History, policy: Policy, shelves: Shelves
    ) -> None:
        self._services = services
        self._turns = turns
        self._history = history
        self._policy = policy
        self._shelves = shelves
        self._generation = turns.head.generation if turns else ""
        self._searched: tuple[Index, Search] | None = None
        self._query: Query | None = None
        self.index_lags = False
        self.embedding = Control()
        """It notes what the question's embedding used."""
        self.misses: dict[str, Any] = {}
        """For the receipt: the likeliest messages that were not recalled, by reason."""

    def search(self, query: Query) -> list[Hit]:
        """Best first."""
        from context_mode.recall.index import Index
        from context_mode.recall.question import Question
        from context_mode.recall.search import Search, newest_unseen

        self._query, self._searched, self.misses = query, None, {}
        question = Question.of(query.question, int(query.asked_at or time.time()) // DAY)
        newest = newest_unseen(self._history, query.shown)
        if question.is_empty or not (newest or self._shelves.across):
            return []
        index = Index(self._own(newest) if newest else (), newest, self._others(), self._generation)
        search = Search(index, question, query.shown, query.tokens, self._meaning(index, query.question, newest))
        sessions, found, gone = self._sources(index), dict[Source, Message](), set[Source]()
        for _ in range(_ROUNDS):
            wanted = search.choose(lambda source: source not in gone and not sessions.is_gone(source))
            found |= self._read([source for source in wanted if source not in found], sessions)
            if not (missing := {source for source in wanted if source not in found}):
                break
            gone.update(missing)
        hits = search.hits(found, tokenizer.count)
        self._searched = index, search
        runners_up, more = search.runners_up(_RUNNERS_UP)
        for source, why in runners_up:
            if source.session or source in gone:
                more += 1
            else:
                self.misses.setdefault(why, []).append([source.turn, source.position])
        if more:
            self.misses["more"] = more
        return hits

    def again(self, sources: Sequence[Source]) -> list[Hit]:
        """What an earlier turn recalled, less what has since been deleted."""
        found = self._read(sources, self._sources())
        return [Hit(source, found[source]) for source in sources if source in found]

    def explain(self, address: Address, receipt: Receipt) -> Verdict:
        """Why a message of any of the owner's sessions is or is not in the prompt that was last searched for."""
        own = address.generation == self._generation
        ref, session = Ref(address.turn, address.position), None if own else address.session_id
        if any((row["turn"], row["position"], row.get("session")) == (*ref, session) for row in receipt["recalled"]):
            return "recalled"
        source = Source(*ref, address.session_id, address.generation)
        sessions = self._sources()
        if not sessions.read([source]):
            return "withheld"
        if not sessions.is_active(source):
            return "other_branch"
        in_window = any(first <= ref.turn <= last for first, last in receipt["kept"])
        if own and (in_window or (self._query and ref in self._query.shown)):
            return "in_prompt"
        if not self._policy.recalls or not (own or self._shelves.across):
            return "recall_off"
        if self._searched is None:
            return "no_match" if self._query else "too_large"
        index, search = self._searched
        number = index.find(address.generation, ref)
        return "not_indexed" if number is None else search.why_not(number)

    def _own(self, newest: int) -> "list[Segment]":
        """The session's index, and what that lacks up to turn `newest`."""
        from context_mode.recall.released import upgraded
        from context_mode.recall.segment import WORDS, build

        turns, indexes, segments, indexed = self._turns, self._services.indexes, list["Segment"](), 0
        drafts = [turn for turn in self._history.drafts if turn.number <= newest]
        stored, tail = drafts[0].parent if drafts else newest, list[Turn]()
        if turns and stored:
            with suppress(StoreUnavailable):  # The newest turns are then searched as if it lagged.
                segments, indexed = self._shelves.own(WORDS, stored)
            self.index_lags = indexed < stored
            if indexed + _SHORT_LAG < stored:
                old = [segment for item in indexes.released(turns.head) for segment in upgraded(item["body"])]
                if old and old[-1].runs[0].last > indexed:
                    segments, indexed = old, old[-1].runs[0].last
            tail = list(islice(turns.ancestors(stored, floor=indexed), MAX_UNINDEXED))[::-1]
            if tail and tail[0].parent > indexed:
                self.misses["not_indexed"] = [indexed + 1, tail[0].parent]
                tail.insert(0, Turn(tail[0].parent, turns.ancestor_at(tail[0].parent, indexed), ()))
        self.index_lags |= bool(drafts)
        return [*segments, *build([*tail, *drafts])]

    def _others(self) -> "list[Segment]":
        from context_mode.recall.segment import WORDS

        try:
            return self._shelves.others(WORDS)
        except StoreUnavailable as error:
            self.misses["without_other_sessions"] = error.code
            return []

    def _meaning(self, index: "Index", question: str, newest: int) -> dict[int, float]:
        """The messages nearest to the question. None are without an embedding model, or while it is slow or down."""
        from context_mode.providers.gateway import EMBEDDING_SECONDS
        from context_mode.recall.vectors import CHARACTERS, nearest

        name, kind = self._policy.embedding_model, self._shelves.vectors
        if not (name and kind):
            return {}
        models = self._services.config.current().models
        try:
            segments = self._shelves.others(kind)
            if self._turns and newest:
                own, embedded = self._shelves.own(kind, newest)
                segments, self.index_lags = segments + own, self.index_lags or embedded < newest
            if not any(segments):
                return {}
            text, deadline = question.strip()[-CHARACTERS:], time.time() + EMBEDDING_SECONDS
            [embedding] = self._services.models.embed(
                models, name, [text], query=True, deadline=deadline, trace=Trace(), control=self.embedding
            )
        except ServiceError as error:
            self.misses["without_embeddings"] = error.code
            return {}
        return nearest(index, segments, embedding)

    def _sources(self, index: "Index | None" = None) -> Sources:
        return Sources(self._services, self._shelves.partition, index, self._turns)

    def _read(self, sources: Sequence[Source], sessions: Sources) -> dict[Source, Message]:
        """Those that can be quoted."""
        refs = {source: Ref(*source[:2]) for source in sources if not source.session}
        at_hand = dict(self._history.find(refs.values()))
        found = {source: at_hand[ref] for source, ref in refs.items() if ref in at_hand}
        found |= sessions.read([s for s in sources if s not in found and (s in refs or self._shelves.across)])
        return {source: message for source, message in found.items() if recallable(message)}
