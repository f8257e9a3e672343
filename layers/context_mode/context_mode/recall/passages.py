"""What to show of what was found: the best passage of a long text, and an owner's best sessions with theirs."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import chain
from operator import or_

from context_mode.core.recalled import Source
from context_mode.core.terms import terms
from context_mode.recall.index import Index
from context_mode.recall.question import TOOL, Question
from context_mode.recall.ranking import Matches
from context_mode.recall.segment import MAX_CHARACTERS

_SENTENCE_END = re.compile(r"""(?<=\D[.!?])["')\]*]*[ \t]+(?![a-z])|(?<=\d[.!?]) +(?=[A-Z])|[。！？]+[”」）]*|\n\s*""")
_CLAUSE_END = re.compile(r".*[,;，；} ]", re.S)
_WORD = re.compile(r"\w+")
_TOGETHER = 3


def best_passage(
    text: str, worth: Mapping[str, float], size: Callable[[str], int], *, typed: str, usual: int, most: int
) -> tuple[int, int]:
    """Start and end of the whole sentences that hold most of the terms, with their neighbours up to the `usual` size.

    Of equals, it is those that have the words in the form `typed`.
    Only a sentence that is larger than `most`, such as a line of JSON, is cut. The passage may be empty.
    """
    spans = list(_sentences(text[:MAX_CHARACTERS], size, usual, most))
    words = {word for word in _WORD.findall(typed) if worth.keys() & terms(word)}
    held = [worth.keys() & terms(text[start:end]) for start, end in spans]

    # A term of every line, such as a key of JSON, tells little about which is meant.
    spread = Counter(chain.from_iterable(held))
    telling = {term: worth[term] / (1 + math.log(sentences) / 2) for term, sentences in spread.items()}

    def fits(first: int, last: int, limit: int) -> bool:
        return first >= 0 and last < len(spans) and size(text[spans[first][0] : spans[last][1]]) <= limit

    def merit(window: tuple[int, int]) -> float:
        first, last = window
        total = sum(sorted(telling[term] for term in set().union(*held[first : last + 1])))
        # The first line is often a title or a header, which names the whole.
        return total * 0.9 ** (last - first + (not first))

    def as_typed(at: int) -> int:
        return len(words.intersection(_WORD.findall(text[slice(*spans[at])].casefold())))

    starts = sorted((at for at, some in enumerate(held) if some), key=as_typed, reverse=True)
    windows = [(at, at + more) for at in starts for more in range(_TOGETHER)] or [(0, 0)]
    core = next((window for window in sorted(windows, key=merit, reverse=True) if fits(*window, most)), None)
    if core is None:
        return 0, 0
    first, last = core
    for _ in range(2 * _TOGETHER):
        last += fits(first, last + 1, usual)
        first -= fits(first - 1, last, usual)
    start = spans[first][0]
    return start, start + len(text[start : spans[last][1]].rstrip())


def _sentences(text: str, size: Callable[[str], int], usual: int, most: int) -> Iterator[tuple[int, int]]:
    start = 0
    for end in (*(match.end() for match in _SENTENCE_END.finditer(text)), len(text)):
        if end - start > most // 3 and (end - start > 8 * most or size(text[start:end]) > most):
            piece = max(min(usual, most) // 2, 1)
            while end - start > piece:
                clause = _CLAUSE_END.match(text, start, start + piece)
                yield start, (start := clause.end() if clause else start + piece)
        if text[start:end].strip():
            yield start, end
        start = end


SNIPPET_CHARACTERS = 240
_POSTINGS = 30_000
_LEAST_SHARE = 0.4
"""Of the best session's worth. Below it, a session only shares a common word with what was asked for."""


def best_of_each_session(index: Index, question: Question, *, tools: bool) -> list[list[Source]]:
    """The sessions that hold most of the question's terms first, each as its messages that do, best first."""
    matches = Matches(index, question, postings=_POSTINGS)
    held, value = matches.held, matches.value

    def merit(message: int) -> tuple[float, int, int]:
        score = (2 * value[held[message]] + matches.scores[message]) * (1 + matches.dated.get(message, 0))
        return score, index.days[message], message

    sessions: defaultdict[str, list[int]] = defaultdict(list)
    for message in sorted(held, key=merit, reverse=True):
        if tools or not index.traits[message] & TOOL:
            sessions[index.source(message).generation].append(message)
    together = {generation: reduce(or_, map(held.__getitem__, found)) for generation, found in sessions.items()}
    least = _LEAST_SHARE * max(map(value.__getitem__, together.values()), default=0)
    subject, half = matches.bits(question.topic.subject), sum(matches.worth.values()) / 2
    good = [g for g, bits in together.items() if value[bits] >= least and (bits & subject or value[bits] >= half)]
    good.sort(key=lambda generation: 3 * value[together[generation]] + merit(sessions[generation][0])[0], reverse=True)
    return [list(map(index.source, sessions[generation])) for generation in good]


def snippet(text: str, question: Question) -> str:
    """Whole sentences where they are short enough, on one line."""
    start, end = best_passage(
        text, question.topic.terms, len, typed=question.text, usual=SNIPPET_CHARACTERS * 2 // 3, most=SNIPPET_CHARACTERS
    )
    return " ".join(text[start : end or SNIPPET_CHARACTERS].split())
