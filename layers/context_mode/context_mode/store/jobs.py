"""Background jobs: their messages in SQS, which name turns and hold no content, and their progress in the table."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from context_mode.aws import Aws
from context_mode.core.errors import QuotaExceeded
from context_mode.core.text import digest, to_json
from context_mode.settings import Settings
from context_mode.store import codec, layout
from context_mode.store.heads import Head, Heads, SessionKey
from context_mode.store.table import ConditionFailed, Item, Key, Table, call_aws
from context_mode.store.usage import Payer

Kind = Literal["fold", "remember", "erase", "scrub"]

QUEUES: Mapping[Kind, str] = {"fold": "Summary", "remember": "Memory", "erase": "Cleanup", "scrub": "Cleanup"}
"""A job's kind picks its queue, and so when it runs: `fold` at once and one at a time for each session, `remember`
when the session may have gone quiet, and the others when no writer that began before the deletion can be running."""
_BACKLOG_SECONDS = 15
_MARKS = {"index": "indexed_to", "memory": "remembered_to"}
"""Work that moves through a session by turn number. A summary's progress is its own item."""
_PUT_OFF = "W#"


@dataclass(frozen=True, slots=True)
class Job:
    kind: Kind
    generation: str
    partition: str = ""
    session_id: str = ""
    profile: str = ""
    work: Mapping[str, int] = field(default_factory=dict)
    """What to do, by its name in the table of work, and up to which turn."""
    epoch: int = 0
    deleted: bool = False
    """The session was deleted and did not just expire."""
    created_at: float = 0
    payer: Payer = field(default_factory=Payer)
    route: tuple[tuple[int, int], ...] = ()
    """For a job that takes over from another: the first and last of each run of turns that is left."""
    again: bool = False
    """It was sent once more, to outlast a turn that was running."""

    @classmethod
    def on(cls, head: Head, kind: Kind, profile: str, payer: Payer, **work: int) -> "Job":
        return cls(kind, head.generation, *head.key, profile, work, head.epoch, created_at=time.time(), payer=payer)

    @classmethod
    def parse(cls, body: str) -> "Job":
        """Raises ValueError for anything that is not a job."""
        try:
            stored = json.loads(body)
            codec.check(stored)
            job = codec.load(cls, {"work": _implied_work(stored), **stored})
            sound = job.kind in QUEUES and all(isinstance(turn, int) for turn in job.work.values())
        except (TypeError, AttributeError, LookupError, RecursionError) as error:
            raise ValueError("not a job") from error
        if not sound:
            raise ValueError("not a job")
        return job

    @property
    def body(self) -> str:
        return to_json({"v": codec.FORMAT, **codec.dump(self)})

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.partition, self.session_id)


def _implied_work(stored: Mapping[str, Any]) -> dict[str, int]:
    """The work of a message that lists none: a deletion's, or any of format 1."""
    if stored["kind"] in ("erase", "scrub"):
        return {stored["kind"]: 0}
    work = {"index": stored.get("index"), "summary" if stored["kind"] == "fold" else "memory": stored.get("through")}
    return {name: turn for name, turn in work.items() if turn}


class Queues:
    def __init__(self, aws: Aws, settings: Settings) -> None:
        self._aws = aws
        self._environ = settings.environ
        self._backlog = (0.0, 0)

    @cached_property
    def _client(self) -> Any:
        return self._aws.client("sqs")

    def send(self, job: Job, *, resuming: str = "", delay: int | None = None) -> None:
        """The summary queue drops a repeat of a recent job, unless `resuming` tells them apart. It takes no `delay`."""
        # While a summary is missing every turn asks for it, and a failing model should hear that only now and then.
        identity = digest(job.generation, to_json([job.work.get("summary") or job.work, job.epoch]), resuming)
        timing = {} if delay is None else {"DelaySeconds": delay}
        self._send(self._environ[f"{QUEUES[job.kind].upper()}_QUEUE_URL"], job.body, job.generation, identity, **timing)

    def serves(self, job: Job) -> bool:
        """Whether this function works on the job's queue."""
        return f"{QUEUES[job.kind].upper()}_DLQ_URL" in self._environ

    def backlog_is_full(self) -> bool:
        checked_at, waiting = self._backlog
        if time.time() - checked_at > _BACKLOG_SECONDS:
            name = "ApproximateNumberOfMessages"
            answer = call_aws(
                self._client.get_queue_attributes,
                QueueUrl=self._environ["SUMMARY_QUEUE_URL"],
                AttributeNames=[name],
            )
            waiting = int(answer["Attributes"][name])
            self._backlog = (time.time(), waiting)
        return waiting >= int(self._environ["MAX_SUMMARY_BACKLOG"])

    def bury(self, source_arn: str, message_id: str, body: str, code: str) -> None:
        """Put a message in the dead-letter queue of the queue that it came from."""
        attributes = {"error_code": {"DataType": "String", "StringValue": code}}
        url = self._environ[f"{self._queue_of(source_arn)}_DLQ_URL"]
        self._send(url, body, message_id, message_id, MessageAttributes=attributes)

    def retry_in(self, source_arn: str, receipt_handle: str, seconds: int) -> None:
        url = self._environ[f"{self._queue_of(source_arn)}_QUEUE_URL"]
        call_aws(
            self._client.change_message_visibility,
            QueueUrl=url,
            ReceiptHandle=receipt_handle,
            VisibilityTimeout=seconds,
        )

    def _queue_of(self, arn: str) -> str:
        ending = "/" + arn.rpartition(":")[2]
        ours = [name for name in map(str.upper, QUEUES.values()) if f"{name}_DLQ_URL" in self._environ]
        return next((name for name in ours if self._environ.get(f"{name}_QUEUE_URL", "").endswith(ending)), ours[0])

    def _send(self, url: str, body: str, group: str, identity: str, **more: Any) -> None:
        if url.endswith(".fifo"):
            more.update(MessageGroupId=group, MessageDeduplicationId=identity)
        call_aws(self._client.send_message, QueueUrl=url, MessageBody=body, **more)


@dataclass(frozen=True, slots=True)
class Setback:
    """Why the work that was asked for up to the turn `through` is not done."""

    through: int
    at: float
    """When the job's last try ends. For a spent quota, when that is renewed."""
    code: str = "retries.exhausted"
    message: str = ""

    def status(self, now: float) -> str:
        if self.code == QuotaExceeded.code:
            return "waiting" if now < self.at else "pending"
        return "failed" if now >= self.at else "pending"

    @property
    def note(self) -> str:
        return to_json(codec.dump(self))

    @classmethod
    def read(cls, note: str | None) -> "Setback | None":
        stored = json.loads(note or "null")
        if isinstance(stored, list):
            # Format 1.
            return cls(int(stored[0]), stored[1])
        return codec.load(cls, stored) if stored else None


class Mark(NamedTuple):
    reached: int = 0
    setback: Setback | None = None


def progress_key(head: Head) -> Key:
    return layout.partition(head.generation), layout.PROGRESS


def mark_of(progress: Item | None, work: str) -> Mark:
    progress = progress or {}
    return Mark(progress.get(_MARKS[work], 0), Setback.read(progress.get(f"no_{work}")))


def watched_to(head: Head) -> int | None:
    """The turn at which the last watch for quiet ended. None for a session that release 0.1.0 began, until one has."""
    if "watched_to" in head.attributes:
        return int(head.attributes["watched_to"])
    return 0 if head.attributes.get("tracked") == head.created else None


class Progress:
    def __init__(self, table: Table, heads: Heads) -> None:
        self._table = table
        self._heads = heads

    def reached(self, head: Head, work: str) -> int:
        return mark_of(self._table.get(progress_key(head)), work).reached

    def set_back(self, head: Head, work: str, setback: Setback) -> None:
        self._table.update(progress_key(head), f"SET no_{work} = :note", note=setback.note)

    def advance(self, head: Head, work: str, turn: int, *along: Mapping[str, Any]) -> bool:
        """Record progress together with the writes `along`, unless something was deleted since `head` was read."""
        key, mark = progress_key(head), _MARKS[work]
        further = f"attribute_not_exists({mark}) OR {mark} < :turn"
        try:
            if along:
                step = self._table.updating(key, f"SET {mark} = :turn", further, turn=turn)
                self._table.transact([self._heads.as_read(head), step, *along])
            else:
                self._table.update(key, f"SET {mark} = :turn", further, turn=turn)
        except ConditionFailed:
            return False
        return True

    def rewind(self, head: Head, work: str, turn: int) -> None:
        """Have the work done again from after `turn`."""
        mark = _MARKS[work]
        with suppress(ConditionFailed):
            self._table.update(progress_key(head), f"SET {mark} = :turn", f"{mark} > :turn", turn=turn)

    def end_watch(self, head: Head, turn: int) -> Head | None:
        """The head as it then is, or None if the session is gone."""
        try:
            return Head.from_item(
                self._table.updated(
                    head.key.item, "SET watched_to = :turn", "gen = :gen", gen=head.generation, turn=turn
                )
            )
        except ConditionFailed:
            return None

    def put_off(self, job: Job, until: float) -> None:
        """Keep a job out of the queues, in an item whose expiry wakes it. It replaces an older job of the same work."""
        pk, sk = layout.partition(job.generation), _PUT_OFF + "+".join(sorted(job.work))
        self._table.put({"pk": pk, "sk": sk, "expires": math.floor(until), "job": job.body})


def woken_job(name: str, change: Mapping[str, Any]) -> Job | None:
    """The job that a record of the table's stream wakes."""
    if name == "REMOVE" and change["Keys"]["sk"]["S"].startswith(_PUT_OFF):
        return Job.parse(change["OldImage"]["job"]["S"])
    return None
