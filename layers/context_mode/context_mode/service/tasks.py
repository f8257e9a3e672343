"""One piece of background work as it runs: its session, its time, and whose tokens it spends."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from context_mode.config.live import Resolved
from context_mode.core.errors import ContentFiltered, ContextOverflow, ModelRefused
from context_mode.core.prompt import Prompt
from context_mode.core.replies import Reply, Usage
from context_mode.core.turns import Turn
from context_mode.observe import Trace
from context_mode.providers import Control
from context_mode.service import rights, usage
from context_mode.service.wiring import Services
from context_mode.store.jobs import Job
from context_mode.store.turns import Turns

REFUSALS = (ModelRefused, ContextOverflow)
"""The model won't read this, and may read less of it."""
_HAND_OVER_SECONDS = 70
"""With less time left, the rest of a long job is passed on as a new one."""
_STORING_SECONDS = 3
"""The model must be done this long before the function's deadline."""


class Stale(Exception):
    """The job's session has been deleted or has expired since."""


@dataclass
class Task:
    services: Services
    job: Job
    name: str
    """Of its row in the table of work."""
    deadline: float
    trace: Trace
    last_pass: bool = True
    """False when the table's stream starts a cleaning early."""

    @cached_property
    def turns(self) -> Turns:
        head = self.services.sessions.heads.get(self.job.key)
        if head is None or head.generation != self.job.generation:
            raise Stale
        return self.services.sessions.turns(head)

    @cached_property
    def resolved(self) -> Resolved:
        return rights.resolve(self.services, self.job.key, self.job.profile)

    @property
    def through(self) -> int:
        return self.job.work[self.name]

    @property
    def quiet(self) -> bool:
        """The job has waited for the session to go quiet."""
        return self.job.kind == "remember"

    @property
    def alone(self) -> Job:
        """A job that does this work and no other, at once."""
        return replace(self.job, kind="fold", work={self.name: self.through}, route=())

    @property
    def out_of_time(self) -> bool:
        return self.deadline - time.time() < _HAND_OVER_SECONDS

    def read(self, route: Iterable[tuple[int, int]]) -> Iterator[Turn]:
        """The turns of each run. There may be any number of them."""
        for first, last in route:
            yield from self.turns.ascending(first, last, page=32)

    def hand_over(self, route: Sequence[tuple[int, int]] = ()) -> None:
        """Leave the rest to a new job. Do some of the work first, or it would never end."""
        self.services.queues.send(replace(self.alone, route=tuple(route)), resuming=f"{time.time()}")

    def check_quota(self) -> None:
        self.services.quotas.check(self.job.payer, time.time())

    def charge(self, spent: Sequence[Usage]) -> None:
        usage.charge_background(self.services, self.job.payer, self.job.profile, spent, self.trace)

    def ask(self, prompt: Prompt) -> Reply:
        """The summary model's reply. One that its filter stopped is raised, as a refusal of the prompt would be."""
        self.check_quota()
        models, name = self.resolved.config.models, self.resolved.profile.summary_model
        # Calls are counted apart from chat's, so that the model calls of a turn stay what they are.
        control, inner = Control(background=True), Trace()
        deadline = self.deadline - _STORING_SECONDS
        try:
            events = self.services.models.stream(models, name, prompt, deadline=deadline, trace=inner, control=control)
            [reply] = (event for event in events if isinstance(event, Reply))
        finally:
            self.charge(control.spent)
            self.trace.note(**inner.fields)
            self.trace.count("SummaryModelCalls", inner.metrics.get("ModelCalls", 0))
            self.trace.count("BreakerOpen", inner.metrics.get("BreakerOpen", 0))
        if reply.finish == "content_filter":
            raise ContentFiltered("The summary model's filter stopped its reply.")
        return reply

    def is_refused(self, prompt: Prompt) -> bool:
        try:
            self.ask(prompt)
        except REFUSALS:
            return True
        return False


def runs_of(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    runs: list[tuple[int, int]] = []
    for number in numbers:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == number - 1 else number, number))
    return runs
