"""A turn's CPU and read units on the local stack, as a session grows and as a user's sessions do.

The sessions repeat a set's messages, and each timed turn asks one of its questions. "Cold" empties the instance's
copies of the index and of turns before each. The emulator's CPU is left out, but not the local gateway's or model's.
"""

import gc
import os
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import cycle, islice, product, repeat
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

from recall_data import Chat, arguments, chats
from routes import Bench

from context_mode.core.messages import Message
from context_mode.service import turn
from context_mode.service.wiring import Services
from context_mode_devkit.cli.logs import Logs, function_logs
from context_mode_devkit.cli.output import print_table
from context_mode_devkit.scripted import ScriptedModel
from context_mode_devkit.stack import LocalStack
from context_mode_devkit.stack.aws_server import AwsServer
from context_mode_devkit.stack.emulator import Emulator

sys.path.append(os.fspath(Path(__file__).with_name("peers")))
from harness.units import Meter  # type: ignore[import-not-found]

CASES = (("session", 0, 18), ("session", 0, 28), ("session", 0, 10_000), ("user", 0, 18), ("user", 1_000, 18))
"""Scope, the user's other sessions, and the session's turns. The timed question comes two turns later.

A chat of short messages has no summary and no recall at turn 20, and both at turn 30. Each case is set beside the first
of its scope.
"""
_SHORT = 30
_OTHERS_TURNS = 5
_ROUNDS = 32


def fill(bench: Bench, messages: Iterator[Message], user: str, turns: int) -> tuple[str, str]:
    """The user, and a new session of theirs."""
    session = uuid.uuid4().hex
    items = [{"role": message.role, "content": message.text} for message in islice(messages, 2 * turns)]
    bench.call("POST", "/conversations", {"id": session, "items": items[:40]}, user=user)
    for at in range(40, len(items), 1_000):
        bench.call("POST", f"/conversations/{session}/items", {"items": items[at : at + 1_000]}, user=user)
    bench.stack.drain()
    return user, session


def sessions(bench: Bench, messages: Iterator[Message], others: int, turns: int) -> Iterator[tuple[str, str]]:
    """One for each question. A short one is made anew, so that it stays short."""
    user = uuid.uuid4().hex
    for _ in range(others):
        fill(bench, messages, user, _OTHERS_TURNS)
    if turns > _SHORT:
        yield from repeat(fill(bench, messages, user, turns))
    while True:
        yield fill(bench, messages, user if others else uuid.uuid4().hex, turns)


class Turns:
    """Takes a turn, and times or prices it."""

    def __init__(self, bench: Bench, patches: ExitStack) -> None:
        self._bench, self._emulator, self._instance = bench, 0.0, set[Services]()
        self._meter = Meter(Emulator(bench.stack.aws_endpoint))
        answer, take_turn = AwsServer.answer, turn.take_turn

        def answered(*arguments: Any) -> Any:
            start, response = time.thread_time(), answer(*arguments)
            self._emulator += time.thread_time() - start
            return response

        def taken(services: Services, *arguments: Any) -> Any:
            self._instance.add(services)
            return take_turn(services, *arguments)

        patches.enter_context(patch.object(AwsServer, "answer", answered))
        patches.enter_context(patch.object(turn, "take_turn", taken))

    def take(self, scope: str, where: tuple[str, str], question: str, *, cold: bool, priced: bool = False) -> float:
        """Its read units if `priced`, which takes CPU of its own, or else its CPU in ms."""
        stack, (user, session) = self._bench.stack, where
        for services, kept in product(self._instance, ("indexes", "sessions", "leases") if cold else ()):
            vars(services).pop(kept, None)
        stack.aws_fault = self._meter if priced else None
        gc.freeze()
        start = time.process_time() - self._emulator
        body = {"model": scope, "messages": [{"role": "user", "content": question}]}
        self._bench.call("POST", "/chat/completions", body, session=session, user=user)
        spent, stack.aws_fault = time.process_time() - self._emulator - start, None
        stack.drain()
        return float(self._meter.take().read_units) if priced else 1_000 * spent


def measure(bench: Bench, found: Sequence[Chat]) -> Iterator[tuple[Any, ...]]:
    """The cases take turns, so that the machine's pace is the same for all."""
    questions = [asked.message.text for chat in found for asked in chat.questions]
    messages = cycle(message for chat in found for message in chat.messages.values())
    places = {case: sessions(bench, messages, *case[1:]) for case in CASES}
    samples = defaultdict[tuple[Any, ...], list[float]](list)
    with ExitStack() as patches:
        turns = Turns(bench, patches)
        for number, cold, case in product(range(_ROUNDS), (False, True), CASES):
            where, at, priced = next(places[case]), 4 * number + 2 * cold, number % 3 == 0
            turns.take(case[0], where, questions[at % len(questions)], cold=False)
            asked = questions[(at + 1) % len(questions)]
            samples[case, cold, priced].append(turns.take(case[0], where, asked, cold=cold, priced=priced))
    for case, cold in product(CASES, (False, True)):
        first = next(each for each in CASES if each[0] == case[0])
        cpu, base, units = median(samples[case, cold, False]), samples[first, cold, False], samples[case, cold, True]
        figures = f"{cpu:.1f}", f"{cpu / median(base):.2f}", f"{fmean(units):.1f}", f"{max(units):.1f}"
        yield *case, "cold" if cold else "warm", *figures


def main() -> None:
    options, bench, rows = arguments(__doc__), Bench(), list[tuple[Any, ...]]()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    gc.set_threshold(20_000)  # As functions/chat/serve.py does.
    for name in (name for name in options.sets if name != "users"):
        with ScriptedModel(record=False) as model, function_logs(Logs.OFF):
            profiles = {scope: {"model": "main", "recall_scope": scope} for scope in ("session", "user")}
            config = {"models": {"main": model.model_config("openai")}, "profiles": profiles}
            with LocalStack(config, background=False) as bench.stack:
                rows += [(name, *row) for row in measure(bench, list(chats(options, name)))]
    headings = ("CPU ms", "to turn 20", "read units", "at most")
    print_table(("set", "scope", "other sessions", "turns", "index", *headings), rows)


if __name__ == "__main__":
    main()
