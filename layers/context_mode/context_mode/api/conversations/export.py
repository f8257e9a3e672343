"""An end user's export, as pages of entries."""

import base64
import json
import time
from collections.abc import Iterator
from itertools import islice

from context_mode.access.callers import Owner
from context_mode.api import ids, limits
from context_mode.api.account import memory_object, usage_object
from context_mode.api.call import Call, Json
from context_mode.api.conversations.write import conversation_object, receipt_object, summary_object
from context_mode.api.fields import invalid
from context_mode.api.items import stored_item
from context_mode.api.pages import listing, read_paging
from context_mode.core.messages import Reasoning
from context_mode.core.text import json_bytes
from context_mode.core.turns import Fact, Summary
from context_mode.service import export
from context_mode.service.export import Held, HeldConversation, HeldTurn, Place
from context_mode.service.requests import Item

_PAGE_SECONDS = 10
"""Many short conversations take many reads. A page ends well before the function must."""


def export_user(call: Call) -> Json:
    limit, until = read_paging(call.query, limits.PAGE).limit, time.time() + _PAGE_SECONDS
    entries = export.entries(call.services, call.caller, _place(call.query.get("after")))

    def taken() -> Iterator[Json]:
        for place, held in islice(entries, limit):
            kind, body = _written(held, call.caller.trusted)
            within = {"conversation_id": place.name} if place.turn else {}
            yield {"id": _cursor(place), "object": "export.entry", "type": kind, **within, kind: body}
            if time.time() > until:
                return

    page = listing(taken())
    return {**page, "has_more": page["has_more"] or next(entries, None) is not None}


def _written(held: Held, trusted: bool) -> tuple[str, Json]:
    match held:
        case Owner():
            return "user", {"id": held.user}
        case Fact():
            return "memory", memory_object(held)
        case HeldConversation(conversation, last_turn):
            ours = {"named": bool(conversation.labels.get("title")), "last_turn": last_turn}
            return "conversation", conversation_object(conversation) | ours
        case HeldTurn():
            return "turn", _turn(held, trusted)
        case Item():
            return "item", stored_item(held)
        case Summary():
            return "summary", summary_object(held)
    return "usage", usage_object(held)


def _turn(held: HeldTurn, trusted: bool) -> Json:
    turn = held.turn
    body: Json = {"turn": turn.number, "parent": turn.parent, "created_at": turn.created_at}
    if turn.outcome and not turn.outcome.erased:
        body["response"] = {**turn.outcome.echo, "id": ids.response_id(held.address), "model": turn.outcome.profile}
        if reasoning := "".join(part.text for part in turn.messages[-1].parts if isinstance(part, Reasoning)):
            body["response"]["reasoning_content"] = reasoning
    if turn.outcome and trusted:
        body["receipt"] = receipt_object(held.address, turn)
    return body


def _cursor(place: Place) -> str:
    return base64.urlsafe_b64encode(json_bytes(place)).decode().rstrip("=")


def _place(cursor: str | None) -> Place:
    if not cursor:
        return Place()
    try:
        place = Place(*json.loads(base64.urlsafe_b64decode(cursor[:2_000] + "==")))
        named = ids.is_session_id(place.name) or not place.in_session
        if list(map(type, place)) == list(map(type, Place())) and named and 0 <= place.turn < 10**8:
            return place
    except (ValueError, TypeError, RecursionError):
        pass
    raise invalid("after", "must be the `last_id` of a page of the export")
