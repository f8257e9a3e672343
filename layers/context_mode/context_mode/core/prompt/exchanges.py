"""Stored messages repaired into units and grouped into exchanges, and how one that is too large is made to fit."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from context_mode.core.counting import FRAME, PLACEHOLDER, Count, counted, id_cost, sendable, unique_id
from context_mode.core.errors import InvalidRequest
from context_mode.core.messages import Attachment, Entry, File, Message, Part, Reasoning, Ref, Role, Text, ToolCall
from context_mode.core.policy import ReasoningReplay
from context_mode.core.quoting import quote_file, quote_late_result

GLUE = 10
"""The most that a message put in to keep roles alternating takes."""


LATE_REPLIES = 8
"""How many other replies may lie between a tool call and its result."""

BLANK = Text("(empty)")
_CANCELLED = Text("(cancelled)")


class Unit(NamedTuple):
    """A user message, or an assistant message followed by one result for each of its calls."""

    sources: list[list[Ref]]
    """For each of `messages`, the stored ones that it is made of."""
    messages: list[Message]
    tokens: int
    noted: frozenset[Ref] = frozenset()
    """Those that were too large, and for which a note stands in."""

    @property
    def refs(self) -> list[Ref]:
        return [ref for refs in self.sources for ref in refs]

    @property
    def first(self) -> Ref:
        return self.sources[0][0]

    @property
    def last_turn(self) -> int:
        """Results are stored in a later turn than their calls."""
        return max(self.refs).turn

    @property
    def from_user(self) -> bool:
        return self.messages[0].role == "user"


def build_units(entries: Sequence[Entry], replay: ReasoningReplay, count: Count) -> list[Unit]:
    """Valid units from any messages. A call with no result is closed as cancelled; a result with no call goes."""
    loop_from = next((ref for ref, message in reversed(entries) if message.role == "user"), Ref(0, 0))
    units: list[Unit] = []
    said: list[Entry] = []
    results: list[Entry] = []
    users: list[Unit] = []
    taken: set[str] = set()

    def close() -> None:
        if said:
            reasoning = replay if replay != "loop" or said[0][0] > loop_from else "never"
            units.append(_assistant_unit(said, results, reasoning, taken, count))
        units.extend(users)
        said.clear()
        results.clear()
        users.clear()

    for entry in entries:
        ref, message = entry
        if message.erased and not message.calls:
            continue
        if message.role == "user":
            users.append(Unit([[ref]], [_user_message(message)], message.tokens))
        elif message.role == "tool":
            results.append(entry)
        elif message.role == "assistant":
            if users or results:
                close()
            said.append(entry)
    close()
    return units


def with_late_results(entries: Sequence[Entry], count: Count) -> list[Entry]:
    """A result comes late if a user spoke, and was answered, while its tool ran.

    Providers take a result only right after its call, so a late one is quoted from the user's side.
    """
    unanswered: dict[str, tuple[str, int]] = {}
    replies, before, told = 0, "", []
    for ref, message in entries:
        replies += message.role == "assistant" != before
        before = message.role
        unanswered.update((call.id, (call.name, replies)) for call in message.calls if call.id)
        tool, reply = unanswered.pop(message.call_id, ("", replies))
        told.append((ref, _late_result(tool, message, count) if 0 < replies - reply <= LATE_REPLIES else message))
    return told


def _late_result(tool: str, stored: Message, count: Count) -> Message:
    result = _result(stored, "")
    parts = (Text(quote_late_result(tool, result.text)), *result.parts[1:])
    return counted(Message("user", parts, refused=stored.refused), count)


def check_input(earlier: Iterable[Message], new: Sequence[Message]) -> None:
    """Refuse input that leaves the model nothing to answer, or that answers a call which is not open.

    `earlier` is the stored messages, newest first.
    """
    roles = [message.role for message in new if not message.instructs]
    if roles[-1:] == ["user"] and "tool" not in roles:
        return
    unanswered: list[Message] = []
    calls: Counter[str] = Counter()
    in_reply = False
    for message in earlier:
        if message.role == "assistant":
            in_reply = True
            calls.update(call.id for call in message.calls)
        elif in_reply:
            break
        elif not message.erased:
            unanswered.append(message)
    calls -= Counter(message.call_id for message in unanswered)
    for message in new:
        calls.update(call.id for call in message.calls)
        if message.role == "tool":
            if not calls[message.call_id]:
                raise InvalidRequest(
                    f"No tool call with the id {message.call_id!r} is waiting for a result.",
                    code="tool.call.unknown",
                    param="tool_call_id",
                )
            calls[message.call_id] -= 1
    if roles[-1:] == ["assistant"] or not any(message.role in ("user", "tool") for message in (*new, *unanswered)):
        raise InvalidRequest(
            "There is nothing to answer. End the input with a user message or a tool result.",
            code="request.input.missing",
        )


def content(message: Message) -> tuple[Part, ...]:
    """Its attachments, and its texts that are not blank. A text file becomes a quotation."""
    return tuple(
        [
            Text(quote_file(part), part.ephemeral) if isinstance(part, File) and part.text is not None else part
            for part in message.parts
            if isinstance(part, Attachment) or _has_words(part)
        ]
    )


def _has_words(part: Part) -> bool:
    return isinstance(part, Text) and bool(part.text) and not part.text.isspace()


def _user_message(message: Message) -> Message:
    parts = content(message) or (BLANK,)
    return message if parts == message.parts else replace(message, parts=parts)


def _result(stored: Message, call_id: str) -> Message:
    parts = content(stored)
    text = "\n\n".join(part.text for part in parts if isinstance(part, Text))
    attachments = (part for part in parts if not isinstance(part, Text))
    return Message("tool", (Text(text or BLANK.text), *attachments), call_id, tokens=stored.tokens)


def _assistant_unit(
    said: list[Entry], results: list[Entry], replay: ReasoningReplay, taken: set[str], count: Count
) -> Unit:
    ref, first = said[0]
    if len(said) == 1 and len(first.parts) == 1 and _has_words(first.parts[0]):
        return Unit([[ref]], [first], first.tokens)

    parts = [part for _, message in said for part in message.parts]
    thoughts = [part for part in parts if isinstance(part, Reasoning) and replay != "never"]
    texts = list(filter(_has_words, parts))
    waiting: dict[str, list[Entry]] = {}
    for result in reversed(results):
        waiting.setdefault(result[1].call_id, []).append(result)

    sources = [[ref for ref, _ in said]]
    calls: list[ToolCall] = []
    answers: list[Message] = []
    for call in (call for _, message in said for call in message.calls):
        calls.append(sendable(call, unique_id(call.id, taken)))
        if waiting.get(call.id):
            ref, stored = waiting[call.id].pop()
            sources.append([ref])
            answers.append(_result(stored, calls[-1].id))
        else:
            sources.append([])
            tokens = FRAME + PLACEHOLDER + id_cost(call.id, count)
            answers.append(Message("tool", (_CANCELLED,), calls[-1].id, tokens=tokens))

    reply = Message(
        "assistant",
        (*thoughts, *(texts or ([] if calls else [BLANK])), *calls),
        tokens=sum(message.tokens for _, message in said) + sum(thought.tokens for thought in thoughts),
        priority=max(message.priority for _, message in said),
    )
    return Unit(sources, [reply, *answers], reply.tokens + sum(answer.tokens for answer in answers))


_NOTE = 64
"""The most that a note takes, with a call id and glue."""


class Block(NamedTuple):
    """What the window moves by: a finished exchange, or an earlier step of the running tool loop."""

    units: list[Unit]
    tokens: int
    turn: int
    """The turn in which it begins. A step counts with its results, since a summary covers whole turns."""
    finished: bool = True

    @property
    def priority(self) -> int:
        return max((unit.messages[0].priority for unit in self.units), key=abs, default=0)


def group(units: Sequence[Unit]) -> list[list[Unit]]:
    """An exchange opens with each run of user messages."""
    exchanges: list[list[Unit]] = []
    answered = True
    for unit in units:
        from_user = unit.from_user
        if not exchanges or (from_user and answered):
            exchanges.append([])
        exchanges[-1].append(unit)
        answered = not from_user
    return exchanges


def cost(units: Sequence[Unit]) -> int:
    return sum([unit.tokens for unit in units])


def units_of(blocks: Sequence[Block]) -> list[Unit]:
    return [unit for block in blocks for unit in block.units]


def messages_of(units: Sequence[Unit]) -> list[Message]:
    return [message for unit in units for message in unit.messages]


def refs_of(units: Sequence[Unit]) -> set[Ref]:
    return {ref for unit in units for refs in unit.sources for ref in refs}


def finished_block(units: list[Unit], room: int) -> Block:
    """An exchange that could never fit is cut down, so that a huge message costs only its own place."""
    turn, tokens = units[0].first.turn, cost(units)
    if tokens + 2 * GLUE > room:
        users = [unit for unit in units if unit.from_user]
        units = shrink(units, room // 2, ends=[*users[-1:], units[-1]])
        tokens = cost(units)
    if units:
        tokens += GLUE * ((not units[0].from_user) + (units[-1].messages[-1].role == "tool"))
    return Block(units, tokens, turn)


def shrink(units: Sequence[Unit], room: int, *, ends: Sequence[Unit], fixed: Unit | None = None) -> list[Unit]:
    """The units within `room`, which must hold `fixed`. That one is never touched.

    Huge messages give way to notes; then units go, oldest first, but for `ends`; then what is left gives way,
    largest first.
    """
    kept = {id(unit): unit for unit in units}
    excess = cost(units) - room

    def give_way(larger_than: int) -> None:
        nonlocal excess
        sizes = [
            (message.tokens, key, at)
            for key, unit in kept.items()
            if unit is not fixed
            for at, message in enumerate(unit.messages)
            if message.tokens > larger_than
        ]
        going: dict[int, set[int]] = {}
        left = {key: unit.tokens for key, unit in kept.items()}
        for tokens, key, at in sorted(sizes, key=lambda size: -size[0]):
            if excess > 0 and 0 not in going.get(key, ()):
                going.setdefault(key, set()).add(at)
                saved = tokens - _NOTE if at else left[key] - _NOTE // 2
                left[key] -= saved
                excess -= saved
        kept.update((key, _with_notes(kept[key], places)) for key, places in going.items())

    def drop(keys: Sequence[int]) -> None:
        nonlocal excess
        for key in keys:
            if excess > 0:
                excess -= kept.pop(key).tokens

    last = {id(unit) for unit in (*ends, fixed)}
    give_way(max(room // 4, _NOTE))
    drop([key for key in kept if key not in last])
    give_way(_NOTE)
    drop([key for key in kept if key != id(fixed)])
    return list(kept.values())


def _with_notes(unit: Unit, places: set[int]) -> Unit:
    """Results can't outlast their call, so a note in the first place is all that is left of a unit."""
    first = unit.messages[0]
    if 0 in places:
        # A call's note is said by the user's side, since the prompt may end here.
        note = _note("user", "tool call", unit.tokens) if first.calls else _note(first.role, "message", unit.tokens)
        return Unit([unit.refs], [note], note.tokens, frozenset(unit.refs))
    messages = [
        _note("tool", "result", message.tokens, message.call_id) if at in places else message
        for at, message in enumerate(unit.messages)
    ]
    noted = unit.noted.union(ref for at in places for ref in unit.sources[at])
    return Unit(unit.sources, messages, sum(message.tokens for message in messages), noted)


def _note(role: Role, what: str, tokens: int, call_id: str = "") -> Message:
    text = f"[A {what} of {tokens} tokens was too large to include.]"
    return Message(role, (Text(text),), call_id, tokens=_NOTE if call_id else _NOTE // 2)


def fit(blocks: Sequence[Block], room: int) -> Sequence[Block]:
    """Finished exchanges go first, by priority and then age, and then the tool loop's earliest steps."""
    excess = sum([block.tokens for block in blocks]) - room
    if excess <= 0:
        return blocks
    gone = set()
    for block in sorted(blocks, key=lambda block: (not block.finished, block.priority)):
        if excess > 0:
            excess -= block.tokens
            gone.add(id(block))
    return [block for block in blocks if id(block) not in gone]
