"""The last step of a prompt: a plan and what was found for it, as messages and a receipt."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from context_mode.core.counting import REPLY_FRAME, Count
from context_mode.core.history import lasting
from context_mode.core.messages import Message, Part, Ref, Text
from context_mode.core.prompt import Prompt
from context_mode.core.prompt.exchanges import Block, Unit, cost, fit, messages_of, refs_of, units_of
from context_mode.core.prompt.layers import Piece, admitted, pin_reserve, sentences
from context_mode.core.prompt.plan import GO_ON, Plan
from context_mode.core.prompt.receipt import (
    Dropped,
    Omission,
    Reason,
    RecallState,
    Receipt,
    Stand,
    Tokens,
    named,
    runs,
    summary_digest,
)
from context_mode.core.prompt.repair import join, left_out, within_limit, without_stale_reasoning
from context_mode.core.prompt.window import shape_of
from context_mode.core.recalled import Hit, Quotation, pack
from context_mode.core.turns import Window


class Assembly(NamedTuple):
    prompt: Prompt
    receipt: Receipt
    window: Window
    """To be stored with the turn."""
    stored: Sequence[Piece] = ()
    """What the prompt holds that is not the turn's input."""
    found: Sequence[Hit] | None = None
    """What there was to recall from. None if nothing was looked for."""
    refused: tuple[Ref, ...] = ()
    """Messages that this turn found a provider to refuse. They are to be marked once the turn is stored."""


class _Filling(NamedTuple):
    """How the plan's room was used."""

    kept: Sequence[Block]
    units: Sequence[Unit]
    """Of those blocks, and of the current exchange."""
    shown: set[Ref]
    """The messages that those units hold whole."""
    pins: Sequence[Unit]
    recalled: Quotation
    needless: Sequence[Block]
    """What adaptive mode leaves out."""
    brief: bool
    adaptive: str


def render(plan: Plan, found: Sequence[Hit], count: Count) -> Assembly:
    """A prompt that fits the budget and is valid for a strict provider. `found` answers the plan's query."""
    filling = _fill(plan, admitted(found, plan.withheld), count)
    window = _window(plan, filling)
    receipt = _receipt(plan, filling, window, found, count)
    found_or_carried = found if plan.query else plan.carried or None
    prompt = _prompt(plan, filling)
    messages, gone = within_limit(prompt.messages)
    if gone:
        prompt = without_stale_reasoning(replace(prompt, messages=tuple(messages)), since=0)
        holders = {**dict(plan.history.find(refs_of(filling.pins))), **dict(plan.entries)}
        shown = sorted(filling.shown | refs_of(filling.pins))
        receipt["dropped"] += left_out(gone, ((ref, holders[ref]) for ref in shown), "too_large")
    return Assembly(prompt, receipt, window, _stored(plan, filling), found_or_carried)


def _fill(plan: Plan, found: Sequence[Hit], count: Count) -> _Filling:
    recalled = pack(found, plan.query.tokens, count) if plan.query else pack(plan.carried, plan.left, count)
    brief, adaptive = plan.brief, plan.adaptive
    if brief and recalled.hits and not plan.in_loop:
        brief, adaptive = False, "older messages bear on it"
    # No rule can tell every follow-up from a new question, so the newest exchange always stays.
    needless = [block for block in plan.placed.blocks if block.finished][:-1] if brief else []
    kept = fit(plan.placed.blocks[len(needless) :], plan.left - recalled.tokens)
    units = [*units_of(kept), *plan.essentials.opening, *plan.essentials.awaited]
    shown = refs_of(units).difference(
        *(unit.noted for unit in units if unit.noted), (ref for ref, message in plan.entries if message.refused)
    )
    if any(hit.ref in shown for hit in recalled.hits):
        recalled = pack([hit for hit in recalled.hits if hit.ref not in shown], recalled.tokens, count)
    pins = [unit for unit in plan.pins if unit.first not in shown]
    return _Filling(kept, units, shown, pins, recalled, needless, brief, adaptive)


def _prompt(plan: Plan, filling: _Filling) -> Prompt:
    essentials, options = plan.essentials, plan.ask.options
    past = [block for block in filling.kept if block.finished]
    loop = [block for block in filling.kept if not block.finished]
    quoted = [Message.of("user", filling.recalled.text)] if filling.recalled.text else []
    messages: list[Message] = []
    join([*filter(None, (plan.memory, plan.summary)), *messages_of([*filling.pins, *units_of(past[:-1])])], messages)
    settled_before = _settled(messages)
    join(messages_of(units_of(past[-1:])), messages)
    settled = _settled(messages)
    join([*quoted, *messages_of([*essentials.opening, *units_of(loop), *essentials.awaited])], messages)
    if messages[-1].role == "assistant":
        messages[-1] = replace(messages[-1], parts=tuple(p for p in messages[-1].parts if isinstance(p, Text)))
    output = options.max_tokens or plan.policy.reserved_output_tokens
    cache_after = _cache_points(plan, filling, messages, settled_before, settled)
    prompt = Prompt(essentials.system, tuple(messages), options, output, cache_after, tuple(_new_parts(plan, filling)))
    return without_stale_reasoning(prompt, since=settled + 1)


def _new_parts(plan: Plan, filling: _Filling) -> Iterator[Part]:
    """The input, and what a user's edit or insertion adds to the session's history, or that would pass a guardrail."""
    history = plan.history
    drafted = {
        Ref(turn.number, at)
        for turn in history.drafts
        for at, message in history.as_sent.get(turn.number) or enumerate(turn.messages)
        if message.role == "user" and not message.origin and plan.policy.mode != "stateless"
    }
    for unit in (*filling.pins, *filling.units):
        for refs, message in zip(unit.sources, unit.messages, strict=True):
            if refs and refs[0].turn == history.next_number:
                yield from message.parts
            elif drafted.intersection(refs):
                yield from (part for part in message.parts if isinstance(part, Text))


def _settled(messages: Sequence[Message]) -> int:
    """The index of the last message that no later one will be merged into."""
    return len(messages) - 1 - (bool(messages) and messages[-1].role == "user")


def _cache_points(
    plan: Plan, filling: _Filling, messages: Sequence[Message], settled_before: int, settled: int
) -> tuple[int, ...]:
    """Writing to a provider's cache costs extra, so only a prefix that the next prompt will share gets a point.

    A point of the prompt before is set again, since Nova reads only where both prompts have one.
    """
    stateless, new, last = plan.policy.mode == "stateless", plan.ask.messages, len(messages) - 1
    if (stateless and len(filling.kept) < len(plan.placed.blocks)) or (filling.needless and not plan.in_loop):
        return ()
    points = {settled_before, settled}
    if plan.in_loop:
        step = max((at for at, message in enumerate(messages) if message.role == "assistant"), default=0)
        points = {settled, step - 1, last}
    elif not (stateless or plan.ask.continues or filling.recalled.text or tuple(lasting(new)) != new):
        points.add(last)
    return tuple(sorted(point for point in points if point >= 0))


def _window(plan: Plan, filling: _Filling) -> Window:
    placed, before, policy = plan.placed, plan.history.last.window, plan.policy
    # A profile that needs no summary passes on what is known of them, for the next one that does.
    known = 0 if policy.summarizes and placed.start else before.summary
    units = [*units_of(placed.blocks), *plan.essentials.opening, *plan.essentials.awaited]
    early = [ref for ref in refs_of(units) if ref.turn < placed.start]
    ends = {turn.number: len(turn.messages) for turn in plan.history.drafts}
    stepped_at, cause = before.stepped_at, before.cause
    if before.shape != shape_of(policy) or not placed.start:
        stepped_at, cause = 0, placed.cause or ""
    elif placed.start != before.start:
        stepped_at, cause = plan.history.next_number, placed.cause or ""
    return Window(
        shape=shape_of(policy),
        start=placed.start,
        summary=placed.summary.through if placed.summary else known,
        wanted=plan.wanted if policy.summarizes else before.wanted,
        memory=plan.revision if policy.remembers else -1,
        held=tuple(sorted(ref for ref in early if ref.position < ends.get(ref.turn, math.inf))),
        recalled=tuple(hit.source for hit in filling.recalled.hits),
        brief=filling.brief,
        overhead=plan.essentials.overhead,
        stepped_at=stepped_at,
        cause=cause,
        refused=before.refused,
    )


def _stored(plan: Plan, filling: _Filling) -> list[Piece]:
    history, summary = plan.history, plan.placed.summary
    texts = [fact.text for fact in history.facts if plan.memory and fact.text in plan.memory.text]
    texts += sentences(summary.text) if summary and plan.summary else ()
    brought = {history.next_number, *history.as_sent}
    refs = sorted(ref for ref in {*filling.shown, *refs_of(filling.pins), *dict(plan.rules)} if ref.turn not in brought)
    recalled = (hit.ref or hit.text for hit in filling.recalled.hits)
    return [*(text for text in texts if text.strip() and text not in plan.withheld), *refs, *recalled]


def _receipt(plan: Plan, filling: _Filling, window: Window, found: Sequence[Hit], count: Count) -> Receipt:
    history, placed, tokens = plan.history, plan.placed, _tokens(plan, filling)
    new = sum(message.tokens for message in plan.ask.messages if not message.instructs)
    new += cost(plan.essentials.awaited) + GO_ON if history.pending.begun else 0
    whole = tokens["system"] + tokens["tools"] + history.last.lineage.tokens + new + REPLY_FRAME
    earlier = [ref for ref in filling.shown if ref.turn < history.next_number]
    sizes = Counter(ref.turn for ref, _ in plan.entries if placed.start <= ref.turn < history.next_number)
    receipt = Receipt(
        mode=plan.policy.mode,
        budget=plan.essentials.budget,
        tokens=tokens,
        full_history_tokens=math.ceil(whole * plan.policy.token_margin),
        history_messages=len(earlier),
        kept=runs(ref.turn for ref in earlier),
        recall=_recall_state(plan),
        recalled=[hit.noted(count) for hit in filling.recalled.hits],
        dropped=[*_before_window(plan), *plan.dropped, *named(_omissions(plan, filling, found), sizes)],
        summary_through=0,
        stepped=window.stepped_at == history.next_number,
    )
    if any(not hit.ref and hit.text in plan.withheld for hit in found):
        receipt["dropped"].append({"what": "recalled", "reason": "refused"})
    if held := [*(ref for ref in earlier if ref.turn < placed.start), *refs_of(filling.pins)]:
        receipt["held"] = sorted(map(list, held))
    if placed.start:
        receipt["window"] = Stand(start=placed.start, since=window.stepped_at, cause=window.cause)
    if filling.adaptive:
        receipt["adaptive"] = filling.adaptive
    _note_summaries(plan, receipt)
    return receipt


def _recall_state(plan: Plan) -> RecallState:
    if not plan.policy.recalls:
        return "off"
    if plan.query or plan.in_loop:
        return "carried" if plan.in_loop else "searched"
    all_fits = len(fit(plan.placed.blocks, plan.left)) == len(plan.placed.blocks)
    return "not_needed" if all_fits and not plan.placed.start else "no_room"


def _note_summaries(plan: Plan, receipt: Receipt) -> None:
    history, summary = plan.history, plan.placed.summary
    if plan.policy.summarizes:
        receipt["summarizes"] = True
    if summary and plan.summary:
        receipt["summary_through"], receipt["summary_digest"] = summary.through, summary_digest(summary.text)
    if plan.wanted and plan.wanted not in history.summaries:
        receipt["summary_due"] = plan.wanted
        if history.summary_failure:
            receipt["summary_failed"] = history.summary_failure


def _tokens(plan: Plan, filling: _Filling) -> Tokens:
    essentials = plan.essentials
    loop = cost(units_of([block for block in filling.kept if not block.finished]))
    flexible = sum(block.tokens for block in filling.kept) + pin_reserve(plan.pins)
    pinned = min(cost(filling.pins), flexible)
    history = max(flexible - pinned - loop, 0)
    current = cost([*essentials.opening, *essentials.awaited]) + REPLY_FRAME + GO_ON * plan.ask.continues
    tokens = Tokens(
        system=essentials.system_tokens,
        tools=essentials.tool_tokens,
        memory=plan.memory.tokens if plan.memory else 0,
        summary=plan.summary.tokens if plan.summary else 0,
        pinned=pinned,
        history=history,
        recall=filling.recalled.tokens,
        current=current + flexible - pinned - history,
        total=0,
    )
    tokens["total"] = math.ceil(sum(tokens.values()) * plan.policy.token_margin)  # type: ignore[arg-type]
    return tokens


def _before_window(plan: Plan) -> list[Dropped]:
    policy, start, summary = plan.policy, plan.placed.start, plan.placed.summary
    if not start:
        return []
    last = next((turn.parent for turn in plan.history.branch if turn.number == start), plan.history.last.number)
    # Where the summary itself went, so did the turns under it, and for the same reason.
    lost = [drop["reason"] for drop in plan.dropped if drop["what"] == "summary"]
    covered: Reason = "summarized" if plan.summary or not lost else lost[-1]
    spans: list[tuple[Reason, int, int]] = []
    at = 1
    if summary:
        for first, end in runs(turn for turn in summary.unread if plan.summary):
            spans += [(covered, at, first - 1), ("not_summarized", first, end)]
            at = end + 1
        spans.append((covered, at, summary.through))
        at = summary.through + 1
    rest: Reason = "summary_pending" if policy.summarizes else "budget" if policy.mode == "stateless" else "window"
    spans.append((rest, at, last))
    return [{"what": "turns", "reason": why, "turns": [first, end]} for why, first, end in spans if first <= end]


def _omissions(plan: Plan, filling: _Filling, found: Sequence[Hit]) -> Iterator[Omission]:
    """Each message at hand that the prompt lacks, and that `_before_window` doesn't account for."""
    start, present = plan.placed.start, refs_of(filling.units)
    pinned, needless = refs_of(filling.pins), refs_of(units_of(filling.needless))
    noted = {ref for unit in (*filling.units, *units_of(plan.placed.blocks)) for ref in unit.noted}
    paired = refs_of([*(unit for unit in plan.units if unit.first.turn >= start), *units_of(plan.placed.blocks)])
    paired |= refs_of(plan.units[-1:])
    for ref, message in plan.entries:
        if ref in filling.shown or ref in pinned or (ref.turn < start and ref not in present):
            continue
        reason: Reason = "budget"
        if message.refused:
            reason = "refused"
        elif ref in noted:
            reason = "too_large"
        elif ref in needless:
            reason = "adaptive"
        elif message.role == "tool" and ref not in paired:
            reason = "unpaired"
        yield Omission(ref, reason, message.tokens)
    for hit in found:
        if hit.ref and hit.ref.turn < start and hit.ref in plan.withheld:
            yield Omission(hit.ref, "refused", hit.message.tokens)
