"""From a match to the messages that a request stores: its own, and copies of those that follow a change."""

from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from heapq import merge
from itertools import groupby

from context_mode.core import items
from context_mode.core.alignment import How
from context_mode.core.errors import Forbidden, InvalidRequest
from context_mode.core.history import EMPTY_VIEW, LOOSE, Continuation, ephemeral_of, view_after
from context_mode.core.matching import Match, Step
from context_mode.core.messages import Attachment, Entry, Message, Part, Ref, Text, ToolCall
from context_mode.core.readings import Sent
from context_mode.core.turns import Turn

Rule = tuple[int, Ref | None, Message]
"""A system message's place in the request, where the branch has it already, and the message."""
_Placed = tuple[int, Message, str]
"""A place in the request, the message to put there, and the view that ends with it if that is known."""


def system_for(
    sent: Sent,
    held: Sequence[Entry],
    on_branch: Sequence[Entry],
    staying: Container[Ref],
    deleted: Callable[[], Container[str]],
) -> list[Rule]:
    """The system messages that are to hold.

    `held` hold now, and those of them that are `staying` do so whether the request has them or not.
    """
    stored: dict[str, deque[Entry]] = defaultdict(deque)
    for ref, message in {**dict(on_branch), **dict(held)}.items():
        if not message.erased:
            stored[items.key_of(message)].append((ref, message))
    reusable, keys = {ref for ref, _ in on_branch}, set()

    def placed(at: int, message: Message) -> Rule:
        keys.add(key := items.key_of(message))
        if not stored[key]:
            return at, None, message
        ref, found = stored[key].popleft()
        return (at, ref, found) if ref in reusable else (at, None, replace(found, origin=found.origin or ref))

    given = [(at, m) for at, m in enumerate(sent.lasting) if m and m.instructs]
    given = [(at, m) for at, m in given if (key := items.key_of(m)) in stored or key not in deleted()]
    resent = stored if sent.history or sent.full else ()
    if not sent.trusted and any(items.key_of(message) not in resent for _, message in given):
        raise _not_ours()
    wanted = [placed(at, message) for at, message in given if sent.trusted]
    kept = [m for ref, m in held if ref in staying and not m.erased and items.key_of(m) not in keys]
    return wanted + [placed(wanted[-1][0] if wanted else -1, message) for message in kept]


def check_unmatched(messages: Sequence[Message], *, trusted: bool) -> None:
    """For a turn that has no stored history."""
    if not trusted and any(message.role != "user" for message in messages):
        raise _not_ours()


def continuation(
    sent: Sent,
    match: Match,
    parent: Turn | None,
    stored: Mapping[Ref, Message],
    system: Sequence[Rule] | None,
) -> Continuation:
    """`stored` has the messages of the match's steps. `system` is None where the parent's go on holding."""
    _check(sent, match)
    spoken = list(_spoken(sent, match, stored))
    begun = replace(spoken.pop()[1], parts=(Text(sent.said[-1].item.text),), tokens=0) if match.continues else None
    rules: list[_Placed] = [(at, message, "") for at, ref, message in system or () if not ref]
    if parent and parent.lineage.system and system == []:
        # A blank one takes the place of those that held.
        rules, system = [(-1, _NO_RULE, "")], [(-1, None, _NO_RULE)]
    placed = merge(rules, _unstored(sent, match), spoken, key=lambda each: each[0])

    messages, views, view = [], [], parent.lineage.view if parent else EMPTY_VIEW
    for _, message, known in placed:
        view = LOOSE * match.loose + known if known and not match.appends else view_after(view, [message])
        messages.append(message)
        views.append(view)
    in_force = None if system is None else tuple([(ref, message) if ref else None for _, ref, message in system])
    return Continuation(parent, tuple(messages), tuple(views), in_force, match.trimmed, begun, match.unsaid)


_NO_RULE = Message("system", (), erased=True)


def _check(sent: Sent, match: Match) -> None:
    planted = (sent.said[s.said].kind != "user" for s in match.steps if s.said is not None and s.how >= How.EDITED)
    if not sent.trusted and (any(planted) or any(m.role != "user" and ephemeral_of(m) for m in sent.messages)):
        raise _not_ours()
    last = match.steps[-1] if match.steps else None
    if last and last.how is How.DELETED and last.said == len(sent.said) - 1:
        raise InvalidRequest("The last message has been deleted. Send a new one.", code="item.deleted")


def _not_ours() -> Forbidden:
    return Forbidden(
        "An end user's token may send only user messages, and history that this conversation holds. "
        "Leave out a reply that broke off. For anything else use an API key, from a server."
    )


def _unstored(sent: Sent, match: Match) -> Iterator[_Placed]:
    """Ephemeral content that no step brings. Inside known history it was an earlier turn's, unless it instructs."""
    known = sent.said[match.known - 1].at if match.known else -1
    brought = {sent.said[step.said].at for step in match.steps if step.said is not None}
    for at, (message, lasting) in enumerate(zip(sent.messages, sent.lasting, strict=True)):
        passing = message if lasting is None else None if lasting is message else ephemeral_of(message)
        if passing and at not in brought and (at > known or message.instructs):
            yield at, passing, ""


def _spoken(sent: Sent, match: Match, stored: Mapping[Ref, Message]) -> Iterator[_Placed]:
    def source(step: Step) -> Ref | int:
        return step.held.ref if step.held else sent.said[step.said or 0].at

    at = -1
    for key, group in groupby(match.steps, source):
        steps = list(group)
        last = steps[-1].said
        at = at if last is None else sent.said[last].at
        if isinstance(key, int):
            message = _new(sent, steps, match.origins)
        elif last is not None and last >= sent.history and steps[-1].how is How.SAME:
            message = _asked_again(sent.messages[at], stored[key], steps[-1])
        else:
            message = _copy(sent, steps, stored[key], match.origins)
        yield at, message, "" if last is None else sent.views[last + 1]


def _new(sent: Sent, steps: Sequence[Step], origins: Mapping[str, Ref]) -> Message:
    said = [sent.said[step.said] for step in steps if step.said is not None]
    message = sent.messages[said[0].at]
    if message.calls and len(said) < len(list(items.spoken_in(message))):
        message = replace(message, parts=tuple(part for each in said for part in each.item.parts))
    origin = origins.get(said[0].key)
    return replace(message, origin=origin) if origin else message


def _asked_again(message: Message, stored: Message, step: Step) -> Message:
    """The input of a regenerate is the request's own, with whatever is ephemeral in it."""
    assert step.held
    return replace(
        message,
        origin=step.held.origin,
        added=step.held.added,
        created_at=message.created_at or stored.created_at,
        metadata={**stored.metadata, **message.metadata},
        pinned=stored.pinned or message.pinned,
        priority=message.priority or stored.priority,
    )


def _copy(sent: Sent, steps: Sequence[Step], stored: Message, origins: Mapping[str, Ref]) -> Message:
    """The stored message as the steps have it. Its reasoning stays behind, since that may quote what has changed."""
    body: Sequence[Part] = ()
    calls: list[Part] = []
    was, slots, first = [""], [part for part in stored.parts if isinstance(part, ToolCall)], steps[0]
    for step in steps:
        assert step.held
        said = None if step.same_content or step.said is None else sent.said[step.said].item
        key = step.held.key if step.held.erased and not said else ""
        if step.held.slot:
            calls.append(said.calls[0] if said else slots[step.held.slot - 1])
            was.append(key)
        else:
            own = [part for part in stored.parts if isinstance(part, Text | Attachment)]
            body, was[0] = [Text(said.text)] if said and step.how is How.START else said.parts if said else own, key
    assert first.held
    origin: Ref | None = first.held.origin
    edited = first.how is How.EDITED and not first.held.slot and first.said is not None
    if edited:
        origin = origins.get(sent.said[first.said or 0].key)
    parts = (*body, *calls)
    weighty = next((sent.said[step.said or 0].item for step in steps if step.reweighted), stored)
    return replace(
        stored,
        parts=parts,
        call_id=sent.said[first.said or 0].item.call_id if edited else stored.call_id,
        tokens=stored.tokens if parts == stored.parts else 0,
        source="import" if edited else stored.source,
        pinned=stored.pinned or weighty.pinned,
        priority=weighty.priority or stored.priority,
        erased=stored.erased and not body,
        refused=stored.refused and not edited,
        added=first.held.added,
        origin=origin,
        was=tuple(was) if any(was) else (),
    )
