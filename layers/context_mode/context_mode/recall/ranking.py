"""How each message matches a question, and from that the chance that it is the one needed."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import islice
from operator import mul

from context_mode.core.terms import is_identifier, key
from context_mode.recall.dates import Period, day_of, periods
from context_mode.recall.index import Index
from context_mode.recall.question import LASTING, OF_OTHER, TOOL, USER, Question
from context_mode.recall.segment import OPENING, REPEATED

# Log odds that a message is evidence, for one unit of each signal: by words alone, and with embeddings.
# bench/recall_fit.py prints this table.
WEIGHTS = {
    "match": (0.45, 0.54),
    "match_opening": (1.01, 0.61),
    "match_with_earlier": (1.57, 1.62),
    "match_beside": (2.03, 1.08),
    "match_nearby": (0.58, 0.67),
    "match_that_day": (2.25, 1.94),
    "reply_dwells_on_it": (1.58, 1.06),
    "related": (1.45, 1.36),
    "related_request": (-0.95, -0.79),
    "date": (7.85, 7.76),
    "far_into_the_chat": (-0.43, -0.38),
    "opens_the_day": (0.92, 1.07),
    "user_when_personal": (1.71, 1.92),
    "opens_with_the_name": (2.28, 2.05),
    "of_the_other": (-0.97, -0.99),
    "lasting_unless_recollecting": (0.85, 0.89),
    "lasting_when_helping": (2.41, 2.27),
    "meaning": (0.0, 0.8),
    "meaning_and_match": (0.0, -0.48),
    "meaning_beside": (0.0, 0.96),
}
_EXACT = math.log(50)
"""For holding an identifier that was asked for. This and the next are too rare in the data to fit."""
_REPLY_TO_REQUEST = 2
"""What a reply gains of its request's odds, when the assistant's words are asked for."""
_REPLY_WITHIN = 50
_MAX_TERMS = 20
_MAX_SEEDS = 84
_TOKENS_PER_SEED = 18, 27
"""Of the room, for very short messages and for others. So the work grows with what can be quoted."""
_POSTINGS_PER_SEED = 42
"""Postings are read up to a limit, the rarest terms' first. This is what keeps a search's cost flat."""
_MAX_DATED = 300
_ROUGHLY = 0.6
_TOLD_WITHIN = 7
"""People tell of things up to a week after they happen."""
_REACH = 4
_CONTEXT_TOKENS = 150
_PASSING_ON, _HALVED, _FAINT = 30, 60, 0.04
"""So many matches pass on a share. Two neighbours of so many tokens together halve it, and it ends when so faint."""
_SETTLED = 300
"""A chat's first messages give its background. From this one on, an older message is no likelier than a newer."""
_FEEDBACK_TERMS = 16
_FEEDBACK_HOLDERS = 100


class _Table(dict[int, float]):
    """A function's values, each worked out when first needed."""

    def __init__(self, function: Callable[[int], float]) -> None:
        self._function = function

    def __missing__(self, argument: int) -> float:
        self[argument] = value = self._function(argument)
        return value


class Matches:
    """Which of the question's terms each message holds, as the bits of a number, and what that is worth."""

    def __init__(self, index: Index, question: Question, tokens: float = math.inf, *, postings: int = 0) -> None:
        self.index, self.question = index, question
        (least, most), recent = _TOKENS_PER_SEED, index.sizes[-200:]
        fitting = tokens / min(max(0.75 * sum(recent) / (len(recent) or 1), least), most)
        self.seeds = round(min(question.worth + 9, max(fitting, _MAX_TERMS), _MAX_SEEDS))
        """How many of the best matches are looked at more closely."""
        holders = {term: index.holders(key(term)) for term in question.topic.terms}
        self.frequency = {term: sum([len(places) for _, places in found]) for term, found in holders.items()}
        self.worth = {term: share * index.rarity(self.frequency[term]) for term, share in question.topic.terms.items()}
        known = filter(self.frequency.__getitem__, holders)
        self.terms = nlargest(min(self.seeds, _MAX_TERMS), known, key=self.worth.__getitem__)
        bits = [(1 << number, self.worth[term]) for number, term in enumerate(self.terms)]
        self.value = _Table(lambda held: sum([worth for bit, worth in bits if held & bit]))
        self.damping = _Table(lambda size: 2.2 / (1.72 + size / 208))
        self.held: dict[int, int] = {}
        self.opening: dict[int, int] = {}
        self.repeated: dict[int, int] = {}

        left, common = postings or _POSTINGS_PER_SEED * self.seeds, []
        for number, term in enumerate(self.terms):
            share = max(left, 30)
            left -= min(share, self.frequency[term])
            if share < self.frequency[term]:
                common.append((1 << number, holders[term]))
            for start, places in reversed(holders[term]):
                if share > 0:
                    self._mark(1 << number, start, places[-share:])
                    share -= len(places)
        self.scores: dict[int, float] = {}
        self._fullness: dict[int, float] = {}
        self._score(self.held)
        self.likely = self._best(self.held, 2 * self.seeds)
        """Those whose scores are complete."""
        self._look_up(common, sorted(self.likely))
        self.best = self._best(self.likely, self.seeds)
        self.dated = self._dated()

    def bits(self, terms: Container[str]) -> int:
        return sum(1 << number for number, term in enumerate(self.terms) if term in terms)

    def _mark(self, bit: int, start: int, places: Iterable[int]) -> None:
        held, opening, repeated = self.held, self.opening, self.repeated
        for place in places:
            message = (start + place) >> 2
            held[message] = held.get(message, 0) | bit
            if place & OPENING:
                opening[message] = opening.get(message, 0) | bit
            if place & REPEATED:
                repeated[message] = repeated.get(message, 0) | bit

    def _look_up(self, common: Sequence[tuple[int, Sequence[tuple[int, Sequence[int]]]]], messages: list[int]) -> None:
        """Complete the likeliest messages' scores with the terms whose postings were too many to read."""
        for bit, holders in common:
            for start, places in holders:
                first, last = (bisect_left(messages, (start + at) >> 2) for at in (0, places[-1] + 4 if places else 0))
                wanted = [4 * message - start for message in messages[first:last]]
                self._mark(bit, start, [p for w in wanted if (p := places[bisect_left(places, w)]) < w + 4])
        self._score(messages)

    def _score(self, messages: Iterable[int]) -> None:
        value, damping, sizes, held = self.value, self.damping, self.index.sizes, self.held
        scores, fullness = self.scores, self._fullness
        for message in messages:
            fullness[message] = worth = value[held[message]]
            scores[message] = worth * damping[sizes[message]]

    def _best(self, among: Iterable[int], count: int) -> list[int]:
        """By score, and then some that hold the most, however long they are. Of equals, the newest."""
        newest = sorted(among, reverse=True)
        best, fullest = (
            filter(self.index.conversation, sorted(newest, key=merit.__getitem__, reverse=True))
            for merit in (self.scores, self._fullness)
        )
        return list(dict.fromkeys([*islice(best, count), *islice(fullest, count // 6)]))

    def _dated(self) -> dict[int, float]:
        """Messages that were written on the days asked about, or speak of them: up to 1, the fewer they are."""
        question, index = self.question, self.index
        if question.of_last_time:
            return dict.fromkeys(index.last_time(question.today)[-_MAX_DATED:], 1.0)
        if not periods(question.text, question.today):
            return {}
        written = list(index.written())
        years = sorted({day_of(day).year for day, _, _ in written} | {day_of(question.today).year})[-10:]
        closeness: dict[int, float] = {}
        for period in periods(question.text, question.today, years):
            for near, messages in self._about(period, written):
                closeness.update((message, max(near, closeness.get(message, 0))) for message in messages)
        exact = sum(near == 1 for near in closeness.values())
        worth = {near: near * index.rarity(n) / index.rarity(0) for near, n in ((1, exact), (_ROUGHLY, len(closeness)))}
        best = nlargest(_MAX_DATED, closeness, key=lambda m: (m in self.held, closeness[m], m))
        return {message: worth[closeness[message]] for message in best if index.conversation(message)}

    def _about(
        self, period: Period, written: Sequence[tuple[int, int, Sequence[int]]]
    ) -> Iterable[tuple[float, Iterable[int]]]:
        first, last = period
        for day, start, rows in written:
            if first - 1 <= day <= last + _TOLD_WITHIN:
                yield 1.0 if first <= day <= last else _ROUGHLY, map(start.__add__, rows[-_MAX_DATED:])
        if period.marks:
            days = {mark: 1.0 for day in range(first, last + 1) for mark in Period(day, day).marks}
            for mark, near in ({f"@w{day // 7}": _ROUGHLY for day in range(first, last + 1)} | days).items():
                for start, places in self.index.holders(key(mark)):
                    yield near, [(start + place) >> 2 for place in places[-_MAX_DATED:]]


def chances(matches: Matches, meaning: Mapping[int, float]) -> dict[int, float]:
    """Of the candidates. They add up to 1. `meaning` is what `vectors.nearest` gives, or empty."""
    weights = [pair[bool(meaning)] for pair in WEIGHTS.values()]
    codes = matches.bits(set(filter(is_identifier, matches.terms)))
    odds = {
        message: math.exp(sum(map(mul, weights, row)) + _EXACT * bool(matches.held.get(message, 0) & codes))
        for message, row in signals(matches, meaning).items()
    }
    if matches.question.of_reply:
        # A long reply matches nearly anything, so it is known by its request.
        for request, odd in list(odds.items()):
            if (reply := _reply_to(matches.index, request)) is not None:
                odds[reply] = odds.get(reply, 0) + _REPLY_TO_REQUEST * odd
    total = sum(odds.values())
    return {message: odd / total for message, odd in odds.items()}


def signals(matches: Matches, meaning: Mapping[int, float]) -> dict[int, tuple[float, ...]]:
    """For each candidate, a number for each of the weights."""
    index, question, value = matches.index, matches.question, matches.value
    sizes, days, traits = index.sizes, index.days, index.traits
    score, held, opening, repeated = matches.scores.get, matches.held.get, matches.opening.get, matches.repeated.get
    best = _shares({message: matches.scores[message] for message in matches.best})
    meant = _shares(
        {message: meaning[message] for message in nlargest(matches.seeds, meaning, key=meaning.__getitem__)}
    )
    beside, nearby, meant_beside = _beside(index, best), _nearby(index, best), _beside(index, meant)
    related, of_day = _related(matches), _by_day(matches)
    most = max((value[matches.held[message]] for message in best), default=1)
    names, name_keys = matches.bits(question.topic.names), set(map(key, question.topic.names))
    personal, wants_help, recollects = question.personal, question.wants_help, question.recollects

    rows: dict[int, tuple[float, ...]] = {}
    for m in sorted({*_candidates(matches, related), *meant}):
        if not (around := index.conversation(m)):
            continue
        kind, first, opens_with = traits[m], around.start, opening(m, 0)
        # A short message leans on those before it, and a long reply says what its request was about.
        together, before, left, request, reply = held(m, 0), m - 1, _CONTEXT_TOKENS, 0.0, 0.0
        while before >= first and (left := left - sizes[before]) >= 0:
            together |= held(before, 0)
            before -= 1
        if kind & USER and m + 1 in around and sizes[m + 1] > sizes[m]:
            request = min(math.log(sizes[m + 1] / sizes[m]) / 2, 1)
            dwells = opening(m + 1, 0).bit_count() + repeated(m + 1, 0).bit_count()
            reply = dwells and dwells / len(matches.terms) * request
        rows[m] = (
            math.log1p(score(m, 0)),
            math.log1p(opens_with.bit_count()),
            value[together] / most,
            beside.get(m, 0),
            nearby.get(m, 0),
            of_day.get(days[m], 0),
            reply,
            related.get(m, 0),
            related.get(m, 0) * request,
            matches.dated.get(m, 0),
            math.log(min(m - first, _SETTLED) + 10),
            m - 2 < first or days[m - 2] != days[m],
            personal and kind & USER,
            opens_with & names > 0 and not name_keys.isdisjoint(index.links(m)[:1]),
            kind & OF_OTHER > 0,
            not recollects and kind & LASTING > 0,
            wants_help and kind & LASTING > 0,
            meaning.get(m, 0),
            meaning.get(m, 0) * best.get(m, 0),
            meant_beside.get(m, 0),
        )
    return rows


def _candidates(matches: Matches, related: Mapping[int, float]) -> set[int]:
    """The best matches with their neighbours, and the best by each other kind of evidence."""
    index, scores, dated, extras = matches.index, matches.scores, matches.dated, matches.seeds * 2 // 3
    pool = set(nlargest(extras, matches.likely, key=lambda message: scores[message] / (index.sizes[message] + 20)))
    pool.update(nlargest(extras, dated, key=lambda message: (dated[message], scores.get(message, 0))))
    pool.update(nlargest(extras, related, key=related.__getitem__))
    pool.update(() if matches.question.recollects else index.lasting(extras))
    for place, seed in enumerate(matches.best):
        pool.update(_within(index, seed, _REACH if place < matches.seeds // 5 else 1))
    return pool


def _within(index: Index, message: int, reach: int) -> range:
    """The message and so many on each side, as far as they are of its session."""
    around = index.conversation(message)
    return range(max(message - reach, around.start), min(message + reach + 1, around.stop))


def _reply_to(index: Index, message: int) -> int | None:
    """The assistant's first words after a user's message, on the branch."""
    later = range(message + 1, index.conversation(message).stop) if index.traits[message] & USER else ()
    spoken = (m for m in islice(later, _REPLY_WITHIN) if not index.traits[m] & TOOL and index.conversation(m))
    reply = next(spoken, None)
    return None if reply is None or index.traits[reply] & USER else reply


def _shares(values: Mapping[int, float]) -> dict[int, float]:
    top = max(values.values(), default=1)
    return {message: value / top for message, value in values.items()}


def _beside(index: Index, best: Mapping[int, float]) -> dict[int, float]:
    """What the best matches pass on to their neighbours. It fades with the tokens between them."""
    sums, sizes = dict[int, float](), index.sizes
    for seed in islice(best, _PASSING_ON):
        around = index.conversation(seed)
        for step in (-1, 1):
            other, share = seed + step, best[seed]
            while other in around and (share := share / (1 + (sizes[other] + sizes[other - step]) / _HALVED)) > _FAINT:
                sums[other] = sums.get(other, 0) + share
                other += step
    return sums


def _nearby(index: Index, values: Mapping[int, float]) -> dict[int, float]:
    """For each message within reach of some of these, the greatest of their values."""
    spread: dict[int, float] = {}
    for message in sorted(values, key=values.__getitem__):
        spread.update(dict.fromkeys(_within(index, message, _REACH), values[message]))
    return spread


def _by_day(matches: Matches) -> dict[int, float]:
    """How well all that was said on each day matches, from 0 to 1. A term of every day counts for nothing."""
    days, together = matches.index.days, dict[int, int]()
    for day, held in set(zip(map(days.__getitem__, matches.held), matches.held.values(), strict=True)):
        together[day] = together.get(day, 0) | held
    kinds = Counter(together.values())
    bits = [1 << number for number in range(len(matches.terms))]
    rarity = [math.log((len(together) + 1) / (0.5 + sum([n for h, n in kinds.items() if h & bit]))) for bit in bits]
    worth = [
        (bit, rare * matches.question.topic.terms[t]) for bit, rare, t in zip(bits, rarity, matches.terms, strict=True)
    ]
    values = {held: sum([each for bit, each in worth if held & bit]) for held in kinds}
    top = max(values.values(), default=0) or 1
    return {day: values[held] / top for day, held in together.items()}


def _related(matches: Matches) -> dict[int, float]:
    """Relevance feedback: messages that share rare terms with the best matches, from 0 to 1."""
    index, best = matches.index, set(matches.best[: matches.seeds // 6])
    asked, votes = set(map(key, matches.question.topic.terms)), defaultdict[int, float](float)
    for message in best:
        links = index.links(message)
        for link in set(links) - asked:
            votes[link] += matches.scores[message] ** 2 / math.sqrt(len(links))
    holders = {link: index.holders(link) for link in nlargest(4 * _FEEDBACK_TERMS, votes, key=votes.__getitem__)}
    counts = {link: sum([len(places) for _, places in found]) for link, found in holders.items()}
    most = min(4 + len(index) // 8, _FEEDBACK_HOLDERS)
    worth = {link: votes[link] * index.rarity(count) for link, count in counts.items() if 1 < count <= most}
    sums, damping, sizes = dict[int, float](), matches.damping, index.sizes
    for link in nlargest(_FEEDBACK_TERMS, worth, key=worth.__getitem__):
        each = worth[link]
        for message in [(start + place) >> 2 for start, places in holders[link] for place in places]:
            sums[message] = sums.get(message, 0) + each * damping[sizes[message]]
    top = max((total for message, total in sums.items() if message not in best), default=math.inf)
    return {message: total / top if total < top else 1 for message, total in sums.items()}
