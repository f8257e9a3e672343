"""Where the window of verbatim history starts, when it steps, and which summary the next step needs."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from context_mode.core.policy import Policy
from context_mode.core.prompt.exchanges import Block
from context_mode.core.prompt.receipt import Cause
from context_mode.core.turns import Summary, Turn, Window

MAX_TURNS = 2_000
"""The most turns that a window spans, however small they are."""
_LEAD = 2
"""A summary is asked for this many exchanges before the step that needs it."""
_FEWEST = 2
_MAX_HELD = 40
_ABOUT_HALF = 0.44
"""Each step is a miss in the provider's cache, so one that goes a little further is cheaper."""


def shape_of(policy: Policy) -> str:
    limits = f"/{policy.window_size}/{policy.summary_threshold}/{policy.summarize:d}" if policy.windowed else ""
    return f"{policy.input_budget}{limits}"


def start_under(policy: Policy, window: Window) -> int:
    """A window that was placed under other settings is placed anew, from as far back as fits."""
    return window.start if window.shape == shape_of(policy) and policy.mode != "stateless" else 0


def exchange_cap(policy: Policy, window: Window) -> int:
    """Past the threshold the window waits for its summary, but only so long."""
    if window.wanted and window.shape == shape_of(policy):
        return 2 * policy.summary_threshold
    return _most_exchanges(policy, start_under(policy, window))


def _most_exchanges(policy: Policy, start: int) -> int:
    """The threshold, however short the exchanges are."""
    return max(policy.summary_threshold, policy.first_threshold if policy.window_tokens and not start else 0)


class Reach:
    """Tells a reader, who walks a branch from its newest turn back, when assembly has all that it can use."""

    def __init__(self, policy: Policy, window: Window) -> None:
        self._start = start_under(policy, window)
        self._exchanges = exchange_cap(policy, window) + 2 if policy.windowed else MAX_TURNS
        self._turns = MAX_TURNS
        self._quarter = policy.input_budget // 4
        self._tokens = 5 * self._quarter

    def ends_with(self, turn: Turn) -> bool:
        self._turns -= 1
        self._exchanges -= any(message.role == "user" for message in turn.messages)
        # What is far too large gives way to notes, and leaves room for older turns.
        tokens = sum(min(m.tokens, self._quarter) for m in turn.messages if not m.instructs)
        self._tokens -= min(tokens, 2 * self._quarter)
        return turn.parent < max(self._start, 1) or min(self._turns, self._exchanges, self._tokens) <= 0


class Scene(NamedTuple):
    """What a window is placed in."""

    policy: Policy
    window: Window
    blocks: Sequence[Block]
    """Oldest first, without the current input."""
    current: int
    """The turn in which the current input's part of the prompt begins."""
    parents: Mapping[int, int]
    """Of each turn at hand."""
    summaries: Mapping[int, Summary]
    room: int
    """Tokens for the summary, the blocks and recall."""
    recall_share: int
    in_loop: bool
    unread: bool
    """The window reaches back further than the turns at hand."""
    size: int
    threshold: int
    """By `limits`."""


def limits(policy: Policy, blocks: Sequence[Block], start: int) -> tuple[int, int]:
    """How many exchanges a step keeps, and past how many it comes. Long exchanges make both fewer.

    The first step never comes sooner for that, and with short exchanges it comes later. Until then the prompt lacks
    nothing, and a short history costs less than the summary and recall that would stand in for it.
    """
    sizes = [block.tokens for block in blocks if block.finished and block.turn >= start]
    if not (policy.window_tokens and sum(sizes)):
        return policy.window_size, policy.summary_threshold
    fitting = policy.window_tokens * len(sizes) // sum(sizes)
    least, most = policy.window_size if start else policy.summary_threshold, _most_exchanges(policy, start)
    return min(max(fitting, _FEWEST), policy.window_size), min(max(2 * fitting, least), most)


class Placement(NamedTuple):
    start: int
    blocks: Sequence[Block]
    summary: Summary | None
    cause: Cause | None = None
    """Why it has just moved, if it has."""


def place(scene: Scene, *, halve: bool = False) -> Placement:
    """Leave the window where it is, unless it has outgrown its limits or a summary has closed its gap."""
    policy, window, blocks = scene.policy, scene.window, scene.blocks
    start = start_under(policy, window)
    summary = scene.summaries.get(window.summary) if start and policy.summarizes else None
    used, exchanges = _tokens(blocks), _exchanges(blocks, start)

    # While nothing has left the window there is nothing to recall, and its share is free.
    room = _room(scene, summary) if start else scene.room
    too_big = halve or (used > room and (len(blocks) > 1 or used > room + scene.recall_share))
    too_many = policy.windowed and not scene.in_loop and exchanges > scene.threshold
    if too_big or too_many or scene.unread:
        cause: Cause = "overflow" if halve else "budget" if too_big else "exchanges" if too_many else "length"
        stepped = _step(scene, start, cause)
        can_wait = not (too_big or scene.unread) and exchanges <= exchange_cap(policy, window)
        if not (policy.summarizes and can_wait and _has_gap(scene, stepped)):
            return stepped

    here = Placement(start, blocks, summary)
    if policy.summarizes and not scene.in_loop and _has_gap(scene, here):
        landed = _newest_summary(scene, max(window.wanted, start - 1))
        if landed and landed is not summary:
            return _step(scene, start, "summary")
    return here


def wanted_summary(scene: Scene, placed: Placement) -> int:
    """The last turn of the summary to ask for now, or 0."""
    policy, asked = scene.policy, scene.window.wanted
    if not policy.summarizes:
        return 0
    blocks = [block for block in placed.blocks if block.turn >= placed.start]
    if asked in scene.summaries and not scene.in_loop and _exchanges(blocks, 0) > scene.threshold:
        # It was met and the window still waits: it came too late, or a deletion has moved the exchanges' bounds.
        return max(asked, scene.parents[_turn_at(scene, blocks, len(blocks) - scene.size)])
    # A request stands until it is met. One that moved with the window might never be caught up with.
    if asked > (placed.summary.through if placed.summary else 0) and (placed.start or not placed.cause):
        return asked
    if _has_gap(scene, placed):
        return scene.parents[placed.start]
    if not blocks:
        return 0

    leaving = 0
    at_step = scene.threshold + 1 - scene.size
    if scene.threshold - _LEAD <= _exchanges(blocks, 0) >= at_step:
        leaving = at_step
    used = _tokens(placed.blocks)
    mean = used // len(placed.blocks)
    room_now = _room(scene, placed.summary) if placed.start else scene.room
    if used + (_LEAD + 1) * mean > room_now:
        # By the step the window will have passed its room by half an exchange.
        room_then = _room(scene, placed.summary) - (0 if placed.summary else policy.summary_tokens // 2)
        surplus = room_now + mean // 2 - _after_step(scene, room_then)
        if used >= surplus or used + mean > room_now:
            leaving = max(leaving, 1, len(blocks) - _newest_within(blocks, used - surplus))
    return scene.parents[_turn_at(scene, blocks, leaving)] if leaving else 0


def wanted_by_import(unfolded: Iterable[Turn], policy: Policy) -> int:
    """The last turn of the summary that spares the next prompt a gap, or 0 if these turns all fit its window.

    `unfolded` is the turns that no summary has been asked for, newest first.
    """
    budget = policy.counted_budget
    layers = policy.summary_tokens + policy.recall_tokens * policy.recalls + policy.memory_tokens * policy.remembers
    # The system layer and the question are not known yet.
    room = max(budget * 3 // 4 - layers, budget // 8)
    exchanges = tokens = wanted = 0
    for turn in islice(unfolded, MAX_TURNS):
        tokens += sum(message.tokens for message in turn.messages if not message.instructs)
        if any(message.role == "user" for message in turn.messages):
            exchanges += 1
            if exchanges == 1 or (exchanges <= policy.window_size and tokens <= room * _ABOUT_HALF):
                wanted = turn.parent
        if exchanges > policy.summary_threshold or (exchanges > 1 and tokens > room):
            return wanted
    return 0


def _step(scene: Scene, start: int, cause: Cause) -> Placement:
    """Move to just after the newest summary that leaves enough. Without one, go as far as the limits ask."""
    policy, halve = scene.policy, cause == "overflow"
    blocks = [block for block in scene.blocks if block.turn >= start]
    target = start
    if cause != "summary":
        room = _room(scene, _newest_summary(scene, scene.current))
        staying = min(len(blocks), MAX_TURNS // 4)
        if policy.windowed:
            staying = min(staying, scene.size + sum(not block.finished for block in blocks))
        if halve:
            # The refused prompt may itself have been a step on from the stored window.
            sent = [block for block in place(scene).blocks if block.turn >= start]
            staying = min(staying, len(sent) - 1, _newest_within(blocks, min(room, _tokens(sent)) // 2))
        elif cause == "budget" or _tokens(blocks[len(blocks) - staying :]) > room:
            staying = min(staying, max(1, _newest_within(blocks, _after_step(scene, room))))
        target = max(_turn_at(scene, blocks, len(blocks) - max(staying, 0)), start)

    summary = _newest_summary(scene, max(scene.window.wanted, target - 1))
    if summary and summary.through >= scene.parents[min(scene.parents)]:
        rest = [block for block in blocks if block.turn > summary.through]
        fits = _tokens(rest) <= _room(scene, summary) and _exchanges(rest, 0) <= scene.threshold
        if summary.through >= target or (fits and not halve and summary.through >= start):
            target = _turn_at(scene, rest, 0)
    if not scene.parents.get(target):
        return Placement(0, scene.blocks, None)
    kept = [block for block in blocks if block.turn >= target]
    return Placement(target, [*_held(scene, target, _room(scene, summary) // 4), *kept], summary, cause)


def _held(scene: Scene, start: int, room: int) -> list[Block]:
    """Exchanges of high priority outstay the window, within a small share of it."""
    held, refs = [], 0
    favoured = [block for block in scene.blocks if block.turn < start and block.finished and block.priority > 0]
    for block in sorted(favoured, key=lambda block: (block.priority, block.turn), reverse=True):
        refs += sum(len(unit.refs) for unit in block.units)
        if block.tokens <= room and refs <= _MAX_HELD:
            room -= block.tokens
            held.append(block)
    return sorted(held, key=lambda block: block.turn)


def _newest_summary(scene: Scene, last: int) -> Summary | None:
    usable = [through for through in scene.summaries if through <= last and through < scene.current]
    return scene.summaries[max(usable)] if usable and scene.policy.summarizes else None


def _has_gap(scene: Scene, placed: Placement) -> bool:
    return scene.parents.get(placed.start, 0) > (placed.summary.through if placed.summary else 0)


def _room(scene: Scene, summary: Summary | None) -> int:
    return scene.room - scene.recall_share - (summary.tokens if summary else 0)


def _after_step(scene: Scene, room: int) -> int:
    """How much history stays when the budget forces a step. The summary and recall are part of the half."""
    return max(int(scene.room * _ABOUT_HALF) - (scene.room - room), room // 4)


def _newest_within(blocks: Sequence[Block], tokens: int) -> int:
    """How many of the newest blocks come closest to `tokens`."""
    for taken, block in enumerate(reversed(blocks)):
        if tokens < block.tokens / 2:
            return taken
        tokens -= block.tokens
    return len(blocks)


def _turn_at(scene: Scene, blocks: Sequence[Block], index: int) -> int:
    return blocks[index].turn if index < len(blocks) else scene.current


def _tokens(blocks: Sequence[Block]) -> int:
    return sum([block.tokens for block in blocks])


def _exchanges(blocks: Sequence[Block], start: int) -> int:
    return sum([block.finished and block.turn >= start for block in blocks])
