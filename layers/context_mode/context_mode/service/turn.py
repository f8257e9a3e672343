"""Take a turn: claim, load, match history, plan, search, render, call, commit, enqueue.

What a first token does not need is imported where it is used, to shorten a cold start.
"""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

from context_mode.access.callers import Caller
from context_mode.config.live import Resolved
from context_mode.core import interruption
from context_mode.core.errors import InvalidRequest, ModelUnavailable, NotFound, StoreUnavailable
from context_mode.core.messages import Ref
from context_mode.core.turns import Address, Turn
from context_mode.observe import Trace
from context_mode.service import rights, usage
from context_mode.service.branches import turn_at
from context_mode.service.context import Gathering, first_page, gather_unstored
from context_mode.service.requests import Finished, TurnEvent, TurnRequest
from context_mode.service.running import RunningTurn
from context_mode.service.wiring import Services
from context_mode.store.heads import Head, LeaseHeld, SessionKey
from context_mode.store.leases import STOP, Holder, Lease, Terms, holder_of, turn_author
from context_mode.store.turns import Turns

Events = Iterator[TurnEvent]

_WAITING_SHARE = 2 / 3
"""Of the function's time. The rest is the model's."""


def take_turn(services: Services, request: TurnRequest, trace: Trace) -> Events:
    """`Started`, the reply's deltas, and `Finished` once the turn is stored. Run it to its end."""
    caller = request.caller
    key = SessionKey.of(caller.owner, request.session_id or caller.owner.user or secrets.token_hex(8))
    resolved = rights.allowed_profile(services, caller, key, request.profile)
    if request.after and resolved.policy.mode == "stateless":
        raise InvalidRequest("A stateless profile can't continue from a response.", param="previous_response_id")
    if request.stateless:
        resolved = resolved._replace(policy=replace(resolved.policy, mode="stateless"))
    trace.note(profile=resolved.name, mode=resolved.policy.mode, variant=resolved.variant)
    rights.check_ask(caller, request.ask)

    if resolved.policy.mode == "stateless":
        return _unstored(services, request, resolved, None, trace)
    if not request.session_id:
        raise InvalidRequest(
            "Send the conversation's id in the X-Session-Id header or as `session_id` in the body. "
            "Any id of your own starts a session. For none, use the model `stateless`.",
            code="session.id.missing",
            param="session_id",
        )
    if request.store:
        return _once(services, request, resolved, key, trace)
    return _unstored(services, request, resolved, services.sessions.open(key), trace)


def _stored(services: Services, request: TurnRequest, resolved: Resolved, key: SessionKey, trace: Trace) -> Events:
    policy, caller = resolved.policy, request.caller
    with ExitStack() as afterwards, _claim(services, request, resolved, key, trace) as lease:
        turns, head, now = lease.turns, lease.turns.head, int(time.time())
        within_quota, gathering = usage.checking(services, caller), Gathering(services, turns, request, policy)
        tip = turns.newest(at_least=request.attempt.turns_needed, page=first_page(policy))
        if tip and (earlier := request.attempt.answered_in(turns.descending())):
            yield from _replayed(lease, caller, resolved, tip, earlier, trace)
            return
        within_quota()
        if request.unstored and request.read_again and turn_at(turns, request.unstored):
            request = request.read_again()  # It names the reply that was running when it came.
        context = gathering.context(tip, request, lease.author, now)

        address = head.address(context.history.next_number, lease.author)
        services.leases.announce(head, address.turn)
        running = afterwards.enter_context(RunningTurn(services, request, resolved, context, address, now, trace))
        turn = yield from running.events()

        lease.commit([*context.history.drafts, turn], tip.number if tip else 0)
        _keep_refusals(services, head, running.refused, trace)
        from context_mode.service import enqueue

        enqueue.turn_stored(services, lease, caller, resolved, context, turn, trace)
    _keep_standing(turns, trace)
    yield _finished(turn, trace)


def _replayed(lease: Lease, caller: Caller, resolved: Resolved, tip: Turn, earlier: Turn, trace: Trace) -> Events:
    from context_mode.service import enqueue, following, items

    head = lease.turns.head
    lease.hint = enqueue.hint_at(head, tip, resolved)
    trace.note(replayed=True)
    address = head.address(earlier.number, earlier.author)
    return following.replay(caller, address, items.turn_as_seen(caller, earlier))


def _unstored(
    services: Services, request: TurnRequest, resolved: Resolved, turns: Turns | None, trace: Trace
) -> Events:
    now = int(time.time())
    usage.check(services, request.caller)
    context = gather_unstored(services, turns, request, resolved.policy)
    with RunningTurn(services, request, resolved, context, None, now, trace) as running:
        turn = yield from running.events()
    yield _finished(turn, trace)


class _FirstTryRuns(Exception):
    def __init__(self, address: Address) -> None:
        self.address = address


def _once(services: Services, request: TurnRequest, resolved: Resolved, key: SessionKey, trace: Trace) -> Events:
    """A retry gets the events of its first try, unless that ends before it has any."""
    while True:
        try:
            yield from _stored(services, request, resolved, key, trace)
            return
        except _FirstTryRuns as first:
            from context_mode.service.following import follow

            events = follow(services, request.caller, first.address, request.deadline)
        except LeaseHeld as busy:
            holder = busy.head and holder_of(busy.head)
            if holder and holder.request == request.attempt.mark:
                # The same words as the running turn's, and refused: their retry is no retry of that turn.
                services.leases.disown(key, holder)
            raise
        try:
            started = next(events)
        except (NotFound, ModelUnavailable):
            continue
        trace.note(replayed=True)
        yield started
        yield from events
        return


def _claim(
    services: Services, request: TurnRequest, resolved: Resolved, key: SessionKey, trace: Trace
) -> AbstractContextManager[Lease]:
    on_busy, messages, now = resolved.profile.on_busy, request.ask.messages, time.time()

    def meet(head: Head, holder: Holder, in_line: bool) -> None:
        if request.attempt.is_running(holder.request):
            raise _FirstTryRuns(holder.address(head))
        # Only a turn that is sure of its place may stop another.
        if in_line and holder.profile:
            resends = request.resent == "always" or request.after or any(m.role == "assistant" for m in messages)
            marks = interruption.marks(messages, again=request.sameness if resends else None)
            if note := STOP if on_busy == "interrupt" else marks:
                services.leases.stop(key, holder, note)

    terms = Terms(
        request.deadline,
        resolved.profile.session_ttl_seconds,
        request.create,
        author=turn_author(key),
        profile=request.profile,
        request=request.attempt.mark,
        wait_until=0 if on_busy == "refuse" else now + (request.deadline - now) * _WAITING_SHARE,
    )
    return services.leases.hold(key, terms, partial(trace.survive, "release"), meet)


def _keep_refusals(services: Services, head: Head, refs: Sequence[Ref], trace: Trace) -> None:
    """The turn's window keeps them from later prompts. This keeps them from summaries and recall too."""
    if refs:
        from context_mode.service.revising import mark_refused

        try:
            mark_refused(services, head, refs)
        except (StoreUnavailable, NotFound) as error:
            trace.survive("refusals", error)


def _keep_standing(turns: Turns, trace: Trace) -> None:
    try:
        turns.save_standing()
    except StoreUnavailable as error:
        trace.survive("standing", error)


def _finished(turn: Turn, trace: Trace) -> Finished:
    """Count the turn in the metrics."""
    assert turn.outcome
    used, dropped = turn.outcome.usage, turn.outcome.receipt["dropped"]
    trace.note(turn=turn.lineage.depth, input_tokens=used.input_tokens, output_tokens=used.output_tokens)
    trace.content(messages=[message.text for message in turn.messages])
    trace.count("Turns")
    trace.count("InputTokens", used.input_tokens)
    trace.count("OutputTokens", used.output_tokens)
    trace.count("CacheReadTokens", used.cache_read_tokens)
    trace.count("CacheHits", used.cache_read_tokens > 0)
    trace.count("Truncations", any(drop["reason"] not in ("summarized", "adaptive") for drop in dropped))
    gaps = [drop["turns"] for drop in dropped if drop["reason"] == "summary_pending"]
    trace.count("SummaryLagTurns", sum(last - first + 1 for first, last in gaps))
    return Finished(turn)
