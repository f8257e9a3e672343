"""A shelf's sealed segments, in S3. They never change, so an instance keeps them.

They lie end to end in few objects, so that a new instance reads a shelf by one request for every few megabytes. An
object holds no other bytes, and is written anew when one of its segments comes or goes. An instance that has the first
of them reads only the rest.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from context_mode.recall.segment import Segment
from context_mode.store.blobs import Blobs
from context_mode.store.partition import Kept

KEPT_BYTES = 48_000_000
_OBJECT_BYTES = 4_000_000


class Sealed(NamedTuple):
    key: str
    start: int
    """With the key, where it lies now."""
    name: str
    """The same wherever it lies."""
    size: int
    rows: int
    sessions: int


class SealedSegments:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._kept = Kept[str, Segment](KEPT_BYTES)

    def load(self, wanted: Sequence[Sealed]) -> dict[Sealed, Segment]:
        """In the order asked for."""
        found = {sealed: kept for sealed in wanted if (kept := self._kept.get(sealed.name)) is not None}
        if not (missing := [sealed for sealed in wanted if sealed not in found]):
            return found
        starts = {sealed.key: sealed.start for sealed in sorted(missing, reverse=True)}
        with ThreadPoolExecutor(16) as pool:
            read = (pool.map if len(starts) > 1 else map)(self._blobs.get, starts, starts.values())
            data = dict(zip(starts, read, strict=True))
        for sealed in missing:
            found[sealed] = self._keep(sealed, memoryview(data[sealed.key])[sealed.start - starts[sealed.key] :])
        return {sealed: found[sealed] for sealed in wanted}

    def store(self, folder: str, segments: Sequence[Segment], loaded: Mapping[Sealed, Segment]) -> list[Sealed]:
        """Where the segments then lie. An object among the `loaded` stays if it would be written just as it is."""
        known, stored = {segment: sealed for sealed, segment in loaded.items()}, list[Sealed]()
        for group in _grouped(segments):
            was = [known.get(segment) for segment in group]
            if was[0] and was == (same := [sealed for sealed in loaded if sealed.key == was[0].key]):
                stored += same
                continue
            key, data = folder + secrets.token_hex(8), bytearray()
            for old, (segment, body) in zip(was, group.items(), strict=True):
                name = old.name if old else secrets.token_hex(8)
                stored.append(Sealed(key, len(data), name, len(body), len(segment), len(segment.runs)))
                if not old:
                    self._keep(stored[-1], body)
                data += body
            self._blobs.put(key, bytes(data))
        return stored

    def _keep(self, sealed: Sealed, data: bytes | memoryview) -> Segment:
        self._kept.put(sealed.name, segment := Segment.decode(data), sealed.size)
        return segment


def _grouped(segments: Sequence[Segment]) -> Iterator[dict[Segment, bytes]]:
    """As many as share an object, each with its bytes."""
    group: dict[Segment, bytes] = {}
    for segment in segments:
        body = segment.encode()
        if group and sum(map(len, group.values())) + len(body) > _OBJECT_BYTES:
            yield group
            group = {}
        group[segment] = body
    if group:
        yield group
