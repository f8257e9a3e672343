"""Conversations, with their items, receipts and previews: their routes."""

from context_mode.api import ids
from context_mode.api.call import Call, Json, Route, attempt_at
from context_mode.api.conversations.export import export_user
from context_mode.api.conversations.parse import (
    ConversationChange,
    MetadataChange,
    NewConversation,
    NewItems,
    Preview,
    read_previous,
    read_selection,
)
from context_mode.api.conversations.write import branch_object, conversation_object, receipt_object, summary_object
from context_mode.api.fields import invalid, parse, unsupported
from context_mode.api.items import after_item, item_in, read_items, stored_item
from context_mode.api.pages import PAGED, deleted, listing, read_paging
from context_mode.service import branches, conversations, erase, following, items, receipts
from context_mode.service.conversations import Change


def create_conversation(call: Call) -> Json:
    body = parse(NewConversation, call.body)
    chosen = call.headers.session_id(("id", body.id))
    messages = read_items(body.items or (), "items", call.find_items)
    labels = {name: value for name, value in body.labels(call.body).items() if value}
    change = Change(labels, body.created_at, body.updated_at)
    created = conversations.create(call.services, call.caller, chosen, messages, change, call.deadline, call.trace)
    call.trace.note(session_id=created.id)
    return conversation_object(created)


def list_conversations(call: Call) -> Json:
    selection, paging = read_selection(call.query), read_paging(call.query)
    page, read_to = conversations.browse(call.services, call.caller, selection, paging, call.trace)
    return listing(map(conversation_object, page.entries), page.has_more, read_to)


def get_conversation(call: Call, session: str) -> Json:
    return conversation_object(conversations.get(call.services, call.caller, session, revive=call.trace))


def update_conversation(call: Call, session: str) -> Json:
    body = parse(ConversationChange, call.body)
    change = Change(body.labels(call.body), updated_at=body.updated_at, branch=body.branch)
    if change == Change():
        raise invalid("metadata", "is required, unless `title`, `updated_at` or `branch` is sent")
    return conversation_object(
        conversations.update(call.services, call.caller, session, change, call.deadline, call.trace)
    )


def cancel_turn(call: Call, session: str) -> Json:
    following.cancel_in(call.services, call.caller, session)
    return get_conversation(call, session)


def delete_conversation(call: Call, session: str) -> Json:
    erase.conversation(call.services, call.caller, session)
    return deleted("conversation", session)


def add_items(call: Call, session: str) -> Json:
    body = parse(NewItems, call.body)
    messages = read_items(body.items, "items", call.find_items)
    previous = read_previous(body.previous_item_id, session)
    attempt = attempt_at("import", call.body, call.headers)
    added = items.add(call.services, call.caller, session, messages, previous, attempt, call.deadline, call.trace)
    return listing(map(stored_item, added))


def list_items(call: Call, session: str) -> Json:
    paging, after = read_paging(call.query), after_item(call.query, session)
    page = items.browse(call.services, call.caller, session, paging, after, call.query.get("branch"))
    return listing(map(stored_item, page.entries), page.has_more)


def get_item(call: Call, session: str, item: str) -> Json:
    return stored_item(items.get_one(call.services, call.caller, item_in(session, item)))


def update_item(call: Call, session: str, item: str) -> Json:
    if not (sent := parse(MetadataChange, call.body).labels(call.body)):
        raise invalid("metadata", "is required")
    return stored_item(items.annotate(call.services, call.caller, item_in(session, item), sent))


def delete_item(call: Call, session: str, item: str) -> Json:
    erase.item(call.services, call.caller, item_in(session, item), call.trace)
    return get_conversation(call, session)


def list_branches(call: Call, session: str) -> Json:
    page = branches.browse(call.services, call.caller, session, read_paging(call.query), call.query.get("after"))
    return listing(map(branch_object, page.entries), page.has_more)


def get_summary(call: Call, session: str, through: str) -> Json:
    if not (through.isdecimal() and len(through) <= 8):
        raise invalid("through", "must be the number of a turn")
    return summary_object(receipts.summary(call.services, call.caller, session, int(through)))


def preview_context(call: Call, session: str) -> Json:
    from context_mode.service.preview import preview

    form = (call.query.get("format") or "chat").lower()
    if form not in ("chat", "provider"):
        raise unsupported("format", form, "Send 'chat' or 'provider'.")
    body = parse(Preview, call.body)
    ask = body.ask(call.find_items)
    explain = None if body.explain is None else ids.item_address(body.explain, "explain")
    return preview(
        call.services,
        call.caller,
        session,
        body.model,
        ask,
        call.trace,
        upstream=form == "provider",
        explain=explain,
        or_empty=call.headers.session_id() == session,  # As on a turn, the header may name a session to come.
    )


def list_receipts(call: Call, session: str) -> Json:
    after = ids.response_address(cursor, "after") if (cursor := call.query.get("after")) else None
    paging, branch = read_paging(call.query), call.query.get("branch")
    page, read_to = receipts.browse(call.services, call.caller, session, paging, after, branch)
    entries = (receipt_object(address, turn) for address, turn in page.entries)
    return listing(entries, page.has_more, ids.response_id(read_to) if read_to else None)


ROUTES = (
    Route("POST", "/v1/conversations", create_conversation),
    Route("GET", "/v1/conversations", list_conversations, (*PAGED, "order_by", "metadata[", "q")),
    Route("GET", "/v1/conversations/{session}", get_conversation),
    Route("POST", "/v1/conversations/{session}", update_conversation),
    Route("DELETE", "/v1/conversations/{session}", delete_conversation),
    Route("POST", "/v1/conversations/{session}/cancel", cancel_turn),
    Route("POST", "/v1/conversations/{session}/items", add_items),
    Route("GET", "/v1/conversations/{session}/items", list_items, (*PAGED, "branch")),
    Route("GET", "/v1/conversations/{session}/items/{item}", get_item),
    Route("POST", "/v1/conversations/{session}/items/{item}", update_item),
    Route("DELETE", "/v1/conversations/{session}/items/{item}", delete_item),
    Route("POST", "/v1/conversations/{session}/context", preview_context, ("format",)),
    Route("GET", "/v1/conversations/{session}/receipts", list_receipts, (*PAGED, "branch")),
    Route("GET", "/v1/conversations/{session}/branches", list_branches, PAGED),
    Route("GET", "/v1/conversations/{session}/summaries/{through}", get_summary),
    Route("GET", "/v1/users/me/export", export_user, ("limit", "after")),
)
