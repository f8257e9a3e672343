"""Responses: its routes."""

from functools import partial

from context_mode.api import ids
from context_mode.api.call import Call, Json, Route, TurnAnswer
from context_mode.api.fields import invalid
from context_mode.api.items import after_item, stored_item
from context_mode.api.pages import PAGED, deleted, listing, read_paging
from context_mode.api.responses.parse import read
from context_mode.api.responses.write import ResponseWriter, finished, unfinished
from context_mode.core.errors import InvalidRequest, SessionBusy
from context_mode.core.turns import Address
from context_mode.service import erase, following
from context_mode.service.requests import Started


def create_response(call: Call) -> TurnAnswer:
    try:
        return TurnAnswer.taking(call, read(call), ResponseWriter)
    except SessionBusy as busy:
        # OpenAI's Agents SDK retries a busy conversation only under this code and status.
        code, wait = "conversation_locked", busy.retry_after
        raise InvalidRequest(busy.message, code=code, param="conversation", retry_after=wait) from None


def get_response(call: Call, response: str) -> Json | TurnAnswer:
    address, stream, after = (
        _response(call, response),
        call.query.get("stream", "false").lower(),
        call.query.get("starting_after"),
    )
    call.trace.enter()
    if stream not in ("true", "false"):
        raise invalid("stream", "must be `true` or `false`")
    if after is not None and not (stream == "true" and after.removeprefix("-").isdecimal() and len(after) < 12):
        raise invalid("starting_after", "must be an event's `sequence_number`, and needs `stream=true`")
    if stream == "false":
        return _as_it_stands(call, address)
    events = following.follow(call.services, call.caller, address, call.deadline, resuming=int(after or -1) >= 0)
    return TurnAnswer.of(events, partial(ResponseWriter, after=int(after or -1)), streamed=True)


def cancel_response(call: Call, response: str) -> Json:
    address = _response(call, response)
    following.cancel(call.services, call.caller, address)
    return _as_it_stands(call, address)


def delete_response(call: Call, response: str) -> Json:
    erase.response(call.services, call.caller, _response(call, response), call.trace)
    return deleted("response", response)


def list_input_items(call: Call, response: str) -> Json:
    address = _response(call, response)
    after = after_item(call.query, address.session_id)
    page = following.inputs(call.services, call.caller, address, read_paging(call.query), after)
    return listing(map(stored_item, page.entries), page.has_more)


def _as_it_stands(call: Call, address: Address) -> Json:
    found = following.read(call.services, call.caller, address)
    if isinstance(found, Started):
        return unfinished(found.address or address, found.profile, found.created_at, found.echo)
    assert found.outcome
    return finished(address, found, found.outcome.echo)


def _response(call: Call, response: str) -> Address:
    address = ids.response_address(response)
    call.trace.note(session_id=address.session_id)
    return address


ROUTES = (
    Route("POST", "/v1/responses", create_response, streams=True, operation="responses.create"),
    Route("GET", "/v1/responses/{response}", get_response, ("stream", "starting_after"), streams=True),
    Route("POST", "/v1/responses/{response}/cancel", cancel_response),
    Route("DELETE", "/v1/responses/{response}", delete_response),
    Route("GET", "/v1/responses/{response}/input_items", list_input_items, PAGED),
)
