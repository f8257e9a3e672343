"""A turn's CPU and read units on the local stack, as a session grows and as a user's sessions do.

The sessions repeat a set's messages, and each timed turn asks one of its questions. "Cold" empties the instance's
copies of the index and of turns before each. The emulator's CPU is left out, but not the local gateway's or model's.
"""

import gc
import os
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice, product, repeat
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

from recall_data import arguments, chats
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

CASES = (("session", 1, 18), ("session", 1, 28), ("session", 1, 10_000), ("user", 1, 18), ("user", 1_000, 5))
"""Scope, sessions, and turns in each. A lone short session is made anew for each question, which comes two turns later.

A chat of short messages has no summary and no recall at turn 20, and both at turn 30.
"""
_TURNS = 12


def fill(bench: Bench, messages: Iterator[Message], sessions: int, turns: int) -> str:
    """A new user with such sessions."""
    user = uuid.uuid4().hex
    for number in range(sessions):
        items = [{"role": message.role, "content": message.text} for message in islice(messages, 2 * turns)]
        bench.call("POST", "/conversations", {"id": f"s{number}", "items": items[:40]}, user=user)
        for at in range(40, len(items), 1_000):
            bench.call("POST", f"/conversations/s{number}/items", {"items": items[at : at + 1_000]}, user=user)
        bench.stack.drain()
    return user


def measure(bench: Bench, users: Iterator[str], scope: str, questions: Sequence[str], *, cold: bool) -> tuple[str, ...]:
    """The median of a turn's CPU, and the mean and the most of its read units."""
    emulator, turns, units, instance = [0.0], list[float](), list[float](), set[Services]()
    answer, take_turn = AwsServer.answer, turn.take_turn

    def answered(*arguments: Any) -> Any:
        start, response = time.thread_time(), answer(*arguments)
        emulator[0] += time.thread_time() - start
        return response

    def ours() -> float:
        return 1_000 * (time.process_time() - emulator[0])

    def taken(services: Services, *arguments: Any) -> Any:
        instance.add(services)
        return take_turn(services, *arguments)

    def ask(user: str, question: str) -> None:
        body = {"model": scope, "messages": [{"role": "user", "content": question}]}
        bench.call("POST", "/chat/completions", body, session="s0", user=user)

    meter = Meter(Emulator(bench.stack.aws_endpoint))
    with patch.object(AwsServer, "answer", answered), patch.object(turn, "take_turn", taken):
        for number, (question, user) in enumerate(zip(questions, users, strict=False)):
            ask(user, questions[number - 1])
            bench.stack.drain()
            for services, kept in product(instance, ("indexes", "sessions", "leases") if cold else ()):
                vars(services).pop(kept, None)
            # Pricing takes CPU, so turns are timed and priced in turn.
            bench.stack.aws_fault = meter if number % 2 else None
            gc.freeze()
            start = ours()
            ask(user, question)
            if number % 2:
                units.append(meter.take().read_units)
            else:
                turns.append(ours() - start)
            bench.stack.aws_fault = None
            bench.stack.drain()
    return tuple(f"{value:.1f}" for value in (median(turns), fmean(units), max(units)))


def main() -> None:
    options, bench, rows = arguments(__doc__), Bench(), []
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    for name in (name for name in options.sets if name != "users"):
        found = list(chats(options, name))
        questions = [asked.message.text for chat in found for asked in chat.questions][: 4 * _TURNS]
        with ScriptedModel(record=False) as model, function_logs(Logs.OFF):
            profiles = {scope: {"model": "main", "recall_scope": scope} for scope in ("session", "user")}
            config = {"models": {"main": model.model_config("openai")}, "profiles": profiles}
            with LocalStack(config, background=False) as bench.stack:
                for scope, sessions, turns in CASES:
                    messages = cycle(m for chat in found for m in chat.messages.values())
                    new_user = partial(fill, bench, messages, sessions, turns)
                    users = iter(new_user, None) if sessions * turns < 30 else repeat(new_user())
                    for cold in (False, True):
                        figures = measure(bench, users, scope, questions[cold::2], cold=cold)
                        rows.append((name, scope, sessions, turns, "cold" if cold else "warm", *figures))
    headings = ("CPU ms", "read units", "at most")
    print_table(("set", "scope", "sessions", "turns", "index", *headings), rows)


if __name__ == "__main__":
    main()
