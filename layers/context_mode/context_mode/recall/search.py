"""Which old messages are worth a question's tokens, and why the others are not."""

from collections.abc import Callable, Container, Iterable, Mapping
from heapq import nlargest
from itertools import islice
from typing import Literal, NamedTuple

from context_mode.core.counting import Count
from context_mode.core.history import History
from context_mode.core.messages import Message, Ref
from context_mode.core.recalled import Hit, Source, recallable
from context_mode.core.terms import is_identifier
from context_mode.recall.index import Index
from context_mode.recall.passages import best_passage
from context_mode.recall.question import Question
from context_mode.recall.ranking import Matches, chances

Miss = Literal["no_match", "outranked", "too_large"]

MAX_READS = 56
"""In halves of a read unit: one for each turn that is quoted from, and two for each other session."""
EXCERPT_TOKENS = 120
"""The usual size of an excerpt."""

_ALIKE, _VERY_ALIKE = 1.5, 5.5
"""By embeddings, in standard deviations: enough for a question that looks back, and for any."""
_FAMILIAR = 5
"""A name that this many messages hold is a topic of the conversation."""
_FEW_WORDS, _RARE, _ON_A_HUNCH = 4, 2, 4
"""So short a subject, with a term that at most so many messages hold, is worth so many messages."""
_LEAST_CHANCE_PER_TOKEN = 4e-6
_LONG = 3 * EXCERPT_TOKENS
_NEARLY_BEST, _AMONG_THE_BEST = 0.6, 0.2
"""Of the best chance: what makes a long message worth an excerpt, and what does when a reply is asked for."""
_IN_AN_EXCERPT = 0.4
"""How much of a message's chance its excerpt is taken to hold, where the whole would fit too."""
# Beside the stored counts, which include a frame: the quotation's own, a message's saving, and a date.
_QUOTATION, _LINE, _DATE = 22, -4, 7


def newest_unseen(history: History, shown: Container[Ref]) -> int:
    """The newest turn with something that the prompt leaves out. A search of the session ends there."""
    for turn in reversed(history.branch):
        for position, message in enumerate(turn.messages):
            if Ref(turn.number, position) not in shown and recallable(message):
                return turn.number
    return history.branch[0].parent if history.branch else 0


class _Choice(NamedTuple):
    chance_per_token: float
    message: int
    chance: float
    tokens: int
    source: Source
    whole: bool
    sure: bool = False


class Search:
    """One question's candidates. The index names messages, and whoever can read them makes the hits."""

    def __init__(
        self,
        index: Index,
        question: Question,
        shown: Container[Ref],
        tokens: int,
        meaning: Mapping[int, float] | None = None,
    ) -> None:
        self._index, self._shown, self._room = index, shown, tokens - _QUOTATION
        self._matches = matches = Matches(index, question, tokens)
        self._meaning = meaning or {}
        self._most = question.worth if self._is_needed() else min(question.worth, _ON_A_HUNCH) * self._has_a_clue()
        self._chances = chances(matches, self._meaning) if self._most else {}
        self._choices = sorted(self._worthwhile(), reverse=True)
        self._chosen: dict[Source, _Choice] = {}

    def choose(self, usable: Callable[[Source], bool] = lambda _: True) -> list[Source]:
        """About as many as fit, best first. It can be asked again when some turn out to be gone."""
        choices = [choice for choice in self._choices if usable(choice.source)]
        sure = self._sure(choices)
        # Greed for chance per token can shut out a long, likely message, so those are tried first too.
        greedy, likeliest = self._fill([*sure, *choices]), nlargest(2, choices, key=lambda choice: choice.chance)
        fillings = [greedy, *(self._fill([*sure, c, *choices]) for c in likeliest if greedy.get(c.source) != c)]
        self._chosen = max(fillings, key=lambda filling: sum(choice.chance for choice in filling.values()))
        return [c.source for c in sorted(self._chosen.values(), key=lambda c: (c.sure, c.chance), reverse=True)]

    def hits(self, messages: Mapping[Source, Message], count: Count) -> list[Hit]:
        """For the last choice, those of the messages that can be quoted: whole, or by their best passage."""
        found, question = [], self._matches.question.text
        for source, choice in self._chosen.items():
            if source in messages and (text := recallable(messages[source])):
                start, end = 0, len(text)
                if not choice.whole:
                    usual, most = choice.tokens - _DATE, self._room - 2 * _DATE
                    start, end = best_passage(text, self._matches.worth, count, typed=question, usual=usual, most=most)
                if end:
                    place = source if end - start == len(text) else source._replace(start=start, end=end)
                    found.append(Hit(place, messages[source]))
        return found

    def why_not(self, message: int) -> Miss:
        """Of a message that was not chosen."""
        if not self._chances or not (message in self._matches.held or message in self._chances):
            return "no_match"
        return "too_large" if self._index.sizes[message] + _LINE > self._room else "outranked"

    def runners_up(self, most: int) -> tuple[list[tuple[Source, Miss]], int]:
        """The likeliest candidates that are neither chosen nor shown, and how many less likely ones there are."""
        chosen = {choice.message for choice in self._chosen.values()}
        left = sorted(self._chances.keys() - chosen, key=self._chances.__getitem__, reverse=True)
        best = list(islice(filter(self._is_unseen, left), most))
        more = len(left) - left.index(best[-1]) - 1 if len(best) == most else 0
        return [(self._index.source(message), self.why_not(message)) for message in best], more

    def _is_unseen(self, message: int) -> bool:
        source = self._index.source(message)
        return bool(source.session) or source[:2] not in self._shown

    def _is_needed(self) -> bool:
        """Whether anything old bears on the input. Some word of nearly any input is in a long conversation."""
        matches, question, topic = self._matches, self._matches.question, self._matches.question.topic
        old = [matches.held[message] for message in matches.best if self._is_unseen(message)]
        subject = set(topic.subject)
        wanted, names = matches.bits(subject), topic.names.intersection(matches.terms)
        together = max([(held & wanted).bit_count() for held in old], default=0)
        meant = max((value for message, value in self._meaning.items() if self._is_unseen(message)), default=0)
        earlier = (m for m in matches.dated if self._index.days[m] < question.today or question.of_last_time)
        dated = any(map(self._is_unseen, earlier))
        by_words = bool(old) and (
            question.looks_back
            or any(is_identifier(name) or matches.frequency[name] >= _FAMILIAR for name in names)
            or (together > 0 and 2 * len(names) > len(topic.names))
            or 2 * together > len(subject) > 0
            or together >= 3
        )
        by_meaning = meant >= (_ALIKE if question.looks_back else _VERY_ALIKE)
        return by_words or by_meaning or (dated and question.is_direct)

    def _has_a_clue(self) -> bool:
        """The input is a few words, and a short old message has one that is rare. It may well be a coincidence."""
        matches, topic = self._matches, self._matches.question.topic
        if len(topic.subject) > _FEW_WORDS or not topic.names <= set(matches.terms):  # It names something new.
            return False
        # A character is a word by itself only where it is in no pair.
        alone = [term for term, weight in topic.terms.items() if weight == 0.5 and term not in "".join(topic.subject)]
        rare = matches.bits([term for term in (*topic.subject, *alone) if matches.frequency[term] <= _RARE])
        short = (message for message in matches.best if self._index.sizes[message] <= EXCERPT_TOKENS)
        return any(matches.held[message] & rare and self._is_unseen(message) for message in short)

    def _worthwhile(self) -> Iterable[_Choice]:
        # Shown messages take their part of the chance, so that less is spent when the window has the answer.
        index, held, best = self._index, self._matches.held, max(self._chances.values(), default=0)
        excerpt, of_reply = min(EXCERPT_TOKENS, self._room - _DATE), self._matches.question.of_reply
        for message, chance in self._chances.items():
            tokens = max(index.sizes[message] + _LINE, 1)
            if message not in held and chance < tokens * _LEAST_CHANCE_PER_TOKEN:
                continue
            source = index.source(message)
            if not source.session and source[:2] in self._shown:
                continue
            if fits := tokens + _DATE <= self._room:
                yield _Choice(chance / tokens, message, chance, tokens, source, whole=True)
            likely = chance >= (_AMONG_THE_BEST if of_reply else _NEARLY_BEST) * best
            if excerpt > 0 and (message in held or of_reply) and (not fits or (likely and tokens > _LONG)):
                part = chance * likely * (_IN_AN_EXCERPT if fits else 1)
                yield _Choice(part / excerpt, message, part, excerpt, source, whole=False)

    def _sure(self, choices: list[_Choice]) -> list[_Choice]:
        """However long they are: a message for each identifier, and the few that alone hold the whole subject."""
        matches, fitting = self._matches, {choice.message for choice in choices if choice.whole}
        choices = [choice for choice in choices if choice.whole or choice.message not in fitting]
        wanted = [matches.bits([term]) for term in matches.terms if is_identifier(term)]
        sure = [c for bit in wanted for c in [c for c in choices if matches.held.get(c.message, 0) & bit][:1]]
        subject = matches.question.topic.subject
        if bits := matches.bits(subject):
            full = [choice for choice in choices if matches.held.get(choice.message, 0) & bits == bits]
            if len(subject) == 1 or bits.bit_count() < 0.75 * len(subject):  # Too little to go by for a long one.
                full = [choice for choice in full if choice.whole and choice.tokens <= EXCERPT_TOKENS]
            if matches.question.personal:  # The user's own words say it in fewer tokens than a long reply does.
                full = [choice for choice in full if not choice.whole or choice.tokens <= 2 * EXCERPT_TOKENS]
            if len(full) > 2:
                full = [choice for choice in full if len(subject) > 2 and not choice.whole]
            sure += nlargest(3, full, key=lambda c: (matches.value[matches.held[c.message]], self._chances[c.message]))
        return [choice._replace(sure=True) for choice in sure]

    def _fill(self, choices: Iterable[_Choice]) -> dict[Source, _Choice]:
        taken: dict[Source, _Choice] = {}
        tokens, reads = self._room, MAX_READS
        days, turns, sessions = {0}, set[tuple[str, int]](), {""}
        for choice in choices:
            if not choice.sure and (len(taken) >= self._most or choice.chance_per_token < _LEAST_CHANCE_PER_TOKEN):
                continue
            source, day = choice.source, self._index.days[choice.message]
            # The whole of a message takes the place of its excerpt.
            earlier = taken.get(source)
            cost = choice.tokens + _DATE * (day not in days) - (earlier.tokens if earlier else 0)
            if cost <= tokens and (not earlier or choice.whole > earlier.whole):
                more = ((source.session, source.turn) not in turns) + 2 * (source.session not in sessions)
                if more <= reads:
                    taken[source], tokens, reads = choice, tokens - cost, reads - more
                    days.add(day)
                    turns.add((source.session, source.turn))
                    sessions.add(source.session)
        return taken
