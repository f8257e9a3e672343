"""The first step of a prompt: where the window stands, and how the budget is shared out among the layers.

Each layer takes its room from what the ones before it have left, so the last that may be dropped comes first.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from context_mode.core.counting import REPLY_FRAME, Count, counted, options_cost
from context_mode.core.errors import InputTooLarge
from context_mode.core.history import History, absorb, ephemeral_of
from context_mode.core.messages import Entry, Message, Ref, Text
from context_mode.core.policy import Policy
from context_mode.core.prompt import Ask, layers
from context_mode.core.prompt import window as windows
from context_mode.core.prompt.exchanges import (
    BLANK,
    GLUE,
    Block,
    Unit,
    build_units,
    check_input,
    cost,
    finished_block,
    fit,
    group,
    refs_of,
    shrink,
    units_of,
    with_late_results,
)
from context_mode.core.prompt.layers import Withheld, stand_in
from context_mode.core.prompt.receipt import Dropped
from context_mode.core.quoting import clipped
from context_mode.core.recalled import Hit, pack

GO_ON = 40
"""For the words with which a provider's translator asks a model to go on from its reply."""
_MOST_FOR_RECALL = 0.8
_RECALLED_EXCHANGES = 4
"""Where recall's room may grow, it holds this many of the window's exchanges. A fixed one may not hold one reply."""


class Query(NamedTuple):
    """The room that a plan leaves for older messages. Whoever can search fills it, best first."""

    question: str
    shown: frozenset[Ref]
    """What the prompt holds anyway."""
    tokens: int
    asked_at: int = 0
    """The question's date, where its sender gave one."""


class Essentials(NamedTuple):
    """What no prompt goes without: the system layer, the tools and the current input."""

    budget: int
    system: str
    system_tokens: int
    tool_tokens: int
    opening: Sequence[Unit]
    awaited: Sequence[Unit]
    """The newest step of a tool loop, or the reply to go on from, if there is one and it fits."""
    left: int
    overhead: int


class Plan(NamedTuple):
    history: History
    ask: Ask
    """Counted, and less what has become history."""
    policy: Policy
    withheld: Withheld
    entries: Sequence[Entry]
    """The messages that the window and the current exchange were made from."""
    units: Sequence[Unit]
    """Those of them that are valid in a prompt."""
    rules: Sequence[Entry]
    essentials: Essentials
    in_loop: bool
    pins: Sequence[Unit]
    placed: windows.Placement
    wanted: int
    summary: Message | None
    memory: Message | None
    revision: int
    """Of the user's memory."""
    left: int
    """Tokens for the window and recall."""
    query: Query | None
    """None where nothing is to be searched for."""
    carried: Sequence[Hit]
    """What was recalled for the running tool loop's task."""
    brief: bool
    adaptive: str
    dropped: tuple[Dropped, ...]
    """What went of the layers. The messages that went are the entries that the prompt lacks."""


def plan(
    history: History,
    ask: Ask,
    policy: Policy,
    count: Count,
    *,
    halve: bool = False,
    carried: Sequence[Hit] = (),
    withheld: Withheld | None = None,
) -> Plan:
    """`halve` steps the window back to half of what it holds. `carried` is what the turn before recalled.

    Raises `InputTooLarge` if the system layer and the current user message alone don't fit, and `InvalidRequest`
    for input that can't be answered.
    """
    history, ask = absorb(history, ask, count)
    ask = replace(ask, messages=tuple([counted(message, count) for message in ask.messages]))
    before, dropped = history.last.window, list[Dropped]()
    withheld = replace(withheld or Withheld(), marks=before.refused)
    start = windows.start_under(policy, before)
    entries = with_late_results(_entries(history, ask, start, withheld, count), count)
    if not ask.continues:
        new = [message for ref, message in entries if ref.turn == history.next_number]
        check_input((m for turn in reversed(history.branch) for m in reversed(turn.messages)), new)
    units = build_units(entries, policy.replay_reasoning, count)
    *finished, newest = group(units) or [[]]
    current = Current.of(newest, entries)
    in_loop = current.awaited is not None and not ask.continues

    rules = layers.rules(history, ask, withheld, dropped)
    essentials = _essentials(history, ask, policy, rules, current, count)
    given = refs_of([*essentials.opening, *essentials.awaited])
    pinned = history.find(history.last.lineage.pinned)
    pins = layers.pinned_units(pinned, given, withheld, essentials.left, count, dropped)
    left = essentials.left - layers.pin_reserve(pins)
    first = max(start, history.branch[0].number) if history.branch else start
    blocks = _settled([*(finished_block(exchange, left) for exchange in finished), *current.steps], pins, first)

    revision = before.memory
    memory = layers.memory_message(history, policy, revision, withheld, count)
    room = left - _tokens(memory)
    carried, share = _recall_share(layers.admitted(carried, withheld), policy, blocks, in_loop, room, count)
    placed, wanted = windows.Placement(0, blocks, None), 0
    if policy.mode != "stateless" or halve:
        room += 0 if halve else _spike(before.overhead, essentials.overhead, room)
        scene = _scene(history, policy, current, blocks, room, share)
        placed = windows.place(scene, halve=halve)
        wanted = windows.wanted_summary(scene, placed)

    summary = layers.within(left, "summary", layers.summary_message(placed.summary, withheld, count, dropped), dropped)
    left -= _tokens(summary)
    if placed.cause or revision < 0 or before.shape != windows.shape_of(policy):
        revision = max((fact.revision for fact in history.facts), default=0)
        memory = layers.memory_message(history, policy, revision, withheld, count)
    if policy.remembers and any(fact.text in withheld for fact in history.facts):
        dropped.append({"what": "memory", "reason": "refused"})
    memory = layers.within(left, "memory", memory, dropped)
    left -= _tokens(memory)

    room = min(share // (1 + halve), left)
    searches = room and not in_loop
    query = (
        _query(policy, current, placed, [*pins, *essentials.opening, *essentials.awaited], left, room)
        if searches
        else None
    )
    brief, adaptive = _adapted(current, blocks, in_loop and before.brief) if policy.mode == "adaptive" else (False, "")
    return Plan(
        history=history,
        ask=ask,
        policy=policy,
        withheld=withheld,
        entries=entries,
        units=units,
        rules=rules,
        essentials=essentials,
        in_loop=in_loop,
        pins=pins,
        placed=placed,
        wanted=wanted,
        summary=summary,
        memory=memory,
        revision=revision,
        left=left,
        query=query,
        carried=carried if share <= room else (),
        brief=brief,
        adaptive=adaptive,
        dropped=tuple(dropped),
    )


class Current(NamedTuple):
    """The exchange that the model is to continue."""

    opening: list[Unit]
    """Its user messages."""
    task: Unit | None
    """The one of them that is never dropped or cut."""
    asked: Message | None
    """The task as it was sent."""
    steps: list[Block]
    """The earlier steps of its tool loop."""
    awaited: Unit | None
    """The newest step, whose results the model is waiting for, or else the reply that it is to go on from."""

    @classmethod
    def of(cls, exchange: Sequence[Unit], entries: Sequence[Entry]) -> "Current":
        opening = [unit for unit in exchange if unit.from_user]
        lasting = [unit for unit in opening if not unit.messages[0].ephemeral] or opening
        task = lasting[-1] if lasting else None
        asked = next((message for ref, message in reversed(entries) if task and ref == task.first), None)
        loop = list(exchange[len(opening) :])
        if loop and not (reply := loop[-1].messages[0]).calls and (reply.refused or reply.parts[-1] is BLANK):
            loop.pop()  # There is nothing to go on from, so the model starts again.
        steps = [Block([unit], unit.tokens, unit.last_turn, finished=False) for unit in loop[:-1]]
        return cls(opening, task, asked, steps, loop[-1] if loop else None)

    @property
    def question(self) -> str:
        texts = [part for part in (self.asked.parts if self.asked else ()) if isinstance(part, Text)]
        return "\n\n".join(part.text for part in [text for text in texts if not text.ephemeral] or texts)

    @property
    def is_one_text(self) -> bool:
        parts = self.asked.parts if self.asked else ()
        return len(self.opening) == 1 and all(isinstance(part, Text) for part in parts)


def _entries(history: History, ask: Ask, start: int, withheld: Withheld, count: Count) -> list[Entry]:
    """The conversation from the window's start on, with what the window holds from before that."""
    last = history.last
    stored = [
        (Ref(turn.number, at), message)
        for turn in history.branch
        if turn.number >= start
        for at, message in history.as_sent.get(turn.number) or enumerate(turn.messages)
    ]
    new = [(Ref(history.next_number, at), message) for at, message in enumerate(ask.messages) if not message.instructs]
    held = set(last.window.held if start else ())
    if last.lineage.task and not any(message.role == "user" for _, message in (*new, *stored)):
        held.add(last.lineage.task)
    earlier = []
    for ref, message in (*history.find(sorted(held)), *stored):
        if not message.instructs and (not message.erased or message.calls):
            refused = message.refused or (ref in withheld and ref.turn not in history.as_sent)
            earlier.append((ref, stand_in(message, count) if refused else message))
    return earlier + new


def _essentials(
    history: History, ask: Ask, policy: Policy, rules: Sequence[Entry], current: Current, count: Count
) -> Essentials:
    budget = policy.max_context_tokens - max(ask.options.max_tokens or 0, policy.reserved_output_tokens)
    system, system_tokens = layers.system_layer(policy.system_prompt, rules, ask.instructions, count)
    tool_tokens = options_cost(ask.options, count)
    fixed = system_tokens + tool_tokens + GO_ON * ask.continues
    left = int(budget / policy.token_margin) - fixed - REPLY_FRAME
    task = current.task or Unit([[]], [Message.of("user", "(continue)")], GLUE)
    if task.tokens > left:
        needed = math.ceil((fixed + REPLY_FRAME + task.tokens) * policy.token_margin)
        raise InputTooLarge(
            f"This input needs {needed} tokens (system {system_tokens}, tools {tool_tokens}, message "
            f"{task.tokens}), and the budget is {max(budget, 0)}: a context of "
            f"{policy.max_context_tokens}, less {policy.max_context_tokens - budget} for the reply."
        )
    opening, awaited = current.opening or [task], [current.awaited] if current.awaited else []
    if cost([*opening, *awaited]) > left:
        if awaited and len(awaited[0].messages) == 1:
            awaited = _shortened(awaited[0], left - task.tokens, count)
        units = shrink([*opening, *awaited], left, ends=awaited, fixed=task)
        opening, awaited = (units[:-1], units[-1:]) if refs_of(units[-1:]) & refs_of(awaited) else (units, [])
    units = [*opening, *awaited]
    passing = (ephemeral_of(message) for message in ask.messages if not message.instructs)
    ephemeral = sum(counted(message, count).tokens for message in passing if message)
    longer_reply = int((policy.input_budget - budget) / policy.token_margin)
    overhead = fixed + longer_reply + min(ephemeral, cost(units))
    return Essentials(budget, system, system_tokens, tool_tokens, opening, awaited, left - cost(units), overhead)


def _shortened(reply: Unit, room: int, count: Count) -> list[Unit]:
    """No model can go on from a note, so a reply that is too large for that loses its middle."""
    if reply.tokens <= room:
        return [reply]
    if room < 4 * GLUE:
        return []
    short = counted(Message.of("assistant", clipped(reply.messages[0].text, room - GLUE, count)), count)
    return [Unit(reply.sources, [short], short.tokens, frozenset(reply.refs))]


def _settled(blocks: Sequence[Block], pins: Sequence[Unit], start: int) -> list[Block]:
    """A pin's place is held whether or not the window shows it, so the window pays nothing for it.

    A block that reaches from before `start` into the turns at hand counts as the window's first.
    """
    prepaid = {unit.first: unit.tokens for unit in pins}
    settled = []
    for block in blocks:
        whole = [unit for unit in block.units if not unit.noted] if pins else []
        paid = sum(min(unit.tokens, sum(prepaid.get(ref, 0) for ref in unit.refs)) for unit in whole)
        straddles = block.turn < start and block.units and block.units[-1].last_turn >= start
        if paid or straddles:
            block = block._replace(tokens=block.tokens - paid, turn=start if straddles else block.turn)
        settled.append(block)
    return settled


def _recall_share(
    before: Sequence[Hit], policy: Policy, blocks: Sequence[Block], in_loop: bool, room: int, count: Count
) -> tuple[Sequence[Hit], int]:
    """The tokens kept for recall. A tool loop keeps what was recalled for its task, unless it needs the room."""
    if not policy.recalls:
        return (), 0
    if not in_loop:
        sizes = [block.tokens for block in blocks]
        grown = min(_RECALLED_EXCHANGES * sum(sizes) // max(len(sizes), 1), policy.long_recall_tokens)
        return (), min(max(policy.recall_tokens, grown), int(max(room, 0) * _MOST_FOR_RECALL))
    carried = pack(before, max(policy.recall_tokens, policy.long_recall_tokens), count)
    fits = carried.tokens + sum(block.tokens for block in blocks if not block.finished) <= room
    return (carried.hits, carried.tokens) if fits else ((), 0)


def _spike(before: int, overhead: int, room: int) -> int:
    """A sudden rise in overhead trims this prompt alone. The window makes way only if the next turn has it too."""
    rise = overhead - before if before >= 0 else 0
    return rise if rise > room // 4 else 0


def _scene(
    history: History, policy: Policy, current: Current, blocks: Sequence[Block], room: int, share: int
) -> windows.Scene:
    branch, before = history.branch, history.last.window
    start, ends = windows.start_under(policy, before), [current.awaited] if current.awaited else current.opening[:1]
    begins = ends[0].last_turn if ends else history.next_number
    size, threshold = windows.limits(policy, blocks, start)
    return windows.Scene(
        policy,
        before,
        blocks,
        current=max(begins, start, branch[0].number if branch else 0),
        parents={**{turn.number: turn.parent for turn in branch}, history.next_number: history.last.number},
        summaries=history.summaries,
        room=room,
        recall_share=share,
        in_loop=current.awaited is not None,
        unread=bool(branch) and branch[0].parent >= max(start, 1),
        size=size,
        threshold=threshold,
    )


def _query(
    policy: Policy, current: Current, placed: windows.Placement, given: Sequence[Unit], left: int, share: int
) -> Query | None:
    # The newest exchange may outgrow the window's room. Then recall has the first claim on its share.
    sure = fit(placed.blocks, left - share if placed.start else left)
    if placed.start or len(sure) < len(placed.blocks) or policy.recall_scope == "user":
        asked_at = current.asked.created_at if current.asked else 0
        return Query(current.question, frozenset(refs_of([*given, *units_of(sure)])), share, asked_at)
    return None


def _adapted(current: Current, blocks: Sequence[Block], was_brief: bool) -> tuple[bool, str]:
    """Whether to leave the history out, and why."""
    from context_mode.core.adaptive import decide  # It needs the word lists.

    if current.awaited:
        return was_brief, "decided at the start of this tool loop" if current.awaited.messages[1:] else "it goes on"
    if not current.is_one_text:
        return False, "the input is more than one text"
    decision = decide(current.question, [message for unit in units_of(blocks) for message in unit.messages])
    return not decision.needs_history, decision.reason


def _tokens(message: Message | None) -> int:
    return message.tokens if message else 0
