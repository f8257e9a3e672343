"""The segments that one search reads, as one list of messages."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import itemgetter

from context_mode.core.messages import Ref
from context_mode.core.recalled import Source
from context_mode.recall.segment import COLUMNS, Run, Segment


class Branch:
    """The turns that lead to a tip."""

    def __init__(self, tip: int, forks: Iterable[Sequence[int]]) -> None:
        edges = []
        for turn, parent in sorted(map(tuple, forks), reverse=True):
            if turn <= tip:
                edges += [tip + 1, turn]
                tip = parent
        self._edges = [*edges, tip + 1, 1][::-1]

    def __contains__(self, turn: object) -> bool:
        return isinstance(turn, int) and bisect_right(self._edges, turn) % 2 == 1


class Index:
    """Messages are numbered from 0: first those of `others`, an owner's sessions, and then the session's `own`.

    The session's own end with turn `newest`, so that a search does not depend on how far ahead its index is.
    Opening one costs next to nothing, however large the segments are.
    """

    def __init__(
        self, own: Sequence[Segment] = (), newest: int = 0, others: Sequence[Segment] = (), generation: str = ""
    ) -> None:
        self.segments = [*others, *own]
        lengths = [*map(len, others), *(bisect_right(segment.columns.turns, newest) for segment in own)]
        self._starts = list(accumulate(lengths, initial=0))
        self._spans = list(zip(self.segments, self._starts, self._starts[1:], strict=False))
        self._own = range(self._starts[len(others)], self._starts[-1])
        self._generation = generation
        self._branch = Branch(newest, (fork for segment in own for run in segment.runs for fork in run.forks))
        self._others = others
        self._last_run: tuple[Run, range] | None = None
        """Neighbours are mostly asked about one after another."""
        columns: list[array[int]] = [array(kind) for kind in COLUMNS]
        self.turns, self.positions, self.sizes, self.days, self.traits = columns
        for segment, length in zip(self.segments, lengths, strict=True):
            for column, values in zip(columns, segment.columns, strict=True):
                column.extend(values[:length])

    def __len__(self) -> int:
        return self._starts[-1]

    def holders(self, key: int) -> list[tuple[int, Sequence[int]]]:
        """For each segment that has the term: four times the number of its first message, and its postings."""
        found = []
        for segment, start, end in self._spans:
            if places := segment.holders(key):
                limit = 4 * (end - start)
                found.append((4 * start, places if places[-1] < limit else places[: bisect_left(places, limit)]))
        return found

    def rarity(self, frequency: int) -> float:
        """BM25's inverse document frequency."""
        return math.log((len(self) + 1) / (frequency + 0.5))

    def written(self) -> Iterator[tuple[int, int, Sequence[int]]]:
        """For each segment and day: the day, the number of the segment's first message, and its rows of that day."""
        for segment, start, end in self._spans:
            for day, rows in segment.by_day.items():
                if day and rows[0] < end - start:
                    yield day, start, rows[: bisect_left(rows, end - start)]

    def last_time(self, today: int) -> list[int]:
        """The messages of the latest day that is of another session, or of this one before today."""
        latest, found = 0, list[int]()
        for day, start, rows in sorted(self.written(), key=itemgetter(0), reverse=True):
            if day < latest:
                break
            messages = (start + row for row in rows)
            found += [m for m in messages if self.conversation(m) and (day < today or m not in self._own)]
            latest = day if found else 0
        return found

    def lasting(self, most: int) -> list[int]:
        """The newest standing instructions and preferences."""
        found = [start + row for s, start, end in self._spans for row in s.lasting[-most:] if start + row < end]
        return found[-most:]

    def links(self, message: int) -> list[int]:
        """The keys of a few of its terms."""
        at = bisect_right(self._starts, message) - 1
        return list(filter(None, array("I", self.segments[at].extra(message - self._starts[at]))))

    def conversation(self, message: int) -> range:
        """The messages around it that are of its session. Empty if it is known to be off limits.

        That is so on another branch of the session, and for the copy of it among the owner's sessions.
        """
        if message in self._own:
            return self._own if self.turns[message] in self._branch else range(0)
        run, messages = self._run_at(message)
        return range(0) if run.generation == self._generation else messages

    def source(self, message: int) -> Source:
        turn, position = self.turns[message], self.positions[message]
        if message in self._own:
            return Source(turn, position)
        run, _ = self._run_at(message)
        return Source(turn, position, run.session, run.generation)

    def find(self, generation: str, ref: Ref) -> int | None:
        """The number of a message."""
        spans = [self._own] if generation == self._generation else self._rows_of(generation)
        for rows in spans:
            at = bisect_left(rows, ref, key=lambda row: Ref(self.turns[row], self.positions[row]))
            if at < len(rows) and (self.turns[rows[at]], self.positions[rows[at]]) == ref:
                return rows[at]
        return None

    def known_of(self, generation: str) -> tuple[int, list[Sequence[int]]]:
        """Of another session: the last turn covered, and the forks up to there."""
        runs = [run for segment in self._others if (run := segment.run_of(generation)[0])]
        return max((run.last for run in runs), default=0), [fork for run in runs for fork in run.forks]

    def _run_at(self, message: int) -> tuple[Run, range]:
        if not (self._last_run and message in self._last_run[1]):
            at = bisect_right(self._starts, message) - 1
            run, rows = self.segments[at].run_at(message - (start := self._starts[at]))
            self._last_run = run, range(start + rows.start, start + rows.stop)
        return self._last_run

    def _rows_of(self, generation: str) -> Iterator[range]:
        for segment, start in zip(self._others, self._starts, strict=False):
            if rows := segment.run_of(generation)[1]:
                yield range(start + rows.start, start + rows.stop)
