"""Embeddings as one bit for each dimension, and the messages whose meaning is nearest to a question's."""

import math
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import chain, compress
from operator import mul

from context_mode.core.messages import Ref
from context_mode.core.text import digest
from context_mode.recall.index import Index
from context_mode.recall.segment import Segment

CHARACTERS = 2_000
"""How much of a text is embedded."""
DIMENSIONS = 512
"""Of a longer embedding the rest is left out."""
_NEAREST = 200
_SAMPLE = 48
_DIGITS = bytes.maketrans(b"01", b"\0\1")


def shelf_kind(model: str) -> str:
    """What the vectors of a model are kept under, by its name at the provider."""
    return "v" + digest(model)[:8]


def quantised(embedding: Sequence[float]) -> bytes:
    """The sign of each dimension."""
    digits = "".join(["1" if value > 0 else "0" for value in embedding[:DIMENSIONS]])
    return int(digits, 2).to_bytes(DIMENSIONS // 8)


def nearest(index: Index, segments: Sequence[Segment], embedding: Sequence[float]) -> dict[int, float]:
    """Messages of the index, each with how far it stands above the usual likeness, in standard deviations.

    That is on one scale for every model, as a cosine is not. Signs alone pick them, and the question's full
    embedding then orders them.
    """
    step, width = sum(map(len, segments)) // _SAMPLE + 1, min(len(embedding), DIMENSIONS)

    def bits(vector: int) -> bytes:
        return f"{vector:0{width}b}"[-width:].encode().translate(_DIGITS)

    sample = list(map(bits, list(chain.from_iterable(segment.signs for segment in segments))[::step]))
    if not sample:
        return {}
    values = _own_part(embedding[:width], sample)
    asked = int.from_bytes(quantised(values))
    distances = [list(map(int.bit_count, map(asked.__xor__, segment.signs))) for segment in segments]
    every = [distance for of_segment in distances for distance in of_segment]

    def likeness(vector: int) -> float:
        return sum(compress(values, bits(vector)))

    def within(limit: int) -> Iterator[tuple[Segment, int]]:
        for segment, of_segment in zip(segments, distances, strict=True):
            yield from ((segment, row) for row in compress(range(len(segment)), map(limit.__ge__, of_segment)))

    usual = [sum(compress(values, each)) for each in sample]
    mean = sum(usual) / len(usual)
    # With few messages to go by, the spread is about that of signs drawn at random.
    chance = sum(value * value for value in values) / 4
    spread = math.sqrt((sum((value - mean) ** 2 for value in usual) + 4 * chance) / (len(usual) + 4)) or 1
    limit = sorted(every)[: 3 * _NEAREST // 2][-1]
    close = [(likeness(segment.signs[row]), segment, row) for segment, row in list(within(limit))[-3 * _NEAREST :]]
    found = {}
    for value, segment, row in nlargest(_NEAREST, close, key=lambda entry: entry[0]):
        ref = Ref(segment.columns.turns[row], segment.columns.positions[row])
        if value > mean and (message := index.find(segment.run_at(row)[0].generation, ref)) is not None:
            found[message] = (value - mean) / spread
    return found


def _own_part(values: Sequence[float], sample: Sequence[bytes]) -> list[float]:
    """An embedding less its part along what the messages have in common, which would favour the most typical."""
    common = [2 * sum(column) / len(sample) - 1 for column in zip(*sample, strict=True)]
    # Among few messages, much is in common by chance.
    along = sum(map(mul, values, common)) / (sum(map(mul, common, common)) + 4 * len(values) / len(sample))
    return [value - along * each for value, each in zip(values, common, strict=True)]
