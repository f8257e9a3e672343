"""The stored form of the index: for runs of turns of one session or many, which messages hold which terms.

A segment is the length of its header (u32), the header in JSON, and then these columns, little-endian:

    for each message   turn u32; then position, tokens, day and traits, u16 each
    for each term      key u32, sorted; then where its postings end, u16 or u32
    postings           u16: four times the message's row, plus OPENING and REPEATED where they hold
    extras             the same number of bytes for each message: the keys of its first few telling terms, or, in a
                       segment that has no terms, its vector

Nothing is compressed or parsed: a search bisects the keys where they lie. It holds no text.
"""

import json
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, count, islice, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from context_mode.core.messages import Message, Ref
from context_mode.core.recalled import DAY, recallable
from context_mode.core.terms import has_particle, is_identifier, is_unspaced, key, terms
from context_mode.core.text import json_bytes
from context_mode.core.turns import Turn
from context_mode.recall.dates import periods
from context_mode.recall.question import LASTING, traits_of

WORDS = "w2"
"""The kind of segment that `build` makes. Another layout, or other terms for a text, take another name."""
MAX_ROWS = 16_384
MAX_CHARACTERS = 200_000
"""How much of a message is read."""
MAX_POSTINGS = 20_000
"""Of one batch of turns. Past it, the longest messages keep fewer terms."""
MAX_MESSAGES = 2_000
"""Of one turn, the last so many are indexed."""
OPENING, REPEATED = 1, 2

_BATCH_TOKENS = 8_000
_LINKS = 8
_OPENING_TERMS = 16
_DATED_CHARACTERS = 2_000
_U16 = 0xFFFF
_IS_LASTING = bytes(low & LASTING > 0 for low in range(256))
"""By the low byte of a row's traits, which is many times quicker than a loop over the rows."""
COLUMNS = "IHHHH"


class Run(NamedTuple):
    """The rows of one session in a segment. They are in order of turn, on whatever branches."""

    generation: str
    session: str
    last: int
    """The last turn covered."""
    rows: int
    forks: Sequence[Sequence[int]]
    """Each turn whose parent is not the turn before it, with that parent."""


class Columns(NamedTuple):
    turns: Sequence[int]
    positions: Sequence[int]
    sizes: Sequence[int]
    days: Sequence[int]
    """Zero for an undated message."""
    traits: Sequence[int]


@dataclass(frozen=True, eq=False)
class Segment:
    runs: Sequence[Run]
    columns: Columns
    keys: Sequence[int] = ()
    ends: Sequence[int] = ()
    postings: Sequence[int] = ()
    extras: bytes = b""

    def __len__(self) -> int:
        return len(self.columns.turns)

    def holders(self, term_key: int) -> Sequence[int]:
        """The term's postings, in order of row."""
        at = bisect_left(self.keys, term_key)
        if at == len(self.keys) or self.keys[at] != term_key:
            return ()
        return self.postings[self.ends[at - 1] if at else 0 : self.ends[at]]

    def extra(self, row: int) -> bytes:
        return self.extras[row * self._width : (row + 1) * self._width]

    @cached_property
    def _width(self) -> int:
        return len(self.extras) // max(len(self), 1)

    def run_at(self, row: int) -> tuple[Run, range]:
        at = bisect_right(self._starts, row) - 1
        return self.runs[at], range(self._starts[at], self._starts[at + 1])

    def run_of(self, generation: str) -> tuple[Run | None, range]:
        if (at := self._places.get(generation)) is None:
            return None, range(0)
        return self.runs[at], range(self._starts[at], self._starts[at + 1])

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(attrgetter("rows"), self.runs), initial=0))

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(map(attrgetter("generation"), self.runs), count(), strict=False))

    @cached_property
    def by_day(self) -> Mapping[int, Sequence[int]]:
        rows = defaultdict(list)
        for row, day in enumerate(self.columns.days):
            rows[day].append(row)
        return rows

    @cached_property
    def lasting(self) -> list[int]:
        """The rows of standing instructions and preferences."""
        marks = array("H", self.columns.traits).tobytes()[::2].translate(_IS_LASTING)
        return [found.start() for found in re.finditer(b"\1", marks)]

    @cached_property
    def signs(self) -> list[int]:
        """Each vector as one number."""
        width = self._width
        return [int.from_bytes(self.extras[at : at + width]) for at in range(0, len(self.extras), width or 1)]

    def encode(self) -> bytes:
        sizes = {"keys": len(self.keys), "postings": len(self.postings), "width": self._width}
        header = json_bytes({"runs": self.runs, **sizes})
        columns = zip(_kinds(len(self.postings)), (*self.columns, self.keys, self.ends, self.postings), strict=True)
        body = (array(kind, column).tobytes() for kind, column in columns)
        return b"".join([len(header).to_bytes(4, "little"), header, *body, self.extras])

    @classmethod
    def decode(cls, data: bytes | memoryview) -> "Segment":
        at = 4 + int.from_bytes(data[:4], "little")
        header = json.loads(bytes(data[4:at]))
        runs = list(map(Run._make, header["runs"]))
        lengths = [sum(run.rows for run in runs)] * len(COLUMNS) + [header["keys"]] * 2 + [header["postings"]]
        columns: list[Any] = []
        for kind, length in zip(_kinds(header["postings"]), lengths, strict=True):
            # An array has the machine's byte order, which is little-endian on both arm64 and x86.
            columns.append(column := array(kind))
            column.frombytes(memoryview(data)[at : (at := at + length * column.itemsize)])
        keys, ends, postings = columns[-3:]
        extras = bytes(data[at : at + lengths[0] * header["width"]])
        return cls(runs, Columns(*columns[:-3]), keys, ends, postings, extras)


def indexable(turns: Iterable[Turn]) -> Iterator[tuple[Ref, Message, str]]:
    """The messages that get a row, each with its text."""
    for turn in turns:
        for position, message in list(enumerate(turn.messages[:_U16]))[-MAX_MESSAGES:]:
            if text := recallable(message):
                yield Ref(turn.number, position), message, text[:MAX_CHARACTERS]


def batches(turns: Iterable[Turn]) -> Iterator[list[Turn]]:
    """As many turns as are indexed at once."""
    batch, tokens = list[Turn](), 0
    for turn in turns:
        size = sum(min(message.tokens, _BATCH_TOKENS) + 8 for message in turn.messages) + 8
        if batch and tokens + size > _BATCH_TOKENS:
            yield batch
            batch, tokens = [], 0
        batch.append(turn)
        tokens += size
    if batch:
        yield batch


def build(
    turns: Iterable[Turn], generation: str = "", session: str = "", *, postings: int = 500_000
) -> Iterator[Segment]:
    """The terms of turns that are in order of number. A segment is closed when it has so many `postings`."""
    waiting: list[Segment] = []
    for batch in batches(turns):
        waiting.append(_built(batch, generation, session))
        load = sum(len(part.postings) + 2 * len(part) + 2 * len(part.runs[0].forks) for part in waiting)
        if load >= postings or sum(map(len, waiting)) > MAX_ROWS - MAX_MESSAGES:
            yield merge(waiting)
            waiting = []
    if waiting:
        yield merge(waiting) if len(waiting) > 1 else waiting[0]


def _built(turns: Sequence[Turn], generation: str, session: str) -> Segment:
    rows = list(indexable(turns))
    counts = [Counter(terms(text) + _marks(text, _day(message))) for _, message, text in rows]
    longest = max(map(len, counts), default=0)
    while sum(min(len(counted), longest) for counted in counts) > MAX_POSTINGS:
        longest = longest * 3 // 4
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for row, counted in enumerate(counts):
        said = list(counted)
        # Where terms are pairs of characters, it takes about three to make a word.
        opening = _OPENING_TERMS + 2 * sum(map(is_unspaced, said[:_OPENING_TERMS]))
        if len(said) > longest:
            said[opening:] = sorted(said[opening:], key=lambda term: (not is_identifier(term), len(term) == 1))
        for at, term in enumerate(said[:longest]):
            holders[term].append(4 * row + (at < opening) + REPEATED * (counted[term] > 1))
    by_key: dict[int, list[int]] = {}
    for term, places in holders.items():
        number = key(term)
        by_key[number] = sorted(by_key[number] + places) if number in by_key else places
    run = _run(turns, generation, session, len(rows))
    return Segment([run], _columns(rows), *_inverted(by_key), b"".join(map(_links, counts)))


def build_vectors(turns: Sequence[Turn], vectors: Mapping[Ref, bytes], generation: str, session: str) -> Segment:
    rows = [row for row in indexable(turns) if row[0] in vectors]
    run = _run(turns, generation, session, len(rows))
    return Segment([run], _columns(rows), extras=b"".join(vectors[ref] for ref, _, _ in rows))


def merge(segments: Sequence[Segment], *, drop: Callable[[str, Ref], bool] | None = None, gone: str = "") -> Segment:
    """One segment, less the messages that `drop` picks by generation and place, and all of the generation `gone`."""
    sessions: defaultdict[str, list[tuple[int, Run, range]]] = defaultdict(list)
    for number, segment in enumerate(segments):
        for run in segment.runs:
            if not gone or run.generation != gone:
                sessions[run.generation].append((number, run, segment.run_of(run.generation)[1]))
    runs, order = [], list[tuple[int, int]]()
    for generation, pieces in sessions.items():
        pieces.sort(key=lambda piece: piece[1].last)
        before = len(order)
        for number, _, rows in pieces:
            turns, positions, *_ = segments[number].columns
            order += [(number, r) for r in rows if not (drop and drop(generation, Ref(turns[r], positions[r])))]
        forks = [fork for _, run, _ in pieces for fork in run.forks]
        runs.append(pieces[-1][1]._replace(rows=len(order) - before, forks=forks))

    moves = [[-1] * (4 * len(segment)) for segment in segments]
    for new, (number, old) in enumerate(order):
        moves[number][4 * old : 4 * old + 4] = range(4 * new, 4 * new + 4)
    by_key: defaultdict[int, list[int]] = defaultdict(list)
    for segment, move in zip(segments, moves, strict=True):
        moved = list(map(move.__getitem__, segment.postings))
        for term_key, (start, end) in zip(segment.keys, pairwise(chain([0], segment.ends)), strict=True):
            by_key[term_key] += moved[start:end]
    for places in by_key.values():
        places.sort()
        del places[: bisect_left(places, 0)]
    columns = Columns(*([segments[number].columns[c][row] for number, row in order] for c in range(len(COLUMNS))))
    extras = b"".join([segments[number].extra(row) for number, row in order])
    return Segment(runs, columns, *_inverted(by_key), extras)


def _kinds(postings: int) -> str:
    return COLUMNS + ("IHH" if postings <= _U16 else "IIH")


def _inverted(by_key: Mapping[int, list[int]]) -> tuple[list[int], list[int], list[int]]:
    keys = sorted(filter(by_key.__getitem__, by_key))
    lists = list(map(by_key.__getitem__, keys))
    return keys, list(accumulate(map(len, lists))), list(chain.from_iterable(lists))


def _run(turns: Sequence[Turn], generation: str, session: str, rows: int) -> Run:
    forks = [(turn.number, turn.parent) for turn in turns if turn.parent != turn.number - 1]
    return Run(generation, session, turns[-1].number, rows, forks)


def _columns(rows: Sequence[tuple[Ref, Message, str]]) -> Columns:
    return Columns(
        [ref.turn for ref, _, _ in rows],
        [ref.position for ref, _, _ in rows],
        [min(max(message.tokens, 1), _U16) for _, message, _ in rows],
        [_day(message) for _, message, _ in rows],
        [traits_of(message.role, text) for _, message, text in rows],
    )


def _day(message: Message) -> int:
    return min(max(message.created_at // DAY, 0), _U16)


def _links(said: Iterable[str]) -> bytes:
    """The first term, and then the longer ones, which tell more. Zero stands where there are too few."""
    telling = [term for term in islice(said, 3 * _OPENING_TERMS) if len(term) > 1 and not has_particle(term)]
    best = [*telling[:1], *sorted(telling[1:], key=lambda term: -min(len(term), 5))][:_LINKS]
    return array("I", map(key, best)).tobytes().ljust(4 * _LINKS, b"\0")


def _marks(text: str, day: int) -> list[str]:
    spoken_of = periods(text[:_DATED_CHARACTERS].casefold(), day) if day else ()
    return [mark for period in spoken_of for mark in period.marks]
