"""The session that the sample events are about, so that they have real work to do."""

import json
import time
from typing import Any

from context_mode.access.callers import Caller, Owner
from context_mode.core.messages import Message, Text
from context_mode.observe import Trace
from context_mode.service import erase, importing, items
from context_mode.service.requests import Paging
from context_mode.service.wiring import Services
from context_mode.settings import Settings
from context_mode.store import layout
from context_mode_devkit.stack.emulator import Json
from context_mode_devkit.stack.local import TENANT, LocalStack
from context_mode_devkit.stack.template import APP_ROOT

SESSION = "sample"
GENERATION = "5a3b1e0000000001"
"""What the events call the session's generation, which is random."""

_CALLER = Caller(Owner(TENANT, "ada"), "sample")


class SampleSession:
    def __init__(self, stack: LocalStack) -> None:
        self._services = services = Services(Settings(stack.environment("sessions")))
        written = json.loads((APP_ROOT / "events" / "sample-session.json").read_text("utf-8"))
        messages = [Message(each["role"], (Text(each["content"]),), source="import") for each in written]
        self._head, _ = importing.store(
            services, _CALLER, SESSION, messages, time.time() + 30, Trace(), creating=lambda _: None
        )
        self.generation = self._head.generation

    def make_true(self, event: Any) -> None:
        """A stream record tells of a change that has been made, so make those that name this session."""
        for record in event.get("Records", ()):
            keys = [key.get("S") for key in map(record.get("dynamodb", {}).get("Keys", {}).get, ("pk", "sk")) if key]
            if keys == list(self._head.key.item):
                self._services.sessions.heads.delete(self._head)
            elif keys == [layout.partition(self.generation), layout.scrub(1)]:
                oldest = items.browse(self._services, _CALLER, SESSION, Paging(1, newest_first=False), None)
                erase.item(self._services, _CALLER, oldest.entries[0].address, Trace())

    def state(self) -> Json:
        """What the table holds of the session."""
        services = self._services
        keys = [item["sk"] for item in services.table.prefixed(layout.partition(self.generation), "")]
        summarized = [layout.number(key) for key in keys if layout.is_summary(key)]
        summary = None
        if summarized and (head := services.sessions.heads.get(self._head.key)):
            turns = services.sessions.turns(head)
            turns.fetch(summaries=summarized[-1:])
            summary = turns.summary(summarized[-1])
        facts = services.sessions.memories.load(self._head.key.partition)[0].facts
        return {"items": keys, "summary": summary and summary.text, "memories": [fact.text for fact in facts]}
