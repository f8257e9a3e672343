"""`context-mode dlq`."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

import typer

from context_mode.core.errors import ServiceError
from context_mode.store.jobs import QUEUES, Job
from context_mode_devkit.cli.output import CommandError, JsonOption, print_json, print_table, say
from context_mode_devkit.cli.target import EnvOption, Target, find_target

app = typer.Typer(
    help="List dead jobs with their error codes, and send them back to their queues.",
    rich_markup_mode=None,
)

_HOLD_SECONDS = 300


class Queue(StrEnum):
    SUMMARY = QUEUES["fold"].lower()
    MEMORY = QUEUES["remember"].lower()
    CLEANUP = QUEUES["erase"].lower()
    STREAM = "stream"


QueueOption = Annotated[Queue | None, typer.Option("--queue", case_sensitive=False, help="Only this queue.")]
CodeOption = Annotated[str | None, typer.Option("--code", metavar="CODE", help="Only jobs with this error code.")]
LimitOption = Annotated[int, typer.Option(min=1, metavar="N", help="The most jobs to list from each queue.")]


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, env: EnvOption = None, as_json: JsonOption = False) -> None:
    if context.invoked_subcommand is None:
        list_jobs(env=env, as_json=as_json)
    elif env is not None or as_json:
        raise typer.BadParameter(f"Put options after `{context.invoked_subcommand}`.")


@app.command("list")
def list_jobs(
    queue: QueueOption = None,
    code: CodeOption = None,
    limit: LimitOption = 100,
    env: EnvOption = None,
    as_json: JsonOption = False,
) -> None:
    """List dead jobs, and leave them where they are. This is the default."""
    target = find_target(env)
    jobs: list[dict[str, Any]] = []
    unread = 0
    for name in [queue] if queue else Queue:
        with closing(_DeadQueue(target, name)) as dead:
            read = [_described(name, message) for message in dead.read(limit)]
            unread += max(0, dead.size - len(read))
        jobs += (job for job in read if _has_code(job, code))
    if as_json:
        print_json(jobs)
    elif jobs:
        columns = ("id", "queue", "kind", "work", "error_code", "sent_at")
        print_table([name.upper() for name in columns], ([job[name] for name in columns] for job in jobs))
    else:
        say("No dead jobs." if code is None else f"No dead jobs with the code {code}.")
    if unread:
        say(
            f"About {unread} more were not read: they are past --limit, or behind a job of their session.",
            err=True,
        )


@app.command()
def redrive(
    ids: Annotated[list[str] | None, typer.Argument(help="Only these jobs. By default, all.")] = None,
    queue: QueueOption = None,
    code: CodeOption = None,
    env: EnvOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send dead jobs back to their queues. Mend the cause first. A stale job does nothing."""
    if queue is Queue.STREAM:
        raise CommandError("The stream queue holds positions in the table's stream, not jobs. See the runbook.")
    target = find_target(env)
    wanted = {id.lower() for id in ids or ()}
    sent = []
    for name in [queue] if queue else [name for name in Queue if name is not Queue.STREAM]:
        with closing(_DeadQueue(target, name)) as dead:
            # No more than are there now, or a job that dies again would go round for ever.
            for message in dead.read(dead.size):
                job = _described(name, message)
                if _has_code(job, code) and (not wanted or job["id"] in wanted):
                    dead.send_back(message)
                    sent.append(job)
    if as_json:
        print_json(sent)
    else:
        say(f"Redrove {len(sent)} job{'' if len(sent) == 1 else 's'}.")
    if missing := wanted - {job["id"] for job in sent}:
        raise CommandError(f"No dead job that can be redriven has the id {', '.join(sorted(missing))}.")


def discard(target: Target, session_id: str) -> None:
    """Delete a session's dead jobs, if they are among the first hundred of their queues. No erasure is touched."""
    for name in (Queue.SUMMARY, Queue.MEMORY):
        with closing(_DeadQueue(target, name)) as dead:
            for message in dead.read(100):  # Whatever the size says, which can be a minute old.
                if (job := _job_in(message)) and job.session_id == session_id:
                    dead.delete(message)


@dataclass
class _DeadQueue:
    """Reading a message hides it. `close` shows again those that were not sent back."""

    target: Target
    name: Queue

    def __post_init__(self) -> None:
        self._sqs = self.target.client("sqs")
        self._url = self.target.outputs[f"{self.name.title()}DlqUrl"]
        self._held: dict[str, str] = {}
        counted = "ApproximateNumberOfMessages"
        attributes = self._sqs.get_queue_attributes(QueueUrl=self._url, AttributeNames=[counted])
        self.size = int(attributes["Attributes"][counted])

    def read(self, limit: int) -> Iterator[dict[str, Any]]:
        while limit > 0:
            messages = self._sqs.receive_message(
                QueueUrl=self._url,
                MaxNumberOfMessages=min(10, limit),
                VisibilityTimeout=_HOLD_SECONDS,
                WaitTimeSeconds=1,  # A short poll may miss messages.
                AttributeNames=["All"],
                MessageAttributeNames=["All"],
            ).get("Messages")
            if not messages:
                return
            self._held.update({message["MessageId"]: message["ReceiptHandle"] for message in messages})
            limit -= len(messages)
            yield from messages

    def send_back(self, message: dict[str, Any]) -> None:
        """Sent before it is deleted: a job is safe to run twice, but not to lose."""
        url = self.target.outputs[f"{self.name.title()}QueueUrl"]
        fifo = {}
        if url.endswith(".fifo"):
            # A session's jobs share a group, so that they run one at a time.
            group = job.generation if (job := _job_in(message)) else message["Attributes"]["MessageGroupId"]
            fifo = {"MessageGroupId": group, "MessageDeduplicationId": uuid.uuid4().hex}
        self._sqs.send_message(QueueUrl=url, MessageBody=message["Body"], **fifo)
        self.delete(message)

    def delete(self, message: dict[str, Any]) -> None:
        self._sqs.delete_message(QueueUrl=self._url, ReceiptHandle=self._held.pop(message["MessageId"]))

    def close(self) -> None:
        for handle in self._held.values():
            self._sqs.change_message_visibility(QueueUrl=self._url, ReceiptHandle=handle, VisibilityTimeout=0)


def _job_in(message: dict[str, Any]) -> Job | None:
    with suppress(ValueError, ServiceError):
        return Job.parse(message["Body"])
    return None


def _described(queue: Queue, message: dict[str, Any]) -> dict[str, Any]:
    body = message["Body"]
    with suppress(ValueError, RecursionError):
        body = json.loads(body)
    sent = time.gmtime(int(message["Attributes"]["SentTimestamp"]) / 1000)
    # SQS moves a job by itself, with no code, when its function crashed or timed out on every try.
    code = message.get("MessageAttributes", {}).get("error_code", {}).get("StringValue", "retries.exhausted")
    return {
        "id": message["MessageId"],
        "queue": queue.value,
        "kind": body.get("kind", "-") if isinstance(body, dict) else "-",
        "work": ",".join(job.work) if (job := _job_in(message)) else "-",
        "error_code": code,
        "sent_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", sent),
        "job": body,
    }


def _has_code(job: dict[str, Any], code: str | None) -> bool:
    return code is None or job["error_code"] == code.strip().lower()
