"""The summarizer and cleanup functions: acknowledge, retry or bury each job, and follow the table's stream."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from context_mode.core.errors import InvalidRequest, ServiceError, StoreUnavailable
from context_mode.observe import Trace, traced
from context_mode.service import jobs, usage
from context_mode.service.tasks import Task
from context_mode.service.wiring import Services
from context_mode.store.erasure import job_for_change
from context_mode.store.jobs import Job, woken_job

Json = dict[str, Any]

_FIRST_RETRY_SECONDS = 5
_EARLY_PASS_SECONDS = 60
"""With less time left, a deletion waits for its queued job."""


def create_handler(services: Services) -> Callable[[Json, LambdaContext], Json]:
    def handler(event: Json, context: LambdaContext) -> Json:
        deadline, failed = time.time() + context.get_remaining_time_in_millis() / 1000, []
        for record in event["Records"]:
            if "dynamodb" not in record:
                if not _settled(services, record, context.aws_request_id, deadline):
                    failed.append(record["messageId"])
            elif not _followed(services, record, context.aws_request_id, deadline):
                # A stream is retried from its first failure on.
                failed.append(record["dynamodb"]["SequenceNumber"])
                break
        return {"batchItemFailures": [{"itemIdentifier": name} for name in failed]}

    return handler


def _settled(services: Services, record: Json, request_id: str, deadline: float) -> bool:
    """Whether the message is done with. We bury a hopeless job ourselves, since SQS would not say why it failed."""
    receives = int(record["attributes"]["ApproximateReceiveCount"])
    last_try = receives >= int(services.settings.environ["MAX_RECEIVE_COUNT"])
    try:
        with traced(services.settings, "job", request_id, message_id=record["messageId"]) as trace:
            jobs.perform(services, _noted(_job(services, record), trace), deadline, trace, last_try=last_try)
    except Exception as error:
        with suppress(StoreUnavailable):
            if last_try or not jobs.is_passing(error):
                code = error.code if isinstance(error, ServiceError) else ServiceError.code
                services.queues.bury(record["eventSourceARN"], record["messageId"], record["body"], code)
                return True
            wait = _FIRST_RETRY_SECONDS * 4 ** (receives - 1)
            services.queues.retry_in(record["eventSourceARN"], record["receiptHandle"], wait)
        return False
    return True


def _job(services: Services, record: Json) -> Job:
    with suppress(ValueError):
        if services.queues.serves(job := Job.parse(record["body"])):
            return job
    raise InvalidRequest("The message is not a job for this function.", code="job.invalid")


def _noted(job: Job, trace: Trace) -> Job:
    trace.note(kind=job.kind, session_id=job.session_id, work=job.work, **usage.log_names(job.payer))
    return job


def _followed(services: Services, record: Json, request_id: str, deadline: float) -> bool:
    """A record is done once its job is queued. The cleaning that follows only gets there sooner."""
    change = record["eventName"], record["dynamodb"]
    try:
        with traced(services.settings, "stream", request_id) as trace:
            if job := woken_job(*change):
                services.queues.send(_noted(job, trace), resuming=record["dynamodb"]["SequenceNumber"])
            elif job := job_for_change(*change):
                services.queues.send(_noted(job, trace))
                _clean_early(Task(services, job, job.kind, deadline, trace, last_pass=False))
    except Exception:
        return False
    return True


def _clean_early(task: Task) -> None:
    try:
        if task.deadline - time.time() > _EARLY_PASS_SECONDS:
            jobs.WORK[task.name].run(task)
    except Exception as error:
        task.trace.survive("first_pass", error)
