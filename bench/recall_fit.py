"""Fit the weights in recall/ranking.py and print them: the second column with --embeddings, else the first.

The model is a softmax over each question's candidates, fitted by Newton's method to choose its evidence.
To check a signal, fit without one set (--set names those that stay), and score that set with bench/recall.py.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import mul

from recall_data import POLICY, Chat, arguments, chats

from context_mode.recall.ranking import WEIGHTS, Matches, signals

# The last two are constructed, and repeat their stories.
SHARES = {"locomo": 0.4, "beam": 0.35, "users": 0.15, "chinese": 0.1}
PENALTY = 0.0005
LONG = 250
"""Evidence of more tokens than this counts for less, since the room seldom holds it."""


@dataclass(frozen=True)
class Example:
    columns: list[list[float]]
    evidence: dict[int, float]
    """Each message's place in the columns, with the share of the question's score that it stands for."""


def examples(chat: Chat) -> Iterator[Example]:
    for asked in chat.questions:
        index, question, meaning = chat.opened(asked.message.text, asked.message.created_at, len(chat.turns))
        rows = signals(Matches(index, question, POLICY.recall_tokens), meaning)
        pool = [message for message in rows if index.sizes[message] < POLICY.recall_tokens]
        texts = {message.text for message in asked.evidence}
        if found := [at for at, message in enumerate(pool) if chat.message(index.source(message)).text in texts]:
            columns = [list(map(float, column)) for column in zip(*map(rows.__getitem__, pool), strict=True)]
            share = 1 / max(len(texts), len(found))
            yield Example(columns, {at: share * min(LONG / index.sizes[pool[at]], 1) for at in found})


def weighted_examples(options: argparse.Namespace) -> list[tuple[Example, float]]:
    data = []
    for name in options.sets:
        found = [example for chat in chats(options, name) for example in examples(chat)]
        data += [(example, SHARES[name] / len(found)) for example in found]
    return data


def newton_step(weights: Sequence[float], data: Sequence[tuple[Example, float]]) -> list[float]:
    size = len(weights)
    slope = [-PENALTY * weight for weight in weights]
    curve = [[PENALTY * (i == j) for j in range(size)] for i in range(size)]
    for example, importance in data:
        odds = [math.exp(sum(map(mul, weights, row))) for row in zip(*example.columns, strict=True)]
        total, mass = sum(odds), importance * sum(example.evidence.values())
        weighted = [list(map(mul, odds, column)) for column in example.columns]
        means = [sum(column) / total for column in weighted]
        for i, column in enumerate(example.columns):
            slope[i] += importance * sum(column[at] * share for at, share in example.evidence.items()) - mass * means[i]
            for j in range(i + 1):
                curve[i][j] += mass * (sum(map(mul, column, weighted[j])) / total - means[i] * means[j])
                curve[j][i] = curve[i][j]
    step = [0.0] * size
    for _ in range(500):  # Gauss-Seidel, which converges because the curvature is positive definite.
        for i, row in enumerate(curve):
            step[i] += (slope[i] - sum(map(mul, row, step))) / row[i]
    scale = min(1, 1 / max(map(abs, step)))
    return [weight + scale * change for weight, change in zip(weights, step, strict=True)]


def main() -> None:
    data, weights = weighted_examples(arguments(__doc__)), [0.0] * len(WEIGHTS)
    for _ in range(14):
        weights = newton_step(weights, data)
    for name, weight in zip(WEIGHTS, weights, strict=True):
        print(f"{name:30}{weight:.2f}")


if __name__ == "__main__":
    main()
