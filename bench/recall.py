"""Evidence recall through the service's own assembly, beside two controls, and what recall spends on other turns."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

from recall_data import Chat, arguments, chats, standalone

from context_mode.core.history import History
from context_mode.core.messages import Message
from context_mode.core.policy import Policy
from context_mode.core.prompt import Ask
from context_mode.core.prompt.plan import Query
from context_mode.core.recalled import Hit, Source
from context_mode.core.terms import terms
from context_mode_devkit.cli.output import print_table
from context_mode_devkit.replay.session import Session

Scores = defaultdict[str, list[float]]
_CHATS_REPLAYED = 4
_RARE = 10
"""A rare word is in no more of a chat's messages."""


def at_the_end(chat: Chat, policy: Policy) -> Session:
    """Its window and summary stand where the conversation's last turns leave them."""
    session = Session(chat, policy)
    for turn in chat.turns[-20:]:
        if any(message.role == "user" for message in turn.messages) and turn.messages[0].tokens < 1_800:
            session.take(turn.number)
    return session


def ask(session: Session, message: Message) -> tuple[str, int]:
    """The prompt's text, and the tokens that recall has in it."""
    assembly = session.preview(Ask((message,)), len(session.recording.turns))
    assert assembly.receipt["tokens"]["total"] <= session.policy.input_budget
    return "\n".join(message.text for message in assembly.prompt.messages), assembly.receipt["tokens"]["recall"]


def every_message(chat: Chat) -> list[Hit]:
    sessions = {"": chat, **chat.others}
    return [
        Hit(Source(*ref, name, name), m) for name, session in sessions.items() for ref, m in session.messages.items()
    ]


def control(session: Session, chat: Chat, order: Callable[[str], list[Hit]]) -> Session:
    """The same window, with another ranking in recall's place."""
    other = copy(session)
    other.recording = copy(chat)

    def recall(query: Query, history: History) -> list[Hit]:
        return [hit for hit in order(query.question) if hit.ref not in query.shown][:100]

    other.recording.recall = recall  # type: ignore[method-assign]
    return other


def bm25(hits: list[Hit]) -> Callable[[str], list[Hit]]:
    """The textbook formula (k1 = 1.2, b = 0.75) over single messages, with our terms."""
    counts = [Counter(terms(hit.text)) for hit in hits]
    mean = fmean(counted.total() for counted in counts)
    holders = defaultdict(list)
    for number, counted in enumerate(counts):
        norm = 1.2 * (0.25 + 0.75 * counted.total() / mean)
        for term, times in counted.items():
            holders[term].append((number, 2.2 * times / (times + norm)))

    def order(question: str) -> list[Hit]:
        scores = defaultdict[int, float](float)
        for term in dict.fromkeys(terms(question)):
            rarity = math.log((len(hits) + 1) / (len(holders[term]) + 0.5))
            for number, weight in holders[term]:
                scores[number] += rarity * weight
        return [hits[number] for number in sorted(scores, key=scores.__getitem__, reverse=True)]

    return order


def score_questions(chat: Chat, session: Session, scores: Scores) -> None:
    hits, sessions = every_message(chat), {"ours": session}
    if not chat.embed:
        shortest = sorted(hits, key=lambda hit: hit.message.tokens)
        sessions["BM25"] = control(session, chat, bm25(hits))
        sessions["shortest first"] = control(session, chat, lambda _: shortest)
    for asked in chat.questions:
        for name, each in sessions.items():
            prompt, spent = ask(each, asked.message)
            scores[name].append(100 * fmean(message.text in prompt for message in asked.evidence))
            if each is session:
                scores["turned away"].append(100 * (not spent))
                scores["of replies"] += [100 * (m.text in prompt) for m in asked.evidence if m.role == "assistant"]


def ordinary_turns(chat: Chat) -> Iterator[int]:
    """What recall spends on each of the chat's own turns, at the default settings."""
    session = Session(chat, Policy())
    for turn in chat.turns:
        if any(message.role == "user" for message in turn.messages):
            yield session.take(turn.number)[0].receipt["tokens"]["recall"]


def words_of(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", text.lower()))


def advice(chat: Chat) -> Iterator[float]:
    """Whether a long reply comes back, whole or in part, for three words of its request, at the default settings."""
    pairs = [pair for pair in pairwise(chat.messages.items()) if pair[0][1].role == "user"]
    frequency = Counter(word for (_, request), _ in pairs for word in words_of(request.text))
    long = [(request, ref, reply) for (_, request), (ref, reply) in pairs[:-15] if reply.tokens > 600]
    session = at_the_end(chat, Policy())
    for request, ref, reply in long[::3]:
        shared = (word for word in words_of(request.text) & words_of(reply.text) if terms(word) and frequency[word] > 1)
        if len(words := sorted(shared, key=lambda word: (frequency[word], word))[:3]) == 3:
            question = Message.of("user", f"What did you recommend regarding {' '.join(words)}?")
            recalled = session.preview(Ask((question,)), len(chat.turns)).receipt["recalled"]
            yield 100 * any((row["turn"], row["position"]) == ref for row in recalled)


def buried_sentences(chat: Chat) -> Iterator[float]:
    """Whether a sentence of a reply of over 600 tokens comes back for three rare words, in 500 tokens."""
    frequency, draw = Counter(word for m in chat.messages.values() for word in words_of(m.text)), random.Random(0)
    replies = [m for ref, m in chat.messages.items() if m.role == "assistant" and m.tokens > 600][:-10]
    session = at_the_end(chat, replace(chat.policy, recall_tokens=500)) if replies else None
    for reply in draw.sample(replies, min(len(replies), 20)):
        askable = {}
        for sentence in re.split(r"(?<=[.!?])\s+|\n", reply.text):
            rare = sorted((frequency[w], w) for w in words_of(sentence) if frequency[w] <= _RARE)
            if len(words := [w for _, w in rare if terms(w)]) >= 3:
                askable[sentence.strip()] = f"What did you say about {' '.join(words[:3])}?"
        if session and askable:
            sentence = draw.choice(list(askable))
            yield 100 * (sentence in ask(session, Message.of("user", askable[sentence]))[0])


def main() -> None:
    options = arguments(__doc__)
    columns = ("ours", "BM25", "shortest first", "of replies", "turned away", "buried sentence", "advice")
    costs = ("ordinary", "unrelated", "thanks")
    rows = []
    for name in options.sets:
        scores: Scores = defaultdict(list)
        for number, chat in enumerate(chats(options, name)):
            session = at_the_end(chat, chat.policy)
            score_questions(chat, session, scores)
            scores["buried sentence"] += buried_sentences(chat)
            scores["advice"] += advice(chat)
            if number < _CHATS_REPLAYED:
                scores["ordinary"] += ordinary_turns(chat)
                for kind, texts in zip(costs[1:], standalone(name), strict=True):
                    scores[kind] += [ask(session, Message.of("user", text))[1] for text in texts]
        means = (f"{fmean(scores[column]):.1f}" if scores[column] else "-" for column in (*columns, *costs))
        rows.append((name, len(scores["ours"]), *means))
    print_table(("set", "questions", *columns, *(f"tokens: {kind}" for kind in costs)), rows)


if __name__ == "__main__":
    main()
